#include "fs/fuse/self_lookup.h"

#include <stdlib.h>
#include <string.h>

#include "base/thread.h"
#include "fs/core/inode.h"
#include "fs/core/inode_node.h"
#include "fs/fuse/errand.h"

/* The lookup may need a lock that the caller holds, or wait for a freeze that waits for us. */
#define PATIENCE_NS NSEC_PER_SEC
#define SEARCHES_MAX 16

/* The errand that starts a helper. It lasts for as long as that helper serves the desk. */
struct lookup {
    struct errand errand;
    _Atomic(struct inode *) inode; /* a reference, until the file has been found or given up */
    struct lookup_order order;
    bool has_mount;
};

static struct inode *inode_for(const struct request *request)
{
    return session_inode(request->session, request->in->nodeid);
}

static void keep_path(void *context, const char *path)
{
    (void)array_append(context, path, strlen(path) + 1);
}

/* This may be a worker, so it neither searches the tree for the paths nor waits for a search. */
static void write_order(const struct request *request, struct lookup_order *order)
{
    struct session *const session = request->session;
    struct inode *const inode = inode_for(request);
    order->ino = inode_node(inode)->ino;
    order->caller = session_caller(session, request->in);
    order->paths.count = 0;
    if (session->has_paths && !pthread_mutex_trylock(&session->paths_lock)) {
        session->used_paths = true;
        paths_visit_known(&session->paths, session->fs, inode, keep_path, &order->paths);
        pthread_mutex_unlock(&session->paths_lock);
    }
}

static void search(struct lookup *self)
{
    struct session *const session = self->errand.session;
    struct array *const paths = &self->order.paths;
    MUTEX_GUARD(&session->paths_lock);
    session->has_paths = session->used_paths = true;
    paths->count = 0;
    (void)paths_visit(&session->paths, session->fs, self->inode, name_of(""), keep_path, paths);
    /* A rename can hide the file from the search. */
    self->order.unlucky = !paths->count && inode_attr(self->inode).nlink;
    session_request_trim(session);
}

static bool try_mount(void *context, const struct mounts_entry *mount)
{
    struct lookup *const self = context;
    struct session *const session = self->errand.session;
    if (mount->device != session->config.device)
        return false;
    self->has_mount = true;
    lookup_helper_run(mount, &self->order, &session->desk, &session->retry);
    return self->order.found;
}

static void drop_inode(struct lookup *self)
{
    struct inode *const inode = atomic_exchange(&self->inode, NULL);
    if (inode)
        inode_put(self->errand.session->fs, inode);
}

static void run(struct errand *errand)
{
    struct lookup *const self = (struct lookup *)errand;
    for (unsigned searches = 0; !mounts_each(try_mount, self); searches++) {
        if (!self->has_mount || searches == SEARCHES_MAX || (searches && !self->order.unlucky))
            break;
        search(self);
    }
    array_free(&self->order.paths);
    drop_inode(self);
}

static struct errand *start(const struct request *request)
{
    struct lookup *const self = calloc(1, sizeof *self);
    if (!self)
        return NULL;
    write_order(request, &self->order);
    struct array paths = self->order.paths;
    self->inode = inode_for(request);
    inode_get(self->inode);
    if (errand_start(request->session, &self->errand, run))
        return &self->errand;
    inode_put(request->session->fs, inode_for(request));
    array_free(&paths);
    return NULL;
}

static bool errand_is_over(struct request *request)
{
    if (!request->errand)
        request->errand = start(request);
    struct lookup *const self = (struct lookup *)request->errand;
    if (!self)
        return true;
    if (!self->order.found)
        return self->errand.done || thread_clock() - self->errand.began > PATIENCE_NS;
    /* The errand may go on, but the file's space must come back as soon as it is removed. */
    drop_inode(self);
    return true;
}

bool self_lookup_step(struct request *request)
{
    struct session *const session = request->session;
    struct lookup_desk *const desk = &session->desk;
    if (!request->lookup_began) {
        if (!session->has_errands || !session->config.device)
            return true;
        request->lookup_began = thread_clock();
        if ((request->at_desk = lookup_desk_take(desk))) {
            write_order(request, &desk->order);
            lookup_desk_ring(desk);
        }
    }

    if (request->at_desk) {
        const bool is_late = thread_clock() - request->lookup_began > PATIENCE_NS;
        if (lookup_desk_is_busy(desk) && !is_late)
            return false;
        const bool found = desk->order.found;
        lookup_desk_leave(desk);
        request->at_desk = false;
        /* Otherwise the helper has left, or the file takes a search or another mount. */
        if (found || is_late)
            return true;
    }

    if (request->queued)
        return errand_is_over(request);
    session_retry(session);
    return false;
}

bool self_lookup_reconnect(struct request *request)
{
    const struct inode *const inode = request->claimed[0];

    /* The kernel finds a directory's name by itself. */
    return request->session->checks_nameless || !inode || S_ISDIR(inode_mode(inode)) ||
           self_lookup_step(request);
}

void self_lookup_hint(struct session *session, const struct inode *dir, struct name name)
{
    if (session->has_paths && !pthread_mutex_trylock(&session->paths_lock)) {
        paths_hint(&session->paths, dir, name);
        pthread_mutex_unlock(&session->paths_lock);
    }
}
