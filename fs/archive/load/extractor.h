/* Applies the steps of a load to a filesystem, under tar's rules. It trusts none of them. */
#pragma once

#include "base/error.h"
#include "base/map.h"
#include "fs/archive/identity.h"
#include "fs/archive/load/dedup.h"
#include "fs/archive/load/place.h"
#include "fs/archive/load/step.h"

/* The caller sets the first four, and zeroes the rest. */
struct extractor {
    struct fs *fs;
    struct inode *top;
    const char *source; /* for messages */
    struct error *error;

    struct identity identity;
    struct dedup *dedup;
    struct map postponed;  /* by directory: the times and default ACL that it gets at the end */
    uint64_t default_acls; /* the bytes of those ACLs, which are not yet charged to size= */
    uint64_t size;         /* the limit on them */
    bool skipped;          /* a member was left out, so links to it may find nothing */

    /* The current member. */
    struct place place;
    struct member member;
    struct inode *inode; /* held; NULL if the member is left out */
    bool unsettled;      /* inode has yet to get member's attributes */
};

/* This and extractor_close() explain their own failures in error. */
int extractor_open(struct extractor *extractor);

/*
 * name ends in a NUL, and so do the bytes of STEP_CREATE and STEP_LINK. The caller explains a
 * failure, with extractor_fail().
 */
int extractor_apply(struct extractor *extractor, const struct step *step, const char *name,
                    const char *bytes);

/* If rc is 0, gives directories their times and default ACLs. Returns the load's result. */
int extractor_close(struct extractor *extractor, int rc);

/* Explains the failure rc at the current member. Returns rc. */
int extractor_fail(struct extractor *extractor, int rc);

/* Words a load's failure at path, or of the whole source if path is NULL or empty. */
void extractor_explain(struct error *error, const char *source, const char *path,
                       const char *reason);
