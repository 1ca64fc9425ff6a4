/* The header block of a tar archive. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define PAX_BLOCK ((size_t)512)

/* A run of data in GNU tar's old sparse map. */
struct ustar_extent {
    char offset[12], length[12];
};

struct ustar {
    char name[100], mode[8], uid[8], gid[8], size[12], mtime[12], checksum[8], type, link[100];
    char magic[6], version[2], uname[32], gname[32], major[8], minor[8];
    union {
        struct {
            char prefix[155], unused[12];
        };
        struct {
            char atime[12], unused[29];
            struct ustar_extent extents[4];
            char continues, real_size[12], padding[17];
        } gnu;
    };
};
_Static_assert(sizeof(struct ustar) == PAX_BLOCK, "a header is one block");

/* Returns false, and stores zero, if the field is too narrow. */
bool ustar_put_number(char *field, size_t width, uint64_t value);

/* Reads octal, or GNU tar's base 256. A negative number comes as its two's complement. */
uint64_t ustar_number(const char *field, size_t width);

/* Adds the magic and the checksum. */
void ustar_seal(struct ustar *header);
bool ustar_is_sealed(const struct ustar *header);
