#include "fs/archive/unpack.h"

#include <archive.h>
#include <archive_entry.h>
#include <ctype.h>
#include <errno.h>
#include <stdlib.h>

#include "fs/archive/facl.h"
#include "fs/core/xattr.h"

struct attribute {
    const char *name;
    const void *value;
    size_t size;
};

/* Undoes each %XX if all is set, and otherwise only the two that GNU tar writes. */
static void unescape(const char *name, bool all, struct buffer *out)
{
    buffer_cut(out, 0);
    buffer_add(out, "", 0);
    while (*name) {
        char byte = *name++;
        if (byte == '%' && isxdigit((unsigned char)name[0]) && isxdigit((unsigned char)name[1])) {
            const char digits[] = {name[0], name[1], '\0'};
            if (all || !strcmp(digits, "25") || !strcmp(digits, "3D")) {
                byte = (char)strtol(digits, NULL, 16);
                name += 2;
            }
        }
        buffer_add(out, &byte, 1);
    }
}

static bool is_escaped_twin(const struct attribute *escaped, const struct attribute *plain,
                            struct buffer *scratch)
{
    if (!escaped->name || !plain->name || escaped->size != plain->size ||
        !strcmp(escaped->name, plain->name))
        return false;
    unescape(escaped->name, true, scratch);
    return !scratch->failed && !strcmp(scratch->bytes, plain->name) &&
           (!plain->size || !memcmp(escaped->value, plain->value, plain->size));
}

/*
 * libarchive leaves the names of SCHILY.xattr records escaped. bsdtar writes every attribute a
 * second time, in a record whose name does arrive unescaped.
 * Returns the true name, or NULL for such a repeat.
 */
static const char *true_name(const struct attribute *one, const struct attribute *all, size_t count,
                             struct buffer *scratch)
{
    if (!one->name || !strchr(one->name, '%'))
        return one->name;
    for (size_t i = 0; i < count; i++)
        if (is_escaped_twin(&all[i], one, scratch))
            return one->name;
    for (size_t i = 0; i < count; i++)
        if (is_escaped_twin(one, &all[i], scratch))
            return NULL;
    unescape(one->name, false, scratch);
    return scratch->bytes;
}

static int unpack_attributes(struct filler *filler, struct archive_entry *entry,
                             struct inode *inode)
{
    const size_t count = (size_t)archive_entry_xattr_reset(entry);
    if (!count)
        return 0;
    struct attribute *const all = calloc(count, sizeof *all);
    if (!all)
        return -ENOMEM;
    for (size_t i = 0; i < count; i++) {
        struct attribute next;
        (void)archive_entry_xattr_next(entry, &next.name, &next.value, &next.size);
        all[i] = next;
    }

    struct buffer scratch = {0};
    int rc = 0;
    for (size_t i = count; i-- && !rc;) { /* libarchive lists them backwards */
        const char *const name = true_name(&all[i], all, count, &scratch);
        if (scratch.failed)
            rc = -ENOMEM;
        else if (name)
            rc = filler_xattr(filler, inode, name, all[i].value, all[i].size);
    }
    buffer_free(&scratch);
    free(all);
    return rc;
}

static uint16_t kernel_tag(int tag)
{
    switch (tag) {
    case ARCHIVE_ENTRY_ACL_USER_OBJ:
        return ACL_USER_OBJ;
    case ARCHIVE_ENTRY_ACL_USER:
        return ACL_USER;
    case ARCHIVE_ENTRY_ACL_GROUP_OBJ:
        return ACL_GROUP_OBJ;
    case ARCHIVE_ENTRY_ACL_GROUP:
        return ACL_GROUP;
    case ARCHIVE_ENTRY_ACL_MASK:
        return ACL_MASK;
    default:
        return ACL_OTHER;
    }
}

/* GNU tar writes names alone, and libarchive clamps numbers to an int. UINT32_MAX is nobody. */
static uint32_t qualifier(uint16_t tag, int id, const char *name)
{
    int64_t found = id;
    if (name && *name) {
        if (!name[strspn(name, "0123456789")])
            found = strtoll(name, NULL, 10);
        else if (id < 0)
            found = identity_find(tag == ACL_USER ? ID_USER : ID_GROUP, name);
    }
    return found < 0 || found > UINT32_MAX ? UINT32_MAX : (uint32_t)found;
}

static int unpack_acl(struct filler *filler, struct archive_entry *entry, struct inode *inode,
                      int type)
{
    if (!archive_entry_acl_reset(entry, type))
        return 0;

    struct buffer acl = {0};
    int entry_type, permissions, tag, id;
    const char *name;
    while (archive_entry_acl_next(entry, type, &entry_type, &permissions, &tag, &id, &name) ==
           ARCHIVE_OK) {
        const uint16_t ours = kernel_tag(tag);
        facl_add(&acl, (struct facl_entry){ours, (uint16_t)permissions, qualifier(ours, id, name)});
    }
    const char *const attribute =
        type == ARCHIVE_ENTRY_ACL_TYPE_ACCESS ? XATTR_ACL_ACCESS : XATTR_ACL_DEFAULT;
    const int rc =
        acl.failed ? -ENOMEM : filler_xattr(filler, inode, attribute, acl.bytes, acl.length);
    buffer_free(&acl);
    return rc;
}

int unpack_xattrs(struct filler *filler, struct archive_entry *entry, struct inode *inode)
{
    /* An ACL may also come as an attribute, whose numeric ids are better than names. */
    int rc = unpack_acl(filler, entry, inode, ARCHIVE_ENTRY_ACL_TYPE_ACCESS);
    if (!rc)
        rc = unpack_acl(filler, entry, inode, ARCHIVE_ENTRY_ACL_TYPE_DEFAULT);
    return rc ? rc : unpack_attributes(filler, entry, inode);
}
