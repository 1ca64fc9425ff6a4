/* POSIX ACLs in the kernel's binary form: a version, then entries. */
#pragma once

#include <linux/posix_acl.h>

#include "fs/archive/buffer.h"
#include "fs/archive/load/identity.h"

/*
 * Makes the empty out a copy of acl that the kernel would accept from identity: in order, and
 * without repeats or ids that are not mapped. Returns -EINVAL if it is no ACL, or -ENOMEM.
 */
int facl_admit(const void *acl, size_t size, const struct identity *identity, struct buffer *out);

/* Makes the empty acl from the text that tar uses, which it cuts up. Returns 0 or -EINVAL. */
int facl_parse(char *text, struct buffer *acl);

/* Appends the text that tar uses, with numeric ids. */
void facl_format(const void *acl, size_t size, struct buffer *text);
