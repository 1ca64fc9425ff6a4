/*
 * The name tree: (directory, name) -> dentry -> node.
 *
 * Lookups take no lock. A change takes two steps, so that it can fail whole: dcache_prepare()
 * allocates, and the rest cannot fail. Unless it says otherwise, a function needs the lock of
 * every directory that it is given. See node.h for the lock order.
 */
#pragma once

#include "dcache/dentry.h"

/* Cookies start here; those below are left for "." and "..". */
#define DCACHE_COOKIE_FIRST 3

/*
 * Context: a read section; never blocks or stores.
 * Returns a borrowed entry and its *seq, for dentry_unchanged(), or NULL.
 */
struct dentry *dcache_find_rcu(const struct tree *tree, const struct node *dir, struct name name,
                               uint32_t *seq);

struct dentry *dcache_find(const struct tree *tree, const struct node *dir, struct name name);

/*
 * Context: a reference to dir, and not its lock, which this takes for a moment.
 * Returns the node with a reference, or NULL.
 */
struct node *dcache_lookup_locked(const struct tree *tree, struct node *dir, struct name name);

/* Makes room for count more entries, until the next dcache_tidy(). Returns 0 or -ENOMEM. */
int dcache_reserve(struct tree *tree, struct node *dir, uint64_t count);

/* Context: any. Returns an entry to insert or discard, or NULL. */
struct dentry *dcache_entry_new(struct tree *tree, struct name name);
/* Context: any. entry was never inserted, or is NULL. */
void dcache_entry_discard(struct tree *tree, struct dentry *entry);

/* dcache_reserve() for one, and dcache_entry_new(). */
struct dentry *dcache_prepare(struct tree *tree, struct node *dir, struct name name);

/* Takes over a reference to node. If that is a directory, dir becomes its parent. */
void dcache_insert(struct node *dir, struct dentry *entry, struct node *node);

/* As dcache_insert(), for an entry that is already there. Returns the old node's reference. */
struct node *dcache_replace(struct node *dir, struct dentry *entry, struct node *node);

/* Returns the entry's reference to its node. Leaves a directory's parent pointer to the caller. */
struct node *dcache_remove(struct tree *tree, struct node *dir, struct dentry *entry);

struct dcache_move {
    struct node *from_dir, *to_dir;
    struct dentry *from;
    struct dentry *to;   /* in to_dir, or fresh from dcache_prepare() */
    struct node *behind; /* what from names afterwards; NULL removes it */
};

/*
 * Context: also tree->rename, if the directories differ.
 * Moves a node to its new entry. Lock-free readers see all of it or none, and never miss a name
 * that is there both before and after. Takes over a reference to behind; returns the displaced one.
 */
struct node *dcache_move(struct tree *tree, const struct dcache_move *move);

/* Context: dir's lock, and nobody else knows other. Exchanges all of their entries. */
void dcache_exchange(struct node *dir, struct node *other);

/*
 * Context: nothing else uses either directory.
 * Moves all of from's entries but the newest kept into to, where they are older than its own. The
 * cost follows only the entries that stay. Leaves the parent pointers of moved directories to the
 * caller. Returns 0 or -ENOMEM.
 */
int dcache_transfer(struct tree *tree, struct node *from, struct node *to, uint64_t kept);

/* Gives memory back if most entries are gone. */
void dcache_tidy(struct tree *tree, struct node *dir);

/* Context: the release of an empty directory. */
void dcache_release(struct tree *tree, struct node *dir);

uint64_t dcache_count(const struct node *dir);

/*
 * Context: tree->rename, and no directory's lock is needed.
 * Returns dir's child on the way to below, or NULL. It is not a reference, and stays
 * allocated only if below stays in the tree.
 */
const struct node *dcache_child_towards(const struct node *dir, const struct node *below);

/* A place in a directory. It survives any change, but is faster while there is none. */
struct dcache_cursor {
    uint64_t cookie; /* of the entry last returned; 0 to start */
    uint32_t row;    /* where that was, as a hint */
};

/* Returns the next entry, newest first, or NULL. O(log n) amortised, and O(1) when undisturbed. */
struct dentry *dcache_next(struct node *dir, struct dcache_cursor *cursor);

/* Context: nothing changes dir. The same, oldest first and without a store; *row starts at 0. */
struct dentry *dcache_each(const struct node *dir, uint32_t *row);
