/* A hash map and a growing array whose allocations can fail, which GLib's cannot. */
#pragma once

#include <stddef.h>
#include <stdint.h>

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
void map_free(struct map *map);

/* All zero is empty. */
struct array {
    void *items;
    size_t capacity, count;
};

/* Appends count zeroed items of size bytes and returns the first, or NULL. Items may move. */
void *array_grow(struct array *array, size_t size, size_t count);
void array_free(struct array *array);

/* For an array of bytes. Returns 0 or -ENOMEM. */
int array_append(struct array *array, const void *bytes, size_t length);
