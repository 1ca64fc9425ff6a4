#include "fs/archive/load/tar.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <tar.h>

#include "base/thread.h"
#include "fs/archive/bounds.h"
#include "fs/archive/load/records.h"
#include "fs/archive/ustar.h"

enum {
    HEADER_MAX = 1 << 30, /* a file's xattrs cannot reach this */
    LONG_NAME_MAX = 1 << 20,
    MAP_LINE_MAX = 100,
};

/* A run of data in a sparse file. */
struct extent {
    uint64_t offset, length;
};

struct tar {
    struct reader *reader;
    struct input *input;
    bool begun;                 /* a header has been read */
    struct array global, local; /* pax records: for all later members, and for this one */

    /* The current member. path and link hold its GNU long names, if it has them. */
    struct member member;
    struct array path, link;
    struct array extents; /* empty unless it is sparse */
    uint64_t left;        /* the unread bytes of its body, without the padding */
    bool has_size;        /* member.size is stated apart from the body's length */
    bool map_in_body;     /* its body begins with its extents */
};

#define NUMBER(field) ustar_number(field, sizeof(field))

static const char zeros[PAX_BLOCK];

/* Returns fewer bytes than a block only at the end of the input, and zeroes the rest. */
static ssize_t read_block(struct tar *tar, void *block)
{
    size_t size = 0;
    memset(block, 0, PAX_BLOCK);
    for (const char *bytes; size < PAX_BLOCK;) {
        const ssize_t length = input_read(tar->input, PAX_BLOCK - size, &bytes);
        if (length <= 0)
            return length ? length : (ssize_t)size;
        memcpy((char *)block + size, bytes, (size_t)length);
        size += (size_t)length;
    }
    return (ssize_t)size;
}

/* Returns 1, or 0 at the end. Another archive may follow an end marker. */
static int find_header(struct tar *tar, struct ustar *header, bool within_member)
{
    size_t padding = 0;
    ssize_t length;
    while ((length = read_block(tar, header)) == PAX_BLOCK && !memcmp(header, zeros, PAX_BLOCK) &&
           !within_member && padding < PADDING_MAX) {
        padding += PAX_BLOCK;
        array_cut(&tar->global, 0);
    }
    if (length == PAX_BLOCK && ustar_is_sealed(header))
        return 1;
    if (length < 0 && length != -EILSEQ)
        return (int)length;

    const bool has_magic = !memcmp(header->magic, TMAGIC, TMAGLEN - 1);
    if (padding && length >= 0 && length < (ssize_t)PAX_BLOCK && !memcmp(header, zeros, PAX_BLOCK))
        return 0;
    if (!tar->begun && !has_magic)
        return -ENOEXEC;
    if (!length && !within_member && input_is_compressed(tar->input))
        return 0; /* the compressor's trailer has shown that nothing was cut */
    if (padding >= 2 * PAX_BLOCK && !has_magic)
        return input_drain(tar->input);
    return length < 0 || length == PAX_BLOCK ? -EBADMSG : -ENODATA;
}

/* Reads the headers that describe the next member, up to its own. Returns 1, or 0 at the end. */
static int read_headers(struct tar *tar, struct ustar *header)
{
    uint64_t names = 0;
    for (bool within_member = false;; within_member |= !strchr("gV", header->type)) {
        int rc = find_header(tar, header, within_member);
        if (rc <= 0)
            return rc;
        tar->begun = true;
        if (!header->type || !strchr("gxXKLAV", header->type))
            return 1;

        const uint64_t size = NUMBER(header->size);
        if (header->type == 'L' || header->type == 'K') {
            struct array *const name = header->type == 'L' ? &tar->path : &tar->link;
            if (size > LONG_NAME_MAX || (names += size) > 5 * (uint64_t)LONG_NAME_MAX)
                return reader_refuse(tar->reader, -EMSGSIZE, "a GNU long name is over 1 MiB");
            array_cut(name, 0);
            rc = input_append(tar->input, size, name);
        } else if (size > HEADER_MAX) {
            return reader_refuse(tar->reader, -EMSGSIZE, "a header is over 1 GiB");
        } else if (header->type == 'A' || header->type == 'V') { /* a Solaris ACL; a label */
            rc = input_append(tar->input, size, NULL);
        } else {
            const bool global = header->type == 'g';
            rc = records_read(tar->reader, tar->input, size, global,
                              global ? &tar->global : &tar->local);
        }
        if (rc || (rc = input_append(tar->input, -size % PAX_BLOCK, NULL)))
            return rc;
    }
}

static int add_extent(struct tar *tar, uint64_t offset, uint64_t length)
{
    if (offset > INT64_MAX || length > INT64_MAX - offset)
        return -EBADMSG;
    if (tar->extents.count / sizeof(struct extent) > bound_extents(tar->reader->limits.size))
        return reader_refuse(tar->reader, -EMSGSIZE,
                             "a sparse member has too many holes for size=");
    return array_append(&tar->extents, &(struct extent){offset, length}, sizeof(struct extent));
}

static int add_old_extents(struct tar *tar, const struct ustar_extent *extents, size_t count)
{
    int rc = 0;
    for (size_t i = 0; !rc && i < count && *extents[i].offset; i++)
        rc = add_extent(tar, NUMBER(extents[i].offset), NUMBER(extents[i].length));
    return rc;
}

/* GNU tar's old sparse map begins in the header, and goes on in blocks that size does not count. */
static int read_old_map(struct tar *tar, const struct ustar *header)
{
    tar->member.size = NUMBER(header->gnu.real_size);
    tar->has_size = true;
    int rc = add_old_extents(tar, header->gnu.extents, 4);
    struct {
        struct ustar_extent extents[21];
        char continues, unused[7];
    } block = {.continues = header->gnu.continues};
    while (!rc && block.continues) {
        const ssize_t length = read_block(tar, &block);
        if (length != PAX_BLOCK)
            return length < 0 ? (int)length : -ENODATA;
        rc = add_old_extents(tar, block.extents, 21);
    }
    return rc;
}

/* Reads one line of a sparse map in the body. A line that begins with # is a comment. */
static int read_map_number(struct tar *tar, uint64_t *out)
{
    char line[MAP_LINE_MAX + 1];
    for (size_t count = 0; count < MAP_LINE_MAX && tar->left;) {
        const char *byte;
        const ssize_t length = input_read(tar->input, 1, &byte);
        if (length <= 0)
            return length ? (int)length : -ENODATA;
        tar->left--;
        if ((line[count++] = *byte) != '\n')
            continue;
        if (*line != '#') {
            line[count] = '\0';
            *out = strtoull(line, NULL, 10);
            return strspn(line, "0123456789") == count - 1 ? 0 : -EBADMSG;
        }
        count = 0;
    }
    return -EBADMSG;
}

/* The map is the number of extents, then an offset and a length for each, padded to a block. */
static int read_body_map(struct tar *tar)
{
    const uint64_t body = tar->left;
    uint64_t count = 0, offset = 0, length = 0;
    int rc = read_map_number(tar, &count);
    while (!rc && count--)
        if (!(rc = read_map_number(tar, &offset)) && !(rc = read_map_number(tar, &length)))
            rc = add_extent(tar, offset, length);
    const uint64_t padding = (tar->left - body) % PAX_BLOCK;
    if (rc || padding > tar->left)
        return rc ? rc : -EBADMSG;
    tar->left -= padding;
    return input_append(tar->input, padding, NULL);
}

/* text is "offset,length,offset,length...". */
static int parse_map(struct tar *tar, char *text)
{
    int rc = 0;
    while (!rc && *text) {
        const uint64_t offset = strtoull(text, &text, 10);
        if (*text != ',')
            return *text ? -EBADMSG : 0;
        rc = add_extent(tar, offset, strtoull(text + 1, &text, 10));
        if (*text && *text++ != ',')
            return -EBADMSG;
    }
    return rc;
}

static struct member_time parse_time(const char *text)
{
    char *rest;
    const int64_t seconds = strtoll(text, &rest, 10);
    int64_t fraction = 0;
    if (*rest == '.')
        for (int64_t unit = NSEC_PER_SEC; (unit /= 10) && *++rest >= '0' && *rest <= '9';)
            fraction += unit * (*rest - '0');
    return *text == '-' && fraction && seconds > INT64_MIN
               ? (struct member_time){seconds - 1, NSEC_PER_SEC - fraction}
               : (struct member_time){seconds, fraction};
}

/* Lets pax records override the header's fields, and the names in *path and *link. */
static int apply_records(struct tar *tar, const struct array *records, const char **path,
                         const char **link)
{
    struct member *const member = &tar->member;
    const char *sparse_name = NULL;
    uint64_t offset = 0;
    int rc = 0;
    struct record record;
    for (size_t position = 0; !rc && records_next(records, &position, &record);) {
        const char *const key = record.key;
        const int64_t number = strtoll(record.value, NULL, 10);
        if (!strcmp(key, "mtime"))
            member->mtime = parse_time(record.value);
        else if (!strcmp(key, "atime"))
            member->atime = parse_time(record.value);
        else if (!strcmp(key, "path"))
            *path = record.value;
        else if (!strcmp(key, "linkpath"))
            *link = record.value;
        else if (!strcmp(key, "size"))
            tar->left = (uint64_t)number;
        else if (!strcmp(key, "uid"))
            member->uid = number;
        else if (!strcmp(key, "gid"))
            member->gid = number;
        else if (!strcmp(key, "SCHILY.devmajor"))
            member->rdev = makedev((unsigned)number, minor(member->rdev));
        else if (!strcmp(key, "SCHILY.devminor"))
            member->rdev = makedev(major(member->rdev), (unsigned)number);
        else if (!strcmp(key, "GNU.sparse.name"))
            sparse_name = record.value;
        else if (!strcmp(key, "GNU.sparse.offset"))
            offset = (uint64_t)number;
        else if (!strcmp(key, "GNU.sparse.numbytes"))
            rc = add_extent(tar, offset, (uint64_t)number);
        else if (!strcmp(key, "GNU.sparse.map"))
            rc = parse_map(tar, record.value);
        else if (!strcmp(key, "GNU.sparse.major") && number == 1)
            tar->map_in_body = true;
        else if ((!strcmp(key, "GNU.sparse.major") && number) ||
                 (!strcmp(key, "GNU.sparse.minor") && number && tar->map_in_body))
            rc = -EPROTONOSUPPORT;
        else if (!strcmp(key, "GNU.sparse.size") || !strcmp(key, "GNU.sparse.realsize") ||
                 !strcmp(key, "SCHILY.realsize")) {
            member->size = (uint64_t)number;
            tar->has_size = true;
        }
    }
    if (sparse_name)
        *path = sparse_name;
    return rc;
}

/* POSIX has a reader take an unknown type for a regular file. */
static mode_t format_of(char type)
{
    /* 'D' is in GNU tar's incremental dumps, with a listing for its body. */
    static const mode_t formats[UCHAR_MAX + 1] = {
        [SYMTYPE] = S_IFLNK,  [CHRTYPE] = S_IFCHR, [BLKTYPE] = S_IFBLK,
        [FIFOTYPE] = S_IFIFO, [DIRTYPE] = S_IFDIR, ['D'] = S_IFDIR};
    /* 'M' is the rest of a file from another volume, which the extractor refuses. */
    return type == 'M' ? 0 : formats[(unsigned char)type] ?: S_IFREG;
}

static int apply_header(struct tar *tar, const struct ustar *header)
{
    const bool gnu = !memcmp(header->magic, "ustar ", TMAGLEN) && *header->version == ' ';
    const bool posix = !gnu && !memcmp(header->magic, TMAGIC, TMAGLEN - 1);
    const int64_t atime = gnu ? (int64_t)NUMBER(header->gnu.atime) : 0;
    tar->member = (struct member){
        .mode = format_of(header->type) | (NUMBER(header->mode) & ALLPERMS),
        .uid = (int64_t)NUMBER(header->uid),
        .gid = (int64_t)NUMBER(header->gid),
        .rdev = makedev((unsigned)NUMBER(header->major), (unsigned)NUMBER(header->minor)),
        .atime = {atime, atime > 0 ? 0 : UTIME_OMIT},
        .mtime = {(int64_t)NUMBER(header->mtime), 0},
    };
    /* Some programs state a size for types that have no body. Only POSIX gives a hard link one. */
    const bool has_body =
        header->type == LNKTYPE ? posix : header->type < SYMTYPE || header->type > FIFOTYPE;
    tar->left = has_body ? NUMBER(header->size) : 0;
    tar->has_size = tar->map_in_body = false;

    if (!tar->path.count) {
        const size_t prefix = posix ? strnlen(header->prefix, sizeof header->prefix) : 0;
        array_append(&tar->path, header->prefix, prefix);
        array_append_text(&tar->path, prefix ? "/" : "");
        array_append(&tar->path, header->name, strnlen(header->name, sizeof header->name));
    }
    if (!tar->link.count)
        array_append(&tar->link, header->link, strnlen(header->link, sizeof header->link));
    if (tar->path.failed || tar->link.failed)
        return -ENOMEM;
    if (header->type != 'S')
        return 0;
    return gnu ? read_old_map(tar, header) : tar->local.count ? 0 : -EPROTONOSUPPORT;
}

static int send_extent(struct tar *tar, struct extent extent)
{
    while (extent.length && tar->left) {
        const char *bytes;
        const ssize_t length = input_read(tar->input, MIN(extent.length, tar->left), &bytes);
        if (length <= 0)
            return length ? (int)length : -ENODATA;
        const int rc = reader_data(tar->reader, bytes, (size_t)length, extent.offset);
        if (rc)
            return rc;
        extent.offset += (uint64_t)length;
        extent.length -= (uint64_t)length;
        tar->left -= (uint64_t)length;
    }
    return 0;
}

static int send_data(struct tar *tar)
{
    int rc = tar->map_in_body ? read_body_map(tar) : 0;
    if (!rc && !tar->extents.count)
        return tar->left > dedup_longest_file(tar->reader->limits.size)
                   ? -ENOSPC
                   : send_extent(tar, (struct extent){0, tar->left});
    const struct extent *const extents = tar->extents.items;
    for (size_t i = 0; !rc && i < tar->extents.count / sizeof *extents; i++)
        rc = send_extent(tar, extents[i]);
    return rc;
}

static int read_member(struct tar *tar, const struct ustar *header)
{
    struct member *const member = &tar->member;
    int rc = apply_header(tar, header);
    const char *path = tar->path.bytes, *link = tar->link.bytes;
    if (rc || (rc = apply_records(tar, &tar->global, &path, &link)) ||
        (rc = apply_records(tar, &tar->local, &path, &link)))
        return rc;
    if (tar->left > INT64_MAX)
        return -EBADMSG;
    if (!tar->has_size)
        member->size = tar->left;
    /* The oldest archives mark a directory only by a slash, and no body follows its size. */
    if (S_ISREG(member->mode) && *path && path[strlen(path) - 1] == '/') {
        member->mode = S_IFDIR | (member->mode & ALLPERMS);
        if (path == tar->path.bytes)
            tar->left = 0;
    }

    const bool hard_link = header->type == LNKTYPE;
    const uint64_t padding = -tar->left % PAX_BLOCK;
    rc = reader_begin(tar->reader, hard_link ? STEP_LINK : STEP_CREATE, path, link, member);
    if (!rc && S_ISREG(member->mode))
        rc = send_data(tar);
    if (!rc && !hard_link)
        rc = records_send_xattrs(tar->reader, &tar->local);
    return rc ? rc : input_append(tar->input, tar->left + padding, NULL);
}

int tar_read(struct reader *reader, struct input *input)
{
    struct tar tar = {reader, .input = input};
    struct ustar header;
    int rc;
    while ((rc = read_headers(&tar, &header)) > 0 && !(rc = read_member(&tar, &header))) {
        reader->path = NULL;
        array_cut(&tar.local, 0);
        array_cut(&tar.path, 0);
        array_cut(&tar.link, 0);
        array_cut(&tar.extents, 0);
    }
    if (rc == -EPROTONOSUPPORT)
        (void)reader_refuse(reader, rc, "a sparse member is in a format that rcufs does not read");
    else if (rc != -ENOEXEC)
        (void)reader_fail(reader, rc);
    array_free(&tar.global);
    array_free(&tar.local);
    array_free(&tar.path);
    array_free(&tar.link);
    array_free(&tar.extents);
    return rc;
}
