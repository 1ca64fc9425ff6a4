/*
 * For crashtest: records a run, and then crashes it at any of its points, again and again.
 *
 * A recording keeps its durable records too. When it ends, the live tree becomes the private
 * source of every state, and the log no longer follows the mount.
 */
#pragma once

#include "base/array.h"
#include "fs/core/fs.h"

struct crash;
struct invalidator;

/*
 * Makes everything durable and starts the recording. The command's standard output is a file
 * without a name that the kernel knows: every write to it appends, and each point notes its size.
 * Returns -EBUSY if there has been a recording.
 */
int replay_record(struct crash *crash, uint64_t output_ino);

/* Whether the inode is the command's standard output, which no fault rule may touch. */
bool replay_is_output(struct crash *crash, const struct inode *inode);

struct replay_summary {
    uint64_t points;  /* that can be replayed; the last is the end of the run */
    uint64_t dropped; /* earlier ones, which the log's bounds have pushed out */
};

enum replay_outcome {
    REPLAY_PUBLISHED, /* the mount holds a state to check */
    REPLAY_SEEN,      /* an equal state has been checked, and the mount is as it was */
    REPLAY_SMALLEST,  /* the mount holds the failing state that loses least */
};

struct replay_state {
    uint64_t outcome; /* enum replay_outcome */
    uint64_t output;  /* how much the command had written by then */
};

/* What the check said of the last state that was published. */
enum replay_verdict {
    VERDICT_PASSED,
    VERDICT_FAILED,
};

/* These four have the context of crash_cut(), and return -EINVAL if called out of order. */

/* Ends the recording. The mount keeps its contents, in new inodes. */
int replay_begin(struct crash *crash, const struct invalidator *invalidator,
                 struct replay_summary *out);

/* In place of a point: the tree as it was when the recording began, if no record was dropped. */
#define REPLAY_START UINT64_MAX

/*
 * Publishes a crash at that point, unless an equal state has been and again is false. The state
 * counts as passed until replay_shrink() hears otherwise. See crash_cut().
 */
int replay_visit(struct crash *crash, uint64_t point, const uint64_t *seed, bool again,
                 const struct invalidator *invalidator, struct replay_state *out);

/*
 * Call this when a visited state has failed, and then with the verdict on each state that it
 * publishes, until it answers REPLAY_SMALLEST. With last, it gives that answer at once.
 * It may be called again afterwards, and then publishes the same state.
 */
int replay_shrink(struct crash *crash, enum replay_verdict verdict, bool last,
                  const struct invalidator *invalidator, struct replay_state *out);

/* After REPLAY_SMALLEST, publishes what choice_impose_order() makes of that state. */
int replay_order(struct crash *crash, bool longest, const struct invalidator *invalidator,
                 struct replay_state *out);

/* Appends a struct event_loss for each record that the last state loses, oldest first. */
int replay_describe(struct crash *crash, struct array *bytes);

/* Context: the log's lock. The tree that the recording led up to, or NULL until it has ended. */
struct inode *replay_source(const struct crash *crash);

/* For crash_free(). */
void replay_free(struct crash *crash);
