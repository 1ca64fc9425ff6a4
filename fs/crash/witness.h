/* What a recording notes about requests besides their changes: who made them, and what they read.
 */
#pragma once

#include <limits.h>

#include "base/map.h"
#include "fs/crash/event.h"

/* Part of the log, and under its lock. */
struct witness {
    struct map reads; /* an inode's number -> when it was first read, and by whom */
    struct refusal refusal;
    uint64_t refused_ino; /* the inode that it was about, or the directory of refused_name */
    char refused_name[NAME_MAX + 1];
};

/* Says on whose behalf the calling thread works from now on. thread is 0 if that is not known. */
void witness_begin(uint32_t thread);

/* The process of that thread. */
struct author witness_author(void);

/* The calling thread's request reads the inode. now is the number of the next record. */
int witness_read(struct witness *witness, uint64_t ino, uint64_t now);

/* Returns the number of the record that followed the inode's first read, or 0. */
uint64_t witness_first_read(const struct witness *witness, uint64_t ino, uint32_t *reader);
