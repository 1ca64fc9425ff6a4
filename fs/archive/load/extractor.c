#include "fs/archive/load/extractor.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>

#include "base/text.h"
#include "base/thread.h"
#include "fs/archive/facl.h"
#include "fs/core/acl.h"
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
    struct fs_usage usage;
    fs_usage(extractor->fs, &usage);
    extractor->size = usage.size;
    extractor->place = (struct place){.fs = extractor->fs, .top = extractor->top};
    extractor->dedup = dedup_new(extractor->fs);
    const int rc = extractor->dedup ? identity_open(&extractor->identity) : -ENOMEM;
    if (rc)
        dedup_free(extractor->dedup);
    return rc ? extractor_fail(extractor, rc) : 0;
}

void extractor_explain(struct error *error, const char *source, const char *path,
                       const char *reason)
{
    if (path && *path)
        (void)error_set(error, -EIO, "cannot load %s: %s (at %s)", error_quote(source).text, reason,
                        error_quote(path).text);
    else
        (void)error_set(error, -EIO, "cannot load %s: %s", error_quote(source).text, reason);
}

static struct formatted name_limit(struct fs *fs)
{
    struct fs_usage usage;
    fs_usage(fs, &usage);
    char cause[96];
    if (usage.inodes >= usage.nr_inodes)
        return text_format("no space left: it does not fit in nr_inodes=%" PRIu64, usage.nr_inodes);
    if (usage.spill_error && usage.peak < usage.size)
        return text_format("cannot write to the spill directory: %s",
                           strerror_r(-usage.spill_error, cause, sizeof cause));
    const struct formatted mem = text_format(",mem=%" PRIu64, usage.mem);
    return text_format("no space left: it does not fit in size=%" PRIu64 "%s", usage.size,
                       usage.mem ? mem.text : "");
}

int extractor_fail(struct extractor *extractor, int rc)
{
    char text[160];
    const struct formatted limit = name_limit(extractor->fs);
    const char *reason = strerror_r(-rc, text, sizeof text);
    if (rc == -ENOSPC)
        reason = limit.text;
    else if (rc == -EXDEV)
        reason = "a member's path or hard link contains '..'";
    else if (rc == -ELOOP)
        reason = "a member's path or hard link leads through a symlink";
    else if (rc == -ENOLINK)
        reason = "a hard link's target is not in the archive";
    else if (rc == -EOPNOTSUPP && fs_hides_xattrs(extractor->fs))
        reason = "it has an ACL or a file capability, which noxattr cannot enforce";
    extractor_explain(extractor->error, extractor->source, extractor->place.path.bytes, reason);
    return rc;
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
    if (extractor->inode)
        inode_put(extractor->fs, extractor->inode);
    place_free(&extractor->place);
    dedup_free(extractor->dedup);
    for (struct postponed *next; (next = map_drain(&extractor->postponed));) {
        if (!rc && (rc = apply_postponed(extractor->fs, next)) != 0)
            (void)extractor_fail(extractor, rc);
        inode_put(extractor->fs, next->dir);
        array_free(&next->default_acl);
        free(next);
    }
    identity_close(&extractor->identity);
    return rc;
}

/* Context: inside fs_enter(). */
static int remove_name(struct extractor *extractor, struct inode *dir, struct name name)
{
    dedup_forget(extractor->dedup);
    const int rc = names_unlink(extractor->fs, dir, name);
    return rc == -EISDIR || rc == -EPERM ? names_rmdir(extractor->fs, dir, name) : rc;
}

/* Context: inside fs_enter(). A directory stays for a directory; anything else is replaced. */
static int create_or_replace(struct extractor *extractor, const struct creation *what,
                             struct inode **out)
{
    struct fs *const fs = extractor->fs;
    const struct place *const at = &extractor->place;
    int rc = names_create(fs, at->dir, at->name, what, out);
    if ((rc != -EEXIST && rc != -ENOSPC) || names_lookup(fs, at->dir, at->name, out))
        return rc;
    if (S_ISDIR(what->mode) && S_ISDIR(inode_mode(*out)))
        return 0;
    inode_put(fs, *out);
    rc = remove_name(extractor, at->dir, at->name);
    return rc ? rc : names_create(fs, at->dir, at->name, what, out);
}

static int create(struct extractor *extractor, const char *target, struct inode **out)
{
    const struct member *const member = &extractor->member;
    struct creation what = {
        .mode = member->mode & (S_IFMT | ACCESSPERMS),
        .uid = extractor->identity.uid,
        .gid = extractor->identity.gid,
    };
    if (S_ISLNK(member->mode)) {
        if (!*target)
            return -EINVAL;
        what.target = target;
    } else if (S_ISCHR(member->mode) || S_ISBLK(member->mode)) {
        /* dev_t extends the kernel's 32-bit encoding. */
        if (member->rdev > UINT32_MAX)
            return -EOVERFLOW;
        what.rdev = (uint32_t)member->rdev;
    } else if (!S_ISREG(member->mode) && !S_ISDIR(member->mode) && !S_ISFIFO(member->mode)) {
        return -EINVAL;
    }

    const unsigned pass = fs_enter(extractor->fs);
    const int rc = create_or_replace(extractor, &what, out);
    fs_leave(extractor->fs, pass);
    return rc;
}

static int add_link(struct extractor *extractor, struct inode *inode)
{
    struct inode *const dir = extractor->place.dir;
    const struct name name = extractor->place.name;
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

/* Only a regular file becomes current, since pax lets any of its links carry the data. */
static int begin_link(struct extractor *extractor, const char *target)
{
    struct inode *inode;
    int rc = place_lookup(&extractor->place, target, &inode);
    if (rc == -ENOENT)
        return extractor->skipped ? 0 : -ENOLINK;
    if (rc)
        return rc;
    if (!(rc = add_link(extractor, inode)) && S_ISREG(inode_mode(inode)))
        extractor->inode = inode;
    else
        inode_put(extractor->fs, inode);
    return rc;
}

static bool is_valid_time(struct member_time time)
{
    return (uint64_t)time.nanoseconds < NSEC_PER_SEC || time.nanoseconds == UTIME_OMIT;
}

static int begin(struct extractor *extractor, const struct step *step, const char *path,
                 const char *target)
{
    const struct identity *const identity = &extractor->identity;
    const struct creation implied = {
        .mode = S_IFDIR | 0755, .uid = identity->uid, .gid = identity->gid};
    const mode_t mode = step->member.mode;
    if (extractor->inode)
        inode_put(extractor->fs, extractor->inode);
    extractor->inode = NULL;
    extractor->member = step->member;
    int rc = place_find(&extractor->place, path, &implied);
    if (rc)
        return rc;
    if (!is_valid_time(step->member.atime) || !is_valid_time(step->member.mtime))
        return -EPROTO;
    if (step->member.size > INT64_MAX)
        return -EFBIG;
    if (!extractor->place.name.length && (!S_ISDIR(mode) || step->kind == STEP_LINK))
        return -EISDIR;
    if (step->kind == STEP_LINK)
        return begin_link(extractor, target);
    if (S_ISSOCK(mode) || ((S_ISCHR(mode) || S_ISBLK(mode)) && !identity->real_root)) {
        extractor->skipped = true;
        return 0;
    }

    struct inode *inode = extractor->top;
    if (!extractor->place.name.length)
        inode_get(inode);
    else if ((rc = create(extractor, target, &inode)))
        return rc;
    extractor->inode = inode;
    extractor->unsettled = true;
    return 0;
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

/* Sets the attributes: after the data, which changes the times, and before an ACL sets the mode. */
static int settle(struct extractor *extractor)
{
    const struct member *const member = &extractor->member;
    struct inode *const inode = extractor->inode;
    extractor->unsettled = false;
    const int rc = dedup_flush(extractor->dedup);
    if (rc)
        return rc;

    const unsigned times = (member->atime.nanoseconds == UTIME_OMIT ? 0U : CHANGE_ATIME) |
                           (member->mtime.nanoseconds == UTIME_OMIT ? 0U : CHANGE_MTIME);
    struct inode_change what = {
        .fields = CHANGE_UID | CHANGE_GID | times,
        .mode = member->mode & ALLPERMS,
        .size = member->size,
        .atime = {member->atime.seconds, member->atime.nanoseconds},
        .mtime = {member->mtime.seconds, member->mtime.nanoseconds},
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
    AUTO(array_free) struct array now = {0};
    struct array *const acl = access ? &now : &postponed->default_acl;
    extractor->default_acls -= acl->count;
    array_free(acl);
    int rc = facl_admit(value, size, &extractor->identity, acl);
    if (!access && (extractor->default_acls += acl->count) > extractor->size)
        return -ENOSPC;
    if (!rc && access)
        rc = set_xattr(extractor->fs, inode, XATTR_ACL_ACCESS, now.bytes, now.count);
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

/* Skips an attribute that the loading user could not have set. */
static int add_xattr(struct extractor *extractor, const char *name, const void *value, size_t size)
{
    struct inode *const inode = extractor->inode;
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

int extractor_apply(struct extractor *extractor, const struct step *step, const char *name,
                    const char *bytes)
{
    const size_t length = (size_t)step->length;
    const int rc = extractor->unsettled && step->kind != STEP_DATA ? settle(extractor) : 0;
    if (rc)
        return rc;
    switch (step->kind) {
    case STEP_CREATE:
    case STEP_LINK:
        return begin(extractor, step, name, bytes);
    case STEP_DATA:
        if (!extractor->inode)
            return 0;
        extractor->unsettled = true;
        return S_ISREG(inode_mode(extractor->inode))
                   ? dedup_write(extractor->dedup, extractor->inode, bytes, length, step->offset)
                   : -EPROTO;
    case STEP_XATTR:
        return extractor->inode ? add_xattr(extractor, name, bytes, length) : 0;
    default:
        return step->kind == STEP_END ? 0 : -EPROTO;
    }
}
