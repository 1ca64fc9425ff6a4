/* The helper process: an ordinary client of the mount, which finds a reader's file in /proc. */
#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "base/thread.h"
#include "fs/fuse/transport/prefetch.h"

#define STEP_BYTES (UINT64_C(256) << 10) /* what one readahead(2) takes, after FADV_SEQUENTIAL */
#define ORDER_NS 10000000                /* the reader is waiting, so the rest is left undone */
#define SYSCALL_CACHESTAT 451            /* Linux 6.5 */

/* Asks no filesystem's daemon or server. */
static bool is_ordered(int dir, const char *name, const struct prefetch_order *order)
{
    struct statx file;
    return !statx(dir, name, AT_EMPTY_PATH | AT_STATX_DONT_SYNC | AT_NO_AUTOMOUNT,
                  STATX_TYPE | STATX_INO, &file) &&
           S_ISREG(file.stx_mode) && file.stx_ino == order->ino &&
           makedev(file.stx_dev_major, file.stx_dev_minor) == order->device;
}

enum descriptor {
    DESCRIPTOR_UNRELATED,
    DESCRIPTOR_PLAIN,
    DESCRIPTOR_MAYBE_LEASED, /* opening the file would break the lease, and signal its holder */
};

/* A write lease excludes every other open, but for O_PATH, so the first real one tells. */
static enum descriptor examine(int table, const char *number, const struct prefetch_order *order)
{
    if (!is_ordered(table, number, order))
        return DESCRIPTOR_UNRELATED;
    char text[4096];
    (void)snprintf(text, sizeof text, "/proc/%" PRIu64 "/fdinfo/%s", order->thread, number);
    const int fd = open(text, O_RDONLY);
    if (fd < 0)
        return DESCRIPTOR_MAYBE_LEASED;
    const ssize_t length = read(fd, text, sizeof text);
    close(fd);
    /* Leases are listed last, after any number of locks. */
    if (length <= 0 || length == sizeof text)
        return DESCRIPTOR_MAYBE_LEASED;
    text[length] = '\0';

    const char *const flags = strstr(text, "flags:");
    if (!flags || strtoul(flags + strlen("flags:"), NULL, 8) & O_PATH)
        return DESCRIPTOR_UNRELATED;
    return strstr(text, "LEASE") ? DESCRIPTOR_MAYBE_LEASED : DESCRIPTOR_PLAIN;
}

/* The number may come to mean a device or a FIFO, so it is checked again before a real open. */
static int reopen(int table, const char *number, const struct prefetch_order *order)
{
    const int place = openat(table, number, O_PATH);
    if (place < 0)
        return -1;
    char path[32];
    (void)snprintf(path, sizeof path, "/proc/self/fd/%d", place);
    const int fd = is_ordered(place, "", order) ? open(path, O_RDONLY | O_NONBLOCK) : -1;
    close(place);
    return fd;
}

static int open_ordered(const struct prefetch_order *order, uint64_t deadline)
{
    char path[48];
    (void)snprintf(path, sizeof path, "/proc/%" PRIu64 "/fd", order->thread);
    DIR *const table = opendir(path);
    if (!table)
        return -1;

    const struct dirent *entry = NULL;
    enum descriptor found = DESCRIPTOR_UNRELATED;
    while (found == DESCRIPTOR_UNRELATED && thread_clock() < deadline && (entry = readdir(table)))
        found = examine(dirfd(table), entry->d_name, order);
    const int fd = found == DESCRIPTOR_PLAIN ? reopen(dirfd(table), entry->d_name, order) : -1;
    closedir(table);
    return fd;
}

/* If memory was too short to keep these pages, more of them would only push others out. */
static bool was_evicted(int fd, const struct prefetch_order *order)
{
    const uint64_t range[] = {order->offset, order->length};
    struct {
        uint64_t cached, dirty, writeback, evicted, recently_evicted;
    } pages = {0};
    return !syscall(SYSCALL_CACHESTAT, fd, range, &pages, 0) && pages.evicted;
}

static bool obey(const struct prefetch_order *order)
{
    const uint64_t deadline = thread_clock() + ORDER_NS;
    const int fd = open_ordered(order, deadline);
    if (fd < 0)
        return false;

    uint64_t done = 0;
    if (!was_evicted(fd, order) && !posix_fadvise(fd, 0, 0, POSIX_FADV_SEQUENTIAL))
        while (done < order->length && thread_clock() < deadline &&
               !readahead(fd, (off_t)(order->offset + done), MIN(STEP_BYTES, order->length - done)))
            done += STEP_BYTES;
    close(fd);
    return done >= order->length;
}

int prefetch_helper_main(void)
{
    (void)prctl(PR_SET_NAME, PREFETCH_HELPER_NAME, 0, 0, 0);
    struct prefetch_order order;
    for (bool done = true; send(STDIN_FILENO, &done, sizeof done, MSG_NOSIGNAL) > 0 &&
                           recv(STDIN_FILENO, &order, sizeof order, 0) == sizeof order;)
        done = obey(&order);
    return EXIT_SUCCESS;
}
