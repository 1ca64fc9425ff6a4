#include "fs/fuse/lookup_helper.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/openat2.h>
#include <sched.h>
#include <stdalign.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/text.h"
#include "base/thread.h"
#include "base/tsan.h"

#define STACK_BYTES 65536
#define FETCH_TRIES 16
#define LOCKLESS_TRIES 2 /* the lock's holder may be the very caller that is waiting */
#define LINGER_NS 20000000
#define SHIFT_NS NSEC_PER_SEC /* its thread waits meanwhile, and must not be taken for hung */

struct helper {
    const struct mounts_entry *mount;
    struct lookup_order *first;
    struct lookup_desk *desk; /* NULL if another helper has it */
    sem_t *done;
    alignas(16) char stack[STACK_BYTES];
};

static int open_path(int directory, const char *path, uint64_t resolve)
{
    const struct open_how how = {.flags = O_PATH | O_NOFOLLOW,
                                 .resolve = RESOLVE_NO_SYMLINKS | resolve};
    return (int)syscall(SYS_openat2, directory, path, &how, sizeof how);
}

/* The same path from the mount's root, or NULL if the mount does not show it. */
static const char *path_in_mount(const struct mounts_entry *mount, const char *path)
{
    const char *const root = mount->root + 1;
    const size_t length = strlen(root);
    if (!length)
        return path;
    return strncmp(path, root, length) == 0 && path[length] == '/' ? path + length + 1 : NULL;
}

static int open_by_any_name(const struct mounts_entry *mount, int root, const struct array *paths,
                            uint64_t resolve)
{
    int file = -1;
    for (size_t at = 0; file < 0 && at < paths->count;) {
        const char *const each = paths->bytes + at;
        at += strlen(each) + 1;
        const char *const path = path_in_mount(mount, each);
        if (path)
            file = open_path(root, path, RESOLVE_NO_XDEV | resolve);
    }
    return file;
}

static int open_file(const struct mounts_entry *mount, const struct array *paths)
{
    /* Another mount may cover this one. */
    struct statx top;
    const int root = open_path(AT_FDCWD, mount->path, 0);
    if (root < 0 || syscall(SYS_statx, root, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, 0, &top) ||
        makedev(top.stx_dev_major, top.stx_dev_minor) != mount->device)
        return -1;

    /* A name that is not cached needs its directory's lock, whose holder may wait for the file. */
    const int file = open_by_any_name(mount, root, paths, RESOLVE_CACHED);
    return file >= 0 ? file : open_by_any_name(mount, root, paths, 0);
}

/* Returns false if the kernel has ignored the reply, as it does when a change overlaps. */
static bool fetch_mode(int file)
{
    struct statx fetched;
    struct statx cached;
    return syscall(SYS_statx, file, "", AT_EMPTY_PATH | AT_STATX_FORCE_SYNC, STATX_MODE,
                   &fetched) ||
           syscall(SYS_statx, file, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_MODE, &cached) ||
           fetched.stx_mode == cached.stx_mode;
}

/*
 * The kernel checks the right to remove an xattr under the inode's lock, which keeps writers out.
 * No xattr can have this name, so the call changes nothing.
 */
static void fetch_mode_under_lock(int file)
{
    (void)syscall(SYS_removexattr, text_format("/proc/self/fd/%d", file).text, "rcufs");
}

static bool close_all(void)
{
    return !syscall(SYS_close_range, 0, INT_MAX, 0);
}

static void obey(const struct mounts_entry *mount, struct lookup_order *order)
{
    const int file = open_file(mount, &order->paths);
    for (unsigned tries = 0; file >= 0 && tries < FETCH_TRIES && !fetch_mode(file); tries++)
        if (order->may_lock && tries >= LOCKLESS_TRIES)
            fetch_mode_under_lock(file);
    /* An open file would keep the mount busy after the request has been answered. */
    (void)close_all();
    order->found = file >= 0;
}

static bool await_order(struct lookup_desk *desk)
{
    const struct timespec until = thread_timespec(thread_clock() + LINGER_NS);
    while (!(desk->state & DESK_BUSY))
        if (sem_clockwait(&desk->bell, CLOCK_MONOTONIC, &until))
            return false;
    return true;
}

static void serve(const struct helper *self)
{
    self->desk->pid = getpid();
    for (const uint64_t began = thread_clock(); thread_clock() - began < SHIFT_NS;) {
        self->desk->state &= ~(unsigned)DESK_BUSY;
        sem_post(self->done);
        if (!await_order(self->desk))
            return;
        obey(self->mount, &self->desk->order);
    }
}

static int help(void *argument)
{
    const struct helper *const self = argument;
    if (close_all())
        obey(self->mount, self->first);
    if (self->first->found && self->desk)
        serve(self);
    return 0;
}

void lookup_helper_run(const struct mounts_entry *mount, struct lookup_order *order,
                       struct lookup_desk *desk, sem_t *done)
{
    struct helper *const self = malloc(sizeof *self);
    if (!self)
        return;
    const bool has_desk =
        atomic_compare_exchange_strong(&desk->state, &(unsigned){0}, DESK_STAFFED | DESK_BUSY);
    self->mount = mount;
    self->first = order;
    self->desk = has_desk ? desk : NULL;
    self->done = done;

    const pid_t pid =
        clone_sharing_memory(help, self->stack + STACK_BYTES, CLONE_VM | CLONE_VFORK, self);
    if (has_desk) {
        desk->pid = 0;
        desk->state &= DESK_TAKEN;
    }
    sem_post(done);
    if (pid > 0)
        TEMP_FAILURE_RETRY(waitpid(pid, NULL, (int)__WCLONE));
    free(self);
}

bool lookup_desk_take(struct lookup_desk *desk)
{
    return atomic_compare_exchange_strong(&desk->state, &(unsigned){DESK_STAFFED},
                                          DESK_STAFFED | DESK_TAKEN);
}

void lookup_desk_ring(struct lookup_desk *desk)
{
    desk->order.found = false;
    if (atomic_compare_exchange_strong(&desk->state, &(unsigned){DESK_STAFFED | DESK_TAKEN},
                                       DESK_STAFFED | DESK_TAKEN | DESK_BUSY))
        sem_post(&desk->bell);
}

bool lookup_desk_is_busy(const struct lookup_desk *desk)
{
    return desk->state & DESK_BUSY;
}

void lookup_desk_leave(struct lookup_desk *desk)
{
    desk->state &= ~(unsigned)DESK_TAKEN;
}
