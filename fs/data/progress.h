/* How far an operation on file data has come, and what it is waiting for. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* The operation must wait for memory or for a disk. No application ever sees this. */
#define EWOULDWAIT 512

struct block;

/* Zeroed before the first attempt, and passed unchanged to every later one. */
struct progress {
    uint64_t done;      /* bytes */
    struct block *cold; /* held; has to be brought back into memory */
    bool on_base;       /* what it waits for is in the base directory */
    bool urgent;        /* may draw on the reserves, as writeback and freeing space must */
    /* For a write(2) that the kernel's cache has completed. */
    bool acknowledged; /* may overdraw space without limit */
    bool keeps_times;  /* the kernel sends the times separately */
};
