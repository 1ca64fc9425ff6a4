#include "fs/fuse/self_lookup.h"

#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

#include "base/thread.h"
#include "fs/core/inode.h"
#include "fs/fuse/errand.h"

/* The lookup may need a lock that the caller holds, or wait for a freeze that waits for us. */
#define PATIENCE_NS NSEC_PER_SEC

/* The errand that starts a helper. It lasts for as long as that helper serves the desk. */
struct lookup {
    struct errand errand;
    struct inode *inode; /* a reference */
    struct lookup_order order;
};

static void keep_path(void *context, const char *path)
{
    (void)array_append(context, path, strlen(path) + 1);
}

static bool try_mount(void *context, const struct mounts_entry *mount)
{
    struct lookup *const self = context;
    struct session *const session = self->errand.session;
    if (mount->device == session->config.device)
        lookup_helper_run(mount, &self->order, &session->desk, &session->retry);
    return self->order.found;
}

static void run(struct errand *errand)
{
    struct lookup *const self = (struct lookup *)errand;
    struct session *const session = errand->session;
    struct array *const paths = &self->order.paths;
    pthread_mutex_lock(&session->paths_lock);
    session->has_paths = true;
    (void)paths_visit(&session->paths, session->fs, self->inode, name_of(""), keep_path, paths);
    pthread_mutex_unlock(&session->paths_lock);
    inode_put(session->fs, self->inode);
    if (paths->count)
        (void)mounts_each(try_mount, self);
    array_free(paths);
}

static struct errand *start(struct session *session, struct inode *inode, bool may_lock)
{
    struct lookup *const self = calloc(1, sizeof *self);
    if (!self)
        return NULL;
    inode_get(self->inode = inode);
    self->order.may_lock = may_lock;
    if (errand_start(session, &self->errand, run))
        return &self->errand;
    inode_put(session->fs, inode);
    return NULL;
}

/* This may be a worker, so it neither searches the tree nor waits for a search. */
static bool order_at_desk(struct session *session, const struct inode *inode, bool may_lock)
{
    struct lookup_order *const order = &session->desk.order;
    if (!lookup_desk_take(&session->desk))
        return false;
    order->paths.count = 0;
    order->may_lock = may_lock;
    bool is_known = !pthread_mutex_trylock(&session->paths_lock);
    if (is_known) {
        is_known = paths_visit_known(&session->paths, session->fs, inode, keep_path, &order->paths);
        pthread_mutex_unlock(&session->paths_lock);
    }
    if (is_known)
        lookup_desk_ring(&session->desk);
    else
        lookup_desk_leave(&session->desk);
    return is_known;
}

static bool is_over(struct request *request, bool may_lock)
{
    struct session *const session = request->session;
    struct request_lookup *const lookup = &request->lookup;
    struct inode *const inode = session_inode(session, request->in->nodeid);
    if (!lookup->began) {
        if (!session->has_errands)
            return true;
        lookup->began = thread_clock();
        lookup->at_desk = order_at_desk(session, inode, may_lock);
    }
    const bool is_late = thread_clock() - lookup->began > PATIENCE_NS;

    if (lookup->at_desk) {
        if (lookup_desk_is_busy(&session->desk) && !is_late)
            return false;
        const bool found = session->desk.order.found;
        lookup_desk_leave(&session->desk);
        lookup->at_desk = false;
        /* The helper may have left, or its mount may not show this file. */
        if (found || is_late)
            return true;
    }

    if (!request->queued) {
        session_retry(session);
        return false;
    }
    if (!lookup->errand)
        lookup->errand = start(session, inode, may_lock);
    const struct lookup *const own = (struct lookup *)lookup->errand;
    return !own || own->order.found || own->errand.done ||
           thread_clock() - own->errand.began > PATIENCE_NS;
}

bool self_lookup_step(struct request *request, enum self_lookup_kind kind)
{
    if (!request->lookup.over)
        request->lookup.over = is_over(request, kind == SELF_LOOKUP_LOCKING);
    return request->lookup.over;
}

bool self_lookup_may_have_sent(const struct request *request)
{
    const pid_t caller = session_caller(request->session, request->in);
    if (!caller)
        return !request->in->uid || request->in->uid == request->session->owner;
    /* This succeeds only for a child of this process that sends no signal when it ends. */
    siginfo_t unused;
    return !waitid(P_PID, (id_t)caller, &unused, WEXITED | WNOHANG | WNOWAIT | (int)__WCLONE);
}

bool self_lookup_reconnect(struct request *request)
{
    const struct inode *const inode = request->claimed[0];

    /* The kernel finds a directory's name by itself. */
    return request->session->checks_nameless || !inode || S_ISDIR(inode_mode(inode)) ||
           self_lookup_step(request, SELF_LOOKUP_LOCKED);
}

void self_lookup_hint(struct session *session, const struct inode *dir, struct name name)
{
    if (session->has_paths && !pthread_mutex_trylock(&session->paths_lock)) {
        paths_hint(&session->paths, dir, name);
        pthread_mutex_unlock(&session->paths_lock);
    }
}
