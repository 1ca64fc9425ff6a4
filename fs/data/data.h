/*
 * A file's bytes: sparse, and made of blocks that files share.
 *
 * Every function needs the file's lock, which is the caller's. Those that take a struct progress
 * may answer -EWOULDWAIT: call cold_wait() with no lock held, and then try again.
 * Bytes past the end of the file are always zero. view.h has the ways to read.
 */
#pragma once

#include "fs/data/contents.h"
#include "fs/data/cost.h"

#define DATA_SIZE_MAX ((uint64_t)INT64_MAX)

/* Continues from progress->done. At the limit it stores every page that still fits. */
int data_write(struct store *store, struct data *data, const char *bytes, uint64_t length,
               uint64_t offset, struct progress *progress);

/* Unless it grows the file, this also drops what was reserved past the end. */
int data_truncate(struct store *store, struct data *data, uint64_t size, struct progress *progress);

/* Zeroes [start, end). The pages inside become holes, which stay reserved if keep_reserved. */
int data_erase(struct store *store, struct data *data, uint64_t start, uint64_t end,
               bool keep_reserved, struct progress *progress);

/* What writing all of [start, end) would take. */
struct data_cost data_cost(const struct data *data, uint64_t start, uint64_t end);

/* Not under a budget. Charges and unshares [start, end), so that writing there cannot fail. */
int data_reserve(struct store *store, struct data *data, uint64_t start, uint64_t end,
                 struct progress *progress);

/* Makes the size at least size. */
void data_extend(struct data *data, uint64_t size);

struct data_range {
    struct data *data;
    uint64_t offset;
};

/* The ranges do not overlap, and from's lies inside its file. Continues from progress->done. */
int data_copy(struct store *store, struct data_range from, struct data_range to, uint64_t length,
              struct progress *progress);

/* Makes to, which is empty, share all of from's blocks. On failure the caller clears it. */
int data_share(struct store *store, const struct data *from, struct data *to, uint64_t overdraft);

/* Counts a private copy's blocks as a snapshot's. Only data_clear() may change it afterwards. */
void data_enter_snapshot(struct store *store, struct data *data);

void data_clear(struct store *store, struct data *data);

/* The first offset in [offset, end) that is in a written page, or that is not; else end. */
uint64_t data_next_written(const struct data *data, uint64_t offset, uint64_t end);
uint64_t data_next_hole(const struct data *data, uint64_t offset, uint64_t end);

/* Context: nobody else knows data, which has no block. Takes over the reference, and its size. */
void data_set_origin(struct data *data, struct origin *origin);

/* Context: nobody else knows data. The bytes that only its origin has become zeros. */
void data_forget_origin(struct store *store, struct data *data);

/* How many of length bytes from offset on only the origin has, without a gap. */
size_t data_in_origin(const struct data *data, uint64_t offset, size_t length);

/* Whether it is exactly its origin, and whether any of its bytes are still only there. */
bool data_is_all_origin(const struct data *data);
bool data_needs_origin(const struct data *data);
