/*
 * Keeping the files that a crashtest never touches out of the cost of each state.
 *
 * Most of a large tree is the same in every state, and the check does not look at it. Such files
 * and subtrees are shelved: a state is built, compared and published without them, and one copy of
 * each is moved from state to state. The kernel has never known those copies, so nothing of them is
 * cached or changed. Once it looks one up, that inode is left off the shelf for good.
 *
 * Context, but for shelf_free(): after publish_begin().
 */
#pragma once

#include "fs/crash/log.h"
#include "fs/snapshot/invalidator.h"

/* Starts zeroed, but for the first two fields. */
struct shelf {
    struct crash *log;
    struct inode *source; /* borrowed: the tree that the recording led up to */

    struct array racks; /* one for each directory that every state builds anew */
    struct map indexes; /* such a directory's number -> its rack's index + 1 */
    struct map wanted;  /* the number of an inode that a check has looked up -> 1 */
    bool sorted;
};

/* Decides anew what is shelved, if that is needed. Call it before each state is built. */
int shelf_review(struct shelf *shelf);

/* The entries of a directory of the source that are not shelved, or NULL for all of them. */
const struct array *shelf_remainder(const struct shelf *shelf, const struct inode *dir);

/*
 * Publishes root, which lacks what is shelved, and moves that over from the live tree, which it
 * retires. A failure can leave the live tree without some shelved entries until the next call.
 */
int shelf_publish(struct shelf *shelf, struct inode *root, const struct invalidator *invalidator);

void shelf_free(struct shelf *shelf);
