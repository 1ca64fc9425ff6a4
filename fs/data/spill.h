/*
 * The file that the coldest blocks go to, in 4 KiB units that bypass the page cache.
 * One thread allocates, writes and reclaims; any may read and free. The lock is a leaf.
 */
#pragma once

#include "base/array.h"
#include "base/rwlock.h"

#define SPILL_UNIT 4096U
#define SPILL_EXTENT_UNITS 16U

struct spill_word {
    uint64_t used;
    uint64_t stale; /* free, but still taking room on the disk */
};

struct spill {
    int fd; /* -1 if there is none */
    bool direct;
    struct rwlock lock;
    struct array words;               /* of spill_word: a bit per unit; no extent crosses words */
    size_t hints[SPILL_EXTENT_UNITS]; /* for each length, no word before this one has room */
    size_t stale_start, stale_end;    /* the words that may have stale units */
};

/* Duplicates fd, which may be -1. */
int spill_open(struct spill *spill, int fd);
void spill_close(struct spill *spill);

static inline size_t spill_rounded(size_t length)
{
    return (length + SPILL_UNIT - 1) / SPILL_UNIT * SPILL_UNIT;
}

/* length is from 1 to SPILL_EXTENT_UNITS units. Takes the lowest place that fits. */
int spill_alloc(struct spill *spill, size_t length, uint64_t *offset);
void spill_free(struct spill *spill, uint64_t offset, size_t length);

/* Buffers, lengths and offsets are multiples of SPILL_UNIT. */
int spill_write(struct spill *spill, const char *bytes, size_t length, uint64_t offset);
int spill_read(struct spill *spill, char *buffer, size_t length, uint64_t offset);

/* Writes to an empty file as spilling would, reads that back, and empties it again. */
int spill_try(int fd);

/* Gives freed units back to the disk. */
void spill_reclaim(struct spill *spill);

/* Free bytes on the disk. */
uint64_t spill_room(const struct spill *spill);
