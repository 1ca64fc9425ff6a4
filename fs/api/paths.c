/* Calls that take a path. */
#include <sys/param.h>

#include "fs/api/api.h"

static int stat_path(struct fs *fs, const char *path, enum walk_follow follow, struct stat *out)
{
    uint64_t ino;
    struct node_attr attr;
    const int rc = walk_attr(&fs->tree, path, follow, &ino, &attr);
    if (!rc)
        attr_to_stat(ino, &attr, out);
    return rc;
}

int rcufs_stat(struct rcufs *fs, const char *path, struct stat *out)
{
    return stat_path(fs->fs, path, WALK_FOLLOW, out);
}

int rcufs_lstat(struct rcufs *fs, const char *path, struct stat *out)
{
    return stat_path(fs->fs, path, WALK_NOFOLLOW, out);
}

/* Returns 0 if place names a directory, -ENOTDIR if it names something else, or -ENOENT. */
static int check_directory(struct fs *fs, const struct walk_place *place)
{
    struct inode *inode;
    int rc = names_lookup(fs, inode_of(place->dir), name_of(place->name), &inode);
    if (!rc) {
        rc = inode_is_dir(inode) ? 0 : -ENOTDIR;
        inode_put(fs, inode);
    }
    return rc;
}

int api_find_vacancy(struct fs *fs, const char *path, bool directory, struct walk_place *place)
{
    int rc = walk_parent(&fs->tree, path, WALK_NOFOLLOW, place);
    if (rc)
        return rc;
    if (place->last != WALK_NAME)
        rc = -EEXIST;
    else if (place->slash && !directory)
        rc = check_directory(fs, place) == -ENOENT ? -ENOENT : -EEXIST;
    if (rc)
        node_put(&fs->tree, place->dir);
    return rc;
}

/* Creates what at path. If what is NULL, makes path a hard link to from instead. */
static int add_name(struct fs *fs, const char *path, const struct creation *what, const char *from)
{
    struct inode *inode = NULL;
    struct walk_place place;
    const unsigned pass = fs_enter(fs);
    int rc = fs->mounted ? -EBUSY : 0;
    if (!rc && !what)
        rc = api_find(fs, from, WALK_NOFOLLOW, &inode);
    if (!rc && !(rc = api_find_vacancy(fs, path, what && S_ISDIR(what->mode), &place))) {
        struct inode *const dir = inode_of(place.dir);
        rc = what ? names_create(fs, dir, name_of(place.name), what, &inode)
                  : names_link(fs, dir, name_of(place.name), inode);
        inode_put(fs, dir);
    }
    if (inode)
        inode_put(fs, inode);
    fs_leave(fs, pass);
    return rc;
}

int rcufs_mkdir(struct rcufs *fs, const char *path, mode_t mode)
{
    const struct creation what = api_creation(fs->fs, S_IFDIR, mode & (ACCESSPERMS | S_ISVTX));
    return add_name(fs->fs, path, &what, NULL);
}

int rcufs_symlink(struct rcufs *fs, const char *target, const char *path)
{
    struct creation what = api_creation(fs->fs, S_IFLNK, 0);
    what.target = target;
    return add_name(fs->fs, path, &what, NULL);
}

int rcufs_link(struct rcufs *fs, const char *from, const char *to)
{
    return add_name(fs->fs, to, NULL, from);
}

static int unlink_place(struct fs *fs, const struct walk_place *place)
{
    if (place->last != WALK_NAME)
        return -EISDIR;
    if (!place->slash)
        return names_unlink(fs, inode_of(place->dir), name_of(place->name));
    const int rc = check_directory(fs, place);
    return rc ? rc : -EISDIR;
}

static int rmdir_place(struct fs *fs, const struct walk_place *place)
{
    static const int refusals[] = {
        [WALK_DOT] = -EINVAL, [WALK_DOTDOT] = -ENOTEMPTY, [WALK_ROOT] = -EBUSY};
    return place->last == WALK_NAME ? names_rmdir(fs, inode_of(place->dir), name_of(place->name))
                                    : refusals[place->last];
}

static int remove_path(struct fs *fs, const char *path,
                       int (*remove)(struct fs *fs, const struct walk_place *place))
{
    struct walk_place place;
    const unsigned pass = fs_enter(fs);
    int rc = fs->mounted ? -EBUSY : walk_parent(&fs->tree, path, WALK_NOFOLLOW, &place);
    if (!rc) {
        rc = remove(fs, &place);
        node_put(&fs->tree, place.dir);
    }
    fs_leave(fs, pass);
    return rc;
}

int rcufs_unlink(struct rcufs *fs, const char *path)
{
    return remove_path(fs->fs, path, unlink_place);
}

int rcufs_rmdir(struct rcufs *fs, const char *path)
{
    return remove_path(fs->fs, path, rmdir_place);
}

static int rename_places(struct fs *fs, const struct walk_place *from, const struct walk_place *to)
{
    if (from->last != WALK_NAME || to->last != WALK_NAME)
        return -EBUSY;
    const int rc = from->slash || to->slash ? check_directory(fs, from) : 0;
    return rc ? rc
              : names_rename(fs, &(struct renaming){.from_dir = inode_of(from->dir),
                                                    .to_dir = inode_of(to->dir),
                                                    .from = name_of(from->name),
                                                    .to = name_of(to->name)});
}

int rcufs_rename(struct rcufs *fs, const char *from, const char *to)
{
    struct tree *const tree = &fs->fs->tree;
    struct walk_place source;
    struct walk_place target;
    const unsigned pass = fs_enter(fs->fs);
    int rc = fs->fs->mounted ? -EBUSY : walk_parent(tree, from, WALK_NOFOLLOW, &source);
    if (!rc) {
        if (!(rc = walk_parent(tree, to, WALK_NOFOLLOW, &target))) {
            rc = rename_places(fs->fs, &source, &target);
            node_put(tree, target.dir);
        }
        node_put(tree, source.dir);
    }
    fs_leave(fs->fs, pass);
    return rc;
}

ssize_t rcufs_readlink(struct rcufs *fs, const char *path, char *buffer, size_t size)
{
    struct inode *inode;
    const int rc = api_find(fs->fs, path, WALK_NOFOLLOW, &inode);
    if (rc)
        return rc;

    const char *const target = inode_target(inode);
    const size_t length = target ? MIN(strlen(target), size) : 0;
    if (length) // NOLINTNEXTLINE(bugprone-not-null-terminated-result): as readlink(2)
        memcpy(buffer, target, length);
    inode_put(fs->fs, inode);
    return length ? (ssize_t)length : -EINVAL;
}

/* The walk is inside fs_enter(), so that a rollback cannot replace the file in between. */
static int change_path(struct fs *fs, const char *path, const struct inode_change *change)
{
    struct inode *inode;
    const unsigned pass = fs_enter(fs);
    int rc = fs->mounted ? -EBUSY : api_find(fs, path, WALK_FOLLOW, &inode);
    if (!rc) {
        rc = change->fields ? inode_change_waiting(fs, inode, change) : 0;
        inode_put(fs, inode);
    }
    fs_leave(fs, pass);
    return rc;
}

int rcufs_chmod(struct rcufs *fs, const char *path, mode_t mode)
{
    return change_path(fs->fs, path, &(struct inode_change){.fields = CHANGE_MODE, .mode = mode});
}

int rcufs_truncate(struct rcufs *fs, const char *path, int64_t size)
{
    const struct inode_change change = {.fields = CHANGE_SIZE, .size = (uint64_t)size};
    return size < 0 ? -EINVAL : change_path(fs->fs, path, &change);
}

static bool time_is_valid(struct timespec time)
{
    return time.tv_nsec == UTIME_NOW || time.tv_nsec == UTIME_OMIT ||
           (time.tv_nsec >= 0 && time.tv_nsec < 1000000000);
}

int rcufs_utimens(struct rcufs *fs, const char *path, const struct timespec times[2])
{
    const struct timespec now = {.tv_nsec = UTIME_NOW};
    struct inode_change change = {.atime = times ? times[0] : now, .mtime = times ? times[1] : now};
    if (!time_is_valid(change.atime) || !time_is_valid(change.mtime))
        return -EINVAL;
    change.fields = (change.atime.tv_nsec == UTIME_OMIT ? 0U : CHANGE_ATIME) |
                    (change.mtime.tv_nsec == UTIME_OMIT ? 0U : CHANGE_MTIME);
    return change_path(fs->fs, path, &change);
}

#define BATCH_ENTRIES 16

/* Entries are copied out, so that the visitor runs without the directory's lock. */
struct batch {
    uint64_t next;
    unsigned count;
    struct {
        struct stat attributes;
        char name[NAME_LENGTH_MAX + 1];
    } entries[BATCH_ENTRIES];
};

static bool add_to_batch(void *context, const struct listed *entry)
{
    struct batch *const batch = context;
    batch->next = entry->next;
    if (entry->inode) {
        inode_stat(entry->inode, &batch->entries[batch->count].attributes);
        memcpy(batch->entries[batch->count++].name, entry->name.bytes, entry->name.length + 1);
    }
    return batch->count < BATCH_ENTRIES;
}

int rcufs_readdir(struct rcufs *fs, const char *path, rcufs_visitor *visit, void *context)
{
    struct inode *dir;
    int rc = api_find(fs->fs, path, WALK_FOLLOW, &dir);
    if (rc)
        return rc;

    struct batch batch;
    batch.next = 0;
    do {
        batch.count = 0;
        rc = names_list(dir, batch.next, add_to_batch, &batch);
        for (unsigned i = 0; !rc && i < batch.count; i++)
            rc = visit(context, batch.entries[i].name, &batch.entries[i].attributes);
    } while (!rc && batch.count == BATCH_ENTRIES);
    inode_put(fs->fs, dir);
    return rc;
}
