#include "fs/fuse/reconnect.h"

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
#include "fs/core/inode.h"
#include "fs/fuse/errand.h"

/* The lookup may need a lock that the caller holds, or wait for a freeze that waits for us. */
#define PATIENCE_NS NSEC_PER_SEC
#define STACK_BYTES 16384

struct reconnection {
    struct errand errand;
    struct inode *inode;   /* a reference */
    char inside[PATH_MAX]; /* its path from the filesystem's root, with a slash in front */
    char path[PATH_MAX];
    alignas(16) char stack[STACK_BYTES];
};

static void keep_path(void *context, const char *path)
{
    struct reconnection *const self = context;
    if (snprintf(self->inside, sizeof self->inside, "/%s", path) >= (int)sizeof self->inside)
        *self->inside = '\0';
}

static bool shows_file(void *context, const struct mounts_entry *entry)
{
    struct reconnection *const self = context;
    const size_t skip = strcmp(entry->root, "/") == 0 ? 0 : strlen(entry->root);
    return entry->device == self->errand.session->config.device &&
           strncmp(self->inside, entry->root, skip) == 0 && self->inside[skip] == '/' &&
           snprintf(self->path, sizeof self->path, "%s%s", entry->path, self->inside + skip) <
               (int)sizeof self->path;
}

/* It shares the daemon's memory, but must not keep the connection open while it waits on it. */
static int look_up(void *path)
{
    const struct open_how how = {.flags = O_PATH | O_NOFOLLOW, .resolve = RESOLVE_NO_SYMLINKS};
    if (!syscall(SYS_close_range, 0, INT_MAX, 0))
        syscall(SYS_openat2, AT_FDCWD, path, &how, sizeof how);
    return 0;
}

static void reconnect(struct errand *errand)
{
    struct reconnection *const self = (struct reconnection *)errand;
    struct session *const session = errand->session;
    pthread_mutex_lock(&session->paths_lock);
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
    struct reconnection *const self = calloc(1, sizeof *self);
    if (!self)
        return NULL;
    inode_get(self->inode = inode);
    if (errand_start(session, &self->errand, reconnect))
        return &self->errand;
    inode_put(session->fs, inode);
    return NULL;
}

bool reconnect_step(struct request *request)
{
    struct session *const session = request->session;
    struct inode *const inode = request->claimed[0];

    /* The kernel finds a directory's name by itself. */
    if (session->checks_nameless || !session->has_errands || !inode || S_ISDIR(inode_mode(inode)))
        return true;
    if (!request->queued)
        return false;
    if (!request->errand)
        request->errand = start(session, inode);
    const struct reconnection *const self = (const struct reconnection *)request->errand;
    return !self || self->errand.done || thread_clock() - self->errand.began > PATIENCE_NS;
}
