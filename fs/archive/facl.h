/* POSIX ACLs as archives carry them: as text, and from machines with other users. */
#pragma once

#include "base/array.h"
#include "fs/archive/identity.h"

/*
 * Makes the empty out a copy of acl that the kernel would accept from identity: in order, and
 * without repeats or ids that are not mapped. Returns -EINVAL if it is no ACL, or -ENOMEM.
 */
int facl_admit(const void *acl, size_t size, const struct identity *identity, struct array *out);

/* Makes the empty acl from the text that tar uses, which it cuts up. Fails as facl_admit(). */
int facl_parse(char *text, struct array *acl);

/* Appends the text that tar uses, with numeric ids. */
void facl_format(const void *acl, size_t size, struct array *text);
