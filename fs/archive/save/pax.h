/* Writing the pax interchange format, with GNU tar's records for holes, xattrs and ACLs. */
#pragma once

#include <sys/stat.h>

#include "base/array.h"
#include "fs/archive/save/output.h"
#include "fs/archive/ustar.h"

/* Starts zeroed; the caller sets output up. */
struct pax {
    struct output output;
    struct array records; /* for the next header */
    struct array scratch;
};

struct pax_member {
    const char *path;
    const struct stat *attributes;
    const char *link; /* a symlink's target, or the earlier name of a hard link; or NULL */
    bool hard_link;
    bool sparse;     /* the body is a map of extents, padded to a block, and then their data */
    uint64_t stored; /* the body's length */
};

/* Adds an extended attribute or an ACL to the next header. */
void pax_add_xattr(struct pax *pax, const char *name, const void *value, size_t size);

/* The body follows, and then padding to PAX_BLOCK. */
int pax_write_header(struct pax *pax, const struct pax_member *member);

int pax_write_end(struct pax *pax);

void pax_free(struct pax *pax);
