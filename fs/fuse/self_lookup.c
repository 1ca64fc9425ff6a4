#include "fs/fuse/self_lookup.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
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
    struct inode *inode;   /* a reference */
    char inside[PATH_MAX]; /* its path from the filesystem's root, with a slash in front */
    char path[PATH_MAX];
    alignas(16) char stack[STACK_BYTES];
};

static void keep_path(void *context, const char *path)
{
    struct lookup *const self = context;
    if (snprintf(self->inside, sizeof self->inside, "/%s", path) >= (int)sizeof self->inside)
        *self->inside = '\0';
}

static bool shows_file(void *context, const struct mounts_entry *entry)
{
    struct lookup *const self = context;
    const size_t skip = strcmp(entry->root, "/") == 0 ? 0 : strlen(entry->root);
    return entry->device == self->errand.session->config.device &&
           strncmp(self->inside, entry->root, skip) == 0 && self->inside[skip] == '/' &&
           snprintf(self->path, sizeof self->path, "%s%s", entry->path, self->inside + skip) <
               (int)sizeof self->path;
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
static int look_up(void *path)
{
    const struct open_how how = {.flags = O_PATH | O_NOFOLLOW, .resolve = RESOLVE_NO_SYMLINKS};
    if (syscall(SYS_close_range, 0, INT_MAX, 0))
        return 0;
    const long file = syscall(SYS_openat2, AT_FDCWD, path, &how, sizeof how);
    for (unsigned tries = 1; file >= 0 && !fetch_mode(file) && tries < FETCH_TRIES; tries++)
        continue;
    return 0;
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
    if (!*self->inside || !mounts_each(shows_file, self))
        return;

    const pid_t pid = clone_sharing_memory(look_up, self->stack + STACK_BYTES,
                                           CLONE_VM | CLONE_VFORK, self->path);
    if (pid > 0)
        TEMP_FAILURE_RETRY(waitpid(pid, NULL, (int)__WCLONE));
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
    return was_just_written && !request_from_writer(request) ? old_mode != now.st_mode
                                                             : old_mode & ~now.st_mode;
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
