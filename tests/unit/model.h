/* Two files, and the flat arrays that they must equal whatever is done to them. */
#pragma once

#include "tests/unit/rig.h"

#define MODEL_BYTES (5 * BLOCK)

struct model_file {
    struct inode *inode;
    uint64_t size;
    char bytes[MODEL_BYTES];
};

struct model {
    struct fs *fs;
    bool tight; /* ENOSPC is an answer to expect */
    struct model_file files[2];
    unsigned stored, refused; /* changes so far */
    char scratch[MODEL_BYTES + 1];
};

/* Takes over a reference to each of two empty files, which nobody else changes. */
struct model *model_new(struct fs *fs, struct inode *first, struct inode *second, bool tight);

/* Makes one random change to a file and to its array, and compares some of the two. */
void model_step(struct model *model, GRand *rand);

/* Compares everything, and drops the references. */
void model_free(struct model *model);
