/*
 * Feeds a tar archive to libarchive one member at a time, keeping back the pax records that some
 * version of it misreads or refuses:
 *
 *   xattrs        3.6 takes 1 MiB a member; 3.8 takes names of 128 bytes
 *   ACLs          ids stop at 2^31; from 3.7.5 on an ACL wipes out the mode
 *   paths         stop at 1 MiB
 *   sparse sizes  3.8 stops at 2^60
 *   early times   -0.5 is read as 0.5
 *
 * It also finds the end, which libarchive cannot tell from a cut or from damage, and refuses
 * headers that would take more memory than their member is worth.
 */
#pragma once

#include "base/array.h"
#include "fs/archive/load/input.h"

struct record {
    const char *key;
    char *value; /* followed by a NUL */
    size_t size;
};

/* The caller sets input and size, and zeroes the rest. */
struct tarfeed {
    struct input *input;
    uint64_t size;      /* the mount's, which bounds a member's xattrs and its sparse map */
    const char *excess; /* after -EMSGSIZE, what was too large */
    const char *bytes;  /* read from input, and not yet used */
    size_t left;
    uint64_t fed, body; /* given to libarchive; still to come of this member */
    bool begun, padded; /* a header has been met; a block of zeros has */
    bool headers_due;
    bool in_map, old_map; /* what libarchive reads now is a sparse map; in GNU tar's old format */
    uint64_t map_numbers; /* how many it has been given, at two for each run of data */
    struct array headers; /* this member's, as libarchive gets them */
    struct array global, local; /* the records among those */
    struct array text;          /* of the member's extended header */
    struct array withheld;      /* struct record, pointing into text */
};

/*
 * Reads the next member's headers. Returns 1, or 0 at the end. Fails as input_read() does, or with
 * -ENOEXEC if the input does not begin as a tar archive, -EPROTONOSUPPORT for a sparse member
 * that libarchive would misread, or -EMSGSIZE.
 */
int tarfeed_next(struct tarfeed *feed);

/* As input_read(), and never past the member's end. May also fail with -EMSGSIZE. */
ssize_t tarfeed_read(struct tarfeed *feed, const char **bytes);

/* libarchive has read the member's headers, so the rest is data and no sparse map. */
void tarfeed_begin_data(struct tarfeed *feed);

/* The member's withheld record of that number, or NULL after the last. */
const struct record *tarfeed_record(const struct tarfeed *feed, size_t index);

void tarfeed_free(struct tarfeed *feed);
