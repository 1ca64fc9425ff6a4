#include "fs/archive/load/unpack.h"

#include <errno.h>
#include <locale.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/thread.h"
#include "fs/archive/load/libarchive.h"
#include "fs/archive/load/place.h"
#include "fs/archive/load/zipfeed.h"
#include "fs/archive/load/zipindex.h"
#include "fs/core/inode.h"

enum {
    ZIP_HEADER_MAX = 1 << 20, /* a member's header, with a symlink's target */
    ROOM = 64 * 1024,
    ROOM_PER_BYTE = 16, /* of a header: libarchive keeps several copies, some in wide characters */
    ROOM_PER_ZIP_MEMBER = 256,
    ROOM_FOR_LIBRARIES = 64 << 20,
};

struct unpacking {
    struct extractor *extractor;
    struct archive *archive;
    struct tarfeed feed;
    struct zipindex zip; /* has no members if the archive is a tar */
    struct zipfeed zipfeed;
    int input_failure;   /* which libarchive only knows as "fatal" */
    bool archive_failed; /* as opposed to the input or the filesystem */
    bool skipped;        /* a member was not admitted, and links to it may follow */
    struct place place;

    /* The member at hand. */
    struct member member;
    const char *path, *hard_link;
};

/* libarchive exits if it cannot allocate a string, so it is called only while memory is left. */
static bool has_room(size_t size)
{
    void *volatile room = malloc(ROOM + size);
    const bool found = room;
    free(room);
    return found;
}

static la_ssize_t deliver(struct archive *archive, void *context, const void **out)
{
    (void)archive;
    struct unpacking *const self = context;
    const char *bytes = NULL;
    const ssize_t length =
        self->zip.count ? zipfeed_read(&self->zipfeed, &bytes) : tarfeed_read(&self->feed, &bytes);
    *out = bytes;
    if (length >= 0)
        return length;
    if (!self->input_failure)
        self->input_failure = (int)length;
    return ARCHIVE_FATAL;
}

static la_int64_t seek(struct archive *archive, void *context, la_int64_t offset, int whence)
{
    (void)archive;
    struct unpacking *const self = context;
    const int64_t position = zipfeed_seek(&self->zipfeed, offset, whence);
    return position < 0 ? ARCHIVE_FATAL : position;
}

static int archive_failure(struct unpacking *self)
{
    if (self->input_failure)
        return self->input_failure;
    self->archive_failed = true;
    return libarchive.archive_errno(self->archive) == ENOMEM ? -ENOMEM : -EBADMSG;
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
        reason = input_diagnosis(self->feed.input);
        if (!reason)
            reason = "it is truncated, or not a tar or zip archive";
        break;
    case -EILSEQ:
    case -EBADMSG:
        reason = "the archive is damaged";
        if (self->archive_failed && libarchive.archive_error_string(self->archive)) {
            (void)snprintf(detailed, sizeof detailed, "the archive is damaged or unsupported: %s",
                           error_quote(libarchive.archive_error_string(self->archive)).text);
            reason = detailed;
        }
        break;
    case -EMSGSIZE:
        reason =
            self->zip.count ? "a zip member's header or symlink is over 1 MiB" : self->feed.excess;
        break;
    case -ENOBUFS:
        reason = "its compression window is over 128 MiB and does not fit in size=";
        break;
    case -EMLINK:
        if (self->zip.next)
            return extractor_fail(self->extractor, rc, path);
        reason = "the zip directory has more members than nr_inodes= allows, or is over 2 GiB";
        break;
    case -EPROTONOSUPPORT:
        reason = "a sparse member is in a format that libarchive does not read";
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
        return extractor_fail(self->extractor, rc, path);
    }
    return extractor_refuse(self->extractor, rc, path, reason);
}

static int unpack_data(struct unpacking *self, struct archive_entry *entry, struct inode *inode)
{
    /* A zip member's decompressor may keep all that it has put out, so size= bounds that too. */
    const uint64_t size = self->extractor->limits.size;
    const uint64_t longest = self->zip.count ? size : dedup_longest_file(size);
    for (bool first = true;; first = false) {
        const void *bytes;
        size_t length;
        la_int64_t offset;
        const int status =
            libarchive.archive_read_data_block(self->archive, &bytes, &length, &offset);
        if (status != ARCHIVE_OK)
            return status == ARCHIVE_EOF ? 0 : archive_failure(self);
        if (!length)
            continue;
        if (offset < 0 || length > (uint64_t)(INT64_MAX - offset))
            return -EFBIG;
        if (first && (uint64_t)libarchive.archive_entry_size(entry) > longest &&
            !libarchive.archive_entry_sparse_count(entry))
            return -ENOSPC;
        if (self->zip.count && (uint64_t)offset + length > longest)
            return -ENOSPC;

        int rc = extractor_write(self->extractor, inode, bytes, length, (uint64_t)offset);
        if (!rc && self->zip.count) {
            self->extractor->progress.done =
                (uint64_t)libarchive.archive_filter_bytes(self->archive, 0);
            rc = progress_step(&self->extractor->progress, 0);
        }
        if (rc)
            return rc;
    }
}

static struct timespec time_from(bool set, time_t seconds, long nanoseconds)
{
    return (struct timespec){seconds, set ? nanoseconds : UTIME_OMIT};
}

/* text is a negative decimal. */
static struct timespec early_time(const char *text)
{
    char *rest;
    const time_t seconds = strtoll(text, &rest, 10);
    long fraction = 0;
    if (*rest == '.')
        for (long unit = NSEC_PER_SEC; (unit /= 10) && *++rest >= '0' && *rest <= '9';)
            fraction += unit * (*rest - '0');
    return fraction && seconds > INT64_MIN ? (struct timespec){seconds - 1, NSEC_PER_SEC - fraction}
                                           : (struct timespec){seconds, 0};
}

static void apply_withheld(struct unpacking *self)
{
    const char *sparse_name = NULL;
    const struct record *record;
    for (size_t i = 0; (record = tarfeed_record(&self->feed, i)) != NULL; i++) {
        if (!strcmp(record->key, "path"))
            self->path = record->value;
        else if (!strcmp(record->key, "GNU.sparse.name"))
            sparse_name = record->value;
        else if (!strcmp(record->key, "linkpath") && self->hard_link && !S_ISLNK(self->member.mode))
            self->hard_link = record->value;
        else if (!strcmp(record->key, "linkpath"))
            self->member.target = record->value;
        else if (!strcmp(record->key, "GNU.sparse.realsize"))
            self->member.size = strtoull(record->value, NULL, 10);
        else if (!strcmp(record->key, "atime"))
            self->member.atime = early_time(record->value);
        else if (!strcmp(record->key, "mtime"))
            self->member.mtime = early_time(record->value);
    }
    if (sparse_name)
        self->path = sparse_name;
}

static int describe_member(struct unpacking *self, struct archive_entry *entry)
{
    struct member *const member = &self->member;
    *member = (struct member){
        .mode = libarchive.archive_entry_mode(entry),
        .uid = libarchive.archive_entry_uid(entry),
        .gid = libarchive.archive_entry_gid(entry),
        .size = (uint64_t)libarchive.archive_entry_size(entry),
        .rdev = libarchive.archive_entry_rdev(entry),
        .target = libarchive.archive_entry_symlink(entry),
        .atime = time_from(libarchive.archive_entry_atime_is_set(entry),
                           libarchive.archive_entry_atime(entry),
                           libarchive.archive_entry_atime_nsec(entry)),
        .mtime = time_from(libarchive.archive_entry_mtime_is_set(entry),
                           libarchive.archive_entry_mtime(entry),
                           libarchive.archive_entry_mtime_nsec(entry)),
    };
    self->hard_link = libarchive.archive_entry_hardlink(entry);
    if (self->zip.count) {
        const int rc = zipindex_next(&self->zip, &member->mode);
        if (rc)
            return rc;
        self->path = self->zip.name.bytes;
    } else {
        self->path = libarchive.archive_entry_pathname(entry);
        apply_withheld(self);
    }
    if (!self->path)
        return -EBADMSG;
    if (S_ISREG(member->mode) && *self->path && self->path[strlen(self->path) - 1] == '/')
        member->mode = S_IFDIR | (member->mode & ALLPERMS) | (self->zip.count ? 0111 : 0);
    return 0;
}

static int unpack_link(struct unpacking *self, struct archive_entry *entry)
{
    struct inode *inode;
    int rc = place_lookup(self->extractor, self->hard_link, &inode);
    if (rc == -ENOENT)
        return self->skipped ? 0 : -ENOLINK;
    if (rc)
        return rc;

    rc = extractor_link(self->extractor, self->place.dir, self->place.name, inode);
    if (!rc && S_ISREG(inode_mode(inode)) && libarchive.archive_entry_size(entry) > 0) {
        /* pax lets any of a file's links carry the data. */
        rc = unpack_data(self, entry, inode);
        if (!rc)
            rc = extractor_settle(self->extractor, inode, &self->member);
    }
    inode_put(self->extractor->fs, inode);
    return rc;
}

static int unpack_member(struct unpacking *self, struct archive_entry *entry)
{
    struct extractor *const extractor = self->extractor;
    const struct member member = self->member;
    int rc = place_find(extractor, &self->place, self->path);
    if (rc)
        return rc;
    if (!self->place.name.length && (!S_ISDIR(member.mode) || self->hard_link))
        return -EISDIR;
    if (self->hard_link)
        return unpack_link(self, entry);
    if (!extractor_admits(extractor, member.mode)) {
        self->skipped = true;
        return 0;
    }
    if (member.size > INT64_MAX)
        return -EFBIG;

    struct inode *inode = self->place.dir;
    if (self->place.name.length)
        rc = extractor_create(extractor, self->place.dir, self->place.name, &member, &inode);
    else
        inode_get(inode);
    if (rc)
        return rc;
    if (S_ISREG(member.mode))
        rc = unpack_data(self, entry, inode);
    if (!rc)
        rc = extractor_settle(extractor, inode, &member);
    if (!rc)
        rc = unpack_xattrs(extractor, &self->feed, entry, inode);
    inode_put(extractor->fs, inode);
    return rc;
}

static int unpack_next(struct unpacking *self, size_t room)
{
    if (!has_room(room))
        return -ENOMEM;
    struct archive_entry *entry;
    /* libarchive reads a zip archive's directory along with the first header. */
    self->zipfeed.allowance = ZIP_HEADER_MAX + (self->zip.next ? 0 : self->zip.stored);
    const int status = libarchive.archive_read_next_header(self->archive, &entry);
    self->zipfeed.allowance = UINT64_MAX;
    tarfeed_begin_data(&self->feed);
    /* In the C locale a name that is not ASCII draws this warning, and is kept as it is. */
    if (status != ARCHIVE_OK &&
        (status != ARCHIVE_WARN || libarchive.archive_errno(self->archive) != EILSEQ))
        return archive_failure(self);

    int rc = describe_member(self, entry);
    if (!rc)
        rc = unpack_member(self, entry);
    if (!rc && libarchive.archive_read_data_skip(self->archive) != ARCHIVE_OK)
        rc = archive_failure(self);
    if (!rc)
        self->path = NULL;
    return rc;
}

/* Context: the feed has the first member. */
static int unpack_tar(struct unpacking *self)
{
    if (!has_room(0) || libarchive.archive_read_support_format_tar(self->archive) != ARCHIVE_OK)
        return -ENOMEM;
    if (libarchive.archive_read_open(self->archive, self, NULL, deliver, NULL) != ARCHIVE_OK)
        return archive_failure(self);
    int rc;
    do {
        rc = unpack_next(self, ROOM_PER_BYTE * self->feed.headers.count);
        if (!rc && (uint64_t)libarchive.archive_filter_bytes(self->archive, 0) != self->feed.fed)
            rc = -EBADMSG; /* the two disagree on where the member ends */
    } while (!rc && (rc = tarfeed_next(&self->feed)) > 0);
    return rc;
}

/* Modes and symlinks are only in the directory at the end, so fd must seek. */
static int unpack_zip(struct unpacking *self, int fd)
{
    struct zipindex *const zip = &self->zip;
    int rc = zipindex_open(zip, fd, self->extractor->limits.nr_inodes);
    if (rc || !zip->count)
        return rc;
    if (zipfeed_open(&self->zipfeed, fd, zip->end) || !has_room(0) ||
        libarchive.archive_read_set_seek_callback(self->archive, seek) != ARCHIVE_OK ||
        libarchive.archive_read_support_format_zip_seekable(self->archive) != ARCHIVE_OK)
        return -ENOMEM;
    if (libarchive.archive_read_open(self->archive, self, NULL, deliver, NULL) != ARCHIVE_OK)
        return archive_failure(self);
    while (!rc && zip->next < zip->count)
        rc = unpack_next(self, ROOM_PER_BYTE * zip->longest +
                                   (zip->next ? 0 : ROOM_PER_ZIP_MEMBER * zip->count));
    return rc;
}

/* A zip archive can begin with anything, so it is tried whenever the input is no tar archive. */
static int unpack_input(struct unpacking *self)
{
    struct input *const input = self->feed.input;
    const struct fs_usage *const limits = &self->extractor->limits;
    int rc = tarfeed_next(&self->feed);
    if (rc > 0) {
        rc = unpack_tar(self);
    } else if (rc == -ENOEXEC && !input_is_compressed(input) && !self->feed.padded) {
        rc = input_seekable(input, limits->mem ? limits->mem : limits->size);
        if (rc == -EFBIG)
            return extractor_refuse(
                self->extractor, -ENOSPC, NULL,
                "no space left: it is not a tar archive, and a zip archive from "
                "a pipe must fit in memory");
        if (rc >= 0)
            rc = unpack_zip(self, rc);
    }
    return rc ? explain(self, rc, self->path) : 0;
}

int unpack_archive(struct extractor *extractor, int fd)
{
    const char *const missing = libarchive_load();
    if (missing)
        return has_room(ROOM_FOR_LIBRARIES) ? extractor_refuse(extractor, -ELIBACC, NULL, missing)
                                            : extractor_fail(extractor, -ENOMEM, NULL);

    /* In any other locale libarchive would convert or normalise names. */
    const locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (!plain)
        return extractor_fail(extractor, -ENOMEM, NULL);
    const locale_t previous = uselocale(plain);

    const uint64_t size = extractor->limits.size;
    struct unpacking self = {
        .extractor = extractor, .archive = libarchive.archive_read_new(), .feed.size = size};
    int rc = self.archive ? input_new(fd, size, &extractor->progress, &self.feed.input) : -ENOMEM;
    rc = rc ? extractor_fail(extractor, rc, NULL) : unpack_input(&self);
    (void)libarchive.archive_read_free(self.archive);
    place_free(extractor, &self.place);
    zipindex_free(&self.zip);
    zipfeed_free(&self.zipfeed);
    tarfeed_free(&self.feed);
    input_free(self.feed.input);

    (void)uselocale(previous);
    freelocale(plain);
    return rc;
}
