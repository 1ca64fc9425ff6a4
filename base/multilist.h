/*
 * A queue made of a sublist per CPU, each with its own lock and length.
 *
 * An item joins the sublist of the CPU that adds it, so order is exact only within a sublist.
 * The caller keeps two threads from adding or removing one item at once. The locks are leaves.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <urcu/list.h>

struct multilist_item {
    struct cds_list_head link;
    unsigned sublist;
    uint32_t joined; /* milliseconds, coarse */
};

struct sublist;

struct multilist {
    struct sublist *sublists;
    unsigned count;
};

int multilist_init(struct multilist *list);
void multilist_destroy(struct multilist *list);

void multilist_add(struct multilist *list, struct multilist_item *item);
void multilist_remove(struct multilist *list, struct multilist_item *item);

/* Context: the item's sublist is locked, so it must not wait. Returns true to choose the item. */
typedef bool multilist_chooser(void *context, struct multilist_item *item);

/*
 * Removes and returns the oldest item that choose accepts, or NULL. Between sublists, age is told
 * to a few milliseconds, and the longer one wins a tie.
 */
struct multilist_item *multilist_take(struct multilist *list, multilist_chooser *choose,
                                      void *context);

/* Returns the first item that choose accepts, or NULL, and leaves it in place. */
struct multilist_item *multilist_find(struct multilist *list, multilist_chooser *choose,
                                      void *context);

uint64_t multilist_length(const struct multilist *list);
