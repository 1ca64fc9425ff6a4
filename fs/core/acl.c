#include "fs/core/acl.h"

#include <endian.h>
#include <errno.h>
#include <linux/posix_acl_xattr.h>
#include <string.h>

#define HEADER sizeof(struct posix_acl_xattr_header)
#define ENTRY sizeof(struct posix_acl_xattr_entry)

size_t acl_count(size_t size)
{
    return size < HEADER ? 0 : (size - HEADER) / ENTRY;
}

size_t acl_size(size_t count)
{
    return HEADER + count * ENTRY;
}

struct acl_entry acl_entry_at(const void *acl, size_t index)
{
    struct posix_acl_xattr_entry raw;
    memcpy(&raw, (const char *)acl + acl_size(index), ENTRY);
    return (struct acl_entry){le16toh(raw.e_tag), le16toh(raw.e_perm), le32toh(raw.e_id)};
}

void acl_entry_put(void *acl, size_t index, struct acl_entry entry)
{
    const struct posix_acl_xattr_header header = {htole32(POSIX_ACL_XATTR_VERSION)};
    const struct posix_acl_xattr_entry raw = {htole16(entry.tag), htole16(entry.permissions),
                                              htole32(entry.id)};
    memcpy(acl, &header, HEADER);
    memcpy((char *)acl + acl_size(index), &raw, ENTRY);
}

/* The tags are bits, in the order that their entries must come in. */
int acl_check(const void *acl, size_t size)
{
    struct posix_acl_xattr_header header;
    if (acl_size(acl_count(size)) != size)
        return -EINVAL;
    memcpy(&header, acl, sizeof header);
    if (le32toh(header.a_version) != POSIX_ACL_XATTR_VERSION)
        return -EINVAL;

    const unsigned needed = ACL_USER_OBJ | ACL_GROUP_OBJ | ACL_OTHER;
    unsigned seen = 0;
    unsigned last = 0;
    for (size_t i = 0; i < acl_count(size); i++) {
        const struct acl_entry entry = acl_entry_at(acl, i);
        if (__builtin_popcount(entry.tag) != 1 || entry.tag > ACL_OTHER || entry.permissions > 7 ||
            entry.tag < last || (entry.tag == last && !(entry.tag & ACL_NAMED)))
            return -EINVAL;
        seen |= last = entry.tag;
    }
    if (seen && ((seen & needed) != needed || (seen & ACL_NAMED && !(seen & ACL_MASK))))
        return -EINVAL;
    return (int)acl_count(size);
}

bool acl_is_trivial(size_t size)
{
    return acl_count(size) == 3;
}

/* The entry for the owner (0), the group class (1) or others (2): the mask precedes the last. */
static size_t class_index(size_t size, unsigned class)
{
    return class ? acl_count(size) - 3 + class : 0;
}

uint32_t acl_mode(const void *acl, size_t size)
{
    uint32_t mode = 0;
    for (unsigned class = 0; class < 3; class ++)
        mode = mode << 3 | acl_entry_at(acl, class_index(size, class)).permissions;
    return mode;
}

void acl_set_mode(void *acl, size_t size, uint32_t mode)
{
    for (unsigned class = 0; class < 3; class ++) {
        struct acl_entry entry = acl_entry_at(acl, class_index(size, class));
        entry.permissions = mode >> (6 - 3 * class) & 7;
        acl_entry_put(acl, class_index(size, class), entry);
    }
}

bool acl_allows(const void *acl, size_t size, uint32_t group, const struct acl_stranger *who,
                unsigned wanted)
{
    const uint32_t mode = acl_mode(acl, size);
    const bool unmasked = !(wanted & ~(mode >> 3));
    bool in_a_group = false;

    for (size_t i = 0; i < acl_count(size); i++) {
        const struct acl_entry entry = acl_entry_at(acl, i);
        const uint32_t id = entry.tag == ACL_GROUP_OBJ ? group : entry.id;
        const bool grants = !(wanted & ~(unsigned)entry.permissions);
        if (entry.tag == ACL_USER && id == who->uid)
            return grants && unmasked;
        if (entry.tag & (ACL_GROUP_OBJ | ACL_GROUP) && who->is_in(who->context, id)) {
            if (grants)
                return unmasked;
            in_a_group = true;
        }
    }
    return !in_a_group && !(wanted & ~mode);
}
