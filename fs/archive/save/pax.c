#include "fs/archive/save/pax.h"

#include <dirent.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <sys/sysmacros.h>
#include <tar.h>

#include "base/text.h"
#include "base/thread.h"
#include "fs/archive/facl.h"
#include "fs/core/xattr.h"

enum {
    TAPE_BLOCK = 20 * PAX_BLOCK, /* tar reads in these units */
};

/* A record is "LENGTH key=value\n", and LENGTH counts its own digits. */
static void add_record(struct pax *pax, const char *key, const void *value, size_t size)
{
    const size_t rest = strlen(key) + size + 3;
    size_t length = rest + 1;
    for (size_t limit = 10; length >= limit; limit *= 10)
        length++;

    array_append_text(&pax->records, text_format("%zu ", length).text);
    array_append_text(&pax->records, key);
    array_append_text(&pax->records, "=");
    array_append(&pax->records, value, size);
    array_append_text(&pax->records, "\n");
}

static void add_text(struct pax *pax, const char *key, const char *text)
{
    add_record(pax, key, text, strlen(text));
}

static void add_number(struct pax *pax, const char *key, uint64_t value)
{
    add_text(pax, key, text_format("%" PRIu64, value).text);
}

static void add_time(struct pax *pax, const char *key, struct timespec time)
{
    uint64_t seconds = (uint64_t)time.tv_sec;
    if (time.tv_sec < 0) {
        seconds = -seconds;
        if (time.tv_nsec) {
            seconds--;
            time.tv_nsec = NSEC_PER_SEC - time.tv_nsec;
        }
    }
    const char *const sign = time.tv_sec < 0 ? "-" : "";
    add_text(pax, key, text_format("%s%" PRIu64 ".%09ld", sign, seconds, time.tv_nsec).text);
}

void pax_add_xattr(struct pax *pax, const char *name, const void *value, size_t size)
{
    struct array *const text = &pax->scratch;
    const bool access = !strcmp(name, XATTR_ACL_ACCESS);
    array_cut(text, 0);
    if (access || !strcmp(name, XATTR_ACL_DEFAULT)) {
        facl_format(value, size, text);
        if (text->count)
            add_text(pax, access ? "SCHILY.acl.access" : "SCHILY.acl.default", text->bytes);
        return;
    }

    array_append_text(text, "SCHILY.xattr.");
    for (; *name; name++) {
        if (*name == '%' || *name == '=')
            array_append_text(text, *name == '%' ? "%25" : "%3D");
        else
            array_append(text, name, 1);
    }
    if (!text->failed)
        add_record(pax, text->bytes, value, size);
}

/* Returns false, and stores the beginning, if the field is too narrow. */
static bool put_text(char *field, size_t width, const char *text)
{
    const size_t length = strnlen(text, width + 1);
    memcpy(field, text, MIN(length, width));
    return length <= width;
}

/* Readers convert a path in a record to their locale, so the plain fields are preferred. */
static bool put_path(struct ustar *header, const char *path)
{
    const size_t length = strlen(path);
    if (length > sizeof header->name) {
        const char *const slash = strchr(path + length - sizeof header->name - 1, '/');
        if (slash && slash[1] && (size_t)(slash - path) <= sizeof header->prefix) {
            memcpy(header->prefix, path, (size_t)(slash - path));
            path = slash + 1;
        }
    }
    return put_text(header->name, sizeof header->name, path);
}

static bool is_utf8(const char *text)
{
    while (*text) {
        const size_t width = (unsigned char)*text < 0x80 ? 1 : text_printable(text);
        if (!width)
            return false;
        text += width;
    }
    return true;
}

static void put_names(struct pax *pax, struct ustar *header, const struct pax_member *member)
{
    const bool path_record = member->sparse || !put_path(header, member->path);
    const bool link_record =
        member->link && !put_text(header->link, sizeof header->link, member->link);
    if ((path_record && !is_utf8(member->path)) || (link_record && !is_utf8(member->link)))
        add_text(pax, "hdrcharset", "BINARY");

    if (member->sparse) {
        /* A reader that knows no holes extracts the raw body under this name. */
        (void)snprintf(header->name, sizeof header->name, "./GNUSparseFile.0/%" PRIu64,
                       (uint64_t)member->attributes->st_ino);
        add_number(pax, "GNU.sparse.major", 1);
        add_number(pax, "GNU.sparse.minor", 0);
        add_text(pax, "GNU.sparse.name", member->path);
        add_number(pax, "GNU.sparse.realsize", (uint64_t)member->attributes->st_size);
    } else if (path_record) {
        add_text(pax, "path", member->path);
    }
    if (link_record)
        add_text(pax, "linkpath", member->link);
}

static int write_records(struct pax *pax)
{
    if (pax->records.failed || pax->scratch.failed)
        return -ENOMEM;
    struct ustar header = {
        .name = "./PaxHeader",
        .mode = "0000644",
        .uid = "0000000",
        .gid = "0000000",
        .mtime = "00000000000",
        .type = 'x',
    };
    (void)ustar_put_number(header.size, sizeof header.size, pax->records.count);
    ustar_seal(&header);
    (void)output_write(&pax->output, &header, sizeof header);
    (void)output_write(&pax->output, pax->records.bytes, pax->records.count);
    array_cut(&pax->records, 0);
    return output_pad(&pax->output, PAX_BLOCK);
}

int pax_write_header(struct pax *pax, const struct pax_member *member)
{
    const struct stat *const attributes = member->attributes;
    static const char types[] = {[DT_REG] = REGTYPE, [DT_DIR] = DIRTYPE, [DT_LNK] = SYMTYPE,
                                 [DT_CHR] = CHRTYPE, [DT_BLK] = BLKTYPE, [DT_FIFO] = FIFOTYPE};
    struct ustar header = {
        .type = (char)(member->hard_link ? LNKTYPE : types[IFTODT(attributes->st_mode)])};

    put_names(pax, &header, member);
    (void)ustar_put_number(header.mode, sizeof header.mode, attributes->st_mode & ALLPERMS);
    if (!ustar_put_number(header.uid, sizeof header.uid, attributes->st_uid))
        add_number(pax, "uid", attributes->st_uid);
    if (!ustar_put_number(header.gid, sizeof header.gid, attributes->st_gid))
        add_number(pax, "gid", attributes->st_gid);
    if (!ustar_put_number(header.size, sizeof header.size, member->stored))
        add_number(pax, "size", member->stored);
    (void)ustar_put_number(header.major, sizeof header.major, major(attributes->st_rdev));
    (void)ustar_put_number(header.minor, sizeof header.minor, minor(attributes->st_rdev));
    (void)ustar_put_number(header.mtime, sizeof header.mtime, (uint64_t)attributes->st_mtime);
    add_time(pax, "mtime", attributes->st_mtim);
    add_time(pax, "atime", attributes->st_atim);

    const int rc = write_records(pax);
    ustar_seal(&header);
    return rc ? rc : output_write(&pax->output, &header, sizeof header);
}

int pax_write_end(struct pax *pax)
{
    static const char marker[2 * PAX_BLOCK];
    (void)output_write(&pax->output, marker, sizeof marker);
    (void)output_pad(&pax->output, TAPE_BLOCK);
    return output_finish(&pax->output);
}

void pax_free(struct pax *pax)
{
    array_free(&pax->records);
    array_free(&pax->scratch);
    codec_free(pax->output.codec);
}
