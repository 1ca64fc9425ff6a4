#include "fs/workspace/scan.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/xattr.h>
#include <syslog.h>
#include <unistd.h>

#include "base/host/beneath.h"
#include "base/map.h"
#include "base/thread.h"
#include "fs/archive/facl.h"
#include "fs/core/inode_impl.h"
#include "fs/data/origin.h"
#include "fs/snapshot/actor.h"
#include "fs/snapshot/copy.h"
#include "fs/workspace/draft.h"

/* A file whose own number is taken or too large gets a number from here on. */
#define SPARE_INO (UINT64_C(1) << 62)

struct unread {
    struct inode *dir;
    char *path;
};

/* A file of the disk that has several names. */
struct linked {
    dev_t device;
    ino_t ino;
    struct inode *inode;
    size_t next; /* another with that number, as an index + 1 */
};

struct scanning {
    struct fs *fs;
    struct identity identity;
    struct array unread;
    struct array path;
    struct map numbers; /* each inode number that was met + 1 -> its last link's index + 2, or 1 */
    struct array links;
    uint64_t spares;
    bool wanders; /* the thread has a working directory of its own: the one that it is reading */
    int result;
    char names[XATTR_LIST_MAX], value[XATTR_SIZE_MAX];
};

/*
 * The kernel lets nobody change a file whose owner or group the user namespace does not map, so
 * such an id becomes the user's own. That must not make an unreadable file look readable.
 */
static struct node_attr attr_of(const struct scanning *self, int dir, const char *name,
                                const struct stat *file)
{
    const struct identity *const me = &self->identity;
    struct node_attr attr = {
        .mode = file->st_mode,
        .nlink = S_ISDIR(file->st_mode) ? 2 : 1,
        .uid = file->st_uid,
        .gid = file->st_gid,
        .rdev = (uint32_t)file->st_rdev,
    };
    if (attr.uid != me->uid && !identity_maps(me, ID_USER, attr.uid)) {
        attr.uid = me->uid;
        attr.mode &= ~(uint32_t)S_ISUID;
        if (!S_ISLNK(attr.mode) && faccessat(dir, name, R_OK, AT_EACCESS))
            attr.mode &= S_IFMT;
    }
    if (attr.gid != me->gid && !identity_maps(me, ID_GROUP, attr.gid))
        attr.gid = me->gid;
    attr_set_time(&attr, NODE_ATIME, file->st_atim);
    attr_set_time(&attr, NODE_MTIME, file->st_mtim);
    attr_set_time(&attr, NODE_CTIME, file->st_ctim);
    return attr;
}

static int copy_xattr(struct scanning *self, struct inode *inode, const char *name, size_t size)
{
    if (actor_xattr_is_privileged(name) && !self->identity.real_root)
        return 0;
    if (strcmp(name, XATTR_ACL_ACCESS) != 0 && strcmp(name, XATTR_ACL_DEFAULT) != 0)
        return xattrs_store(self->fs, &inode->xattrs, name, self->value, size);
    if (fs_hides_xattrs(self->fs))
        return -EOPNOTSUPP;
    AUTO(array_free) struct array acl = {0};
    int rc = facl_admit(self->value, size, &self->identity, &acl);
    if (!rc && acl.count < size)
        rc = map_set(&self->fs->store.origins->hidden_acls, inode->node.ino, 1);
    if (!rc && acl.count)
        rc = xattrs_store(self->fs, &inode->xattrs, name, acl.bytes, acl.count);
    return rc;
}

/*
 * Leaves out what cannot be read. The first call has no buffer, which the kernel would allocate
 * again for each file.
 */
static int copy_xattrs(struct scanning *self, int dir, const char *name, struct inode *inode)
{
    char by_proc[NAME_MAX + 32];
    if (!self->wanders)
        (void)snprintf(by_proc, sizeof by_proc, "/proc/self/fd/%d/%s", dir, name);
    const char *const path = self->wanders ? name : by_proc;
    ssize_t length = llistxattr(path, NULL, 0);
    if (length > 0)
        length = llistxattr(path, self->names, sizeof self->names);
    int rc = 0;
    for (ssize_t at = 0; at < length && !rc; at += (ssize_t)strlen(self->names + at) + 1) {
        const ssize_t size = lgetxattr(path, self->names + at, self->value, sizeof self->value);
        if (size >= 0)
            rc = copy_xattr(self, inode, self->names + at, (size_t)size);
    }
    return rc;
}

/*
 * Most kernels stamp files with a clock that ticks every few milliseconds. A write in the same tick
 * as the one before would leave the times as they are, so this waits for the next tick.
 */
static int stat_settled(int dir, const char *name, struct stat *file)
{
    if (fstatat(dir, name, file, AT_SYMLINK_NOFOLLOW))
        return -errno;
    const uint64_t changed =
        (uint64_t)file->st_ctim.tv_sec * NSEC_PER_SEC + (uint64_t)file->st_ctim.tv_nsec;
    const struct timespec pause = {.tv_nsec = NSEC_PER_SEC / 1000};
    while (S_ISREG(file->st_mode) &&
           changed - thread_read_clock(CLOCK_REALTIME_COARSE) < NSEC_PER_SEC / 50)
        nanosleep(&pause, NULL);
    return 0;
}

static int make_inode(struct scanning *self, int dir, const char *name, const struct stat *file,
                      uint64_t ino, struct inode **out)
{
    const bool is_symlink = S_ISLNK(file->st_mode);
    if (is_symlink) {
        const ssize_t length = readlinkat(dir, name, self->value, PATH_MAX - 1);
        if (length < 0)
            return -errno;
        self->value[length] = '\0';
    }
    struct node_attr attr = attr_of(self, dir, name, file);
    int rc = inode_new(self->fs, &attr, ino, is_symlink ? self->value : NULL, 0, out);
    if (rc)
        return rc;
    if (S_ISREG(attr.mode)) {
        struct origin *const origin = origin_new(self->path.bytes, file);
        rc = origin ? 0 : -ENOMEM;
        if (origin)
            data_set_origin(&(*out)->data, origin);
        inode_publish(*out, &attr);
    }
    if (!rc && !is_symlink && attr.gid != file->st_gid)
        rc = map_set(&self->fs->store.origins->hidden_groups, ino, file->st_gid);
    if (!rc && !is_symlink)
        rc = copy_xattrs(self, dir, name, *out);
    if (rc)
        inode_put(self->fs, *out);
    return rc;
}

/* Returns a reference. */
static int find_or_make_inode(struct scanning *self, int dir, const char *name,
                              const struct stat *file, struct inode **out)
{
    struct map_slot *const slot = map_at(&self->numbers, file->st_ino % UINT64_MAX + 1);
    if (!slot)
        return -ENOMEM;
    const size_t last = slot->number ? slot->number - 1 : 0;
    for (size_t at = last; at;) {
        const struct linked *const known = (struct linked *)self->links.items + at - 1;
        if (known->device == file->st_dev && known->ino == file->st_ino) {
            const int rc = copy_add_name(self->fs, known->inode, COPY_CLONE);
            if (!rc)
                inode_get(*out = known->inode);
            return rc;
        }
        at = known->next;
    }

    const bool own = !slot->number && file->st_ino > FS_ROOT_INO && file->st_ino < SPARE_INO / 2;
    if (own)
        self->fs->base_ino = MAX(self->fs->base_ino, file->st_ino);
    int rc =
        make_inode(self, dir, name, file, own ? file->st_ino : SPARE_INO + self->spares++, out);
    slot->number = last + 1;
    if (rc || S_ISDIR(file->st_mode) || file->st_nlink < 2)
        return rc;
    const struct linked link = {file->st_dev, file->st_ino, *out, last};
    if ((rc = array_push(&self->links, &link, sizeof link)))
        inode_put(self->fs, *out);
    slot->number = self->links.count + 1;
    return rc;
}

static int postpone(struct scanning *self, struct inode *dir)
{
    const struct unread unread = {dir, strdup(self->path.bytes)};
    if (unread.path && !array_push(&self->unread, &unread, sizeof unread))
        return 0;
    free(unread.path);
    return -ENOMEM;
}

/* A directory that changes while it is listed may give a name twice. */
static int add_entry(struct scanning *self, struct inode *parent, int dir, const char *name)
{
    struct tree *const tree = &self->fs->tree;
    rwlock_lock(&parent->node.lock);
    const bool listed = dcache_find(tree, &parent->node, name_of(name));
    struct dentry *const entry = listed ? NULL : dcache_prepare(tree, &parent->node, name_of(name));
    rwlock_unlock(&parent->node.lock);
    if (!entry)
        return listed ? 0 : -ENOMEM;

    struct stat file;
    struct inode *inode;
    int rc = stat_settled(dir, name, &file);
    if (rc || (rc = find_or_make_inode(self, dir, name, &file, &inode))) {
        dcache_entry_discard(tree, entry);
        return rc;
    }
    dcache_insert(&parent->node, entry, &inode->node);
    deferred_poll(&tree->deferred);
    return inode_is_dir(inode) ? postpone(self, inode) : 0;
}

/* Whether the fault lies with the new filesystem or this process, and not with one entry. */
static bool is_fatal(int rc)
{
    return rc == -ENOMEM || rc == -ENOSPC || rc == -EOPNOTSUPP || rc == -EMFILE || rc == -ENFILE ||
           rc == -ENOSYS;
}

static int add_entries(struct scanning *self, struct inode *dir, DIR *listing)
{
    const size_t length = self->path.count;
    if (self->wanders && fchdir(dirfd(listing)))
        return -errno;
    for (;;) {
        array_cut(&self->path, length);
        errno = 0;
        const struct dirent *const entry = readdir(listing);
        if (!entry)
            return -errno;
        const struct name name = name_of(entry->d_name);
        if (!name_is_component(name) || draft_is_disposable(entry->d_name))
            continue;
        array_append_text(&self->path, length ? "/" : "");
        int rc = array_append(&self->path, name.bytes, name.length);
        if (!rc)
            rc = name.length > NAME_LENGTH_MAX ? -ENAMETOOLONG
                                               : add_entry(self, dir, dirfd(listing), name.bytes);
        if (is_fatal(rc))
            return rc;
        errno = -rc;
        if (rc && rc != -ENOENT && rc != -EACCES)
            syslog(LOG_WARNING, "the workspace lacks %s: %m", error_quote(self->path.bytes).text);
    }
}

/* A directory that cannot be listed loses its read permissions, so that it does not look empty. */
static int read_directory(struct scanning *self, struct inode *dir)
{
    const size_t known = self->unread.count;
    DIR *const listing = beneath_list(self->fs->store.origins->dir, self->path.bytes);
    const int rc = listing ? add_entries(self, dir, listing) : -errno;
    if (listing)
        closedir(listing);

    struct node_attr attr;
    node_attr_read(&dir->node, &attr);
    attr.nlink += (uint32_t)(self->unread.count - known);
    if (rc && rc != -ENOENT)
        attr.mode &= ~(uint32_t)(S_IRUSR | S_IRGRP | S_IROTH);
    inode_publish(dir, &attr);
    return is_fatal(rc) || dir == fs_root(self->fs) ? rc : 0;
}

static int read_tree(struct scanning *self, int top)
{
    struct inode *const root = fs_root(self->fs);
    struct stat file;
    if (fstat(top, &file) || (self->wanders && fchdir(top)))
        return -errno;
    struct node_attr attr = attr_of(self, top, ".", &file);
    inode_publish(root, &attr);

    int rc = array_append_text(&self->path, "");
    if (!rc && !(rc = copy_xattrs(self, top, ".", root)))
        rc = postpone(self, root);
    while (self->unread.count) {
        const struct unread next = ((struct unread *)self->unread.items)[--self->unread.count];
        if (!rc) {
            array_cut(&self->path, 0);
            if (!(rc = array_append_text(&self->path, next.path)))
                rc = read_directory(self, next.dir);
        }
        free(next.path);
    }
    return rc;
}

/*
 * Before Linux 6.13 no xattr call takes a directory and a name. A path through /proc does instead,
 * but adds half to the time of a scan, so it is only for a sandbox that denies unshare(2).
 */
static void *run_scan(void *argument)
{
    struct scanning *const self = argument;
    self->wanders = !unshare(CLONE_FS);
    self->result = read_tree(self, self->fs->store.origins->dir);
    return NULL;
}

static int explain(int rc, const char *directory, const char *path, struct error *error)
{
    char text[128];
    const char *const cause = rc == -ENOSPC
                                  ? "it does not fit in nr_inodes, or its attributes in size"
                              : rc == -EOPNOTSUPP ? "it has an ACL, which noxattr cannot enforce"
                              : rc == -ENOSYS     ? "this kernel or sandbox lacks openat2(2)"
                                                  : strerror_r(-rc, text, sizeof text);
    const bool inside = path && *path;
    return error_set(error, rc, "cannot use %s as a base: %s%s%s%s", error_quote(directory).text,
                     cause, inside ? " (at " : "", inside ? error_quote(path).text : "",
                     inside ? ")" : "");
}

int scan_base(struct fs *fs, const char *directory, struct error *error)
{
    const int top = open(directory, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (top < 0)
        return explain(-errno, directory, NULL, error);
    struct scanning *const self =
        (fs->store.origins = origins_new(top)) ? calloc(1, sizeof *self) : NULL;
    if (!self)
        return explain(-ENOMEM, directory, NULL, error);

    self->fs = fs;
    int rc = identity_open(&self->identity);
    if (!rc) {
        pthread_t thread;
        if (!(rc = thread_start(&thread, "rcufs-scan", run_scan, self))) {
            pthread_join(thread, NULL);
            rc = self->result;
        }
        identity_close(&self->identity);
    }
    if (rc)
        (void)explain(rc, directory, self->path.bytes, error);
    array_free(&self->unread);
    array_free(&self->path);
    array_free(&self->links);
    map_free(&self->numbers);
    free(self);
    return rc;
}
