/* Recounts everything that a filesystem keeps a count of. */
#pragma once

#include "base/error.h"
#include "fs/core/fs.h"

/*
 * Context: no operation in progress, and no reference held but those lent by export.h.
 * Returns 0, -EUCLEAN with the first thing that is wrong, or -ENOMEM.
 */
int check_fs(struct fs *fs, struct error *error);
