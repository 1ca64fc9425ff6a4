#include "fs/archive/load/extractor.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/text.h"
#include "fs/archive/facl.h"
#include "fs/archive/load/transfer.h"
#include "fs/core/acl.h"
#include "fs/core/inode.h"
#include "fs/core/names.h"
#include "fs/core/setattr.h"
#include "fs/core/xattr.h"

/* Later members would change a directory's times, and inherit its default ACL. */
struct postponed {
    struct inode *dir; /* held */
    struct inode_change times;
    struct array default_acl;
};

int extractor_open(struct extractor *extractor)
{
    fs_usage(extractor->fs, &extractor->limits);
    extractor->dedup = dedup_new(extractor->fs);
    const int rc = extractor->dedup ? identity_open(&extractor->identity) : -ENOMEM;
    if (rc)
        dedup_free(extractor->dedup);
    return rc ? extractor_fail(extractor, rc, NULL) : 0;
}

int extractor_refuse(struct extractor *extractor, int rc, const char *path, const char *reason)
{
    if (!path)
        return error_set(extractor->error, rc, "cannot load %s: %s",
                         error_quote(extractor->source).text, reason);
    return error_set(extractor->error, rc, "cannot load %s: %s (at %s)",
                     error_quote(extractor->source).text, reason, error_quote(path).text);
}

int extractor_fail(struct extractor *extractor, int rc, const char *path)
{
    char text[160];
    if (rc == -EOPNOTSUPP && fs_hides_xattrs(extractor->fs))
        return extractor_refuse(extractor, rc, path,
                                "it has an ACL or a file capability, which noxattr cannot enforce");
    if (rc != -ENOSPC)
        return extractor_refuse(extractor, rc, path, strerror_r(-rc, text, sizeof text));

    struct fs_usage usage;
    fs_usage(extractor->fs, &usage);
    if (usage.spill_error && usage.inodes < usage.nr_inodes && usage.peak < usage.size) {
        char cause[96];
        (void)snprintf(text, sizeof text, "cannot write to the spill directory: %s",
                       strerror_r(-usage.spill_error, cause, sizeof cause));
        return extractor_refuse(extractor, rc, path, text);
    }
    const char *limit = "size";
    uint64_t value = usage.size;
    if (usage.inodes >= usage.nr_inodes) {
        limit = "nr_inodes";
        value = usage.nr_inodes;
    }
    char budget[64] = "";
    if (usage.mem && usage.inodes < usage.nr_inodes)
        (void)snprintf(budget, sizeof budget, ",mem=%" PRIu64, usage.mem);
    (void)snprintf(text, sizeof text, "no space left: it does not fit in %s=%" PRIu64 "%s", limit,
                   value, budget);
    return extractor_refuse(extractor, rc, path, text);
}

static int change(struct fs *fs, struct inode *inode, const struct inode_change *what)
{
    const unsigned pass = fs_enter(fs);
    const int rc = inode_change_waiting(fs, inode, what);
    fs_leave(fs, pass);
    return rc;
}

static int set_xattr(struct fs *fs, struct inode *inode, const char *name, const void *value,
                     size_t size)
{
    const unsigned pass = fs_enter(fs);
    const int rc = xattr_set(fs, inode, name, value, size, 0);
    fs_leave(fs, pass);
    return rc;
}

static struct postponed *postpone(struct extractor *extractor, struct inode *dir)
{
    struct map_slot *const slot = map_at(&extractor->postponed, (uintptr_t)dir);
    if (slot && !slot->pointer && (slot->pointer = malloc(sizeof(struct postponed)))) {
        *(struct postponed *)slot->pointer = (struct postponed){.dir = dir};
        inode_get(dir);
    }
    return slot ? slot->pointer : NULL;
}

static int apply_postponed(struct fs *fs, const struct postponed *postponed)
{
    const struct array *const acl = &postponed->default_acl;
    const int rc =
        acl->count ? set_xattr(fs, postponed->dir, XATTR_ACL_DEFAULT, acl->bytes, acl->count) : 0;
    return rc ? rc : change(fs, postponed->dir, &postponed->times);
}

int extractor_close(struct extractor *extractor, int rc)
{
    if (!rc && (rc = dedup_flush(extractor->dedup)) != 0)
        (void)extractor_fail(extractor, rc, NULL);
    dedup_free(extractor->dedup);
    for (struct postponed *next; (next = map_drain(&extractor->postponed));) {
        if (!rc && (rc = apply_postponed(extractor->fs, next)) != 0)
            (void)extractor_fail(extractor, rc, NULL);
        inode_put(extractor->fs, next->dir);
        array_free(&next->default_acl);
        free(next);
    }
    identity_close(&extractor->identity);
    return rc;
}

bool extractor_admits(const struct extractor *extractor, mode_t mode)
{
    return S_ISCHR(mode) || S_ISBLK(mode) ? extractor->identity.real_root : !S_ISSOCK(mode);
}

/* Context: inside fs_enter(). */
static int remove_name(struct extractor *extractor, struct inode *dir, struct name name)
{
    dedup_forget(extractor->dedup);
    const int rc = names_unlink(extractor->fs, dir, name);
    return rc == -EISDIR || rc == -EPERM ? names_rmdir(extractor->fs, dir, name) : rc;
}

/* Context: inside fs_enter(). */
static int replace(struct extractor *extractor, struct inode *dir, struct name name,
                   const struct creation *what, struct inode **out)
{
    struct fs *const fs = extractor->fs;
    if (S_ISDIR(what->mode) && !names_lookup(fs, dir, name, out)) {
        if (S_ISDIR(inode_mode(*out)))
            return 0;
        inode_put(fs, *out);
    }
    *out = NULL;
    const int rc = remove_name(extractor, dir, name);
    return rc ? rc : names_create(fs, dir, name, what, out);
}

int extractor_create(struct extractor *extractor, struct inode *dir, struct name name,
                     const struct member *member, struct inode **out)
{
    struct creation what = {
        .mode = member->mode & (S_IFMT | ACCESSPERMS),
        .uid = extractor->identity.uid,
        .gid = extractor->identity.gid,
    };
    if (S_ISLNK(member->mode)) {
        if (!member->target || !*member->target)
            return -EINVAL;

        what.target = member->target;
    } else if (S_ISCHR(member->mode) || S_ISBLK(member->mode)) {
        /* dev_t extends the kernel's 32-bit encoding. */
        if (member->rdev > UINT32_MAX)
            return -EOVERFLOW;
        what.rdev = (uint32_t)member->rdev;
    } else if (!S_ISREG(member->mode) && !S_ISDIR(member->mode) && !S_ISFIFO(member->mode)) {
        return -EINVAL;
    }

    const unsigned pass = fs_enter(extractor->fs);
    int rc = names_create(extractor->fs, dir, name, &what, out);
    if (rc == -EEXIST || (rc == -ENOSPC && !names_lookup(extractor->fs, dir, name, out))) {
        if (rc == -ENOSPC)
            inode_put(extractor->fs, *out);
        rc = replace(extractor, dir, name, &what, out);
    }
    fs_leave(extractor->fs, pass);
    return rc;
}

int extractor_link(struct extractor *extractor, struct inode *dir, struct name name,
                   struct inode *inode)
{
    if (S_ISDIR(inode_mode(inode)))
        return -EISDIR;

    struct inode *old;
    const bool taken = !names_lookup(extractor->fs, dir, name, &old);
    if (taken) {
        const bool same = old == inode; /* tar links a file that it is given twice to itself */
        inode_put(extractor->fs, old);
        if (same)
            return 0;
    }
    const unsigned pass = fs_enter(extractor->fs);
    int rc = taken ? remove_name(extractor, dir, name) : 0;
    if (!rc)
        rc = names_link(extractor->fs, dir, name, inode);
    fs_leave(extractor->fs, pass);
    return rc;
}

int extractor_write(struct extractor *extractor, struct inode *inode, const void *bytes,
                    size_t length, uint64_t offset)
{
    return extractor->sink ? transfer_data(extractor->sink, inode, bytes, length, offset)
                           : dedup_write(extractor->dedup, inode, bytes, length, offset);
}

static void choose_owner(const struct identity *identity, const struct member *member,
                         struct inode_change *what)
{
    what->uid = identity->uid;
    what->gid = identity->gid;
    if (identity->real_root && identity_maps(identity, ID_USER, member->uid))
        what->uid = (uid_t)member->uid;
    else
        what->mode &= ~(mode_t)S_ISUID;
    if (identity->real_root && identity_maps(identity, ID_GROUP, member->gid))
        what->gid = (gid_t)member->gid;
    else
        what->mode &= ~(mode_t)S_ISGID;
}

int extractor_settle(struct extractor *extractor, struct inode *inode, const struct member *member)
{
    const int rc = dedup_flush(extractor->dedup);
    if (rc)
        return rc;

    const unsigned times = (member->atime.tv_nsec == UTIME_OMIT ? 0U : CHANGE_ATIME) |
                           (member->mtime.tv_nsec == UTIME_OMIT ? 0U : CHANGE_MTIME);
    struct inode_change what = {
        .fields = CHANGE_UID | CHANGE_GID | times,
        .mode = member->mode & ALLPERMS,
        .size = member->size,
        .atime = member->atime,
        .mtime = member->mtime,
    };
    choose_owner(&extractor->identity, member, &what);

    struct stat now;
    inode_stat(inode, &now);
    if (!S_ISLNK(now.st_mode))
        what.fields |= CHANGE_MODE;
    if (S_ISREG(now.st_mode) && (uint64_t)now.st_size < member->size)
        what.fields |= CHANGE_SIZE;
    if (S_ISDIR(now.st_mode)) {
        struct postponed *const postponed = postpone(extractor, inode);
        if (!postponed)
            return -ENOMEM;
        postponed->times = what;
        postponed->times.fields = times;
        extractor->default_acls -= postponed->default_acl.count;
        array_free(&postponed->default_acl);
    }
    return change(extractor->fs, inode, &what);
}

/* A default ACL is only noted, for extractor_close(). */
static int set_acl(struct extractor *extractor, struct inode *inode, bool access, const void *value,
                   size_t size)
{
    struct postponed *const postponed = access ? NULL : postpone(extractor, inode);
    if (!access && !postponed)
        return -ENOMEM;
    struct array now = {0}, *const acl = access ? &now : &postponed->default_acl;
    extractor->default_acls -= acl->count;
    array_free(acl);
    int rc = facl_admit(value, size, &extractor->identity, acl);
    if (!access && (extractor->default_acls += acl->count) > extractor->limits.size)
        return -ENOSPC;
    if (!rc && access)
        rc = set_xattr(extractor->fs, inode, XATTR_ACL_ACCESS, now.bytes, now.count);
    array_free(&now);
    return rc;
}

static bool in_namespace(const char *name, const char *prefix)
{
    return text_begins(name, prefix) && name[strlen(prefix)];
}

static bool bears_on_rights(const struct extractor *extractor, const char *name, size_t size)
{
    if (!strcmp(name, XATTR_ACL_ACCESS))
        return size && !acl_is_trivial(size);
    return !strcmp(name, XATTR_ACL_DEFAULT) ||
           (extractor->identity.real_root && !strcmp(name, "security.capability"));
}

int extractor_xattr(struct extractor *extractor, struct inode *inode, const char *name,
                    const void *value, size_t size)
{
    const mode_t mode = inode_mode(inode);
    if (size > XATTR_SIZE_MAX)
        return -E2BIG;
    /* The kernel would not enforce an ACL, nor drop a capability when its file changes. */
    if (fs_hides_xattrs(extractor->fs) && bears_on_rights(extractor, name, size))
        return -EOPNOTSUPP;
    if (!strcmp(name, XATTR_ACL_ACCESS))
        return S_ISLNK(mode) ? 0 : set_acl(extractor, inode, true, value, size);
    if (!strcmp(name, XATTR_ACL_DEFAULT))
        return S_ISDIR(mode) ? set_acl(extractor, inode, false, value, size) : 0;

    const bool privileged = in_namespace(name, "trusted.") || in_namespace(name, "security.");
    const bool ordinary = in_namespace(name, "user.") && (S_ISREG(mode) || S_ISDIR(mode));
    if (!ordinary && !(privileged && extractor->identity.real_root))
        return 0;
    if (strlen(name) > XATTR_NAME_MAX)
        return -ENAMETOOLONG;
    return set_xattr(extractor->fs, inode, name, size ? value : "", size);
}
