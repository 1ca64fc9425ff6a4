#include "fs/control/caller.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/host/edges.h"
#include "base/host/host.h"
#include "base/host/mounts.h"
#include "base/text.h"
#include "fs/core/inode_node.h"
#include "fs/fuse/notifier.h"

#define TRIES 8
#define PAUSE_US 1000

static bool is_in_proc(const struct caller *caller)
{
    return caller->pid && host_proc_is_ours();
}

/* A status file's Uid and Gid lines have four ids. The last is the one that a request carries. */
static bool is_file_id(const char *line, uint32_t id)
{
    const char *const last = strrchr(line, '\t');
    return last && strtoul(last, NULL, 10) == id;
}

static int add_groups(struct actor *actor, const char *list)
{
    int rc = 0;
    for (char *end; !rc; list = end) {
        const gid_t gid = (gid_t)strtoul(list, &end, 10);
        if (end == list)
            break;
        rc = array_push(&actor->groups, &gid, sizeof gid);
    }
    return rc;
}

/* Returns -ESRCH if the process does not have the request's ids, as when its pid was reused. */
static int read_groups(const struct caller *caller, struct actor *actor)
{
    FILE *const status = fopen(text_format("/proc/%d/status", caller->pid).text, "re");
    if (!status)
        return -errno;

    unsigned confirmed = 0;
    char *line = NULL;
    size_t capacity = 0;
    int rc = array_push(&actor->groups, &caller->gid, sizeof caller->gid);
    while (!rc && getline(&line, &capacity, status) > 0) {
        if (text_begins(line, "Uid:"))
            confirmed += is_file_id(line, caller->uid);
        else if (text_begins(line, "Gid:"))
            confirmed += is_file_id(line, caller->gid);
        else if (text_begins(line, "Groups:"))
            confirmed += !(rc = add_groups(actor, line + strlen("Groups:")));
    }
    if (!rc && !feof(status))
        rc = -errno;
    free(line);
    (void)fclose(status);
    return rc ? rc : confirmed == 3 ? 0 : -ESRCH;
}

/* One name on the way to a mount point. A rename changes it, even one that is undone. */
struct step {
    uint64_t entry; /* the dentry's address */
    uint32_t seq;   /* the dentry's sequence count, which is 0 until a rename changes it */
};

/* What a table of mounts shows of this filesystem, gathered while the table is read. */
struct view {
    struct session *session;
    const struct inode *top; /* what the command works on */
    struct actor *actor;
    dev_t device;
    unsigned cover;     /* the COVER_* flags for this table's mount points */
    bool has_top;       /* the table has a mount that top lies in */
    bool unsure;        /* a rename may have overtaken the table */
    struct map steps;   /* the steps to every mount point: entry -> seq + 1 */
    struct array waits; /* the invalidations that await_renames() sends */
    struct map awaited; /* the directories in which waits expires a name */
};

static bool lies_in(struct fs *fs, const struct inode *top, const struct inode *root)
{
    if (!inode_is_dir(top) || top == root || root == fs_root(fs))
        return true;
    RWLOCK_GUARD(&fs->tree.rename);
    return dcache_child_towards(inode_node(root), inode_node(top));
}

/*
 * Queues an invalidation whose only purpose is to wait for the kernel's lock of dir.
 *
 * Some kernels take that lock only for a name that they have cached. A name on the way to a mount
 * point is always cached, and expiring it leaves the mount in place. A kernel that is too old to
 * expire names takes the lock for any name, so there a random name that does not exist is used.
 */
static int add_wait(struct view *view, struct inode *dir, struct name name)
{
    if (view->session->kernel_flags & INIT_HAS_EXPIRE_ONLY)
        return map_at(&view->awaited, (uintptr_t)dir)
                   ? invalidation_add_expiry(&view->waits, dir, name)
                   : -ENOMEM;
    const struct formatted unused = text_format(".rcufs-%" PRIx64, host_random());
    return invalidation_add_name(&view->waits, dir, name_of(unused.text));
}

static int add_step(struct view *view, struct inode *dir, struct name name, struct step step)
{
    struct map_slot *const slot = map_at(&view->steps, step.entry);
    if (!slot)
        return -ENOMEM;
    const uint64_t before = slot->number;
    slot->number = step.seq + UINT64_C(1);
    view->unsure |= before && before != slot->number;
    return step.seq && !before ? add_wait(view, dir, name) : 0;
}

/* Looks name up in dir and fills in step. Returns a reference, or NULL. */
static struct inode *descend(struct fs *fs, struct inode *dir, struct name name, struct step *step)
{
    if (!inode_is_dir(dir) || name.length > NAME_LENGTH_MAX)
        return NULL;
    struct inode *found = NULL;
    RWLOCK_GUARD(&inode_node(dir)->lock);
    const struct dentry *const entry = dcache_find(&fs->tree, inode_node(dir), name);
    if (entry) {
        inode_get(found = inode_of(dentry_node(entry)));
        *step = (struct step){(uintptr_t)entry, entry->seq};
    }
    return found;
}

/*
 * Walks a path from a table of mounts, which has no symlink and may be of any length. Records the
 * steps if it leads to a mount point. *out gets a reference, or NULL if the path leads nowhere.
 */
static int follow(struct view *view, const char *path, bool covered, struct inode **out)
{
    struct fs *const fs = view->session->fs;
    int rc = 0;
    inode_get(*out = fs_root(fs));
    for (struct name name; !rc && *out && *(path += strspn(path, "/")); path += name.length) {
        struct inode *const dir = *out;
        struct step step = {0};
        name = (struct name){path, strcspn(path, "/")};
        *out = descend(fs, dir, name, &step);
        if (covered && *out)
            rc = add_step(view, dir, name, step);
        inode_put(fs, dir);
    }
    return rc;
}

static int note_edge(void *context, const char *path, bool covered)
{
    struct view *const view = context;
    struct fs *const fs = view->session->fs;
    struct inode *inode;
    const int rc = follow(view, path, covered, &inode);
    if (!inode) {
        view->unsure |= covered;
        return rc;
    }
    struct map_slot *const slot =
        covered ? map_at(&view->actor->covered, inode_node(inode)->ino) : NULL;
    if (slot)
        slot->number |= inode == view->top ? 0 : view->cover;
    view->has_top |= !covered && lies_in(fs, view->top, inode);
    inode_put(fs, inode);
    return covered && !slot ? -ENOMEM : rc;
}

static void forget_table(struct view *view)
{
    map_free(&view->steps);
    map_free(&view->awaited);
    invalidation_free(view->session->fs, &view->waits);
    view->has_top = view->unsure = false;
}

static int read_table(struct view *view, const char *table)
{
    forget_table(view);
    const int rc = edges_each(table, view->device, note_edge, view);
    return !rc && view->unsure ? -EAGAIN : rc;
}

/*
 * Waits until the kernel has applied every rename that the daemon has made on these paths. The
 * kernel keeps a directory locked until then, and an invalidation waits for that lock. An expiry
 * has waited only if the kernel found the name; if it did not, this returns -EAGAIN.
 *
 * The client is not asked to do the waiting: it could cheat, and may not reach every directory.
 */
static int await_renames(struct view *view, struct error *error)
{
    int rc = view->waits.count ? notifier_check(view->session, error) : 0;
    if (rc || (rc = notifier_send(view->session, &view->waits)))
        return rc;
    AUTO(map_free) struct map locked = {0};
    invalidation_list_locked(&view->waits, &locked);
    return locked.count < view->awaited.count ? -EAGAIN : 0;
}

/*
 * A table names mount points by path, and a rename can put another directory at that path. So the
 * table is read twice, and is believed only if every step is the same both times.
 */
static int read_steady_table(struct view *view, const char *table, struct error *error)
{
    int rc = read_table(view, table);
    if (rc || !view->steps.count || (rc = await_renames(view, error)))
        return rc;
    AUTO(map_free) struct map before = view->steps;
    view->steps = (struct map){0};
    if (!(rc = read_table(view, table)) && !map_equals(&view->steps, &before))
        rc = -EAGAIN;
    return rc;
}

/*
 * Marks the mount points in the table of pid, or in the daemon's own table if pid is 0. The latter
 * only guards against accidents, so it is not checked against renames.
 */
static int survey(struct view view, pid_t pid, struct error *error)
{
    int rc = 0;
    for (unsigned try = 0; try < TRIES; try++) {
        if (try)
            usleep(PAUSE_US);
        rc = pid ? read_steady_table(&view, text_format("/proc/%d/mountinfo", pid).text, error)
                 : read_table(&view, "/proc/self/mountinfo");
        if (!rc && pid && !view.has_top)
            rc = -EXDEV;
        if (rc != -EAGAIN && rc != -EXDEV)
            break;
    }
    forget_table(&view);
    return rc;
}

static bool shares_mounts(pid_t pid)
{
    struct stat ours;
    struct stat theirs;
    return !stat("/proc/self/ns/mnt", &ours) &&
           !stat(text_format("/proc/%d/ns/mnt", pid).text, &theirs) && ours.st_ino == theirs.st_ino;
}

/* Whether a failure to read means that /proc is missing, or closed by hidepid. */
static bool is_closed(int rc)
{
    return rc == -ENOENT || rc == -EACCES || rc == -EPERM;
}

static int refuse(const struct actor *actor, int rc, struct error *error)
{
    if (rc == -EAGAIN)
        return error_set(error, -EBUSY, "a directory above a mount point keeps being renamed");
    if (rc == -EFBIG)
        return error_set(error, rc, "this process's table of mounts is over %d MiB",
                         MOUNTS_TABLE_MAX >> 20);
    if (rc != -ESRCH && rc != -EXDEV && !is_closed(rc))
        return rc;
    return error_set(error, -EACCES, "permission denied: the daemon cannot see %s",
                     actor->limited && rc != -EXDEV
                         ? "this process's groups and mounts, so only the mount's owner may do "
                           "this from here"
                         : "by which mount this process reaches the directory");
}

/*
 * Mount points in the daemon's namespace are protected from change for every caller. What lies
 * beneath them is not hidden from the owner or root in that namespace, who could unmount them.
 */
int caller_describe(const struct caller *caller, struct session *session, const struct inode *top,
                    struct actor *actor, struct error *error)
{
    struct view view = {session, top, actor, caller->device, .cover = COVER_MOUNTED};
    int rc = survey(view, 0, error);
    if (rc && rc != -EAGAIN && !is_closed(rc))
        return rc;
    if (!is_in_proc(caller))
        return actor->limited ? refuse(actor, -ESRCH, error) : 0;
    if (!actor->limited && shares_mounts(caller->pid))
        return 0;

    view.cover |= COVER_HIDDEN;
    rc = survey(view, caller->pid, error);
    if (!rc && actor->limited)
        rc = read_groups(caller, actor);
    if (!actor->limited && is_closed(rc) && (!kill(caller->pid, 0) || errno != ESRCH))
        return 0;
    return rc ? refuse(actor, rc, error) : 0;
}

static bool is_writable_root(void *device, const struct mounts_entry *entry)
{
    return entry->device == *(const dev_t *)device && !strcmp(entry->root, "/") &&
           !entry->read_only;
}

bool caller_can_write_root(const struct caller *caller)
{
    dev_t device = caller->device;
    return is_in_proc(caller) && mounts_read(text_format("/proc/%d/mountinfo", caller->pid).text,
                                             is_writable_root, &device) > 0;
}
