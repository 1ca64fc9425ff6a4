#include "fs/workspace/commit.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "base/host/beneath.h"
#include "base/text.h"
#include "fs/snapshot/compare.h"
#include "fs/workspace/draft.h"

/* Syncing drafts in batches lets the disk write them together. */
#define BATCH 64

struct committing {
    struct updates *updates;
    bool moves, removes;
    unsigned unsynced;
    struct {
        int fd;
        size_t index;
    } batch[BATCH];
};

typedef int step_function(struct committing *self, size_t index);

static const struct change *change_at(const struct committing *self, size_t index)
{
    return changes_at(&self->updates->changes, index);
}

static struct update *update_at(const struct committing *self, size_t index)
{
    return &self->updates->items[index];
}

static struct draft_name name_draft(const struct committing *self, size_t index)
{
    const struct origins *const origins = self->updates->origins;
    return draft_name(change_at(self, index)->path,
                      update_at(self, index)->moved ? origins->nonce + origins->failures : 0);
}

/* As updates_directory(), for a directory whose entries are about to change. */
static int open_for_edit(const struct committing *self, size_t index)
{
    struct update *const update = update_at(self, index);
    const int dir = updates_directory(self->updates, index);
    if (dir < 0)
        return dir;
    if (!update->dirty && update->disk.st_mode && faccessat(dir, ".", W_OK | X_OK, AT_EACCESS)) {
        if (fchmod(dir, (update->disk.st_mode & ALLPERMS) | S_IRWXU))
            return -errno;
        update->loosened = true;
    }
    update->dirty = true;
    return dir;
}

/*
 * The ids to set: those that the workspace has changed, and for a file that is replaced, the rest
 * of the old one's. A new file of this user's keeps the group that its directory gives it.
 */
static struct owner choose_owner(const struct committing *self, struct inode *to,
                                 struct inode *former, const struct stat *replaced)
{
    struct stat wanted;
    struct stat was = {.st_uid = geteuid(), .st_gid = getegid()};
    inode_stat(to, &wanted);
    if (former)
        inode_stat(former, &was);
    const bool inherits = former && replaced && replaced->st_mode;
    const uint64_t hidden = map_number(&self->updates->origins->hidden_groups, wanted.st_ino);
    return (struct owner){
        wanted.st_uid != was.st_uid ? wanted.st_uid
        : inherits                  ? replaced->st_uid
                                    : (uid_t)-1,
        wanted.st_gid != was.st_gid ? wanted.st_gid
        : hidden                    ? (gid_t)hidden
        : inherits                  ? replaced->st_gid
                                    : (gid_t)-1,
    };
}

static int sync_batch(struct committing *self)
{
    int rc = 0;
    for (unsigned i = 0; i < self->unsynced; i++) {
        struct update *const update = update_at(self, self->batch[i].index);
        struct stat file;
        if (!rc && (fsync(self->batch[i].fd) || fstat(self->batch[i].fd, &file)))
            rc = updates_fail(self->updates, self->batch[i].index, -errno);
        if (!rc &&
            !(update->origin = origin_new(change_at(self, self->batch[i].index)->path, &file)))
            rc = updates_fail(self->updates, self->batch[i].index, -ENOMEM);
        if (update->origin)
            update->origin->unsettled = true;
        close(self->batch[i].fd);
    }
    self->unsynced = 0;
    return rc;
}

static bool link_origin(const struct committing *self, struct origin *origin, int dir,
                        const char *name)
{
    struct stat file;
    AUTO(fd_close) const int fd = origin_open(self->updates->origins, origin, O_PATH, &file);
    if (fd < 0)
        return false;
    origin->unsettled = true;
    return !linkat(AT_FDCWD, text_format("/proc/self/fd/%d", fd).text, dir, name,
                   AT_SYMLINK_FOLLOW);
}

static bool link_leader(const struct committing *self, size_t index, int dir, const char *name)
{
    const size_t leader = update_at(self, index)->leader;
    if (leader == index || !update_at(self, leader)->drafted)
        return false;
    const int home = updates_directory(self->updates, update_at(self, leader)->home);
    return home >= 0 && !linkat(home, name_draft(self, leader).text, dir, name, 0);
}

/* Where a hard link cannot be made, as across mounts or on FAT, the file is copied. */
static int make_draft(struct committing *self, size_t index)
{
    struct updates *const updates = self->updates;
    const struct change *const change = change_at(self, index);
    struct update *const update = update_at(self, index);
    self->removes |= update->action == ACTION_REMOVE;
    if (update->action != ACTION_WRITE && update->action != ACTION_LINK)
        return 0;
    if (!updates->meter->report(updates->meter->context, index, updates->changes.count))
        return -ECANCELED;

    /* remove_leftovers() may remove a hard link to the source. */
    struct stat file;
    const int source =
        update->moved ? origin_open(updates->origins, change->to->data.origin, O_PATH, &file) : -1;
    if (source >= 0) {
        change->to->data.origin->unsettled = true;
        close(source);
    }
    const struct draft_name name = name_draft(self, index);
    const int dir = open_for_edit(self, update->home);
    const int rc = dir < 0 ? dir : draft_remove(dir, name.text);
    if (rc)
        return rc;
    update->drafted = true;
    self->moves |= update->moved;
    if (update->action == ACTION_LINK ? link_origin(self, update->origin, dir, name.text)
                                      : link_leader(self, index, dir, name.text))
        return 0;

    update->action = ACTION_WRITE;
    origin_put(updates->origins, update->origin);
    update->origin = NULL;
    const struct owner owner = choose_owner(self, change->to, change->from, &update->disk);
    if (!S_ISREG(inode_mode(change->to)))
        return draft_make_special(dir, name.text, change->to, owner);
    const int fd = draft_make_file(updates->fs, dir, name.text, change->to, owner, updates->buffer);
    if (fd < 0)
        return fd;
    self->batch[self->unsynced].fd = fd;
    self->batch[self->unsynced++].index = index;
    return self->unsynced == BATCH ? sync_batch(self) : 0;
}

/*
 * Returns whether the file that is about to lose its name is inode's origin, and if so keeps that
 * readable for whatever else refers to it. After an interrupted apply, the new inode's may be.
 */
static bool hand_over(const struct committing *self, const struct change *change,
                      const struct inode *inode, const struct stat *file)
{
    struct origin *const origin = inode ? inode->data.origin : NULL;
    if (!origin || !origin_matches(origin, file))
        return false;
    origin->unsettled = true;
    if (updates_origin_is_shared(change, inode))
        (void)origin_pin(self->updates->origins, origin);
    return true;
}

/*
 * Returns the directory of a name that is about to be replaced or removed, or -ESTALE if that name
 * has changed since the survey.
 */
static int release_name(const struct committing *self, size_t index)
{
    const struct change *const change = change_at(self, index);
    const struct stat *const disk = &update_at(self, index)->disk;
    const int dir = open_for_edit(self, change->parent);
    if (dir < 0 || !disk->st_mode || S_ISDIR(disk->st_mode))
        return dir;
    struct stat now;
    if (fstatat(dir, change_name(change), &now, AT_SYMLINK_NOFOLLOW))
        return errno == ENOENT ? -ESTALE : -errno;

    const bool is_former = hand_over(self, change, change->from, &now);
    if (hand_over(self, change, change->to, &now) || is_former)
        return dir;
    /* A new or removed hard link moves the ctime, and this apply may have made one. */
    const bool with_ctime = disk->st_nlink == 1 && now.st_nlink == 1;
    return version_equals(version_of(disk), version_of(&now), with_ctime) ? dir : -ESTALE;
}

/* Some network filesystems take no flags, and there a name is briefly unguarded or missing. */
static int put_in_place(int home, const char *draft, int dir, const char *name, unsigned flags)
{
    if (!renameat2(home, draft, dir, name, flags))
        return flags & RENAME_EXCHANGE ? draft_remove(home, draft) : 0;
    if (errno != EINVAL || !flags)
        return errno == EEXIST ? -ESTALE : -errno;
    const int rc = flags & RENAME_EXCHANGE ? draft_remove(dir, name) : 0;
    return rc ? rc : renameat(home, draft, dir, name) ? -errno : 0;
}

static int make_directory(struct committing *self, size_t index)
{
    const struct change *const change = change_at(self, index);
    struct update *const update = update_at(self, index);
    if (update->action != ACTION_MKDIR || update->early)
        return 0;
    const int dir = release_name(self, index);
    if (dir < 0)
        return dir;
    mode_t mode = (inode_mode(change->to) & ACCESSPERMS) | S_IRWXU;
    if (map_number(&self->updates->origins->hidden_groups, change->to->node.ino))
        mode = draft_narrow_group(mode);
    update->dirty = true;
    if (!update->disk.st_mode)
        return mkdirat(dir, change_name(change), mode) ? errno == EEXIST ? -ESTALE : -errno : 0;

    const struct draft_name name = name_draft(self, index);
    const int rc = draft_remove(dir, name.text);
    if (rc || mkdirat(dir, name.text, mode))
        return rc ? rc : -errno;
    update->drafted = true;
    update->disk.st_mode = 0;
    return put_in_place(dir, name.text, dir, change_name(change), RENAME_EXCHANGE);
}

/* A new directory whose name is free comes first, so that its mode protects the drafts in it. */
static int make_home(struct committing *self, size_t index)
{
    const size_t parent = change_at(self, index)->parent;
    const struct update *const above = update_at(self, parent);
    struct update *const update = update_at(self, index);
    update->home = above->early || S_ISDIR(above->disk.st_mode) ? parent : above->home;
    if (update->action != ACTION_MKDIR || update->disk.st_mode || update->home != parent)
        return 0;
    const int rc = make_directory(self, index);
    update->early = !rc;
    return rc;
}

static int adjust_file(const struct committing *self, size_t index)
{
    struct origins *const origins = self->updates->origins;
    struct inode *const to = change_at(self, index)->to;
    const struct update *const update = update_at(self, index);
    struct stat file;
    AUTO(fd_close) const int fd = origin_open(origins, update->origin, O_RDONLY, &file);
    if (fd < 0)
        return fd;
    struct stat wanted;
    inode_stat(to, &wanted);
    update->origin->unsettled = true;
    int rc =
        draft_set_attributes(fd, to, update->former, choose_owner(self, to, update->former, NULL));
    if (!rc && !updates_has_mtime(to, file.st_mtim))
        rc = origin_set_times(origins, update->origin, fd,
                              (struct timespec[]){wanted.st_atim, wanted.st_mtim});
    return !rc && fsync(fd) ? -errno : rc;
}

/* Removes what an interrupted apply has left in a directory. Returns whether it is then empty. */
static bool sweep_directory(int parent, const char *name)
{
    DIR *const listing = beneath_list(parent, name);
    bool empty = listing;
    for (const struct dirent *entry; listing && (entry = readdir(listing));)
        if (name_is_component(name_of(entry->d_name)))
            empty &=
                draft_is_disposable(entry->d_name) && !draft_remove(dirfd(listing), entry->d_name);
    if (listing)
        closedir(listing);
    return empty;
}

static int place_file(struct committing *self, size_t index)
{
    const struct change *const change = change_at(self, index);
    struct update *const update = update_at(self, index);
    int rc = 0;
    if (update->drafted) {
        const int home = open_for_edit(self, update->home);
        const int dir = home < 0 ? home : release_name(self, index);
        if (dir < 0)
            return dir;
        const bool over_directory = S_ISDIR(update->disk.st_mode);
        if (over_directory && !sweep_directory(dir, change_name(change)))
            return -ENOTEMPTY;
        rc = put_in_place(home, name_draft(self, index).text, dir, change_name(change),
                          over_directory         ? RENAME_EXCHANGE
                          : update->disk.st_mode ? 0
                                                 : RENAME_NOREPLACE);
        if (rc)
            return rc;
        update->drafted = update->dirty = update->loosened = false;
    }
    if (update->action == ACTION_WRITE)
        return 0;
    rc = origin_move(self->updates->origins, update->origin, change->path);
    return !rc && updates_attributes_differ(change->to, update->former) ? adjust_file(self, index)
                                                                        : rc;
}

static int place_unless_over_directory(struct committing *self, size_t index)
{
    const struct update *const update = update_at(self, index);
    return update->action >= ACTION_WRITE && !S_ISDIR(update->disk.st_mode)
               ? place_file(self, index)
               : 0;
}

/* Even by force, a directory stays while it holds a file that the workspace has never had. */
static int remove_or_replace(struct committing *self, size_t index)
{
    struct update *const update = update_at(self, index);
    const bool is_directory = S_ISDIR(update->disk.st_mode);
    if (update->action != ACTION_REMOVE)
        return update->action >= ACTION_WRITE && is_directory ? place_file(self, index) : 0;

    const char *const name = change_name(change_at(self, index));
    const int dir = release_name(self, index);
    if (dir < 0)
        return dir;
    if (is_directory && !sweep_directory(dir, name))
        return self->updates->force ? 0 : -ESTALE;
    if (unlinkat(dir, name, is_directory ? AT_REMOVEDIR : 0))
        return -errno;
    update->dirty = update->loosened = false;
    return 0;
}

static int sync_directory(struct committing *self, size_t index)
{
    if (!update_at(self, index)->dirty)
        return 0;
    const int dir = updates_directory(self->updates, index);
    return dir < 0 ? dir : fsync(dir) && errno != EINVAL ? -errno : 0;
}

/* Removes the drafts that this mount's failed attempts have left for a file now safely in place. */
static int remove_leftovers(struct committing *self, size_t index)
{
    const struct origins *const origins = self->updates->origins;
    if (update_at(self, index)->action < ACTION_WRITE)
        return 0;
    for (unsigned attempt = 0; attempt < origins->failures; attempt++) {
        const struct draft_name name =
            draft_name(change_at(self, index)->path, origins->nonce + attempt);
        for (size_t above = index; above;) {
            above = change_at(self, above)->parent;
            int dir = updates_directory(self->updates, above);
            if (dir >= 0 && !faccessat(dir, name.text, F_OK, AT_SYMLINK_NOFOLLOW) &&
                (dir = open_for_edit(self, above)) >= 0)
                (void)draft_remove(dir, name.text);
        }
    }
    return 0;
}

static int restore_mode(struct committing *self, size_t index)
{
    struct update *const update = update_at(self, index);
    if (!update->loosened)
        return 0;
    update->loosened = false;
    const int dir = updates_directory(self->updates, index);
    return dir < 0 ? dir : fchmod(dir, update->disk.st_mode & ALLPERMS) ? -errno : 0;
}

/* A directory in which somebody else has made changes keeps an mtime that says so. */
static int finish_directory(struct committing *self, size_t index)
{
    const struct change *const change = change_at(self, index);
    struct update *const update = update_at(self, index);
    int rc = restore_mode(self, index);
    const bool made = update->action == ACTION_MKDIR;
    if (rc || !change->to || !inode_is_dir(change->to) ||
        !(made || (change->in_scope && update->disk.st_mode)))
        return rc ? rc : sync_directory(self, index);

    struct inode *const former =
        !made && change->from && inode_is_dir(change->from) ? change->from : NULL;
    const bool differs = !former || updates_attributes_differ(change->to, former);
    if (!differs && !update->dirty)
        return 0;
    const int dir = updates_directory(self->updates, index);
    if (dir < 0)
        return dir;
    if (!former || !compare_metadata(change->to, former))
        rc = draft_set_attributes(dir, change->to, former,
                                  choose_owner(self, change->to, former, NULL));
    struct stat wanted;
    inode_stat(change->to, &wanted);
    if (differs || updates_has_mtime(former, update->disk.st_mtim))
        (void)futimens(dir, (struct timespec[]){{.tv_nsec = UTIME_OMIT}, wanted.st_mtim});
    update->dirty = true;
    return rc ? rc : sync_directory(self, index);
}

enum order {
    PARENTS_FIRST,
    CHILDREN_FIRST,
};

static int for_each(struct committing *self, enum order order, step_function *step)
{
    const size_t count = self->updates->changes.count;
    for (size_t i = 0; i < count; i++) {
        const size_t index = order == PARENTS_FIRST ? i : count - 1 - i;
        const int rc = step(self, index);
        if (rc)
            return *self->updates->error->text ? rc : updates_fail(self->updates, index, rc);
    }
    return 0;
}

static int secure_moves(struct committing *self)
{
    return self->moves ? for_each(self, PARENTS_FIRST, sync_directory) : 0;
}

/* Once names have begun to change, a moved file's draft may be all that is left of that file. */
static void clean_up(struct committing *self, bool begun)
{
    while (self->unsynced)
        close(self->batch[--self->unsynced].fd);
    for (size_t i = self->updates->changes.count; i--;) {
        const struct update *const update = update_at(self, i);
        const int home = update->drafted && !(begun && update->moved)
                             ? updates_directory(self->updates, update->home)
                             : -1;
        if (home >= 0)
            (void)draft_remove(home, name_draft(self, i).text);
        (void)restore_mode(self, i);
        const int parent = update->early && !begun
                               ? updates_directory(self->updates, change_at(self, i)->parent)
                               : -1;
        if (parent >= 0)
            (void)unlinkat(parent, change_name(change_at(self, i)), AT_REMOVEDIR);
    }
}

int commit_updates(struct updates *updates)
{
    struct committing self = {.updates = updates};
    int rc = for_each(&self, PARENTS_FIRST, make_home);
    rc = rc ? rc : for_each(&self, PARENTS_FIRST, make_draft);
    rc = rc ? rc : sync_batch(&self);
    rc = rc ? rc : secure_moves(&self);
    const bool begun = !rc;
    rc = rc ? rc : for_each(&self, PARENTS_FIRST, make_directory);
    rc = rc ? rc : secure_moves(&self);
    rc = rc ? rc : for_each(&self, PARENTS_FIRST, place_unless_over_directory);
    if (!rc && (self.moves || self.removes))
        rc = for_each(&self, PARENTS_FIRST, sync_directory);
    rc = rc ? rc : for_each(&self, CHILDREN_FIRST, remove_or_replace);
    rc = rc ? rc : secure_moves(&self);
    rc = rc ? rc : for_each(&self, PARENTS_FIRST, remove_leftovers);
    rc = rc ? rc : for_each(&self, CHILDREN_FIRST, finish_directory);
    if (rc)
        clean_up(&self, begun);
    updates->origins->failures += rc && begun && self.moves;

    for (size_t i = 0; i < updates->changes.count; i++) {
        const struct change *const change = change_at(&self, i);
        origin_settle(updates->origins, change->from ? change->from->data.origin : NULL);
        origin_settle(updates->origins, change->to ? change->to->data.origin : NULL);
        origin_settle(updates->origins, update_at(&self, i)->origin);
    }
    return rc;
}
