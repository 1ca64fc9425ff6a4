/* The operations that a mount's log holds, oldest first, and the words for them. */
#pragma once

#include <glib.h>

#include "base/cleanup.h"
#include "fs/control/client.h"
#include "fs/crash/event.h"

struct step {
    struct event event;
    const char *path;   /* from the mount's root; empty for a file without a name */
    const char *target; /* of a rename or an exchange; otherwise empty */
};

/* All zero is empty. */
struct timeline {
    struct trace_header header;
    struct step *steps;
    size_t count;
    const char *refused_path; /* see header.refusal; a rename's is its destination */
    GString *bytes;           /* which the paths point into */
    GHashTable *namings; /* an inode's number -> a GPtrArray of the steps that gave it a name */
};

int timeline_fetch(struct timeline *timeline, struct control *control, struct error *error);
void timeline_clear(struct timeline *timeline);

/* The first step that has this record or a later one. It is the end of the array if none has. */
const struct step *timeline_find(const struct timeline *timeline, uint64_t number);

static inline const struct step *timeline_end(const struct timeline *timeline)
{
    return timeline->steps + timeline->count;
}

/* The last step before until that gave the inode a name, or NULL. */
const struct step *timeline_naming(const struct timeline *timeline, uint64_t ino,
                                   const struct step *until);

/* The path that the step's subject has by the time of until. */
const char *timeline_path(const struct timeline *timeline, const struct step *step,
                          const struct step *until);

static inline bool step_is_contents(const struct step *step)
{
    return step->event.kind <= EVENT_RESIZE;
}

static inline bool step_is_names(const struct step *step)
{
    return step->event.kind >= EVENT_CREATE && step->event.kind <= EVENT_EXCHANGE;
}

static inline bool step_is_point(const struct step *step)
{
    return step->event.kind >= EVENT_FSYNC;
}

/* Whether the step is a change that a program asked for, and not a crash point or a side effect. */
static inline bool step_is_change(const struct step *step)
{
    return !step_is_point(step) && step->event.kind != EVENT_TIMES;
}

/* Whether a crash just before the record with that number is sure to keep the change. */
static inline bool step_is_durable(const struct step *step, uint64_t number)
{
    return step->event.durable_at && step->event.durable_at <= number;
}

/* All the words below are safe for a terminal, and for g_free(). */

struct quoted step_quote(const char *path);

/* Such as "the rename of 'a' to 'b'" or "the fsync of 'a'". */
char *step_noun(const struct step *step);

/* What an fsync must be given to make the change durable: "'a'" or "the directory 'd'". */
char *step_sync_target(const struct step *step);

/* Such as "gzip[12]", or empty. */
char *author_name(const struct author *author);

static inline const char *plural(uint64_t count)
{
    return count == 1 ? "" : "s";
}
