/* Writing the pax interchange format, with GNU tar's records for holes, xattrs and ACLs. */
#pragma once

#include <sys/stat.h>

#include "base/array.h"
#include "fs/archive/save/output.h"

#define PAX_BLOCK ((size_t)512)

struct ustar {
    char name[100], mode[8], uid[8], gid[8], size[12], mtime[12], checksum[8], type, link[100];
    char magic[6], version[2], uname[32], gname[32], major[8], minor[8], prefix[155], unused[12];
};
_Static_assert(sizeof(struct ustar) == PAX_BLOCK, "a header is one block");

/* The header that goes before size bytes of records. */
struct ustar pax_extended_header(size_t size);

/* The caller sets output and zeroes the rest. */
struct pax {
    struct output *output;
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

/* Leaves output to the caller. */
void pax_free(struct pax *pax);
