/* What the libFuzzer targets share. scripts/fuzz builds and runs them. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/error.h"
#include "fs/core/fs.h"

/* Each target defines this. A finding ends the process. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* A small filesystem, so that inputs reach its limits. */
struct fs *fuzz_new_fs(void);

/* Recounts the filesystem, and frees it. Nothing may be wrong, or left. */
void fuzz_free_fs(struct fs *fs);

/* A failure must be explained, in text that cannot drive a terminal. */
void fuzz_check_message(const struct error *error);

/* Loads an archive. If that works, the tree must save, and the save must load. */
void fuzz_load(const void *archive, size_t size);
