#include "fs/data/spill.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/vfs.h>
#include <unistd.h>

#define WORD_UNITS 64U

int spill_open(struct spill *spill, int fd)
{
    *spill = (struct spill){.fd = -1, .stale_start = SIZE_MAX};
    rwlock_set_class(&spill->lock, LOCK_LEAF);
    if (fd < 0)
        return 0;
    spill->fd = fcntl(fd, F_DUPFD_CLOEXEC, 3);
    if (spill->fd < 0)
        return -errno;
    spill->direct = !fcntl(spill->fd, F_SETFL, O_DIRECT);
    if (!spill->direct)
        (void)posix_fadvise(spill->fd, 0, 0, POSIX_FADV_RANDOM);
    return 0;
}

void spill_close(struct spill *spill)
{
    fd_close(&spill->fd);
    array_free(&spill->words);
}

static unsigned units_in(size_t length)
{
    return (unsigned)(spill_rounded(length) / SPILL_UNIT);
}

static uint64_t run_of(unsigned units, unsigned first)
{
    return (units < WORD_UNITS ? (UINT64_C(1) << units) - 1 : UINT64_MAX) << first;
}

/* The bits at which units free ones begin. */
static uint64_t free_runs(uint64_t used, unsigned units)
{
    uint64_t starts = ~used;
    for (unsigned i = 1; i < units; i++)
        starts &= starts >> 1;
    return starts;
}

static struct spill_word *word_at(const struct spill *spill, size_t at)
{
    return (struct spill_word *)spill->words.items + at;
}

int spill_alloc(struct spill *spill, size_t length, uint64_t *offset)
{
    const unsigned units = units_in(length);

    RWLOCK_GUARD(&spill->lock);
    for (size_t *at = &spill->hints[units - 1];
         *at < spill->words.count || array_grow(&spill->words, sizeof(struct spill_word), 1);
         ++*at) {
        struct spill_word *const word = word_at(spill, *at);
        const uint64_t starts = free_runs(word->used, units);
        if (starts) {
            const unsigned first = (unsigned)__builtin_ctzll(starts);
            word->used |= run_of(units, first);
            word->stale &= ~word->used;
            *offset = ((uint64_t)*at * WORD_UNITS + first) * SPILL_UNIT;
            return 0;
        }
    }
    return -ENOMEM;
}

void spill_free(struct spill *spill, uint64_t offset, size_t length)
{
    const size_t at = offset / SPILL_UNIT / WORD_UNITS;
    const uint64_t run = run_of(units_in(length), offset / SPILL_UNIT % WORD_UNITS);

    RWLOCK_GUARD(&spill->lock);
    word_at(spill, at)->used &= ~run;
    word_at(spill, at)->stale |= run;
    for (unsigned i = 0; i < SPILL_EXTENT_UNITS; i++)
        spill->hints[i] = MIN(spill->hints[i], at);
    spill->stale_start = MIN(spill->stale_start, at);
    spill->stale_end = MAX(spill->stale_end, at + 1);
}

static int transfer(const struct spill *spill, bool writing, char *bytes, size_t length,
                    uint64_t offset)
{
    for (size_t done = 0; done < length;) {
        const off_t at = (off_t)(offset + done);
        const ssize_t count =
            TEMP_FAILURE_RETRY(writing ? pwrite(spill->fd, bytes + done, length - done, at)
                                       : pread(spill->fd, bytes + done, length - done, at));
        if (count <= 0)
            return count ? -errno : -EIO;
        done += (size_t)count;
    }
    if (spill->direct)
        return 0;
    /* Where O_DIRECT is not to be had, pages are dropped as soon as they are clean. */
    if (writing && fdatasync(spill->fd))
        return -errno;
    (void)posix_fadvise(spill->fd, (off_t)offset, (off_t)length, POSIX_FADV_DONTNEED);
    return 0;
}

int spill_write(struct spill *spill, const char *bytes, size_t length, uint64_t offset)
{
    return transfer(spill, true, (char *)bytes, length, offset);
}

int spill_read(struct spill *spill, char *buffer, size_t length, uint64_t offset)
{
    return transfer(spill, false, buffer, length, offset) ? -EIO : 0;
}

int spill_try(int fd)
{
    char *const unit = aligned_alloc(SPILL_UNIT, SPILL_UNIT);
    if (!unit)
        return -ENOMEM;
    struct spill spill;
    int rc = spill_open(&spill, fd);
    if (!rc)
        rc = spill_write(&spill, memset(unit, 1, SPILL_UNIT), SPILL_UNIT, 0);
    if (!rc)
        rc = spill_read(&spill, unit, SPILL_UNIT, 0);
    if (!rc && ftruncate(fd, 0))
        rc = -errno;
    spill_close(&spill);
    free(unit);
    return rc;
}

static void punch(const struct spill *spill, uint64_t start, uint64_t end)
{
    /* Where the disk cannot punch holes, the units are still reused. */
    if (start < end)
        (void)fallocate(spill->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                        (off_t)(start * SPILL_UNIT), (off_t)((end - start) * SPILL_UNIT));
}

/* Punching needs no lock, because only this thread could hand the units out again. */
void spill_reclaim(struct spill *spill)
{
    rwlock_lock(&spill->lock);
    const size_t first = spill->stale_start;
    const size_t last = spill->stale_end;
    spill->stale_start = SIZE_MAX;
    spill->stale_end = 0;
    rwlock_unlock(&spill->lock);

    /* [start, end) is the run so far; it also spans units that are free and already punched. */
    uint64_t start = 0;
    uint64_t end = 0;
    for (size_t at = first; at < last; at++) {
        rwlock_lock(&spill->lock);
        const struct spill_word word = *word_at(spill, at);
        word_at(spill, at)->stale = 0;
        rwlock_unlock(&spill->lock);

        for (unsigned bit = 0; bit < WORD_UNITS && (word.stale || start < end); bit++) {
            const uint64_t unit = (uint64_t)at * WORD_UNITS + bit;
            if (word.used >> bit & 1) {
                punch(spill, start, end);
                start = end;
            } else if (word.stale >> bit & 1) {
                start = start < end ? start : unit;
                end = unit + 1;
            }
        }
    }
    punch(spill, start, end);
}

uint64_t spill_room(const struct spill *spill)
{
    struct statfs disk;
    if (spill->fd < 0 || fstatfs(spill->fd, &disk))
        return 0;
    return (uint64_t)disk.f_bavail * (uint64_t)disk.f_frsize;
}
