#include "fs/control/caller.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/host/edges.h"
#include "base/host/mounts.h"
#include "base/text.h"
#include "fs/core/inode_impl.h"
#include "walk/walk.h"

#define TRIES 4

struct proc_path {
    char text[48];
};

static struct proc_path proc_path(pid_t pid, const char *file)
{
    struct proc_path path;
    (void)snprintf(path.text, sizeof path.text, "/proc/%d/%s", pid, file);
    return path;
}

/* /proc may have been mounted for another PID namespace. */
static bool is_in_sight(const struct caller *caller)
{
    char self[16] = "";
    return caller->pid && readlink("/proc/self", self, sizeof self - 1) > 0 &&
           strtol(self, NULL, 10) == getpid();
}

/* The last of a line's four ids is the one for files. */
static bool is_file_id(const char *line, uint32_t id)
{
    const char *const last = strrchr(line, '\t');
    return last && strtoul(last, NULL, 10) == id;
}

static int add_group(struct actor *actor, gid_t gid)
{
    gid_t *const place = array_grow(&actor->groups, sizeof gid, 1);
    if (place)
        *place = gid;
    return place ? 0 : -ENOMEM;
}

static int add_groups(struct actor *actor, const char *list)
{
    int rc = 0;
    for (char *end; !rc; list = end) {
        const gid_t gid = (gid_t)strtoul(list, &end, 10);
        if (end == list)
            break;
        rc = add_group(actor, gid);
    }
    return rc;
}

static int read_groups(const struct caller *caller, struct actor *actor)
{
    FILE *const status = fopen(proc_path(caller->pid, "status").text, "re");
    if (!status)
        return -errno;

    unsigned confirmed = 0;
    char *line = NULL;
    size_t capacity = 0;
    int rc = add_group(actor, caller->gid);
    while (!rc && getline(&line, &capacity, status) > 0) {
        if (text_begins(line, "Uid:"))
            confirmed += is_file_id(line, caller->uid);
        else if (text_begins(line, "Gid:"))
            confirmed += is_file_id(line, caller->gid);
        else if (text_begins(line, "Groups:"))
            confirmed += !(rc = add_groups(actor, line + strlen("Groups:")));
    }
    free(line);
    (void)fclose(status);
    return rc ? rc : confirmed == 3 ? 0 : -ESRCH;
}

struct view {
    struct fs *fs;
    const struct inode *top;
    struct actor *actor;
    unsigned cover; /* what a mount in this table means */
    bool has_top;   /* the table has a mount that top lies in */
    bool unsure;    /* a mount point was not found, perhaps for a rename */
};

static bool lies_in(struct fs *fs, const struct inode *top, const struct node *root)
{
    if (!inode_is_dir(top) || &top->node == root || root == fs->tree.root)
        return true;
    rwlock_lock(&fs->tree.rename);
    const bool inside = dcache_child_towards(root, &top->node);
    rwlock_unlock(&fs->tree.rename);
    return inside;
}

static int note_edge(void *context, const char *path, bool covered)
{
    struct view *const view = context;
    struct node *node;
    if (walk_node(&view->fs->tree, path, WALK_NOFOLLOW, &node)) {
        view->unsure |= covered;
        return 0;
    }
    struct map_slot *const slot = covered ? map_at(&view->actor->covered, node->ino) : NULL;
    if (slot)
        slot->number |= node == &view->top->node ? 0 : view->cover;
    view->has_top |= !covered && lies_in(view->fs, view->top, node);
    node_put(&view->fs->tree, node);
    return covered && !slot ? -ENOMEM : 0;
}

static int read_table(struct view *view, const char *table, dev_t device)
{
    int rc = -EAGAIN;
    for (unsigned try = 0; try < TRIES && rc == -EAGAIN; try++) {
        view->unsure = false;
        rc = edges_each(table, device, note_edge, view);
        rc = !rc && view->unsure ? -EAGAIN : rc;
    }
    return rc;
}

static bool shares_mounts(pid_t pid)
{
    struct stat ours;
    struct stat theirs;
    return !stat("/proc/self/ns/mnt", &ours) && !stat(proc_path(pid, "ns/mnt").text, &theirs) &&
           ours.st_ino == theirs.st_ino;
}

/*
 * A mount in the daemon's namespace must survive too. It hides nothing from an unlimited caller
 * there, who could unmount it.
 */
int caller_describe(const struct caller *caller, struct fs *fs, const struct inode *top,
                    struct actor *actor, struct error *error)
{
    const bool in_sight = is_in_sight(caller);
    struct view ours = {fs, top, actor, COVER_MOUNTED, false, false};
    struct view theirs = {fs, top, actor, COVER_MOUNTED | COVER_HIDDEN, false, false};
    const int own = read_table(&ours, "/proc/self/mountinfo", caller->device);
    int rc = in_sight ? 0 : -ESRCH;
    if (!rc && (actor->limited || !shares_mounts(caller->pid)))
        rc = read_table(&theirs, proc_path(caller->pid, "mountinfo").text, caller->device);
    if (!rc && actor->limited)
        rc = theirs.has_top ? read_groups(caller, actor) : -ESRCH;

    if (own == -ENOMEM || rc == -ENOMEM)
        return -ENOMEM;
    if (rc && actor->limited)
        return error_set(error, -EACCES,
                         "permission denied: the daemon cannot see this process's groups and "
                         "mounts, so only the mount's owner may do this from here");
    return 0;
}

static bool is_writable_root(void *device, const struct mounts_entry *entry)
{
    return entry->device == *(const dev_t *)device && !strcmp(entry->root, "/") &&
           !entry->read_only;
}

bool caller_can_write_root(const struct caller *caller)
{
    dev_t device = caller->device;
    return is_in_sight(caller) &&
           mounts_read(proc_path(caller->pid, "mountinfo").text, is_writable_root, &device) > 0;
}
