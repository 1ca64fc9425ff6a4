/*
 * Bytes that are still in the base directory (base=).
 *
 * An origin is one version of one file on the disk. Each read opens the file by its path, and
 * afterwards checks that it is still that version. So a reader gets the old bytes or an error.
 * An origin may be pinned: it then keeps a descriptor, and outlives the file's name.
 *
 * Lock order: a block's mover > origins->lock. That lock is held across disk I/O, and so is never
 * taken under an inode's lock.
 */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>

#include "base/map.h"

/* What the origins of one filesystem share. */
struct origins {
    int dir;
    bool local;            /* its filesystem opens a cached file without waiting */
    pthread_rwlock_t lock; /* shared for a read; exclusive to change a path, a pin or a version */
    pthread_mutex_t applying; /* held while changes are written back; comes before every lock */
    uint64_t nonce;           /* differs from one mount to the next */
    unsigned failures;        /* applies that have failed while moving files */
    atomic_long pins_left;
    atomic_uint complaints;

    /* What the user namespace does not map, by inode number. These never change after the scan. */
    struct map hidden_groups; /* the id that the kernel shows for the file's group */
    struct map hidden_acls;   /* 1, if entries of an ACL were left out */
};

struct version {
    dev_t device;
    ino_t ino;
    off_t size;
    struct timespec mtime, ctime;
};

struct origin {
    _Atomic uint64_t refs;
    atomic_int pin;        /* a descriptor, or -1 */
    atomic_bool unsettled; /* its names are being changed on our behalf, which moves its ctime */
    atomic_bool reported;
    atomic_bool may_be_dirty; /* a mapping may be able to change it without moving its times */
    struct version version;
    char *path; /* from the base directory; first_path, or from malloc() */
    char first_path[];
};

/* Takes over the descriptor, even if it fails. Returns NULL without memory. */
struct origins *origins_new(int dir);
/* Context: no origin is left. origins may be NULL. */
void origins_free(struct origins *origins);

struct version version_of(const struct stat *file);
bool version_equals(struct version one, struct version other, bool with_ctime);

/* Returns one reference, or NULL. */
struct origin *origin_new(const char *path, const struct stat *file);

/* origin may be NULL in these two. */
struct origin *origin_get(struct origin *origin);
void origin_put(struct origins *origins, struct origin *origin);

enum origin_use {
    ORIGIN_READ,
    ORIGIN_TRY,    /* answers -EWOULDWAIT unless the bytes are in the kernel's cache */
    ORIGIN_MODIFY, /* the rest of the file will be needed to make sense of a change, so pin it */
};

/* Reads a range inside the file, whole. Returns -EIO, and logs why, if the file has changed. */
int origin_read(struct origins *origins, struct origin *origin, char *out, size_t length,
                uint64_t offset, enum origin_use use);

/* The rest are for the holder of origins->applying. */

bool origin_matches(const struct origin *origin, const struct stat *file);

/* flags is O_PATH or O_RDONLY. Returns a new descriptor, or -ESTALE if the file has changed. */
int origin_open(const struct origins *origins, const struct origin *origin, int flags,
                struct stat *file);

/* Call it before the name at origin->path goes. Returns -EMFILE once descriptors run short. */
int origin_pin(struct origins *origins, struct origin *origin);

/* The file now has this name. Drops its pin. */
int origin_move(struct origins *origins, struct origin *origin, const char *path);

/* Sets the file's times through fd, a descriptor of it, without disturbing readers. */
int origin_set_times(struct origins *origins, struct origin *origin, int fd,
                     const struct timespec times[2]);

/* Takes the file's present ctime as its own, and clears unsettled. origin may be NULL. */
void origin_settle(struct origins *origins, struct origin *origin);
