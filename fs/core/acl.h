/* POSIX ACLs in the kernel's binary form, and how they go with a file's mode. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Returns the number of entries, or -EINVAL. The rest take a valid ACL that has some. */
int acl_check(const void *acl, size_t size);

/* Whether it says no more than a mode does. */
bool acl_is_trivial(size_t size);

/* The nine permission bits that it implies. */
uint32_t acl_mode(const void *acl, size_t size);

/* Rewrites the three entries that stand for them. */
void acl_set_mode(void *acl, size_t size, uint32_t mode);

/* Somebody who is not the file's owner. */
struct acl_stranger {
    uint32_t uid;
    bool (*is_in)(void *context, uint32_t gid);
    void *context;
};

/* Whether it lets the stranger write a file of the given group. */
bool acl_lets_write(const void *acl, size_t size, uint32_t group, const struct acl_stranger *who);
