/* What the readers of tar archives, zip archives and directories share: see step.h. */
#pragma once

#include "fs/archive/load/extractor.h"
#include "fs/archive/progress.h"
#include "fs/archive/sink.h"

struct reader {
    struct extractor *extractor; /* takes the steps; if NULL, sink does */
    const struct sink *sink;
    struct fs_usage limits; /* the destination's size, nr_inodes and mem bound what is read */
    struct progress_meter progress;
    const char *source, *path; /* for messages; path is the current member's, or NULL */
    struct error *error;
    bool explained; /* error holds the cause of the failure */
};

/* Each of these sends one step. path is borrowed as reader->path, and target may be NULL. */
int reader_begin(struct reader *reader, enum step_kind kind, const char *path, const char *target,
                 const struct member *member);
int reader_data(struct reader *reader, const char *bytes, size_t length, uint64_t offset);
int reader_xattr(struct reader *reader, const char *name, const char *value, size_t size);
int reader_end(struct reader *reader);

/* Gives reason as the cause of the failure rc, unless a cause has been given. Returns rc. */
int reader_refuse(struct reader *reader, int rc, const char *reason);

/* As reader_refuse(), with the usual words for rc. Does nothing if rc is 0. */
int reader_fail(struct reader *reader, int rc);
