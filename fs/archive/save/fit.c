#include "fs/archive/save/fit.h"

#include <errno.h>
#include <inttypes.h>
#include <sys/param.h>

#include "base/map.h"
#include "fs/archive/bounds.h"
#include "fs/core/inode_impl.h"
#include "walk/subtree.h"

#define REFUSAL "the archive would not load again: "

/* What a load of the tree takes, at most. */
struct needs {
    uint64_t space, inodes, index, memory;
    uint64_t extents, path; /* the most extents, and the longest path, of any one file */
    bool shares;            /* count a shared block once, at the cost of an entry in seen */
    struct map seen;        /* the addresses of blocks, and of files with several names */
};

/* Returns 1 the first time, 0 after that, or -ENOMEM. */
static int is_first(struct needs *needs, const void *object)
{
    struct map_slot *const slot = map_at(&needs->seen, (uintptr_t)object);
    return slot ? !slot->number++ : -ENOMEM;
}

static int add_data(struct needs *needs, const struct data *data)
{
    uint64_t extents = 1;            /* a file that ends in a hole has an empty extent there */
    uint64_t adjoining = UINT64_MAX; /* the block whose first page would continue a run */
    struct block *block;
    for (uint64_t number = 0; (block = index_next(&data->index, &number)); number++) {
        /* Pages that are only reserved are not saved. */
        const unsigned pages = block->written.mask;
        extents += mask_count(pages & ~(pages << 1 | (number == adjoining)));
        adjoining = pages >> (BLOCK_PAGES - 1) ? number + 1 : UINT64_MAX;

        const int first = needs->shares && block_is_shared(block) ? is_first(needs, block) : 1;
        if (first < 0)
            return first;
        if (first) {
            needs->space += (uint64_t)mask_count(pages) * PAGE_BYTES;
            rwlock_read_lock(&block->lock);
            needs->memory += cold_stored_length(block);
            rwlock_read_unlock(&block->lock);
        }
    }
    needs->extents = MAX(needs->extents, extents);
    needs->index += index_bytes(&data->index);
    return 0;
}

static int add_name(struct needs *needs, struct inode *inode)
{
    const struct node_attr attr = inode_attr(inode);
    if (S_ISSOCK(attr.mode))
        return 0;
    needs->inodes++;
    const int first = !S_ISDIR(attr.mode) && attr.nlink > 1 ? is_first(needs, inode) : 1;
    if (first <= 0)
        return first;
    needs->space += inode_own_space(inode) + xattrs_space(inode->xattrs);
    return add_data(needs, &inode->data);
}

/* A directory's companion is the length of its path in the archive, such as "./dir/". */
static int add_tree(struct needs *needs, struct inode *root)
{
    AUTO(subtree_end) struct subtree subtree = {0};
    int rc = add_name(needs, root);
    if (!rc && inode_is_dir(root))
        rc = subtree_enter(&subtree, &root->node, (void *)strlen("./"));
    void *above;
    for (const struct dentry *entry; !rc && (entry = subtree_next(&subtree, &above));) {
        struct inode *const inode = inode_of(dentry_node(entry));
        const uintptr_t length = (uintptr_t)above + dentry_name(entry).length + inode_is_dir(inode);
        needs->path = MAX(needs->path, length);
        if (!(rc = add_name(needs, inode)) && inode_is_dir(inode))
            rc = subtree_enter(&subtree, &inode->node, (void *)length);
    }
    map_free(&needs->seen);
    return rc;
}

static int refuse(struct error *error, const char *option, uint64_t needed, uint64_t given)
{
    return error_set(error, -EFBIG, REFUSAL "it needs %s=%" PRIu64 ", and the limit is %" PRIu64,
                     option, needed, given);
}

static int judge(const struct needs *needs, struct fs *fs, uint64_t size, struct error *error)
{
    const uint64_t nr_inodes = counter_read(&fs->inodes).limit;
    struct cold *const cold = fs->store.cold;
    if (needs->space > size)
        return refuse(error, "size", page_above(needs->space), size);
    if (needs->inodes > nr_inodes)
        return refuse(error, "nr_inodes", needs->inodes, nr_inodes);
    if (cold && cold->spill.fd < 0 &&
        needs->memory > bound_memory(counter_read(&cold->memory).limit, cold->reserve))
        return error_set(error, -EFBIG, REFUSAL "its data does not fit in mem=%" PRIu64,
                         cold->budget);
    if (needs->index > bound_index(size))
        return error_set(error, -EFBIG, REFUSAL "it has too many copies for size=%" PRIu64, size);
    if (needs->extents > bound_extents(size))
        return error_set(error, -EFBIG, REFUSAL "a file has too many holes for size=%" PRIu64,
                         size);
    if (needs->path > BOUND_PATH)
        return error_set(error, -EFBIG, REFUSAL "a path is longer than %" PRIu64 " MiB",
                         BOUND_PATH >> 20);
    return 0;
}

int fit_check(struct fs *fs, struct inode *root, uint64_t size, struct error *error)
{
    /* Most trees fit even with each copy counted in full, and that takes no table of blocks. */
    struct needs needs = {0};
    int rc = add_tree(&needs, root);
    if (!rc && judge(&needs, fs, size, &(struct error){""})) {
        needs = (struct needs){.shares = true};
        rc = add_tree(&needs, root);
    }
    return rc ? error_system(error, rc, "cannot write the archive")
              : judge(&needs, fs, size, error);
}
