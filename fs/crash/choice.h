/*
 * Which changes a crash loses. Context: the log's lock.
 *
 * A unit is what survives or not as a whole: a change to names or attributes, an erased range, a
 * size, or one sector of a write. A record's units are numbered in a row, its size last.
 * A write that extends a file has a size for each page, since the file can be left that short.
 */
#pragma once

#include "fs/crash/log.h"

struct choice {
    struct crash *log;
    uint64_t point;       /* the crash comes before the record with this number */
    struct array pending; /* of struct undo_record *, oldest first */
    uint64_t units;
    uint64_t *lost; /* a bit for each unit */
};

/* The units from first to before end. */
struct span {
    uint64_t first, end;
};

enum fate {
    FATE_DURABLE,
    FATE_PENDING, /* each of its units may be lost or kept */
    FATE_FAILED,
    FATE_FUTURE,
};

/* Every pending unit starts lost. A log has one choice at a time. */
int choice_init(struct choice *choice, struct crash *log, uint64_t point);
void choice_free(struct choice *choice);

/* seed % 8 selects a strategy, and the rest of seed and salt vary what that strategy picks. */
void choice_seed(struct choice *choice, uint64_t seed, uint64_t salt);

/* Also loses whatever rests on a lost unit, which makes the choice one that the model allows. */
void choice_settle(struct choice *choice);

/*
 * Changes a choice into one that a journal allows: what an fsync has committed survives, and so
 * does a prefix of the other changes to names and attributes. That prefix ends before the first
 * change that was lost or, with longest, after the last that was kept.
 */
void choice_impose_order(struct choice *choice, bool longest);

/* Appends a struct event_loss for each record that the choice loses, oldest first. */
int choice_describe(const struct choice *choice, struct array *bytes);

void choice_set(struct choice *choice, uint64_t first, uint64_t end, bool lost);
uint64_t choice_count_lost(const struct choice *choice, uint64_t first, uint64_t end);

static inline size_t choice_bitmap_bytes(const struct choice *choice)
{
    return (choice->units / 64 + 1) * sizeof *choice->lost;
}

static inline struct undo_record *choice_pending(const struct choice *choice, size_t index)
{
    return ((struct undo_record **)choice->pending.items)[index];
}

enum fate choice_fate(const struct choice *choice, const struct undo_record *record);

/* How many units a record has apart from its size, and how many bytes each covers in a write. */
uint64_t record_body_units(const struct undo_record *record);
uint64_t record_grain(const struct undo_record *record);

/*
 * Whether the record's unit at index survives, or its size, which it must have. Any fate will do.
 */
bool choice_keeps(const struct choice *choice, const struct undo_record *record, uint64_t index);
bool choice_keeps_size(const struct choice *choice, const struct undo_record *record);

/* How far the record's change of size survives: the old size, the new one, or one in between. */
uint64_t choice_size(const struct choice *choice, const struct undo_record *record);
