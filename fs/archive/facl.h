/* POSIX ACLs in the kernel's binary form: a version, then entries. */
#pragma once

#include <linux/posix_acl.h>

#include "fs/archive/buffer.h"
#include "fs/archive/identity.h"

struct facl_entry {
    uint16_t tag; /* ACL_USER_OBJ and so on */
    uint16_t permissions;
    uint32_t id; /* for ACL_USER and ACL_GROUP */
};

/* Appends an entry; an empty acl gets its version first. */
void facl_add(struct buffer *acl, struct facl_entry entry);

/*
 * Makes the empty out a copy of acl that the kernel would accept from identity: in order, and
 * without repeats or ids that are not mapped. Returns -EINVAL if it is no ACL, or -ENOMEM.
 */
int facl_admit(const void *acl, size_t size, const struct identity *identity, struct buffer *out);

/* Appends the text that tar uses, with numeric ids. */
void facl_format(const void *acl, size_t size, struct buffer *text);
