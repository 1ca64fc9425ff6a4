#include "fs/archive/load/records.h"

#include <ctype.h>
#include <errno.h>
#include <glib.h>
#include <stdlib.h>
#include <sys/param.h>

#include "base/text.h"
#include "fs/archive/bounds.h"
#include "fs/archive/facl.h"
#include "fs/core/xattr.h"

#define GNU_XATTR "SCHILY.xattr."
#define BSD_XATTR "LIBARCHIVE.xattr."
#define MIB (UINT64_C(1) << 20)

enum {
    NUMBER_MAX = 32, /* the digits of a record's length */
    KEY_START = 32,  /* enough of a key to tell which bound applies */
};

/* One extended header that is being read, and the bytes of each kind of record so far. */
struct tally {
    struct reader *reader;
    bool global;
    uint64_t xattrs, paths, others;
};

/* Counts a record of that length. Returns the bound that it exceeds, in words, or NULL. */
static const char *find_excess(struct tally *tally, const char *key, uint64_t length)
{
    if (tally->global)
        return (tally->others += length) > MIB ? "a pax global header is over 1 MiB" : NULL;
    if (text_begins(key, GNU_XATTR) || text_begins(key, "SCHILY.acl.")) {
        if (length > MIB)
            return "an xattr or an ACL is over 1 MiB";
        /* The margin is for their text form, and for the xattrs that this user's load skips. */
        return (tally->xattrs += length) > tally->reader->limits.size + 4 * MIB
                   ? "a member's xattrs do not fit in size="
                   : NULL;
    }
    if (text_begins(key, "path=") || text_begins(key, "linkpath=") ||
        text_begins(key, "GNU.sparse.name="))
        return length > BOUND_PATH + NUMBER_MAX + KEY_START ||
                       (tally->paths += length) > 2 * BOUND_PATH + MIB
                   ? "a member's path or link is over 16 MiB"
                   : NULL;
    return (tally->others += length) > 8 * MIB ? "a member's pax records are over 8 MiB" : NULL;
}

/* Appends one record of at most *left bytes to text, unless it is a comment or padding. */
static int read_record(struct tally *tally, struct input *input, uint64_t *left, struct array *text)
{
    const size_t start = text->count;
    size_t taken = 0;
    int rc;
    do {
        if (taken == MIN(*left, NUMBER_MAX))
            return -EBADMSG;
        if ((rc = input_append(input, 1, text)))
            return rc;
        taken++;
    } while (text->bytes[start] && (taken < 2 || text->bytes[text->count - 1] != ' ' ||
                                    !isdigit((unsigned char)text->bytes[text->count - 2])));
    if (!text->bytes[start]) { /* a NUL pads the rest of the header */
        array_cut(text, start);
        rc = input_append(input, *left - 1, NULL);
        *left = 0;
        return rc;
    }

    char *space;
    const uint64_t length = strtoull(text->bytes + start, &space, 10);
    if (length > *left || length <= taken || space != text->bytes + text->count - 1)
        return -EBADMSG;
    *left -= length;
    const uint64_t head = MIN(length - taken - 1, KEY_START);
    if ((rc = input_append(input, head, text)))
        return rc;

    const bool comment = text_begins(text->bytes + start + taken, "comment=");
    const char *const excess =
        comment ? NULL : find_excess(tally, text->bytes + start + taken, length);
    if (excess)
        return reader_refuse(tally->reader, -EMSGSIZE, excess);
    if ((rc = input_append(input, length - taken - head - 1, comment ? NULL : text)) ||
        (rc = input_append(input, 1, text)))
        return rc;

    char *const key = text->bytes + start + taken, *const equals = strchr(key, '=');
    if (!equals || equals == key || text->bytes[text->count - 1] != '\n')
        return -EBADMSG;
    *equals = text->bytes[text->count - 1] = '\0';
    if (comment)
        array_cut(text, start);
    return 0;
}

int records_read(struct reader *reader, struct input *input, uint64_t size, bool global,
                 struct array *records)
{
    struct tally tally = {reader, .global = global};
    int rc = 0;
    array_cut(records, 0);
    while (size && !rc)
        rc = read_record(&tally, input, &size, records);
    return rc;
}

bool records_next(const struct array *records, size_t *position, struct record *out)
{
    if (*position == records->count)
        return false;
    char *space;
    *position += (size_t)strtoull(records->bytes + *position, &space, 10);
    out->key = space + 1;
    out->value = space + 1 + strlen(out->key) + 1;
    out->size = (size_t)(records->bytes + *position - 1 - out->value);
    return true;
}

/* Undoes each %XX if all is set, and otherwise only the two that GNU tar writes. */
static int unescape(const char *name, bool all, struct array *out)
{
    while (*name) {
        char byte = *name++;
        if (byte == '%' && isxdigit((unsigned char)name[0]) && isxdigit((unsigned char)name[1])) {
            const char digits[] = {name[0], name[1], '\0'};
            if (all || !strcmp(digits, "25") || !strcmp(digits, "3D")) {
                byte = (char)strtol(digits, NULL, 16);
                name += 2;
            }
        }
        array_append(out, &byte, 1);
    }
    return array_append(out, "", 0);
}

/* Decodes in place, and returns the new length. bsdtar leaves out the padding. */
static size_t decode_base64(char *text)
{
    guchar *const out = (guchar *)text;
    int state = 0;
    unsigned saved = 0;
    const size_t length = g_base64_decode_step(text, strcspn(text, "="), out, &state, &saved);
    return length + g_base64_decode_step("==", 2, out + length, &state, &saved);
}

static int send_xattr(struct reader *reader, struct record record, bool from_bsdtar)
{
    const bool access = !strcmp(record.key, "SCHILY.acl.access");
    const bool base64 = text_begins(record.key, BSD_XATTR);
    AUTO(array_free) struct array made = {0};
    int rc = 0;
    if (base64 || text_begins(record.key, GNU_XATTR)) {
        if (!(rc = unescape(record.key + strlen(base64 ? BSD_XATTR : GNU_XATTR), from_bsdtar,
                            &made)))
            rc = reader_xattr(reader, made.bytes, record.value,
                              base64 ? decode_base64(record.value) : record.size);
    } else if (access || !strcmp(record.key, "SCHILY.acl.default")) {
        if (!(rc = facl_parse(record.value, &made)) && made.count)
            rc = reader_xattr(reader, access ? XATTR_ACL_ACCESS : XATTR_ACL_DEFAULT, made.bytes,
                              made.count);
    } else if (!strcmp(record.key, "RHT.security.selinux")) {
        rc = reader_xattr(reader, "security.selinux", record.value, record.size);
    }
    return rc;
}

int records_send_xattrs(struct reader *reader, const struct array *records)
{
    /* bsdtar writes each xattr in both forms, and escapes more bytes of its name in either. */
    bool from_bsdtar = false;
    struct record record;
    for (size_t position = 0; records_next(records, &position, &record);)
        from_bsdtar |= text_begins(record.key, BSD_XATTR);
    int rc = 0;
    for (size_t position = 0; !rc && records_next(records, &position, &record);)
        rc = send_xattr(reader, record, from_bsdtar);
    return rc;
}
