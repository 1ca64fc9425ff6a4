#include "walk/walk.h"

#include <errno.h>
#include <limits.h>

#include "base/rcu.h"
#include "dcache/find.h"

/* The read section lasts to the end even with references: it keeps symlinks' targets alive. */
struct walk {
    struct tree *tree;
    struct node *at;
    bool pinned;      /* at is a reference, and lookups take locks */
    const char *rest; /* what is left of the path or of the innermost symlink */

    /* The step that led to at without a reference, to be checked again or taken again. */
    struct via {
        const struct dentry *entry; /* NULL if there is none */
        uint32_t seq;
        struct node *dir;
        const char *rest;
    } via;

    unsigned links, depth;
    const char *outer[WALK_LINKS_MAX]; /* the rests that symlinks interrupted */
};

/* Not an error: the walk has moved back, or changed mode, and goes on. */
#define AGAIN 1

static const char *skip_slashes(const char *text)
{
    while (*text == '/')
        text++;
    return text;
}

static int walk_begin(struct walk *walk, struct tree *tree, const char *path)
{
    lockdep_assert_outside(LOCK_DIRECTORY);
    walk->tree = tree;
    walk->at = tree->root;
    walk->pinned = false;
    walk->rest = path;
    walk->via = (struct via){0};
    walk->links = walk->depth = 0;
    rcu_section_begin();
    if (!*path)
        return -ENOENT;
    return strnlen(path, PATH_MAX) == PATH_MAX ? -ENAMETOOLONG : 0;
}

static void walk_end(struct walk *walk)
{
    rcu_section_end();
    if (walk->pinned)
        node_put(walk->tree, walk->at);
}

static bool via_holds(const struct walk *walk)
{
    return !walk->via.entry || dentry_unchanged(walk->via.entry, walk->via.seq);
}

/* Leaves lock-free mode at the last node known to be on the path. Fails if that is gone. */
__attribute__((noinline)) static int fall_back(struct walk *walk)
{
    if (walk->via.entry && !(via_holds(walk) && node_try_get(walk->at))) {
        walk->at = walk->via.dir;
        walk->rest = walk->via.rest;
        walk->via.entry = NULL;
    }
    if (!walk->via.entry && !node_try_get(walk->at))
        return -ENOENT;
    walk->via.entry = NULL;
    walk->pinned = true;
    return AGAIN;
}

/* Moves to a node that no entry leads to: the root, or a parent. */
static int jump(struct walk *walk, struct node *node)
{
    if (!via_holds(walk))
        return fall_back(walk);
    if (!node || (walk->pinned && !node_try_get(node)))
        return -ENOENT;
    if (walk->pinned)
        node_put(walk->tree, walk->at);
    walk->at = node;
    walk->via.entry = NULL;
    return 0;
}

struct found {
    struct node *node; /* a reference if the walk is pinned */
    const struct dentry *entry;
    uint32_t seq;
};

/* A missing name is a NULL node, not an error. */
static int find(struct walk *walk, struct name name, struct found *found)
{
    *found = (struct found){0};
    if (name.length > NAME_LENGTH_MAX)
        return -ENAMETOOLONG;
    if (walk->pinned) {
        found->node = dcache_lookup_locked(walk->tree, walk->at, name);
        return 0;
    }
    found->entry = dcache_find_rcu(walk->tree, walk->at, name, &found->seq);
    if (found->entry)
        found->node = dentry_node(found->entry);
    if (!via_holds(walk) || (found->entry && !dentry_unchanged(found->entry, found->seq)))
        return fall_back(walk);
    return 0;
}

static void discard(struct walk *walk, const struct found *found)
{
    if (walk->pinned && found->node)
        node_put(walk->tree, found->node);
}

static void descend(struct walk *walk, const struct found *found, const char *after)
{
    if (walk->pinned)
        node_put(walk->tree, walk->at);
    walk->via.entry = found->entry;
    walk->via.seq = found->seq;
    walk->via.dir = walk->at;
    walk->via.rest = walk->rest;
    walk->at = found->node;
    walk->rest = after;
}

static int follow_link(struct walk *walk, const struct found *found, const char *after)
{
    const char *const target = found->node->target;
    discard(walk, found);
    if (++walk->links > WALK_LINKS_MAX)
        return -ELOOP;
    if (*after)
        walk->outer[walk->depth++] = after;
    walk->rest = target;
    walk->via.entry = NULL;
    return *target == '/' ? jump(walk, walk->tree->root) : 0;
}

static enum walk_last classify(struct name name)
{
    if (!name.length)
        return WALK_ROOT;
    if (name.length > 2 || name.bytes[0] != '.')
        return WALK_NAME;
    if (name.length == 1)
        return WALK_DOT;
    return name.bytes[1] == '.' ? WALK_DOTDOT : WALK_NAME;
}

/* Empty at the end of the path. */
static struct name first_name(const char *path)
{
    const char *const start = skip_slashes(path);
    const char *end = start;
    while ((unsigned char)*end > '/' || (*end && *end != '/'))
        end++;
    return (struct name){start, (size_t)(end - start)};
}

/* Takes one component. Unless follow is set, a symlink at the very end is not followed. */
__attribute__((noinline)) static int step(struct walk *walk, struct name name,
                                          enum walk_follow follow)
{
    const char *const after = name.bytes + name.length;
    if (walk->at->kind != NODE_DIRECTORY)
        return via_holds(walk) ? -ENOTDIR : fall_back(walk);

    const enum walk_last kind = classify(name);
    if (kind != WALK_NAME) {
        const int rc = kind == WALK_DOTDOT ? jump(walk, atomic_load(&walk->at->parent)) : 0;
        if (!rc)
            walk->rest = after;
        return rc;
    }

    struct found found;
    const int rc = find(walk, name, &found);
    if (rc)
        return rc;
    if (!found.node)
        return -ENOENT;
    if (found.node->kind == NODE_SYMLINK && (follow || *after || walk->depth))
        return follow_link(walk, &found, after);
    descend(walk, &found, after);
    return 0;
}

/* Context: walk->rest is used up. Returns to the path that a symlink interrupted. */
static int resume_outer(struct walk *walk)
{
    assert(walk->depth);
    if (!via_holds(walk))
        return fall_back(walk);
    walk->via.entry = NULL;
    walk->rest = walk->outer[--walk->depth];
    return 0;
}

/*
 * The fast path: does what step() would, without a call, while the walk is lock-free and
 * undisturbed, and each name exists and is no symlink. No entry is named "", "." or "..", so those
 * stop it too. With to_parent it stops before a name that may be the last. The caller's next step
 * checks the sequence count of the last entry taken.
 */
static void take_plain_names(struct walk *walk, bool to_parent)
{
    if (walk->pinned)
        return;
    const struct tree *const tree = walk->tree;
    struct node *at = walk->at;
    const char *rest = walk->rest;
    while (*rest && at->kind == NODE_DIRECTORY) {
        const struct name name = first_name(rest);
        const char *const after = name.bytes + name.length;
        if (to_parent && !*skip_slashes(after))
            break;
        uint32_t seq;
        const struct dentry *const entry = dcache_find_rcu_inline(tree, at, name, &seq);
        if (!entry)
            break;
        struct node *const node = dentry_node(entry);
        if (!via_holds(walk) || node->kind == NODE_SYMLINK)
            break;
        walk->via = (struct via){entry, seq, at, rest};
        at = node;
        rest = after;
    }
    walk->at = at;
    walk->rest = rest;
}

FIND_FLATTEN static int run(struct walk *walk, enum walk_follow follow)
{
    int rc = 0;
    while (rc >= 0) {
        take_plain_names(walk, false);
        if (!*walk->rest && !walk->depth)
            break;
        rc = *walk->rest ? step(walk, first_name(walk->rest), follow) : resume_outer(walk);
    }
    return rc < 0 ? rc : 0;
}

int walk_node(struct tree *tree, const char *path, enum walk_follow follow, struct node **out)
{
    struct walk walk;
    int rc = walk_begin(&walk, tree, path);
    while (rc >= 0 && !(rc = run(&walk, follow)) && !walk.pinned)
        rc = fall_back(&walk);
    if (!rc) {
        *out = walk.at;
        walk.pinned = false;
    }
    walk_end(&walk);
    return rc;
}

int walk_attr(struct tree *tree, const char *path, enum walk_follow follow, uint64_t *ino,
              struct node_attr *attr)
{
    struct walk walk;
    int rc = walk_begin(&walk, tree, path);
    while (rc >= 0 && !(rc = run(&walk, follow))) {
        *ino = walk.at->ino;
        node_attr_read(walk.at, attr);
        if (via_holds(&walk))
            break;
        rc = fall_back(&walk);
    }
    walk_end(&walk);
    return rc;
}

/* Whether only slashes come after name, here and in every path that a symlink interrupted. */
static bool is_last(const struct walk *walk, struct name name)
{
    if (*skip_slashes(name.bytes + name.length))
        return false;
    for (unsigned i = 0; i < walk->depth; i++)
        if (*skip_slashes(walk->outer[i]))
            return false;
    return true;
}

/* Returns 0 once the walk stands, pinned, in the directory that holds the last component. */
static int settle(struct walk *walk, struct name name, enum walk_follow follow)
{
    if (!walk->pinned)
        return fall_back(walk);
    if (walk->at->kind != NODE_DIRECTORY)
        return -ENOTDIR;
    if (name.length > NAME_LENGTH_MAX)
        return -ENAMETOOLONG;
    if (!follow || classify(name) != WALK_NAME)
        return 0;

    struct found found;
    int rc = find(walk, name, &found);
    if (found.node && found.node->kind == NODE_SYMLINK) {
        rc = follow_link(walk, &found, name.bytes + name.length);
        return rc ? rc : AGAIN;
    }
    discard(walk, &found);
    return rc;
}

FIND_FLATTEN int walk_parent(struct tree *tree, const char *path, enum walk_follow follow,
                             struct walk_place *out)
{
    struct walk walk;
    int rc = walk_begin(&walk, tree, path);
    while (rc >= 0) {
        take_plain_names(&walk, true);
        const struct name name = first_name(walk.rest);
        if (!is_last(&walk, name)) {
            rc = *walk.rest ? step(&walk, name, WALK_FOLLOW) : resume_outer(&walk);
        } else if (!(rc = settle(&walk, name, follow))) {
            out->dir = walk.at;
            out->last = classify(name);
            out->slash = name.bytes[name.length] || walk.depth;
            memcpy(out->name, name.bytes, name.length);
            out->name[name.length] = '\0';
            walk.pinned = false;
            break;
        }
    }
    walk_end(&walk);
    return rc;
}
