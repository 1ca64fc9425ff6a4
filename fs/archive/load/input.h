/* An archive's bytes from a file or a pipe, decompressed if need be. */
#pragma once

#include <sys/types.h>

#include "base/array.h"
#include "fs/archive/progress.h"

#define PADDING_MAX (64 << 20) /* the most zeros that are skipped between streams or archives */

struct input;

/* Reads the first bytes, to see what fd holds. size is the mount's, and bounds a decompressor. */
int input_new(int fd, uint64_t size, struct progress_meter *progress, struct input **out);

bool input_is_compressed(const struct input *input);

/* For input that is neither tar nor zip: what its first bytes suggest, in words. */
const char *input_diagnosis(const struct input *input);

/*
 * Points *bytes at up to most bytes, valid until the next call. Returns how many; 0 at the end.
 * Compressed data gives -ENODATA if it stops short, -EBADMSG if it is damaged, -EILSEQ if
 * something else follows its end, and -ENOBUFS if its window takes too much memory.
 */
ssize_t input_read(struct input *input, uint64_t most, const char **bytes);

/* Appends exactly size bytes, or skips them if to is NULL. Returns -ENODATA if there are fewer. */
int input_append(struct input *input, uint64_t size, struct array *to);

/* Skips the rest, so that a compressor's checksum is still checked. */
int input_drain(struct input *input);

/*
 * Returns a descriptor that can seek, owned by input. A pipe's contents are gathered in memory, or
 * -EFBIG if they exceed limit. Returns -ENOEXEC if the input is compressed, or more than one tar
 * block of it has been read.
 */
int input_seekable(struct input *input, uint64_t limit);

void input_free(struct input *input);
