/* POSIX ACLs as archives carry them: as text, and from machines with other users. */
#pragma once

#include "base/array.h"
#include "fs/archive/identity.h"

/*
 * Fills out, which is empty, with acl as the kernel would accept it from identity: sorted, and
 * without repeats or ids that are not mapped. Returns -EINVAL if it is no ACL, or -ENOMEM.
 */
int facl_admit(const void *acl, size_t size, const struct identity *identity, struct array *out);

/* Fills acl, which is empty, from tar's text form. Overwrites text. Fails as facl_admit(). */
int facl_parse(char *text, struct array *acl);

/* Appends the text that tar uses, with numeric ids. */
void facl_format(const void *acl, size_t size, struct array *text);
