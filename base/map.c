#include "base/map.h"

#include <errno.h>
#include <stdlib.h>

static struct map_slot *probe(const struct map *map, uint64_t key)
{
    const uint64_t golden = UINT64_C(0x9e3779b97f4a7c15);
    size_t at = key * golden >> (64 - __builtin_ctzll(map->capacity));
    while (map->slots[at].key && map->slots[at].key != key)
        at = (at + 1) & (map->capacity - 1);
    return &map->slots[at];
}

struct map_slot *map_at(struct map *map, uint64_t key)
{
    if (map->count >= map->capacity / 4 * 3) {
        struct map grown = {.capacity = map->capacity ? 2 * map->capacity : 64,
                            .count = map->count};
        grown.slots = calloc(grown.capacity, sizeof *grown.slots);
        if (!grown.slots)
            return NULL;
        for (size_t i = 0; i < map->capacity; i++)
            if (map->slots[i].key)
                *probe(&grown, map->slots[i].key) = map->slots[i];
        free(map->slots);
        *map = grown;
    }
    struct map_slot *const slot = probe(map, key);
    map->count += !slot->key;
    slot->key = key;
    return slot;
}

int map_set(struct map *map, uint64_t key, uint64_t number)
{
    struct map_slot *const slot = map_at(map, key);
    if (slot)
        slot->number = number;
    return slot ? 0 : -ENOMEM;
}

uint64_t map_number(const struct map *map, uint64_t key)
{
    return map->count ? probe(map, key)->number : 0;
}

bool map_equals(const struct map *first, const struct map *second)
{
    for (size_t i = 0; i < first->capacity; i++)
        if (first->slots[i].key &&
            map_number(second, first->slots[i].key) != first->slots[i].number)
            return false;
    return first->count == second->count;
}

void map_free(struct map *map)
{
    free(map->slots);
    *map = (struct map){0};
}

void *map_drain(struct map *map)
{
    while (map->capacity)
        if (map->slots[--map->capacity].pointer)
            return map->slots[map->capacity].pointer;
    map_free(map);
    return NULL;
}
