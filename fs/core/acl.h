/* POSIX ACLs in the kernel's binary form, and how they go with a file's mode. */
#pragma once

#include <linux/posix_acl.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define ACL_NAMED (ACL_USER | ACL_GROUP) /* the tags that come with an id */

struct acl_entry {
    uint16_t tag, permissions;
    uint32_t id;
};

/* How many entries fit in size bytes, and how many bytes count entries take. */
size_t acl_count(size_t size);
size_t acl_size(size_t count);

struct acl_entry acl_entry_at(const void *acl, size_t index);

/* Also writes the version in front. */
void acl_entry_put(void *acl, size_t index, struct acl_entry entry);

/* Returns the number of entries, or -EINVAL. The rest take a valid ACL that has some. */
int acl_check(const void *acl, size_t size);

/* Whether it says no more than a mode does. */
bool acl_is_trivial(size_t size);

/* The nine permission bits that it implies. */
uint32_t acl_mode(const void *acl, size_t size);

/* Sets the entries for the owner, the group class and others from the mode. */
void acl_set_mode(void *acl, size_t size, uint32_t mode);

/* Somebody who is not the file's owner. */
struct acl_stranger {
    uint32_t uid;
    bool (*is_in)(void *context, uint32_t gid);
    void *context;
};

/* Whether it gives the stranger all of wanted (R_OK, W_OK, X_OK) on a file of the given group. */
bool acl_allows(const void *acl, size_t size, uint32_t group, const struct acl_stranger *who,
                unsigned wanted);
