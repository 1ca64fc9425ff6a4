#include "fs/archive/unpack.h"

#include <archive.h>
#include <archive_entry.h>
#include <errno.h>
#include <limits.h>
#include <locale.h>
#include <stdio.h>
#include <sys/param.h>
#include <unistd.h>

#include "fs/archive/input.h"
#include "fs/archive/pax.h"
#include "fs/archive/place.h"
#include "fs/archive/zipname.h"
#include "fs/core/inode.h"

enum {
    ZIP_CHUNK = 64 * 1024,
    PADDING_MAX = 64 << 20,
    NANOSECONDS = 1000000000,
};

struct unpacking {
    struct filler *filler;
    struct archive *archive;
    struct input *input;
    int zip_fd;           /* -1 for tar */
    int input_failure;    /* which libarchive only knows as "fatal" */
    bool archive_failed;  /* as opposed to the filesystem */
    bool ended, in_data;  /* the input has run out; a member's data is being read */
    bool skipped;         /* a member was not admitted, and links to it may follow */
    uint64_t delivered;   /* bytes given to libarchive */
    uint64_t zeros;       /* how many of the last of those were zero */
    uint64_t header_from; /* what had been delivered when the search for a header began */
    struct place place;
    struct buffer zip_name;
};

static la_ssize_t deliver(struct archive *archive, void *context, const void **out)
{
    struct unpacking *const self = context;
    const char *bytes = NULL;
    ssize_t length = -ENOEXEC; /* for endless zeros, as from /dev/zero */
    if (self->in_data || MIN(self->zeros, self->delivered - self->header_from) < PADDING_MAX)
        length = input_read(self->input, &bytes);
    if (length < 0) {
        self->input_failure = (int)length;
        archive_set_error(archive, EIO, "cannot read");
        return ARCHIVE_FATAL;
    }

    ssize_t solid = length;
    while (solid && !bytes[solid - 1])
        solid--;
    self->zeros = (solid ? 0 : self->zeros) + (uint64_t)(length - solid);
    self->delivered += (uint64_t)length;
    self->ended = !length;
    *out = bytes;
    return length;
}

static int archive_failure(struct unpacking *self)
{
    self->archive_failed = true;
    if (self->input_failure)
        return self->input_failure;
    if (archive_errno(self->archive) == ENOMEM)
        return -ENOMEM;
    return self->ended ? -ENODATA : -EBADMSG;
}

static int explain(struct unpacking *self, int rc, const char *path)
{
    const char *reason = NULL;
    char detailed[512];
    switch (rc) {
    case -ENODATA:
        reason = "the archive is truncated";
        break;
    case -ENOEXEC:
        reason = "it is not a tar or zip archive";
        break;
    case -EBADMSG:
        reason = self->input_failure ? "its compressed data is damaged" : "the archive is damaged";
        if (self->archive_failed && !self->input_failure && archive_error_string(self->archive)) {
            (void)snprintf(detailed, sizeof detailed, "the archive is damaged or unsupported: %s",
                           error_quote(archive_error_string(self->archive)).text);
            reason = detailed;
        }
        break;
    case -EXDEV:
        reason = "a member's path or hard link contains '..'";
        break;
    case -ELOOP:
        reason = "a member's path or hard link leads through a symlink";
        break;
    case -ENOLINK:
        reason = "a hard link's target is not in the archive";
        break;
    default:
        return filler_fail(self->filler, rc, path);
    }
    return filler_refuse(self->filler, rc, path, reason);
}

static int unpack_data(struct unpacking *self, struct archive_entry *entry, struct inode *inode)
{
    for (bool first = true;; first = false) {
        const void *bytes;
        size_t length;
        la_int64_t offset;
        const int status = archive_read_data_block(self->archive, &bytes, &length, &offset);
        if (status != ARCHIVE_OK)
            return status == ARCHIVE_EOF ? 0 : archive_failure(self);
        if (!length)
            continue;
        if (offset < 0 || length > (uint64_t)(INT64_MAX - offset))
            return -EFBIG;
        if (first && (uint64_t)archive_entry_size(entry) > self->filler->limits.size &&
            !archive_entry_sparse_count(entry))
            return -ENOSPC;

        int rc = filler_write(self->filler, inode, bytes, length, (uint64_t)offset);
        if (!rc && self->zip_fd >= 0) {
            self->filler->pace.done = (uint64_t)archive_filter_bytes(self->archive, 0);
            rc = pace_step(&self->filler->pace, 0);
        }
        if (rc)
            return rc;
    }
}

static struct timespec time_from(bool set, time_t seconds, long nanoseconds)
{
    if (!set)
        return (struct timespec){.tv_nsec = UTIME_OMIT};
    /* libarchive reads the pax time -1.25 as -1 and +0.25. */
    if (seconds < 0 && seconds > INT64_MIN && nanoseconds)
        return (struct timespec){seconds - 1, NANOSECONDS - nanoseconds};
    return (struct timespec){seconds, nanoseconds};
}

static struct member member_from(struct archive_entry *entry, const char *path)
{
    struct member member = {
        .mode = archive_entry_mode(entry),
        .uid = archive_entry_uid(entry),
        .gid = archive_entry_gid(entry),
        .size = (uint64_t)archive_entry_size(entry),
        .rdev = archive_entry_rdev(entry),
        .target = archive_entry_symlink(entry),
        .atime = time_from(archive_entry_atime_is_set(entry), archive_entry_atime(entry),
                           archive_entry_atime_nsec(entry)),
        .mtime = time_from(archive_entry_mtime_is_set(entry), archive_entry_mtime(entry),
                           archive_entry_mtime_nsec(entry)),
    };
    if (S_ISREG(member.mode) && *path && path[strlen(path) - 1] == '/')
        member.mode = S_IFDIR | (member.mode & ALLPERMS) | 0111;
    return member;
}

static int unpack_link(struct unpacking *self, struct archive_entry *entry)
{
    struct inode *inode;
    int rc = place_lookup(self->filler, archive_entry_hardlink(entry), &inode);
    if (rc == -ENOENT)
        return self->skipped ? 0 : -ENOLINK;
    if (rc)
        return rc;

    rc = filler_link(self->filler, self->place.dir, self->place.name, inode);
    struct stat attributes;
    inode_stat(inode, &attributes);
    if (!rc && S_ISREG(attributes.st_mode) && archive_entry_size(entry) > 0) {
        /* pax lets any of a file's links carry the data. */
        const struct member member = member_from(entry, "");
        rc = unpack_data(self, entry, inode);
        if (!rc)
            rc = filler_settle(self->filler, inode, &member);
    }
    inode_put(self->filler->fs, inode);
    return rc;
}

static int unpack_member(struct unpacking *self, struct archive_entry *entry, const char *path)
{
    struct filler *const filler = self->filler;
    const struct member member = member_from(entry, path);
    int rc = place_find(filler, &self->place, path);
    if (rc)
        return rc;
    if (!self->place.name.length && (!S_ISDIR(member.mode) || archive_entry_hardlink(entry)))
        return -EISDIR;
    if (archive_entry_hardlink(entry))
        return unpack_link(self, entry);
    if (!filler_admits(filler, member.mode)) {
        self->skipped = true;
        return 0;
    }
    if (member.size > INT64_MAX)
        return -EFBIG;

    struct inode *inode = self->place.dir;
    if (self->place.name.length)
        rc = filler_create(filler, self->place.dir, self->place.name, &member, &inode);
    else
        inode_get(inode);
    if (rc)
        return rc;
    if (S_ISREG(member.mode))
        rc = unpack_data(self, entry, inode);
    if (!rc)
        rc = filler_settle(filler, inode, &member);
    if (!rc)
        rc = unpack_xattrs(filler, entry, inode);
    inode_put(filler->fs, inode);
    return rc;
}

static int find_path(struct unpacking *self, struct archive_entry *entry, int status,
                     const char **path)
{
    /* In the C locale a name that is not ASCII draws this warning, and tar's is kept as it is. */
    const bool unconverted = status == ARCHIVE_WARN && archive_errno(self->archive) == EILSEQ;
    if (status != ARCHIVE_OK && !unconverted)
        return archive_failure(self);

    *path = archive_entry_pathname(entry);
    if (self->zip_fd >= 0 && (unconverted || !*path)) {
        /* libarchive has read a symlink's target along with its header. */
        const size_t slack = archive_entry_filetype(entry) == AE_IFLNK ? 2 * PATH_MAX : 0;
        const int rc = zipname_read(self->zip_fd, (uint64_t)archive_filter_bytes(self->archive, 0),
                                    slack, &self->zip_name);
        *path = rc ? NULL : self->zip_name.bytes;
        return rc;
    }
    return *path ? 0 : -EBADMSG;
}

/* libarchive takes input that stops between two members for a whole archive. */
static bool has_end_marker(struct unpacking *self)
{
    const uint64_t after = self->delivered - (uint64_t)archive_read_header_position(self->archive);
    return MIN(after, self->zeros) >= PAX_BLOCK;
}

static int unpack_members(struct unpacking *self)
{
    for (;;) {
        struct archive_entry *entry;
        self->in_data = false;
        self->header_from = self->delivered;
        const int status = archive_read_next_header(self->archive, &entry);
        self->in_data = true;
        if (status == ARCHIVE_EOF)
            return self->zip_fd >= 0 || has_end_marker(self) ? 0 : explain(self, -ENODATA, NULL);

        const char *path = NULL;
        int rc = find_path(self, entry, status, &path);
        if (!rc)
            rc = unpack_member(self, entry, path);
        if (!rc && archive_read_data_skip(self->archive) != ARCHIVE_OK)
            rc = archive_failure(self);
        if (rc)
            return explain(self, rc, path);
    }
}

static int open_zip(struct unpacking *self)
{
    /* Modes and symlinks are only in the index at the end. */
    const struct fs_usage *const limits = &self->filler->limits;
    self->zip_fd = input_seekable(self->input, limits->mem ? limits->mem : limits->size);
    if (self->zip_fd == -EFBIG)
        return filler_refuse(self->filler, -ENOSPC, NULL,
                             "no space left: a zip archive from a pipe must fit in memory");
    if (self->zip_fd < 0)
        return explain(self, self->zip_fd, NULL);

    /* Only the streaming reader knows an archive that is nothing but its end record. */
    char magic[4];
    const bool empty = pread(self->zip_fd, magic, 4, 0) == 4 && !memcmp(magic, "PK\5\6", 4);
    if ((empty ? archive_read_support_format_zip_streamable(self->archive)
               : archive_read_support_format_zip_seekable(self->archive)) != ARCHIVE_OK)
        return explain(self, -ENOMEM, NULL);
    if (archive_read_open_fd(self->archive, self->zip_fd, ZIP_CHUNK) != ARCHIVE_OK) {
        const int rc = archive_failure(self);
        return explain(self, rc == -EBADMSG ? -ENODATA : rc, NULL);
    }
    return 0;
}

static int open_tar(struct unpacking *self)
{
    /* Reading past the end marker brings the compressor's trailer under scrutiny too. */
    if (archive_read_support_format_tar(self->archive) != ARCHIVE_OK ||
        archive_read_set_format_option(self->archive, "tar", "read_concatenated_archives", "1") !=
            ARCHIVE_OK)
        return explain(self, -ENOMEM, NULL);
    if (archive_read_open(self->archive, self, NULL, deliver, NULL) == ARCHIVE_OK)
        return 0;

    const int rc = archive_failure(self);
    if (self->input_failure || rc == -ENOMEM)
        return explain(self, rc, NULL);
    if (self->ended)
        return filler_refuse(self->filler, -ENODATA, NULL,
                             self->delivered ? "it is truncated, or not a tar or zip archive"
                                             : "it is empty or truncated");
    return explain(self, -ENOEXEC, NULL);
}

static int unpack_input(struct unpacking *self)
{
    self->archive = archive_read_new();
    if (!self->archive)
        return explain(self, -ENOMEM, NULL);
    int rc = input_is_zip(self->input) ? open_zip(self) : open_tar(self);
    if (!rc)
        rc = unpack_members(self);
    (void)archive_read_free(self->archive);
    place_free(self->filler, &self->place);
    buffer_free(&self->zip_name);
    return rc;
}

int unpack_archive(struct filler *filler, int fd)
{
    /* In any other locale libarchive would convert or normalise names. */
    const locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (!plain)
        return filler_fail(filler, -ENOMEM, NULL);
    const locale_t previous = uselocale(plain);

    struct unpacking self = {.filler = filler, .zip_fd = -1};
    int rc = input_new(fd, &filler->pace, &self.input);
    rc = rc ? filler_fail(filler, rc, NULL) : unpack_input(&self);
    input_free(self.input);

    (void)uselocale(previous);
    freelocale(plain);
    return rc;
}
