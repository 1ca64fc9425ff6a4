#include "fs/archive/facl.h"

#include <endian.h>
#include <errno.h>
#include <inttypes.h>
#include <linux/posix_acl_xattr.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    HEADER = sizeof(struct posix_acl_xattr_header),
    ENTRY = sizeof(struct posix_acl_xattr_entry),
};

struct facl_entry {
    uint16_t tag; /* ACL_USER_OBJ and so on */
    uint16_t permissions;
    uint32_t id; /* for ACL_USER and ACL_GROUP */
};

static bool is_named(struct facl_entry entry)
{
    return entry.tag == ACL_USER || entry.tag == ACL_GROUP;
}

static struct facl_entry entry_at(const void *acl, size_t offset)
{
    struct posix_acl_xattr_entry raw;
    memcpy(&raw, (const char *)acl + offset, sizeof raw);
    return (struct facl_entry){le16toh(raw.e_tag), le16toh(raw.e_perm), le32toh(raw.e_id)};
}

/* An empty acl gets its version first. */
static void facl_add(struct buffer *acl, struct facl_entry entry)
{
    const struct posix_acl_xattr_header header = {htole32(POSIX_ACL_XATTR_VERSION)};
    const struct posix_acl_xattr_entry raw = {htole16(entry.tag), htole16(entry.permissions),
                                              htole32(is_named(entry) ? entry.id : UINT32_MAX)};
    if (!acl->length)
        buffer_add(acl, &header, sizeof header);
    buffer_add(acl, &raw, sizeof raw);
}

static int compare_entries(const void *left, const void *right)
{
    const struct facl_entry a = entry_at(left, 0), b = entry_at(right, 0);
    if (a.tag != b.tag)
        return a.tag - b.tag;
    return (a.id > b.id) - (a.id < b.id);
}

static void sort_and_thin(struct buffer *acl)
{
    qsort(acl->bytes + HEADER, (acl->length - HEADER) / ENTRY, ENTRY, compare_entries);
    size_t end = HEADER + ENTRY;
    for (size_t offset = end; offset < acl->length; offset += ENTRY) {
        if (compare_entries(acl->bytes + end - ENTRY, acl->bytes + offset)) {
            memmove(acl->bytes + end, acl->bytes + offset, ENTRY);
            end += ENTRY;
        }
    }
    buffer_cut(acl, end);
}

int facl_admit(const void *acl, size_t size, const struct identity *identity, struct buffer *out)
{
    const unsigned required = ACL_USER_OBJ | ACL_GROUP_OBJ | ACL_OTHER;
    unsigned tags = 0;
    struct facl_entry mask = {.tag = ACL_MASK};

    if (size < HEADER || (size - HEADER) % ENTRY)
        return -EINVAL;
    for (size_t offset = HEADER; offset < size; offset += ENTRY) {
        const struct facl_entry entry = entry_at(acl, offset);
        if (__builtin_popcount(entry.tag) != 1 || entry.tag > ACL_OTHER || entry.permissions > 7)
            return -EINVAL;
        if (is_named(entry) &&
            !identity_maps(identity, entry.tag == ACL_USER ? ID_USER : ID_GROUP, entry.id))
            continue;
        tags |= entry.tag;
        if (is_named(entry) || entry.tag == ACL_GROUP_OBJ)
            mask.permissions |= entry.permissions;
        facl_add(out, entry);
    }
    if ((tags & required) != required)
        return -EINVAL;
    if (tags & (ACL_USER | ACL_GROUP) && !(tags & ACL_MASK))
        facl_add(out, mask);
    if (out->failed)
        return -ENOMEM;
    sort_and_thin(out);
    return 0;
}

/* GNU tar writes a name or a number, and bsdtar adds the number. UINT32_MAX is nobody. */
static uint32_t qualifier(enum id_kind kind, const char *name, const char *number)
{
    if (!name[strspn(name, "0123456789")])
        number = name;
    const int64_t id = number ? strtoll(number, NULL, 10) : identity_find(kind, name);
    return id < 0 || id > UINT32_MAX ? UINT32_MAX : (uint32_t)id;
}

int facl_parse(char *text, struct buffer *acl)
{
    for (char *line; (line = strsep(&text, ",\n")) != NULL;) {
        line += strspn(line, " \t");
        *strchrnul(line, '#') = '\0';
        if (!*line)
            continue;
        if (*line == 'd') /* "default:" */
            (void)strsep(&line, ":");
        const char *const tag = strsep(&line, ":"), *const name = strsep(&line, ":");
        const char *const rights = line ? strsep(&line, ":") : name;
        if (!name || !*tag || !strchr("ugmo", *tag))
            return -EINVAL;

        struct facl_entry entry = {
            .tag = *tag == 'm' ? ACL_MASK : ACL_OTHER,
            .permissions = (strchr(rights, 'r') ? ACL_READ : 0) |
                           (strchr(rights, 'w') ? ACL_WRITE : 0) |
                           (strchr(rights, 'x') ? ACL_EXECUTE : 0),
        };
        if (*tag == 'u')
            entry.tag = *name ? ACL_USER : ACL_USER_OBJ;
        if (*tag == 'g')
            entry.tag = *name ? ACL_GROUP : ACL_GROUP_OBJ;
        if (is_named(entry))
            entry.id = qualifier(*tag == 'u' ? ID_USER : ID_GROUP, name, line);
        facl_add(acl, entry);
    }
    return 0;
}

static const char *tag_name(unsigned tag)
{
    if (tag & (ACL_USER_OBJ | ACL_USER))
        return "user";
    if (tag & (ACL_GROUP_OBJ | ACL_GROUP))
        return "group";
    return tag == ACL_MASK ? "mask" : "other";
}

void facl_format(const void *acl, size_t size, struct buffer *text)
{
    for (size_t offset = HEADER; offset + ENTRY <= size; offset += ENTRY) {
        const struct facl_entry entry = entry_at(acl, offset);
        char id[16] = "", line[32];
        if (is_named(entry))
            (void)snprintf(id, sizeof id, "%" PRIu32, entry.id);
        (void)snprintf(line, sizeof line, "%s%s:%s:%c%c%c", offset > HEADER ? "," : "",
                       tag_name(entry.tag), id, entry.permissions & ACL_READ ? 'r' : '-',
                       entry.permissions & ACL_WRITE ? 'w' : '-',
                       entry.permissions & ACL_EXECUTE ? 'x' : '-');
        buffer_add_text(text, line);
    }
}
