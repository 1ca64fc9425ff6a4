#include "fs/core/acl.h"

#include <endian.h>
#include <errno.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <string.h>

typedef struct posix_acl_xattr_header header_t;
typedef struct posix_acl_xattr_entry entry_t;

static size_t count_of(size_t size)
{
    return (size - sizeof(header_t)) / sizeof(entry_t);
}

static size_t offset_of(size_t index)
{
    return sizeof(header_t) + index * sizeof(entry_t);
}

static entry_t entry_at(const void *acl, size_t index)
{
    entry_t entry;
    memcpy(&entry, (const char *)acl + offset_of(index), sizeof entry);
    return entry;
}

/* The tags are bits, in the order that their entries must come in. */
int acl_check(const void *acl, size_t size)
{
    header_t header;
    if (size < sizeof header || offset_of(count_of(size)) != size)
        return -EINVAL;
    memcpy(&header, acl, sizeof header);
    if (le32toh(header.a_version) != POSIX_ACL_XATTR_VERSION)
        return -EINVAL;

    const unsigned named = ACL_USER | ACL_GROUP;
    const unsigned needed = ACL_USER_OBJ | ACL_GROUP_OBJ | ACL_OTHER;
    unsigned seen = 0;
    unsigned last = 0;
    for (size_t i = 0; i < count_of(size); i++) {
        const entry_t entry = entry_at(acl, i);
        const unsigned tag = le16toh(entry.e_tag);
        if (__builtin_popcount(tag) != 1 || tag > ACL_OTHER || le16toh(entry.e_perm) > 7 ||
            tag < last || (tag == last && !(tag & named)))
            return -EINVAL;
        seen |= last = tag;
    }
    if (seen && ((seen & needed) != needed || (seen & named && !(seen & ACL_MASK))))
        return -EINVAL;
    return (int)count_of(size);
}

bool acl_is_trivial(size_t size)
{
    return count_of(size) == 3;
}

/* The entry for the owner (0), the group class (1) or others (2): the mask precedes the last. */
static size_t class_index(size_t size, unsigned class)
{
    return class ? count_of(size) - 3 + class : 0;
}

uint32_t acl_mode(const void *acl, size_t size)
{
    uint32_t mode = 0;
    for (unsigned class = 0; class < 3; class ++)
        mode = mode << 3 | le16toh(entry_at(acl, class_index(size, class)).e_perm);
    return mode;
}

void acl_set_mode(void *acl, size_t size, uint32_t mode)
{
    for (unsigned class = 0; class < 3; class ++) {
        entry_t entry = entry_at(acl, class_index(size, class));
        entry.e_perm = htole16(mode >> (6 - 3 * class) & 7);
        memcpy((char *)acl + offset_of(class_index(size, class)), &entry, sizeof entry);
    }
}

bool acl_lets_write(const void *acl, size_t size, uint32_t group, const struct acl_stranger *who)
{
    const uint32_t mode = acl_mode(acl, size);
    const bool unmasked = mode >> 3 & ACL_WRITE;
    bool in_a_group = false;

    for (size_t i = 0; i < count_of(size); i++) {
        const entry_t entry = entry_at(acl, i);
        const unsigned tag = le16toh(entry.e_tag);
        const uint32_t id = tag == ACL_GROUP_OBJ ? group : le32toh(entry.e_id);
        const bool writes = le16toh(entry.e_perm) & ACL_WRITE;
        if (tag == ACL_USER && id == who->uid)
            return writes && unmasked;
        if (tag & (ACL_GROUP_OBJ | ACL_GROUP) && who->is_in(who->context, id)) {
            if (writes)
                return unmasked;
            in_a_group = true;
        }
    }
    return !in_a_group && mode & ACL_WRITE;
}
