#include "fs/core/handles.h"

#include <stdlib.h>

#define CAPACITY_MIN 16

static uint64_t hash_of(uint64_t address)
{
    const uint64_t mixed = address * UINT64_C(0x9e3779b97f4a7c15);
    return mixed ^ mixed >> 32;
}

static struct handles_shard *shard_of(struct handles *handles, uint64_t address)
{
    return &handles->shards[(hash_of(address) >> 48) % HANDLES_SHARDS];
}

/* The slot that has the address, or the vacant one that would get it. */
static size_t probe(const struct handles_shard *shard, uint64_t address)
{
    size_t at = hash_of(address) & (shard->capacity - 1);
    while (shard->slots[at] && shard->slots[at] != address)
        at = (at + 1) & (shard->capacity - 1);
    return at;
}

static bool resize(struct handles_shard *shard, size_t capacity)
{
    uintptr_t *const old = shard->slots;
    const size_t old_capacity = shard->capacity;
    uintptr_t *const slots = calloc(capacity, sizeof *slots);
    if (!slots)
        return false;
    shard->slots = slots;
    shard->capacity = capacity;
    for (size_t i = 0; i < old_capacity; i++)
        if (old[i])
            slots[probe(shard, old[i])] = old[i];
    free(old);
    return true;
}

bool handles_add(struct handles *handles, const struct node *node)
{
    struct handles_shard *const shard = shard_of(handles, (uintptr_t)node);
    RWLOCK_GUARD(&shard->lock);
    const bool room = shard->count < shard->capacity / 4 * 3 ||
                      resize(shard, shard->capacity ? 2 * shard->capacity : CAPACITY_MIN);
    if (room) {
        uintptr_t *const slot = &shard->slots[probe(shard, (uintptr_t)node)];
        shard->count += !*slot;
        *slot = (uintptr_t)node;
    } else {
        handles->incomplete = true;
    }
    return room;
}

void handles_remove(struct handles *handles, const struct node *node)
{
    struct handles_shard *const shard = shard_of(handles, (uintptr_t)node);
    RWLOCK_GUARD(&shard->lock);
    size_t at = probe(shard, (uintptr_t)node);
    shard->slots[at] = 0;
    /* The rest of the run goes in again, or a search would stop at the new vacancy. */
    for (uintptr_t next; (next = shard->slots[at = (at + 1) & (shard->capacity - 1)]);) {
        shard->slots[at] = 0;
        shard->slots[probe(shard, next)] = next;
    }
    if (--shard->count < shard->capacity / 8 && shard->capacity > CAPACITY_MIN)
        (void)resize(shard, shard->capacity / 2);
}

struct node *handles_find(struct handles *handles, uint64_t address)
{
    struct handles_shard *const shard = shard_of(handles, address);
    RWLOCK_GUARD(&shard->lock);
    struct node *node = shard->count ? (struct node *)shard->slots[probe(shard, address)] : NULL;
    return node && node_try_get(node) ? node : NULL;
}

bool handles_visit(struct handles *handles, bool (*visit)(void *, struct multilist_item *),
                   void *context)
{
    for (size_t i = 0; i < HANDLES_SHARDS; i++) {
        struct handles_shard *const shard = &handles->shards[i];
        RWLOCK_GUARD(&shard->lock);
        for (size_t at = 0; at < shard->capacity; at++)
            if (shard->slots[at] && visit(context, &((struct node *)shard->slots[at])->item))
                return true;
    }
    return false;
}

void handles_destroy(struct handles *handles)
{
    for (size_t i = 0; i < HANDLES_SHARDS; i++)
        free(handles->shards[i].slots);
}
