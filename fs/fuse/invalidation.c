#include "fs/fuse/invalidation.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/fuse.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/thread.h"

#define NOTIFY_RESEND 7 /* Linux 6.9 */

static int add(struct array *invalidations, int code, const void *body, size_t size,
               struct name name)
{
    const size_t length = sizeof(struct fuse_out_header) + size + name.length + !!name.length;
    char *const place = array_grow(invalidations, 1, length);
    if (!place)
        return -ENOMEM;

    const struct fuse_out_header header = {(uint32_t)length, code, 0};
    memcpy(mempcpy(mempcpy(place, &header, sizeof header), body, size), name.bytes, name.length);
    return 0;
}

int invalidation_add_name(struct array *invalidations, uint64_t dir_id, struct name name)
{
    const struct fuse_notify_inval_entry_out body = {.parent = dir_id,
                                                     .namelen = (uint32_t)name.length};
    return add(invalidations, FUSE_NOTIFY_INVAL_ENTRY, &body, sizeof body, name);
}

int invalidation_add_inode(struct array *invalidations, uint64_t id, bool with_pages)
{
    const struct fuse_notify_inval_inode_out body = {.ino = id, .off = with_pages ? 0 : -1};
    return add(invalidations, FUSE_NOTIFY_INVAL_INODE, &body, sizeof body, name_of(""));
}

int invalidation_send(int connection, char *invalidations, size_t length)
{
    struct fuse_out_header header;
    for (size_t at = 0; at + sizeof header <= length; at += header.len) {
        memcpy(&header, invalidations + at, sizeof header);
        if (header.len < sizeof header || header.len > length - at)
            return -EPROTO;
        if (header.unique)
            continue;

        if (write(connection, invalidations + at, header.len) < 0) {
            /* The kernel does not have it, or not yet. */
            if (errno != ENOENT && errno != ENOTDIR)
                return -errno;
        } else if (header.error == FUSE_NOTIFY_INVAL_ENTRY) {
            header.unique = 1;
            memcpy(invalidations + at, &header, sizeof header);
        }
    }
    return 0;
}

struct guard {
    const struct delivery *delivery;
    uint64_t buffer[REQUEST_MAX / sizeof(uint64_t)];
};

static void *stand_guard(void *argument)
{
    struct guard *const guard = argument;
    const int connection = guard->delivery->connection;
    while (poll(&(struct pollfd){guard->delivery->socket, POLLRDHUP, 0}, 1, -1) <= 0)
        continue;

    for (;;) {
        /* Closing the daemon's descriptor fails what it had read, unless this one is the same. */
        const struct fuse_out_header resend = {sizeof resend, NOTIFY_RESEND, 0};
        if (guard->delivery->shared)
            (void)!write(connection, &resend, sizeof resend);

        (void)poll(&(struct pollfd){connection, POLLIN, 0}, 1, 100);
        const struct fuse_in_header *const in = (const void *)guard->buffer;
        while (read(connection, guard->buffer, sizeof guard->buffer) > 0) {
            const struct fuse_out_header refusal = {sizeof refusal, -ENOTCONN, in->unique};
            (void)!write(connection, &refusal, sizeof refusal);
        }
        if (errno == ENODEV || errno == ECONNABORTED)
            return NULL;
    }
}

/*
 * A reply from before the change may not have been applied yet, and an invalidation cannot find
 * what is not there. Its caller holds the directory's lock until it is, and removing a name that is
 * too long to exist waits for that lock and does nothing else.
 */
static void await_callers(int base, const char *path)
{
    char impossible[NAME_LENGTH_MAX + 2] = "";
    memset(impossible, 'x', NAME_LENGTH_MAX + 1);

    const int dir = openat(base, path, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    struct stat top;
    struct stat here;
    if (dir < 0)
        return;
    if (!fstat(base, &top) && !fstat(dir, &here) && top.st_dev == here.st_dev)
        (void)unlinkat(dir, impossible, AT_REMOVEDIR);
    close(dir);
}

int invalidation_deliver(struct delivery *delivery)
{
    static struct guard guard;
    guard.delivery = delivery;
    pthread_t thread;
    int rc = thread_start(&thread, "fuse-guard", stand_guard, &guard);
    if (rc || (rc = invalidation_send(delivery->connection, delivery->invalidations,
                                      delivery->invalidations_length)))
        return rc;

    const char *const end = delivery->paths + delivery->paths_length;
    for (const char *path = delivery->paths; path < end; path += strlen(path) + 1)
        await_callers(delivery->base, path);
    rc = invalidation_send(delivery->connection, delivery->invalidations,
                           delivery->invalidations_length);

    /* getcwd() fails in a directory that has moved until somebody has looked it up again. */
    for (const char *path = delivery->paths; path < end; path += strlen(path) + 1)
        (void)faccessat(delivery->base, path, F_OK, 0);
    return rc;
}
