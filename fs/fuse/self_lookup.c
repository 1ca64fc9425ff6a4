#include "fs/fuse/self_lookup.h"

#include <stdlib.h>
#include <string.h>

#include "base/host/descriptors.h"
#include "base/thread.h"
#include "fs/core/inode.h"
#include "fs/core/inode_node.h"
#include "fs/fuse/alias.h"
#include "fs/fuse/errand.h"
#include "fs/fuse/private_mount.h"

/* The lookup may need a directory's lock whose holder waits for the caller. */
#define PATIENCE_NS (UINT64_C(10) * NSEC_PER_SEC)
#define LINE_NS 1000000 /* a helper of its own would have been as fast as waiting this long */
#define SEARCHES_MAX 16
#define FIRST_DESCRIPTORS 20 /* any others are tried only when no path will do */

/* The errand that starts a helper. It lasts for as long as that helper serves the desk. */
struct lookup {
    struct errand errand;
    _Atomic(struct inode *) inode; /* a reference, until the file has been found or given up */
    struct lookup_order order;
    struct lookup_desk *desk; /* for a helper that finds the file to stay at, or NULL */
    bool has_mount;
    bool by_handle;
    _Atomic uint64_t deadline; /* thread_clock(); a search always ends, so it does not count */
};

static struct inode *inode_for(const struct request *request)
{
    return session_inode(request->session, request->in->nodeid);
}

static void keep_path(void *context, const char *path)
{
    (void)array_append(context, path, strlen(path) + 1);
}

static void forget_paths(struct lookup_order *order)
{
    order->paths.count = 0;
    order->paths.failed = false;
}

/* This may be a worker, so it neither searches the tree for the paths nor waits for a search. */
static void write_order(const struct request *request, struct lookup_order *order)
{
    struct session *const session = request->session;
    struct inode *const inode = inode_for(request);
    order->ino = inode_node(inode)->ino;
    order->holder = session_caller(session, request->in);
    order->end_fd = FIRST_DESCRIPTORS;
    forget_paths(order);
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
    forget_paths(&self->order);
    (void)paths_visit(&session->paths, session->fs, self->inode, name_of(""), keep_path, paths);
    /* A rename can hide the file from the search. */
    self->order.unlucky = !paths->count && inode_attr(self->inode).nlink;
    session_request_trim(session);
}

static bool try_mount(void *context, const struct mounts_entry *mount)
{
    struct lookup *const self = context;
    struct session *const session = self->errand.session;
    if (mount->device != session->mount.device)
        return false;
    self->has_mount = true;
    lookup_helper_run(mount, &self->order, self->desk, &session->retry);
    return self->order.found;
}

static bool try_visible_mounts(struct lookup *self)
{
    return mounts_each(try_mount, self);
}

static bool try_private_mount(struct lookup *self)
{
    self->has_mount = self->order.paths.count
                          ? private_mount_visit(self->errand.session, &self->order)
                          : private_mount_is_allowed();
    return self->order.found;
}

/* Calls attempt with the paths that are known, and then with those that searches find. */
static bool try_paths(struct lookup *self, bool (*attempt)(struct lookup *self))
{
    for (unsigned searches = 0; !attempt(self); searches++) {
        if (!self->has_mount || searches == SEARCHES_MAX || (searches && !self->order.unlucky))
            break;
        self->deadline = UINT64_MAX;
        search(self);
        self->deadline = thread_clock() + PATIENCE_NS;
    }
    array_free(&self->order.paths);
    return self->order.found;
}

static void try_alias(void *context, const char *name)
{
    struct lookup *const self = context;
    keep_path(&self->order.paths, name);
    self->desk = NULL; /* the alias has to be dropped without delay */
    (void)(try_visible_mounts(self) || try_private_mount(self));
}

/* This needs no mount in the daemon's namespace, so the link may point anywhere. */
static bool try_descriptor(void *context, pid_t process, unsigned descriptor)
{
    struct lookup *const self = context;
    struct session *const session = self->errand.session;
    const struct mounts_entry anywhere = {
        .device = session->mount.device, .root = "/", .path = "/"};
    self->order.holder = process;
    self->order.first_fd = descriptor;
    self->order.end_fd = descriptor + 1;
    lookup_helper_run(&anywhere, &self->order, NULL, &session->retry);
    return self->order.found;
}

static void drop_inode(struct lookup *self)
{
    struct inode *const inode = atomic_exchange(&self->inode, NULL);
    if (inode)
        inode_put(self->errand.session->fs, inode);
}

static bool try_descriptors(struct lookup *self)
{
    const struct lookup_order *const order = &self->order;
    /* Only a write makes the kernel ignore a mode that it has asked for. */
    const bool fears_writers = !self->by_handle && S_ISREG(inode_mode(self->inode));
    const bool found =
        (order->holder && descriptors_of(order->holder, order->ino, try_descriptor, self)) ||
        (fears_writers && descriptors_of_all(order->ino, try_descriptor, self));
    self->order.holder = 0;
    return found;
}

/* The last two ways can wait for locks that the others do not need. */
static void look_up(struct lookup *self)
{
    if (try_paths(self, try_visible_mounts) || try_descriptors(self) ||
        try_paths(self, try_private_mount) || S_ISDIR(inode_mode(self->inode)))
        return;
    /* The caller that has a handle takes the alias up only after the answer. */
    alias_offer(self->errand.session, self->inode, self->by_handle, try_alias, self);
}

bool self_lookup_find_mount(struct session *session)
{
    return own_mount_find(&session->mount) || private_mount_visit(session, NULL);
}

static void run(struct errand *errand)
{
    struct lookup *const self = (struct lookup *)errand;
    if (self_lookup_find_mount(errand->session))
        look_up(self);
    array_free(&self->order.paths);
    drop_inode(self);
}

static struct errand *start(const struct request *request)
{
    headroom_release(&request->session->headroom);
    struct lookup *const self = calloc(1, sizeof *self);
    if (!self)
        return NULL;
    write_order(request, &self->order);
    struct array paths = self->order.paths;
    self->deadline = thread_clock() + PATIENCE_NS;
    self->inode = inode_for(request);
    self->desk = &request->session->desk;
    self->by_handle = request->in->opcode == FUSE_LOOKUP;
    inode_get(self->inode);
    if (errand_start(request->session, &self->errand, run))
        return &self->errand;
    inode_put(request->session->fs, inode_for(request));
    array_free(&paths);
    return NULL;
}

/* Has a new helper look the file up. Returns false while the request has to wait. */
static bool step_alone(struct request *request)
{
    if (!request->queued) {
        session_retry(request->session);
        return false;
    }
    if (!request->errand)
        request->errand = start(request);
    struct lookup *const self = (struct lookup *)request->errand;
    if (!self)
        return true;
    if (!self->order.found)
        return self->errand.done || thread_clock() > self->deadline;
    /* The errand may go on, but the file's space must come back as soon as it is removed. */
    drop_inode(self);
    return true;
}

static void get_in_line(struct request *request)
{
    struct session *const session = request->session;
    if (lookup_desk_take(&session->desk)) {
        write_order(request, &session->desk.order);
        lookup_desk_ring(&session->desk);
        request->lookup = LOOKUP_AT_DESK;
        session->at_desk.fd = request->channel->fd;
        session->at_desk.unique = request->in->unique;
    } else if (!lookup_desk_is_staffed(&session->desk) ||
               thread_clock() - request->lookup_began > LINE_NS) {
        request->lookup = LOOKUP_ALONE;
    }
}

static bool take_request(struct session *session, uint64_t unique)
{
    return atomic_compare_exchange_strong(&session->at_desk.unique, &unique, 0);
}

static void answer(struct request *request)
{
    request->follow_up = NULL;
    request_send(request, 0, NULL, 0);
}

static void wait_at_desk(struct request *request)
{
    struct session *const session = request->session;
    const bool is_late = thread_clock() - request->lookup_began > PATIENCE_NS;
    if (session->at_desk.unique == request->in->unique && lookup_desk_is_busy(&session->desk) &&
        !is_late)
        return;
    if (!take_request(session, request->in->unique)) {
        request->follow_up = NULL; /* a worker has answered it */
        return;
    }

    const bool found = session->desk.order.found;
    lookup_desk_leave(&session->desk);
    if (found || is_late)
        answer(request);
    else /* The helper may have left, or the file may take a search or another mount. */
        request->lookup = LOOKUP_ALONE;
}

static bool can_look_up(const struct session *session)
{
    return session->has_errands &&
           (own_mount_may_be_found(&session->mount) || private_mount_is_allowed());
}

void self_lookup_and_answer(struct request *request)
{
    if (request->lookup == LOOKUP_NEW) {
        if (!can_look_up(request->session)) {
            answer(request);
            return;
        }
        request->lookup = LOOKUP_IN_LINE;
        request->lookup_began = thread_clock();
    }
    if (request->lookup == LOOKUP_IN_LINE)
        get_in_line(request);
    if (request->lookup == LOOKUP_AT_DESK)
        wait_at_desk(request);
    if (request->lookup == LOOKUP_ALONE && step_alone(request))
        answer(request);
}

void self_lookup_hasten(struct session *session)
{
    struct fuse_out_header reply = {sizeof reply, 0, session->at_desk.unique};
    if (!reply.unique || lookup_desk_is_busy(&session->desk) || !session->desk.order.found ||
        !take_request(session, reply.unique))
        return;
    const int fd = session->at_desk.fd;
    lookup_desk_leave(&session->desk);
    (void)channel_write(fd, &(struct iovec){&reply, sizeof reply}, 1);
}

bool self_lookup_reconnect(struct request *request)
{
    const struct inode *const inode = request->claimed[0];

    /* The kernel finds a directory's name by itself. */
    return request->session->checks_nameless || !inode || S_ISDIR(inode_mode(inode)) ||
           !can_look_up(request->session) || step_alone(request);
}

void self_lookup_hint(struct session *session, const struct inode *dir, struct name name)
{
    if (session->has_paths && !pthread_mutex_trylock(&session->paths_lock)) {
        paths_hint(&session->paths, dir, name);
        pthread_mutex_unlock(&session->paths_lock);
    }
}
