#include "fs/workspace/survey.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/host/beneath.h"
#include "base/host/host.h"
#include "base/map.h"
#include "base/text.h"
#include "fs/core/acl.h"
#include "fs/core/file.h"
#include "fs/snapshot/compare.h"
#include "fs/workspace/draft.h"
#include "fs/workspace/obstacle.h"

struct surveying {
    struct updates *updates;
    struct map formers; /* an origin -> the base snapshot's inode that has it */
    struct map names;   /* an origin -> how many of that inode's names are among the changes */
    struct map heirs;   /* an origin -> the changed file that gets to be its file on the disk */
    struct map leaders; /* a changed file -> the index of its first name */
};

/* One change, and where it is on the disk. */
struct site {
    struct updates *updates;
    const struct change *change;
    struct update *update;
    int dir;
    const char *name;
};

static bool is_dir(const struct inode *inode)
{
    return inode && inode_is_dir(inode);
}

static bool same_target(const struct site *site, const struct inode *inode)
{
    char *const target = site->updates->buffer;
    const ssize_t length = readlinkat(site->dir, site->name, target, PATH_MAX);
    return length == (ssize_t)strlen(inode->target) &&
           !memcmp(target, inode->target, (size_t)length);
}

/* For a directory, this looks no further than the type. */
static bool is_as_in_base(const struct site *site)
{
    const struct inode *const from = site->change->from;
    const struct stat *const disk = &site->update->disk;
    if (!from || (inode_mode(from) ^ disk->st_mode) & S_IFMT)
        return !from && !disk->st_mode;
    if (S_ISREG(disk->st_mode))
        return from->data.origin && origin_matches(from->data.origin, disk);
    return !S_ISLNK(disk->st_mode) || same_target(site, from);
}

static bool same_bytes(const struct site *site)
{
    const size_t half = DRAFT_BUFFER / 2;
    char *const theirs = site->updates->buffer;
    char *const ours = theirs + half;
    const int fd = beneath_open(site->dir, site->name, O_RDONLY | O_NONBLOCK | O_NOCTTY, false);
    if (fd < 0)
        return false;
    ssize_t length;
    for (uint64_t at = 0; (length = read(fd, theirs, half)) > 0; at += (uint64_t)length)
        if (file_read(site->updates->fs, site->change->to, ours, (size_t)length, at) != length ||
            memcmp(ours, theirs, (size_t)length) != 0)
            break;
    close(fd);
    return !length;
}

/* An interrupted apply leaves such files. Nothing is lost by writing them again. */
static bool is_as_wanted(const struct site *site)
{
    const struct stat *const disk = &site->update->disk;
    struct stat wanted;
    inode_stat(site->change->to, &wanted);
    if (disk->st_mode != wanted.st_mode)
        return false;
    if (S_ISREG(disk->st_mode))
        return disk->st_size == wanted.st_size && same_bytes(site);
    return S_ISLNK(disk->st_mode) ? same_target(site, site->change->to)
                                  : disk->st_rdev == wanted.st_rdev;
}

/* Whether the directory on the disk may hold anything that the base snapshot does not. */
static bool has_strangers(const struct site *site)
{
    const struct inode *const from = site->change->from;
    DIR *const listing = beneath_list(site->dir, site->name);
    if (!listing)
        return true;
    const struct dirent *entry;
    for (errno = 0; (entry = readdir(listing));) {
        const struct name name = name_of(entry->d_name);
        if (name_is_component(name) && !draft_is_disposable(entry->d_name) &&
            !(is_dir(from) && dcache_find(&site->updates->fs->tree, &from->node, name)))
            break;
    }
    const bool found = entry || errno;
    closedir(listing);
    return found;
}

static void survey_removal(const struct site *site)
{
    struct update *const update = site->update;
    if (!update->disk.st_mode || !site->change->from)
        return;
    update->action = ACTION_REMOVE;
    update->occupied = S_ISDIR(update->disk.st_mode) && has_strangers(site);
    if (update->occupied || !is_as_in_base(site))
        update->obstacle = OBSTACLE_CONFLICT;
}

/* The owner's bits do not count, since an interrupted apply may have left those set. */
static void survey_directory(const struct site *site)
{
    const struct change *const change = site->change;
    struct update *const update = site->update;
    if (!S_ISDIR(update->disk.st_mode)) {
        update->action = ACTION_MKDIR;
        update->obstacle = is_as_in_base(site) ? 0 : OBSTACLE_CONFLICT;
    } else if (change->in_scope && !is_dir(change->from)) {
        /* An interrupted apply may have left it as mkdir(2) made it. */
        const mode_t bits = S_IRWXG | S_IRWXO;
        const mode_t disk = update->disk.st_mode & bits;
        const mode_t wanted = inode_mode(change->to) & bits;
        const mode_t made = map_number(&site->updates->origins->hidden_groups, change->to->node.ino)
                                ? draft_narrow_group(wanted)
                                : wanted;
        if (disk != wanted && disk != made && disk != (made & ~host_umask()))
            update->obstacle = OBSTACLE_CONFLICT;
    } else if (change->in_scope) {
        const mode_t disk = update->disk.st_mode | S_IRWXU;
        const mode_t was = inode_mode(change->from);
        const mode_t wanted = inode_mode(change->to);
        if (was != wanted && disk != (was | S_IRWXU) && disk != (wanted | S_IRWXU))
            update->obstacle = OBSTACLE_CONFLICT;
    }
}

/*
 * A file whose bytes are all still those of one file on the disk can be that very file, which
 * spares a copy and keeps its hard links. No other path may keep that file, and new attributes must
 * not reach a name outside the base directory. Returns 1 if it has chosen the action.
 */
static int try_reusing(struct surveying *self, const struct site *site)
{
    struct inode *const to = site->change->to;
    struct origin *const origin = data_is_all_origin(&to->data) ? to->data.origin : NULL;
    struct inode *const former =
        origin ? (struct inode *)(uintptr_t)map_number(&self->formers, (uintptr_t)origin) : NULL;
    if (!former)
        return 0;
    struct stat was;
    struct stat file;
    inode_stat(former, &was);
    const bool adjusts = updates_attributes_differ(to, former);
    const int fd = origin_open(self->updates->origins, origin, adjusts ? O_RDONLY : O_PATH, &file);
    if (fd < 0)
        return 0;
    close(fd);
    if (map_number(&self->names, (uintptr_t)origin) != was.st_nlink ||
        (adjusts && (file.st_nlink > was.st_nlink || (geteuid() && file.st_uid != geteuid()))))
        return 0;

    struct map_slot *const heir = map_at(&self->heirs, (uintptr_t)origin);
    if (!heir || (heir->pointer && heir->pointer != to))
        return heir ? 0 : -ENOMEM;
    heir->pointer = to;
    site->update->former = former;
    site->update->origin = origin_get(origin);
    site->update->action =
        origin_matches(origin, &site->update->disk) ? ACTION_ADJUST : ACTION_LINK;
    return 1;
}

static bool is_unchanged(const struct change *change)
{
    const struct inode *const to = change->to;
    const struct inode *const from = change->from;
    return from && compare_metadata(to, from) && compare_outline(to, from) &&
           (!S_ISREG(inode_mode(to)) ||
            (data_is_all_origin(&to->data) && to->data.origin == from->data.origin));
}

static int survey_file(struct surveying *self, const struct site *site, size_t index)
{
    const struct change *const change = site->change;
    struct update *const update = site->update;
    const struct origin *const source = change->to->data.origin;
    const int reused = try_reusing(self, site);
    struct map_slot *const leader = map_at(&self->leaders, (uintptr_t)change->to);
    if (reused < 0 || !leader)
        return -ENOMEM;
    update->leader = leader->number = leader->number ? leader->number : index;
    if (update->action == ACTION_ADJUST)
        return 0;

    /* A file that was only touched, as by chmod to its own mode, leaves the disk's alone. */
    struct stat wanted;
    inode_stat(change->to, &wanted);
    const bool as_in_base = is_as_in_base(site);
    if (!reused && wanted.st_nlink == 1 && is_unchanged(change) && !(source && as_in_base))
        return 0;

    update->action = reused ? ACTION_LINK : ACTION_WRITE;
    update->moved = source && strcmp(source->path, change->path) != 0;
    const bool readable = reused || !updates_lost_source(site->updates->origins, &change->to->data);
    if (change->damaged)
        update->obstacle = OBSTACLE_DAMAGED;
    else if (S_ISDIR(update->disk.st_mode) && has_strangers(site))
        update->obstacle = OBSTACLE_OCCUPIED;
    else if (!readable)
        update->obstacle = OBSTACLE_SOURCE;
    else if (!as_in_base && !is_as_wanted(site))
        update->obstacle = OBSTACLE_CONFLICT;
    return 0;
}

static int look(struct site *site, size_t index)
{
    struct updates *const updates = site->updates;
    const struct update *const parent = &updates->items[site->change->parent];
    if (index && !S_ISDIR(parent->disk.st_mode))
        return 0;
    site->name = index ? change_name(site->change) : ".";
    site->dir = updates_directory(updates, site->change->parent);
    if (site->dir < 0)
        return site->dir;
    if (!fstatat(site->dir, site->name, &site->update->disk, AT_SYMLINK_NOFOLLOW))
        return 0;
    site->update->disk.st_mode = 0;
    return errno == ENOENT ? 0 : -errno;
}

/* The kernel shows an id that is not mapped as -1, and the workspace has left that entry out. */
static bool has_unmapped_entry(const struct site *site, const char *xattr)
{
    char *const acl = site->updates->buffer;
    const ssize_t size = lgetxattr(text_format("/proc/self/fd/%d/%s", site->dir, site->name).text,
                                   xattr, acl, XATTR_SIZE_MAX);
    for (size_t i = 0; size > 0 && i < acl_count((size_t)size); i++)
        if (acl_entry_at(acl, i).tag & ACL_NAMED && acl_entry_at(acl, i).id == UINT32_MAX)
            return true;
    return false;
}

static bool would_lose_acl(const struct site *site)
{
    const struct change *const change = site->change;
    const struct update *const update = site->update;
    const bool is_rewritten = update->action == ACTION_WRITE || update->action == ACTION_MKDIR ||
                              (update->former && !compare_metadata(change->to, update->former));
    if (is_rewritten && map_number(&site->updates->origins->hidden_acls, change->to->node.ino))
        return true;
    if (!change->to || !change->from || !change->in_scope || !update->disk.st_mode ||
        (update->action != ACTION_WRITE && compare_metadata(change->to, change->from)))
        return false;
    return has_unmapped_entry(site, XATTR_ACL_ACCESS) ||
           has_unmapped_entry(site, XATTR_ACL_DEFAULT);
}

static bool is_socket(const struct inode *inode)
{
    return inode && S_ISSOCK(inode_mode(inode));
}

/* A socket is not written back: without its listener it is of no use. */
static int survey_change(struct surveying *self, size_t index)
{
    struct updates *const updates = self->updates;
    struct site site = {updates, changes_at(&updates->changes, index), &updates->items[index],
                        .dir = -1};
    int rc = look(&site, index);
    const struct inode *const to = site.change->to;
    if (rc == -EACCES)
        site.update->obstacle = OBSTACLE_DENIED;
    if (rc)
        return rc == -EACCES ? 0 : rc;
    if (is_dir(to))
        survey_directory(&site);
    else if (to && !is_socket(to))
        rc = survey_file(self, &site, index);
    else if (site.change->in_scope && !(to && is_socket(site.change->from)))
        survey_removal(&site);
    if (would_lose_acl(&site))
        site.update->obstacle = OBSTACLE_ACL;
    return rc;
}

/* A directory of this user's own can be made writable for the time being. */
static bool may_edit(struct updates *self, size_t index, bool entries)
{
    const int dir = updates_directory(self, index);
    if (dir < 0)
        return false;
    const bool own = !geteuid() || self->items[index].disk.st_uid == geteuid();
    return entries ? !faccessat(dir, ".", W_OK | X_OK, AT_EACCESS) || (errno == EACCES && own)
                   : own;
}

/* Context: everything below it has been reviewed. */
static void review(struct updates *self, size_t index)
{
    const struct change *const change = changes_at(&self->changes, index);
    struct update *const update = &self->items[index];
    const bool stays = is_dir(change->from) && is_dir(change->to);
    const bool adjusts = stays && change->in_scope && !compare_metadata(change->to, change->from);

    /* A directory that has gone from the disk is no conflict unless it is to hold something. */
    if (stays && !update->disk.st_mode && !update->needed && !adjusts &&
        update->action == ACTION_MKDIR) {
        update->action = ACTION_NONE;
        update->obstacle = 0;
    }
    self->items[change->parent].occupied |= update->occupied;
    if (update->occupied && update->action >= ACTION_WRITE)
        update->obstacle = OBSTACLE_OCCUPIED;
    if (S_ISDIR(update->disk.st_mode) && ((update->edited && !may_edit(self, index, true)) ||
                                          (adjusts && !may_edit(self, index, false))))
        update->obstacle = OBSTACLE_DENIED;
    if (index && update->action != ACTION_NONE && update->action != ACTION_ADJUST) {
        self->items[change->parent].edited = true;
        self->items[change->parent].needed |= update->action != ACTION_REMOVE;
    }
}

/*
 * A disk that ignores case finds "readme" under "README" too. After a rename from one to the other,
 * removing the old name would remove the only copy.
 */
static int find_aliases(struct updates *self)
{
    AUTO(map_free) struct map doomed = {0}; /* an inode number + 1 -> the index of its removal */
    for (size_t i = 0; i < self->changes.count; i++) {
        const struct stat *const disk = &self->items[i].disk;
        if (self->items[i].action != ACTION_REMOVE ||
            (!S_ISDIR(disk->st_mode) && disk->st_nlink > 1))
            continue;
        if (map_set(&doomed, disk->st_ino % UINT64_MAX + 1, i))
            return updates_fail(self, i, -ENOMEM);
    }
    for (size_t i = 0; i < self->changes.count; i++) {
        struct update *const update = &self->items[i];
        const size_t removal = map_number(&doomed, update->disk.st_ino % UINT64_MAX + 1);
        if (removal && update->disk.st_mode && update->action != ACTION_REMOVE &&
            self->items[removal].disk.st_dev == update->disk.st_dev)
            update->obstacle = OBSTACLE_ALIAS;
    }
    return 0;
}

static int count_name(struct surveying *self, struct inode *from)
{
    const uintptr_t origin = from ? (uintptr_t)from->data.origin : 0;
    if (!origin)
        return 0;
    struct map_slot *const former = map_at(&self->formers, origin);
    struct map_slot *const names = map_at(&self->names, origin);
    if (!former || !names)
        return -ENOMEM;
    former->pointer = from;
    names->number++;
    return 0;
}

int survey_disk(struct updates *self)
{
    struct surveying surveying = {.updates = self};
    const size_t count = self->changes.count;
    int rc = 0;
    for (size_t i = 0; i < count && !rc; i++)
        if ((rc = count_name(&surveying, changes_at(&self->changes, i)->from)))
            (void)updates_fail(self, i, rc);
    for (size_t i = 0; i < count && !rc; i++)
        if ((rc = survey_change(&surveying, i)))
            (void)updates_fail(self, i, rc);
    for (size_t i = count; !rc && i--;)
        review(self, i);
    if (!rc)
        rc = find_aliases(self);
    map_free(&surveying.formers);
    map_free(&surveying.names);
    map_free(&surveying.heirs);
    map_free(&surveying.leaders);
    return rc;
}
