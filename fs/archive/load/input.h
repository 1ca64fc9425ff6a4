/* An archive's bytes from a file or a pipe, decompressed if need be. */
#pragma once

#include <sys/types.h>

#include "fs/archive/progress.h"

#define PADDING_MAX (64 << 20) /* zeros that are passed over */

struct input;

/* Reads the first bytes, to see what fd holds. size is the mount's, and bounds a decompressor. */
int input_new(int fd, uint64_t size, struct progress_meter *progress, struct input **out);

bool input_is_compressed(const struct input *input);

/* Why input that is neither tar nor zip cannot be loaded, if its first bytes tell; or NULL. */
const char *input_diagnosis(const struct input *input);

/*
 * Points *bytes at the next bytes, valid until the next call, and returns how many; 0 at the end.
 * Compressed data gives -ENODATA if it stops short, -EBADMSG if it is damaged, -EILSEQ if
 * something else follows its end, and -ENOBUFS if its window takes too much memory.
 */
ssize_t input_read(struct input *input, const char **bytes);

/*
 * After at most one input_read(): returns a descriptor that can seek, owned by input. A pipe's
 * contents are gathered in memory, or -EFBIG if they exceed limit.
 */
int input_seekable(struct input *input, uint64_t limit);

/* input may be NULL. */
void input_free(struct input *input);
