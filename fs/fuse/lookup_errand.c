#include "fs/fuse/lookup_errand.h"

#include <stdlib.h>
#include <string.h>

#include "base/host/descriptors.h"
#include "base/host/host.h"
#include "fs/core/inode.h"
#include "fs/core/inode_node.h"
#include "fs/core/names.h"
#include "fs/fuse/alias.h"
#include "fs/fuse/notifier.h"
#include "fs/fuse/private_mount.h"

/*
 * How long the last resorts may be blocked before the request is answered without them. An alias
 * needs the root's lock, which a rename of this very file may hold. An expiry needs the parent's,
 * which overlayfs holds whenever it copies a directory up.
 */
#define ALIAS_BLOCKED_NS 100000000
#define EXPIRY_BLOCKED_NS 2000000

#define SEARCHES_MAX 16
#define FIRST_DESCRIPTORS 20 /* any others are tried only when no path will do */

struct lookup {
    struct errand errand;
    _Atomic(struct inode *) inode; /* a reference, until the file has been found or given up */
    struct lookup_order order;
    struct lookup_desk *desk; /* for a helper that finds the file to stay at, or NULL */
    bool has_mount;
    bool by_handle;
    _Atomic uint64_t deadline;    /* thread_clock(); a search always ends, so it does not count */
    _Atomic uint64_t blocked_max; /* nanoseconds, or 0 for no limit but the deadline */
    uint64_t seen_running;        /* thread_clock(); only the request's thread uses it */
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

void lookup_errand_write_order(const struct request *request, struct lookup_order *order)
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

static bool has_every_path(const struct lookup *self)
{
    return self->order.paths.count &&
           (S_ISDIR(inode_mode(self->inode)) || inode_attr(self->inode).nlink == 1);
}

/* Calls attempt with the paths that are known, and then with those that searches find. */
static bool try_paths(struct lookup *self, bool (*attempt)(struct lookup *self))
{
    for (unsigned searches = 0; !attempt(self); searches++) {
        if (!self->has_mount || searches == SEARCHES_MAX ||
            (!self->order.unlucky && (searches || has_every_path(self))))
            break;
        self->deadline = UINT64_MAX;
        search(self);
        self->deadline = thread_clock() + LOOKUP_PATIENCE_NS;
    }
    array_free(&self->order.paths);
    return self->order.found;
}

static void limit_blocking(struct lookup *self, uint64_t nanoseconds)
{
    self->order.helper = 0;
    self->blocked_max = nanoseconds;
}

static void try_alias(void *context, const char *name)
{
    struct lookup *const self = context;
    keep_path(&self->order.paths, name);
    self->desk = NULL; /* the alias has to be dropped without delay */
    limit_blocking(self, ALIAS_BLOCKED_NS);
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

static bool try_callers_descriptors(struct lookup *self)
{
    const pid_t caller = self->order.holder;
    const bool found = caller && descriptors_of(caller, self->order.ino, try_descriptor, self);
    self->order.holder = 0;
    return found;
}

/* The kernel fetches a directory's mode when it next looks the expired name up. */
static void expire_name(struct lookup *self)
{
    struct session *const session = self->errand.session;
    struct inode *parent = NULL;
    if (!(session->kernel_flags & INIT_HAS_EXPIRE_ONLY) || names_parent(self->inode, &parent))
        return;
    search(self);
    struct array expiry = {0};
    if (self->order.paths.count)
        (void)invalidation_add_expiry(&expiry, parent, name_of(basename(self->order.paths.bytes)));
    limit_blocking(self, EXPIRY_BLOCKED_NS);
    (void)notifier_send_watched(session, &expiry, &self->order.helper);
    invalidation_free(session->fs, &expiry);
    inode_put(session->fs, parent);
}

static void look_up(struct lookup *self)
{
    const mode_t mode = inode_mode(self->inode);
    if (try_paths(self, try_visible_mounts) || try_callers_descriptors(self) ||
        try_paths(self, try_private_mount) || self->by_handle)
        return;
    if (S_ISDIR(mode)) {
        expire_name(self);
        return;
    }
    alias_offer(self->errand.session, self->inode, try_alias, self);
    array_free(&self->order.paths);
    limit_blocking(self, 0);
    /* This search is slow on a busy machine, and only a file that is being written needs it. */
    if (!self->order.found && S_ISREG(mode))
        (void)descriptors_of_all(self->order.ino, try_descriptor, self);
}

bool lookup_errand_find_mount(struct session *session)
{
    return own_mount_find(&session->mount) || private_mount_visit(session, NULL);
}

static void run(struct errand *errand)
{
    struct lookup *const self = (struct lookup *)errand;
    if (lookup_errand_find_mount(errand->session))
        look_up(self);
    array_free(&self->order.paths);
    drop_inode(self);
}

struct errand *lookup_errand_start(const struct request *request)
{
    headroom_release(&request->session->headroom);
    struct lookup *const self = calloc(1, sizeof *self);
    if (!self)
        return NULL;
    lookup_errand_write_order(request, &self->order);
    struct array paths = self->order.paths;
    self->deadline = thread_clock() + LOOKUP_PATIENCE_NS;
    self->inode = inode_for(request);
    self->seen_running = thread_clock();
    self->desk = &request->session->desk;
    self->by_handle = request->in->opcode == FUSE_LOOKUP;
    inode_get(self->inode);
    if (errand_start(request->session, &self->errand, run))
        return &self->errand;
    inode_put(request->session->fs, inode_for(request));
    array_free(&paths);
    return NULL;
}

static bool is_stuck(struct lookup *self)
{
    const uint64_t blocked_max = self->blocked_max;
    const pid_t helper = self->order.helper;
    if (blocked_max && helper && host_is_blocked(helper))
        return thread_clock() - self->seen_running > blocked_max;
    self->seen_running = thread_clock();
    return false;
}

bool lookup_errand_is_settled(struct errand *errand)
{
    struct lookup *const self = (struct lookup *)errand;
    if (!self->order.found)
        return errand->done || thread_clock() > self->deadline || is_stuck(self);
    /* The errand may go on, but the file's space must come back as soon as it is removed. */
    drop_inode(self);
    return true;
}

bool lookup_errand_may_succeed(const struct session *session)
{
    return session->has_errands &&
           (own_mount_may_be_found(&session->mount) || private_mount_is_allowed());
}
