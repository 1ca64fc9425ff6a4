#include "base/multilist.h"

#include <errno.h>
#include <stdalign.h>
#include <stdlib.h>

#include "base/cpu.h"
#include "base/rwlock.h"
#include "base/thread.h"

struct sublist {
    alignas(CPU_LINE) struct rwlock lock;
    struct cds_list_head items; /* oldest first */
    _Atomic uint64_t length;
    _Atomic uint32_t oldest; /* when the first item joined */
};

int multilist_init(struct multilist *list)
{
    list->sublists = cpu_slots_new(sizeof *list->sublists, &list->count);
    if (!list->sublists)
        return -ENOMEM;
    for (unsigned i = 0; i < list->count; i++) {
        CDS_INIT_LIST_HEAD(&list->sublists[i].items);
        rwlock_set_class(&list->sublists[i].lock, LOCK_LEAF);
    }
    return 0;
}

void multilist_destroy(struct multilist *list)
{
    free(list->sublists);
}

static uint64_t length_of(const struct sublist *sublist)
{
    return atomic_load_explicit(&sublist->length, memory_order_relaxed);
}

static void set_length(struct sublist *sublist, uint64_t length, bool new_first)
{
    rwlock_assert_held(&sublist->lock);
    atomic_store_explicit(&sublist->length, length, memory_order_relaxed);
    if (length && new_first) {
        const struct multilist_item *const first =
            cds_list_entry(sublist->items.next, struct multilist_item, link);
        atomic_store_explicit(&sublist->oldest, first->joined, memory_order_relaxed);
    }
}

static bool goes_before(const struct sublist *one, const struct sublist *other)
{
    const int32_t lead = (int32_t)(atomic_load(&other->oldest) - atomic_load(&one->oldest));
    return lead && length_of(one) && length_of(other) ? lead > 0
                                                      : length_of(one) > length_of(other);
}

static void unlink_item(struct sublist *sublist, struct multilist_item *item)
{
    const bool was_first = sublist->items.next == &item->link;
    cds_list_del(&item->link);
    set_length(sublist, length_of(sublist) - 1, was_first);
}

void multilist_add(struct multilist *list, struct multilist_item *item)
{
    item->sublist = cpu_slot(list->count);
    item->joined = (uint32_t)(thread_read_clock(CLOCK_MONOTONIC_COARSE) / 1000000);
    struct sublist *const sublist = &list->sublists[item->sublist];

    RWLOCK_GUARD(&sublist->lock);
    cds_list_add_tail(&item->link, &sublist->items);
    set_length(sublist, length_of(sublist) + 1, !length_of(sublist));
}

void multilist_remove(struct multilist *list, struct multilist_item *item)
{
    struct sublist *const sublist = &list->sublists[item->sublist];

    RWLOCK_GUARD(&sublist->lock);
    unlink_item(sublist, item);
}

/* Goes round the sublists from first on, and takes the chosen item off if asked to. */
static struct multilist_item *search(struct multilist *list, unsigned first, bool take,
                                     multilist_chooser *choose, void *context)
{
    struct multilist_item *found = NULL;
    for (unsigned i = 0; i < list->count && !found; i++) {
        struct sublist *const sublist = &list->sublists[(first + i) & (list->count - 1)];
        rwlock_lock(&sublist->lock);
        for (struct cds_list_head *link = sublist->items.next; !found && link != &sublist->items;
             link = link->next) {
            struct multilist_item *const item = cds_list_entry(link, struct multilist_item, link);
            found = choose(context, item) ? item : NULL;
        }
        if (found && take)
            unlink_item(sublist, found);
        rwlock_unlock(&sublist->lock);
    }
    return found;
}

struct multilist_item *multilist_take(struct multilist *list, multilist_chooser *choose,
                                      void *context)
{
    unsigned first = 0;
    for (unsigned i = 1; i < list->count; i++)
        if (goes_before(&list->sublists[i], &list->sublists[first]))
            first = i;
    return search(list, first, true, choose, context);
}

struct multilist_item *multilist_find(struct multilist *list, multilist_chooser *choose,
                                      void *context)
{
    return search(list, 0, false, choose, context);
}

uint64_t multilist_length(const struct multilist *list)
{
    uint64_t length = 0;
    for (unsigned i = 0; i < list->count; i++)
        length += length_of(&list->sublists[i]);
    return length;
}
