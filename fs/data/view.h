/* A pinned range of a file, as pointers to its pages, for a reader that needs no copy. */
#pragma once

#include <sys/uio.h>

#include "fs/data/contents.h"

#define DATA_VIEW_MAX ((size_t)1 << 20)
#define VIEW_BLOCKS (DATA_VIEW_MAX / BLOCK_BYTES + 1)
#define VIEW_PARTS (VIEW_BLOCKS * (BLOCK_PAGES + 1))

struct data_view {
    size_t length; /* short at the end of the file */
    bool holes;    /* some of it is in pages that were never written */
    unsigned pinned, count;
    struct block *pins[VIEW_BLOCKS];
    struct iovec parts[VIEW_PARTS];
};

/*
 * Context: a reference to the file, and no lock. length is at most DATA_VIEW_MAX.
 * Returns false if it met a writer or a cold block.
 */
bool view_try_pin(struct store *store, const struct data *data, uint64_t offset, size_t length,
                  struct data_view *view);

/* Context: the file's lock. Answers -EWOULDWAIT, with progress->cold held, if a block is cold; and
 * with only progress->on_base set if the file has no block for some bytes of its origin. */
int view_pin(struct store *store, const struct data *data, uint64_t offset, size_t length,
             struct data_view *view, struct progress *progress);

/* Writers to the range wait for this call, so the caller must not block before it. */
void view_unpin(struct data_view *view);

void view_copy(const struct data_view *view, char *out);
