/*
 * The inodes that have been named to the outside by their address, for as long as they exist.
 *
 * Such an address can come back long afterwards, in a file handle that a user may have made up. It
 * is compared with the members of this set before anything is read through it. The locks are
 * leaves.
 */
#pragma once

#include <stdint.h>

#include "dcache/node.h"

#define HANDLES_SHARDS 64

/* All zero is empty. */
struct handles {
    struct handles_shard {
        alignas(CPU_LINE) struct rwlock lock;
        size_t count, capacity;
        uintptr_t *slots; /* open addressing; 0 is vacant */
    } shards[HANDLES_SHARDS];
    atomic_bool incomplete; /* an addition has failed */
};

/* Does nothing if node is a member. Returns false without memory. */
bool handles_add(struct handles *handles, const struct node *node);

/* node is a member. */
void handles_remove(struct handles *handles, const struct node *node);

/* Returns the member at that address, with a reference, or NULL. */
struct node *handles_find(struct handles *handles, uint64_t address);

/* Calls visit on the members, under a leaf lock, until it returns true. Returns whether it has. */
bool handles_visit(struct handles *handles, bool (*visit)(void *, struct multilist_item *),
                   void *context);

void handles_destroy(struct handles *handles);
