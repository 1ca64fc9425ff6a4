#include "fs/archive/load/unpack.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>

#include "fs/archive/facl.h"
#include "fs/archive/load/libarchive.h"
#include "fs/core/xattr.h"

#define XATTR_RECORD "SCHILY.xattr."

/* Undoes each %XX if all is set, and otherwise only the two that GNU tar writes. */
static void unescape(const char *name, bool all, struct array *out)
{
    array_append(out, "", 0);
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
}

static int unpack_record(struct extractor *extractor, const struct record *record, bool from_bsdtar,
                         struct inode *inode)
{
    const bool access = !strcmp(record->key, "SCHILY.acl.access");
    struct array made = {0};
    int rc = 0;
    if (!strncmp(record->key, XATTR_RECORD, strlen(XATTR_RECORD))) {
        unescape(record->key + strlen(XATTR_RECORD), from_bsdtar, &made);
        if (!made.failed)
            rc = extractor_xattr(extractor, inode, made.bytes, record->value, record->size);
    } else if (access || !strcmp(record->key, "SCHILY.acl.default")) {
        rc = facl_parse(record->value, &made);
        if (!rc && made.count)
            rc = extractor_xattr(extractor, inode, access ? XATTR_ACL_ACCESS : XATTR_ACL_DEFAULT,
                                 made.bytes, made.count);
    }
    if (made.failed)
        rc = -ENOMEM;
    array_free(&made);
    return rc;
}

int unpack_xattrs(struct extractor *extractor, const struct tarfeed *feed,
                  struct archive_entry *entry, struct inode *inode)
{
    /* libarchive has only the records in bsdtar's own format, which usually repeat the others. */
    const bool from_bsdtar = libarchive.archive_entry_xattr_reset(entry);
    const struct record *record;
    int rc = 0;
    for (size_t i = 0; !rc && (record = tarfeed_record(feed, i)); i++)
        rc = unpack_record(extractor, record, from_bsdtar, inode);

    const char *name;
    const void *value;
    size_t size;
    while (!rc && libarchive.archive_entry_xattr_next(entry, &name, &value, &size) == ARCHIVE_OK)
        rc = name ? extractor_xattr(extractor, inode, name, value, size) : 0;
    return rc;
}
