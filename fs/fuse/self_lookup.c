#include "fs/fuse/self_lookup.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/host/mounts.h"
#include "base/thread.h"
#include "base/tsan.h"
#include "fs/core/export.h"
#include "fs/core/inode.h"
#include "fs/fuse/attribute_cache.h"
#include "fs/fuse/errand.h"

/* The lookup may need a lock that the caller holds, or wait for a freeze that waits for us. */
#define PATIENCE_NS NSEC_PER_SEC
#define STACK_BYTES 16384
#define FETCH_TRIES 16
#define WRITER_SECONDS 1 /* a file that was modified so lately may have a writer */

struct lookup {
    struct errand errand;
    struct inode *inode; /* a reference */
    struct array paths;  /* its paths from the filesystem's root, each with its NUL */
    const struct mounts_entry *mount;
    bool found;
    alignas(16) char stack[STACK_BYTES];
};

static void keep_path(void *context, const char *path)
{
    struct lookup *const self = context;
    (void)array_append(&self->paths, path, strlen(path) + 1);
}

static long open_path(long directory, const char *path, uint64_t resolve)
{
    const struct open_how how = {.flags = O_PATH | O_NOFOLLOW,
                                 .resolve = RESOLVE_NO_SYMLINKS | resolve};
    return syscall(SYS_openat2, directory, path, &how, sizeof how);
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

static long open_by_any_name(const struct lookup *self, long root, uint64_t resolve)
{
    long file = -1;
    const char *const end = self->paths.bytes + self->paths.count;
    for (const char *each = self->paths.bytes; file < 0 && each < end;) {
        const size_t size = strlen(each) + 1;
        const char *const path = path_in_mount(self->mount, each);
        if (path)
            file = open_path(root, path, RESOLVE_NO_XDEV | resolve);
        each += size;
    }
    return file;
}

/* Returns false if the kernel has ignored the reply, as it does when an invalidation overlaps. */
static bool fetch_mode(long file)
{
    struct statx fetched;
    struct statx cached;
    return syscall(SYS_statx, file, "", AT_EMPTY_PATH | AT_STATX_FORCE_SYNC, STATX_MODE,
                   &fetched) ||
           syscall(SYS_statx, file, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_MODE, &cached) ||
           fetched.stx_mode == cached.stx_mode;
}

/* It shares the daemon's memory, but must not keep the connection open while it waits on it. */
static int look_up(void *argument)
{
    struct lookup *const self = argument;
    if (syscall(SYS_close_range, 0, INT_MAX, 0))
        return 0;

    /* Another mount may cover this one. */
    struct statx top;
    const long root = open_path(AT_FDCWD, self->mount->path, 0);
    if (root < 0 || syscall(SYS_statx, root, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, 0, &top) ||
        makedev(top.stx_dev_major, top.stx_dev_minor) != self->mount->device)
        return 0;

    /* A name that is not cached needs its directory's lock, whose holder may wait for the file. */
    long file = open_by_any_name(self, root, RESOLVE_CACHED);
    if (file < 0)
        file = open_by_any_name(self, root, 0);
    self->found = file >= 0;
    for (unsigned tries = 1; self->found && !fetch_mode(file) && tries < FETCH_TRIES; tries++)
        continue;
    return 0;
}

static bool try_mount(void *context, const struct mounts_entry *mount)
{
    struct lookup *const self = context;
    if (mount->device != self->errand.session->config.device)
        return false;
    self->mount = mount;
    const pid_t pid =
        clone_sharing_memory(look_up, self->stack + STACK_BYTES, CLONE_VM | CLONE_VFORK, self);
    if (pid > 0)
        TEMP_FAILURE_RETRY(waitpid(pid, NULL, (int)__WCLONE));
    return self->found;
}

static void run(struct errand *errand)
{
    struct lookup *const self = (struct lookup *)errand;
    struct session *const session = errand->session;
    pthread_mutex_lock(&session->paths_lock);
    session->has_paths = true;
    (void)paths_visit(&session->paths, session->fs, self->inode, name_of(""), keep_path, self);
    pthread_mutex_unlock(&session->paths_lock);
    inode_put(session->fs, self->inode);
    if (self->paths.count)
        (void)mounts_each(try_mount, self);
    array_free(&self->paths);
}

static struct errand *start(struct session *session, struct inode *inode)
{
    struct lookup *const self = calloc(1, sizeof *self);
    if (!self)
        return NULL;
    inode_get(self->inode = inode);
    if (errand_start(session, &self->errand, run))
        return &self->errand;
    inode_put(session->fs, inode);
    return NULL;
}

/* Returns false while the request has to wait. */
static bool step(struct request *request)
{
    if (!request->queued)
        return false;
    if (!request->errand)
        request->errand =
            start(request->session, session_inode(request->session, request->in->nodeid));
    const struct errand *const errand = request->errand;
    return !errand || errand->done || thread_clock() - errand->began > PATIENCE_NS;
}

bool self_lookup_reconnect(struct request *request)
{
    const struct session *const session = request->session;
    const struct inode *const inode = request->claimed[0];

    /* The kernel finds a directory's name by itself. */
    return session->checks_nameless || !session->has_errands || !inode ||
           S_ISDIR(inode_mode(inode)) || step(request);
}

/* Without group bits the kernel skips the ACL, and so an entry that keeps somebody out. */
static bool takes_rights(mode_t old_mode, mode_t mode)
{
    return old_mode & ~mode || (old_mode & S_IRWXO && !(old_mode & S_IRWXG) && mode & S_IRWXG);
}

/*
 * The old mode must never grant what the new one refuses. A lookup is too slow to follow every ACL
 * that only adds rights, since `cp -a` and `sed -i` set one on each file that they have finished.
 */
static bool old_mode_matters(const struct request *request, mode_t old_mode)
{
    const struct inode *const inode = request->claimed[0];
    struct stat now;
    inode_stat(inode, &now);
    const bool was_just_written = export_has_mark(inode, CACHE_MAYBE_DIRTY) ||
                                  (S_ISREG(now.st_mode) && now.st_size &&
                                   now.st_mtim.tv_sec >= now.st_ctim.tv_sec - WRITER_SECONDS);
    return was_just_written && !request_from_writer(request, inode)
               ? old_mode != now.st_mode
               : takes_rights(old_mode, now.st_mode);
}

static void answer_when_looked_up(struct request *request)
{
    if (step(request)) {
        request->follow_up = NULL;
        request_send(request, 0, NULL, 0);
    }
}

void self_lookup_answer_acl(fuse_req_t req, mode_t old_mode)
{
    struct request *const request = request_current();
    if (!request->session->has_errands || !old_mode_matters(request, old_mode)) {
        request_reply(req, 0);
        return;
    }
    fuse_reply_none(req);
    attribute_cache_settle_change(request, 0);
    request->follow_up = answer_when_looked_up;
}

void self_lookup_hint(struct session *session, const struct inode *dir, struct name name)
{
    if (session->has_paths && !pthread_mutex_trylock(&session->paths_lock)) {
        paths_hint(&session->paths, dir, name);
        pthread_mutex_unlock(&session->paths_lock);
    }
}
