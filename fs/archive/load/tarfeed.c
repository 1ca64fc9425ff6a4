#include "fs/archive/load/tarfeed.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <tar.h>

#include "base/text.h"
#include "fs/archive/bounds.h"
#include "fs/archive/ustar.h"

enum {
    MIB = 1 << 20,
    BODY_MAX = 1024 * MIB, /* of any header; a file's xattrs cannot reach this */
    LONG_NAME_MAX = MIB,   /* as much as libarchive takes */
    NUMBER_MAX = 32,       /* the digits of a record's length */
    KEY_BEGINNING = 32,    /* enough of a key to tell its kind */
    RECORD_COST = 48,      /* the memory that a withheld record takes beside its text */
    OLD_MAP_NUMBER = 12,   /* bytes for each number in GNU tar's old sparse map */
};

static const char zeros[PAX_BLOCK];

static ssize_t take(struct tarfeed *feed, uint64_t most, const char **bytes)
{
    if (!feed->left) {
        const ssize_t length = input_read(feed->input, &feed->bytes);
        if (length <= 0)
            return length;
        feed->left = (size_t)length;
    }
    const size_t length = (size_t)MIN(most, feed->left);
    *bytes = feed->bytes;
    feed->bytes += length;
    feed->left -= length;
    return (ssize_t)length;
}

/* Returns fewer than size only at the end. */
static ssize_t take_block(struct tarfeed *feed, struct ustar *block)
{
    size_t size = 0;
    *block = (struct ustar){0};
    for (const char *bytes; size < PAX_BLOCK;) {
        const ssize_t length = take(feed, PAX_BLOCK - size, &bytes);
        if (length <= 0)
            return length ? length : (ssize_t)size;
        memcpy((char *)block + size, bytes, (size_t)length);
        size += (size_t)length;
    }
    return (ssize_t)size;
}

/* Appends exactly size bytes, or passes over them if to is NULL. */
static int take_bytes(struct tarfeed *feed, uint64_t size, struct array *to)
{
    while (size) {
        const char *bytes;
        const ssize_t length = take(feed, size, &bytes);
        if (length <= 0)
            return length ? (int)length : -ENODATA;
        if (to && array_append(to, bytes, (size_t)length))
            return -ENOMEM;
        size -= (size_t)length;
    }
    return 0;
}

static int exceed(struct tarfeed *feed, const char *what)
{
    feed->excess = what;
    return -EMSGSIZE;
}

static bool is_xattr(const char *key)
{
    return text_begins(key, "SCHILY.xattr.") || text_begins(key, "SCHILY.acl.");
}

/* What libarchive gets in place of a record that begins at key, or NULL for the record itself. */
static const char *stand_in(const char *key)
{
    /* Without these it would go by the ustar fields, which may be empty or cut after a slash. */
    if (text_begins(key, "path=") || text_begins(key, "GNU.sparse.name="))
        return "9 path=x\n";
    if (text_begins(key, "linkpath="))
        return "14 linkpath=x\n";
    return is_xattr(key) || text_begins(key, "mtime=-") || text_begins(key, "atime=-") ||
                   text_begins(key, "GNU.sparse.realsize=")
               ? ""
               : NULL;
}

/* The bytes of each kind of record in one extended header. */
struct tally {
    bool global;
    uint64_t xattrs, withheld, passed;
};

/* Counts a record of that length, whose key begins at key, before it is read. */
static int admit(struct tarfeed *feed, struct tally *tally, const char *key, uint64_t length)
{
    if (tally->global)
        return (tally->passed += length) > MIB ? exceed(feed, "a pax global header is over 1 MiB")
                                               : 0;
    if (is_xattr(key)) {
        if (length > MIB)
            return exceed(feed, "an xattr or an ACL is over 1 MiB");
        /* The margin is for their text form, and for those that this user's load passes over. */
        return (tally->xattrs += length + RECORD_COST) > feed->size + 4 * (uint64_t)MIB
                   ? exceed(feed, "a member's xattrs do not fit in size=")
                   : 0;
    }
    if (stand_in(key))
        return length > BOUND_PATH + NUMBER_MAX + KEY_BEGINNING ||
                       (tally->withheld += length + RECORD_COST) > 2 * BOUND_PATH + MIB
                   ? exceed(feed, "a member's path or link is over 16 MiB")
                   : 0;
    return (tally->passed += length) > 8 * (uint64_t)MIB
               ? exceed(feed, "a member's pax records are over 8 MiB")
               : 0;
}

/* Appends one record of at most *left bytes to the text, unless it is a comment or padding. */
static int take_record(struct tarfeed *feed, struct tally *tally, uint64_t *left)
{
    struct array *const text = &feed->text;
    const size_t start = text->count;
    size_t taken = 0;
    int rc;
    do {
        if (taken == MIN(*left, NUMBER_MAX))
            return -EBADMSG;
        if ((rc = take_bytes(feed, 1, text)))
            return rc;
        taken++;
    } while (text->bytes[start] && (taken < 2 || text->bytes[text->count - 1] != ' ' ||
                                    !isdigit((unsigned char)text->bytes[text->count - 2])));

    const bool padding = !text->bytes[start];
    const uint64_t length = padding ? *left : strtoull(text->bytes + start, NULL, 10);
    if (length > *left || length < taken)
        return -EBADMSG;
    *left -= length;
    const uint64_t beginning = MIN(length - taken, KEY_BEGINNING);
    const uint64_t rest = length - taken - beginning;
    if ((rc = take_bytes(feed, beginning, text)))
        return rc;

    const char *const key = text->bytes + start + taken;
    if (!padding && !text_begins(key, "comment="))
        return (rc = admit(feed, tally, key, length)) ? rc : take_bytes(feed, rest, text);
    if (rest && ((rc = take_bytes(feed, rest - 1, NULL)) || (rc = take_bytes(feed, 1, text))))
        return rc;
    rc = padding || text->bytes[text->count - 1] == '\n' ? 0 : -EBADMSG;
    array_cut(text, start);
    return rc;
}

/* Reads an extended header's body into the text. */
static int take_text(struct tarfeed *feed, uint64_t size, bool global)
{
    struct tally tally = {.global = global};
    int rc = 0;
    array_cut(&feed->text, 0);
    for (uint64_t left = size; left && !rc;)
        rc = take_record(feed, &tally, &left);
    return rc ? rc : take_bytes(feed, -size % PAX_BLOCK, NULL);
}

/* Reads records of the form "LENGTH key=value\n". Sets *stored if one gives the member's size. */
static int take_records(struct tarfeed *feed, uint64_t size, struct array *passed, uint64_t *stored)
{
    array_cut(&feed->withheld, 0);
    array_cut(passed, 0);
    const int rc = take_text(feed, size, passed == &feed->global);
    size = feed->text.count;
    for (char *at = feed->text.bytes, *key; !rc && size;) {
        const uint64_t length = strtoull(at, &key, 10);
        if (length > size || *key++ != ' ' || key >= at + length || at[length - 1] != '\n')
            return -EBADMSG;
        char *const end = at + length - 1, *const equals = memchr(key, '=', (size_t)(end - key));
        if (!equals)
            return -EBADMSG;
        if (text_begins(key, "size="))
            *stored = strtoull(equals + 1, NULL, 10);

        const char *const other = stand_in(key);
        if (!other || passed == &feed->global) {
            array_append(passed, at, length);
        } else {
            const struct record record = {key, equals + 1, (size_t)(end - equals - 1)};
            *equals = *end = '\0';
            array_append(&feed->withheld, &record, sizeof record);
            array_append_text(passed, other);
        }
        at += length;
        size -= length;
    }
    return !rc && (passed->failed || feed->withheld.failed) ? -ENOMEM : rc;
}

/* libarchive passes over global records, so it gets them again with each member's own. */
static int finish_headers(struct tarfeed *feed, const struct ustar *header, uint64_t stored)
{
    struct array *const headers = &feed->headers;
    const size_t size = feed->global.count + feed->local.count;
    if (size) {
        const struct ustar extended = ustar_extended(size);
        array_append(headers, &extended, PAX_BLOCK);
        array_append(headers, feed->global.bytes, feed->global.count);
        array_append(headers, feed->local.bytes, feed->local.count);
        array_append(headers, zeros, -size % PAX_BLOCK);
    }
    array_append(headers, header, PAX_BLOCK);
    feed->body = roundup(stored, PAX_BLOCK);
    feed->headers_due = feed->in_map = true;
    feed->old_map = header->type == 'S';
    feed->map_numbers = 0;
    return headers->failed ? -ENOMEM : 1;
}

/* Passes over what follows the archive, so that a compressor's checksum is still checked. */
static int drain(struct tarfeed *feed)
{
    for (uint64_t total = 0; input_is_compressed(feed->input) || total < PADDING_MAX;) {
        const ssize_t length = input_read(feed->input, &feed->bytes);
        if (length <= 0)
            return length == -EILSEQ ? 0 : (int)length;
        total += (uint64_t)length;
    }
    return 0;
}

/* Returns as tarfeed_next() does. Another archive may follow an end marker. */
static int find_header(struct tarfeed *feed, struct ustar *header, bool within_member)
{
    size_t padding = 0;
    ssize_t length;
    while ((length = take_block(feed, header)) == PAX_BLOCK && !memcmp(header, zeros, PAX_BLOCK) &&
           !within_member && padding < PADDING_MAX) {
        padding += PAX_BLOCK;
        feed->padded = true;
        array_cut(&feed->global, 0);
    }
    if (length == PAX_BLOCK && ustar_is_sealed(header))
        return 1;
    if (length < 0 && length != -EILSEQ)
        return (int)length;

    const bool blank =
        length >= 0 && length < (ssize_t)PAX_BLOCK && !memcmp(header, zeros, PAX_BLOCK);
    if (blank && padding)
        return 0;
    if (!feed->begun && memcmp(header->magic, TMAGIC, TMAGLEN - 1) != 0)
        return -ENOEXEC;
    if (!length && !within_member && input_is_compressed(feed->input))
        return 0; /* the compressor's trailer has shown that nothing was cut */
    if (padding >= 2 * PAX_BLOCK && memcmp(header->magic, TMAGIC, TMAGLEN - 1) != 0)
        return drain(feed);
    return length < 0 || length == PAX_BLOCK ? -EBADMSG : -ENODATA;
}

/* A member needs two at most: its path and its link. */
static int take_long_name(struct tarfeed *feed, const struct ustar *header, uint64_t size)
{
    if (size > LONG_NAME_MAX || feed->headers.count > 4 * (size_t)LONG_NAME_MAX)
        return exceed(feed, "a GNU long name is over 1 MiB");
    array_append(&feed->headers, header, PAX_BLOCK);
    return take_bytes(feed, roundup(size, PAX_BLOCK), &feed->headers);
}

int tarfeed_next(struct tarfeed *feed)
{
    uint64_t stored = UINT64_MAX;
    array_cut(&feed->headers, 0);
    array_cut(&feed->local, 0);
    array_cut(&feed->withheld, 0);
    for (bool within_member = false;;) {
        struct ustar header;
        int rc = find_header(feed, &header, within_member);
        if (rc <= 0)
            return rc;
        feed->begun = true;
        const uint64_t size = ustar_number(header.size, sizeof header.size);
        if (size > BODY_MAX && header.type && strchr("gxXAV", header.type))
            return exceed(feed, "a header is over 1 GiB");
        switch (header.type) {
        case 'g':
            rc = take_records(feed, size, &feed->global, &stored);
            break;
        case 'x':
        case 'X':
            rc = take_records(feed, size, &feed->local, &stored);
            break;
        case 'K': /* GNU tar's long names */
        case 'L':
            rc = take_long_name(feed, &header, size);
            break;
        case 'A': /* a Solaris ACL, and a volume's label */
        case 'V':
            rc = take_bytes(feed, roundup(size, PAX_BLOCK), NULL);
            break;
        default:
            /* Without GNU tar's magic, libarchive would pass over the map and close the holes. */
            if (header.type == 'S' && !feed->local.count && header.magic[TMAGLEN - 1] != ' ')
                return -EPROTONOSUPPORT;
            return finish_headers(feed, &header, stored == UINT64_MAX ? size : stored);
        }
        if (rc)
            return rc;
        within_member |= header.type != 'g' && header.type != 'V';
    }
}

/* The last piece of a map may hold data too, but libarchive asks for no more after that one. */
static void count_map(struct tarfeed *feed, const char *bytes, size_t length)
{
    if (feed->old_map)
        feed->map_numbers += length / OLD_MAP_NUMBER;
    else
        for (size_t i = 0; i < length; i++)
            feed->map_numbers += bytes[i] == '\n';
}

ssize_t tarfeed_read(struct tarfeed *feed, const char **bytes)
{
    ssize_t length = (ssize_t)feed->headers.count;
    *bytes = feed->headers.bytes;
    if (!feed->headers_due) {
        if (feed->in_map && feed->map_numbers / 2 > bound_extents(feed->size))
            return exceed(feed, "a sparse member has too many holes for size=");
        /* The size leaves out the blocks of an old sparse map, so a few more may be wanted. */
        length = take(feed, feed->body ? feed->body : PAX_BLOCK - feed->fed % PAX_BLOCK, bytes);
        if (length <= 0)
            return length ? length : -ENODATA;
        feed->body -= MIN(feed->body, (uint64_t)length);
        if (feed->in_map)
            count_map(feed, *bytes, (size_t)length);
    }
    feed->headers_due = false;
    feed->fed += (uint64_t)length;
    return length;
}

void tarfeed_begin_data(struct tarfeed *feed)
{
    feed->in_map = false;
}

const struct record *tarfeed_record(const struct tarfeed *feed, size_t index)
{
    const struct record *const records = feed->withheld.items;
    return index < feed->withheld.count / sizeof *records ? &records[index] : NULL;
}

void tarfeed_free(struct tarfeed *feed)
{
    array_free(&feed->headers);
    array_free(&feed->global);
    array_free(&feed->local);
    array_free(&feed->text);
    array_free(&feed->withheld);
}
