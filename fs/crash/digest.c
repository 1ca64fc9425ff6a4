#include "fs/crash/digest.h"

#include <errno.h>
#include <xxhash.h>

#include "fs/core/file.h"
#include "walk/subtree.h"

struct digesting {
    struct crash *log;
    struct map *blocks;
    struct map linked; /* the number of a file with several names -> the sum of their hashes */
    char bytes[BLOCK_BYTES];
    int rc;
};

static uint64_t mix(uint64_t hash, uint64_t value)
{
    return XXH3_64bits_withSeed(&value, sizeof value, hash);
}

/* Trailing zeros are ignored, so a block of zeros has the same hash as a hole. */
static uint64_t hash_block(struct digesting *digesting, struct inode *inode, uint64_t number)
{
    ssize_t length =
        file_read(digesting->log->fs, inode, digesting->bytes, BLOCK_BYTES, number * BLOCK_BYTES);
    if (length < 0)
        digesting->rc = (int)length;
    while (length > 0 && !digesting->bytes[length - 1])
        length--;
    return length > 0 ? XXH3_64bits(digesting->bytes, (size_t)length) : 0;
}

/* A shared block belongs to the recording and never changes, so its hash can be cached. */
static uint64_t hash_contents(struct digesting *digesting, struct inode *inode)
{
    const uint64_t origin_end = inode->data.origin_end;
    uint64_t sum = origin_end ? mix((uintptr_t)inode->data.origin, origin_end) : 0;
    const struct block *block;
    for (uint64_t number = 0; !digesting->rc && (block = index_next(&inode->data.index, &number));
         number++) {
        struct map_slot *const slot =
            block_is_shared(block) ? map_at(digesting->blocks, (uintptr_t)block) : NULL;
        const uint64_t hash =
            slot && slot->number ? slot->number - 1 : hash_block(digesting, inode, number);
        if (slot && !digesting->rc)
            slot->number = hash + 1;
        sum += hash || number * BLOCK_BYTES < origin_end ? mix(hash, number) : 0;
    }
    return sum;
}

static uint64_t hash_xattrs(const struct xattr *xattr)
{
    uint64_t sum = 0;
    for (; xattr; xattr = xattr->next)
        sum += XXH3_64bits(xattr->name, xattr->name_size + xattr->size);
    return sum;
}

/*
 * path is the hash of the inode's path. An inode without a history is the same in every state and
 * stays in one directory, whose number stands for it. So what is shelved makes no difference.
 */
static uint64_t hash_inode(struct digesting *digesting, struct inode *inode, uint64_t path)
{
    const struct node_attr attr = inode_attr(inode);
    if (!inode_is_dir(inode) && attr.nlink > 1) {
        struct map_slot *const slot = map_at(&digesting->linked, inode->node.ino);
        if (slot)
            slot->number += path;
        else
            digesting->rc = -ENOMEM;
    }
    const struct history *const history = log_history(digesting->log, inode->node.ino);
    if (!history)
        return S_ISCHR(attr.mode) ? path : 0; /* A whiteout comes and goes with its rename. */

    const uint64_t facts[] = {
        attr.mode,
        attr.uid,
        attr.gid,
        attr.rdev,
        inode_user_flags(inode),
        inode_is_dir(inode) ? history->has_untouched * inode->node.ino : attr.size,
        history->mtime_set ? (uint64_t)attr.seconds[NODE_MTIME] : 0,
        history->mtime_set ? attr.nanoseconds[NODE_MTIME] : 0,
        XXH3_64bits(inode->target, strlen(inode->target)),
        hash_xattrs(inode->xattrs),
        hash_contents(digesting, inode),
    };
    return XXH3_64bits_withSeed(facts, sizeof facts, path);
}

int digest_tree(struct crash *log, struct inode *root, struct map *blocks, uint64_t *digest)
{
    struct digesting digesting = {.log = log, .blocks = blocks};

    AUTO(subtree_end) struct subtree subtree = {0};
    digesting.rc = subtree_enter(&subtree, &root->node, NULL);
    uint64_t sum = hash_inode(&digesting, root, 0);
    void *parent;
    for (const struct dentry *entry; !digesting.rc && (entry = subtree_next(&subtree, &parent));) {
        struct inode *const inode = inode_of(dentry_node(entry));
        const uint64_t path = log_hash_name((uintptr_t)parent, dentry_name(entry));
        sum += hash_inode(&digesting, inode, path);
        if (inode_is_dir(inode) && !digesting.rc)
            digesting.rc = subtree_enter(&subtree, &inode->node, (void *)(uintptr_t)path);
    }
    for (size_t i = 0; i < digesting.linked.capacity; i++)
        if (digesting.linked.slots[i].key)
            sum += mix(0, digesting.linked.slots[i].number);
    *digest = mix(*digest, sum) | 1;

    map_free(&digesting.linked);
    return digesting.rc;
}
