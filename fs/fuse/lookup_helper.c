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

#include "base/subpath.h"
#include "base/text.h"
#include "base/thread.h"
#include "base/tsan.h"

#define STACK_BYTES 65536
#define FETCH_TRIES 16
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

/* The number of an open file on the mount's filesystem, or 0. This sends no request. */
static uint64_t ino_of(const struct mounts_entry *mount, int file)
{
    struct statx is;
    return !syscall(SYS_statx, file, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_INO, &is) &&
                   makedev(is.stx_dev_major, is.stx_dev_minor) == mount->device
               ? is.stx_ino
               : 0;
}

/* The same path from the mount's root, or NULL if the mount does not show it. */
static const char *path_in_mount(const struct mounts_entry *mount, const char *path)
{
    const char *const root = mount->root + 1;
    if (!*root)
        return path;
    const char *const rest = path_within(path, root);
    return rest && *rest ? rest + 1 : NULL;
}

/* Returns file if it is the one that was ordered. Otherwise closes it and returns -1. */
static int checked(const struct mounts_entry *mount, const struct lookup_order *order, int file)
{
    if (file >= 0 && ino_of(mount, file) == order->ino)
        return file;
    if (file >= 0)
        (void)syscall(SYS_close, file);
    return -1;
}

static int open_by_any_name(const struct mounts_entry *mount, struct lookup_order *order, int root,
                            uint64_t resolve)
{
    int file = -1;
    for (size_t at = 0; root >= 0 && file < 0 && at < order->paths.count;) {
        const char *const each = order->paths.bytes + at;
        at += strlen(each) + 1;
        const char *const path = path_in_mount(mount, each);
        if (!path)
            continue;
        file = open_path(root, path, RESOLVE_NO_XDEV | resolve);
        if (file >= 0 || errno == ENOENT || errno == ENOTDIR || errno == ELOOP || errno == ENOMEM)
            order->unlucky = true;
        file = checked(mount, order, file);
    }
    return file;
}

/* Files elsewhere are told by their links and left alone, since their filesystems might hang. */
static int open_by_descriptor(const struct mounts_entry *mount, const struct lookup_order *order)
{
    int file = -1;
    for (unsigned i = order->first_fd; file < 0 && order->holder && i < order->end_fd; i++) {
        const struct formatted link = text_format("/proc/%d/fd/%u", order->holder, i);
        char target[PATH_MAX] = "";
        if (readlink(link.text, target, sizeof target - 1) > 0 && path_within(target, mount->path))
            file = checked(mount, order, (int)syscall(SYS_openat, AT_FDCWD, link.text, O_PATH));
    }
    return file;
}

static int open_file(const struct mounts_entry *mount, struct lookup_order *order)
{
    int root = order->paths.count ? open_path(AT_FDCWD, mount->path, 0) : -1;
    const uint64_t top = root >= 0 ? ino_of(mount, root) : 0;
    if (top == order->ino)
        return root;
    if (!top)
        root = -1; /* another mount covers this one */

    /* A name that is not cached needs its directory's lock, whose holder may wait for the file. */
    int file = open_by_any_name(mount, order, root, RESOLVE_CACHED);
    if (file < 0)
        file = open_by_descriptor(mount, order);
    return file >= 0 ? file : open_by_any_name(mount, order, root, 0);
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

static bool close_all(void)
{
    return !syscall(SYS_close_range, 0, INT_MAX, 0);
}

bool lookup_helper_fetch(const struct mounts_entry *mount, struct lookup_order *order)
{
    order->helper = getpid();
    const int file = open_file(mount, order);
    for (unsigned tries = 1; file >= 0 && !fetch_mode(file) && tries < FETCH_TRIES; tries++)
        continue;
    return file >= 0;
}

static void obey(const struct mounts_entry *mount, struct lookup_order *order)
{
    const bool found = lookup_helper_fetch(mount, order);
    /* An open file would keep the mount busy after the request has been answered. */
    (void)close_all();
    order->found = found;
}

static bool await_order(struct lookup_desk *desk)
{
    const struct timespec until = thread_timespec(thread_clock() + LINGER_NS);
    while (!(desk->state & DESK_BUSY))
        if (sem_clockwait(&desk->bell, CLOCK_MONOTONIC, &until))
            return false;
    return true;
}

/* Waking another CPU, and being woken from there, would cost more than the lookup itself. */
static void move_to(int cpu)
{
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET((size_t)cpu, &one);
    (void)sched_setaffinity(0, sizeof one, &one);
}

static void serve(const struct helper *self)
{
    int cpu = -1;
    self->desk->pid = getpid();
    for (const uint64_t began = thread_clock(); thread_clock() - began < SHIFT_NS;) {
        self->desk->state &= ~(unsigned)DESK_BUSY;
        sem_post(self->done);
        if (!await_order(self->desk))
            return;
        if (cpu != self->desk->cpu)
            move_to(cpu = self->desk->cpu);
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
    if (!self) {
        order->unlucky = true;
        return;
    }
    const bool has_desk = desk && atomic_compare_exchange_strong(&desk->state, &(unsigned){0},
                                                                 DESK_STAFFED | DESK_BUSY);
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
    int status = 0;
    if (pid < 0 || (TEMP_FAILURE_RETRY(waitpid(pid, &status, (int)__WCLONE)) > 0 && status))
        order->unlucky = true;
    free(self);
}

bool lookup_desk_take(struct lookup_desk *desk)
{
    return atomic_compare_exchange_strong(&desk->state, &(unsigned){DESK_STAFFED},
                                          DESK_STAFFED | DESK_TAKEN);
}

bool lookup_desk_is_staffed(const struct lookup_desk *desk)
{
    return desk->state & DESK_STAFFED;
}

void lookup_desk_ring(struct lookup_desk *desk)
{
    desk->order.found = false;
    desk->cpu = sched_getcpu();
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
