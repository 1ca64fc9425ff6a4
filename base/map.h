/* A hash map whose allocations can fail, which GLib's cannot. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/cleanup.h"

struct map_slot {
    uint64_t key; /* 0 if unused */
    union {
        uint64_t number;
        void *pointer;
    };
};

/* All zero is empty. */
struct map {
    struct map_slot *slots;
    size_t capacity, count;
};

/* key is not 0. Adds a zero value if need be. Valid until the next call; NULL without memory. */
struct map_slot *map_at(struct map *map, uint64_t key);
/* Stores a number under key. Returns 0 or -ENOMEM. */
int map_set(struct map *map, uint64_t key, uint64_t number);
/* The number stored under key, or 0. */
uint64_t map_number(const struct map *map, uint64_t key);
/* For two maps of numbers that are not 0. */
bool map_equals(const struct map *first, const struct map *second);
/* Leaves it empty. */
void map_free(struct map *map);

static inline size_t map_bytes(const struct map *map)
{
    return map->capacity * sizeof *map->slots;
}

/*
 * Returns each pointer in turn, then frees the map and returns NULL. No other call may intervene.
 */
void *map_drain(struct map *map);
