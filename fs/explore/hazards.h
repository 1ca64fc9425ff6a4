/*
 * The verdict without a check: where a crash can destroy data that was durable before the command.
 * It is read off the timeline, so it covers every moment and every state that the model allows.
 */
#pragma once

#include "fs/explore/report.h"

enum hazard_kind {
    HAZARD_RENAME,   /* a file is renamed over the data */
    HAZARD_TRUNCATE, /* the data's file is emptied and written again */
    HAZARD_RECREATE, /* it is removed, and at once made again */
    HAZARD_REMOVE,   /* it is removed after something was written in its place */
};

/* A place where the command gives up old data for new. */
struct hazard {
    enum hazard_kind kind;
    const struct step *step; /* that destroys the data */
    const char *path;        /* of the data, before the command */
    const char *successor;   /* the path of what takes its place, after the command */
    bool unread;             /* the command never read the data */

    /* The changes that are not yet durable at step, or NULL. With neither, it is safe. */
    const struct step *contents, *name;
};

/* Returns a GArray of hazards, oldest first. Their pointers lead into the timeline. */
GArray *hazards_find(const struct timeline *timeline);

static inline bool hazard_is_safe(const struct hazard *hazard)
{
    return !hazard->contents && !hazard->name;
}

/* Whether a file is rewritten from scratch, so that it does no harm if the bytes are the same. */
static inline bool hazard_may_regenerate(const struct hazard *hazard)
{
    return hazard->unread && (hazard->kind == HAZARD_TRUNCATE || hazard->kind == HAZARD_RECREATE);
}

/* Adds a finding for a hazard that is not safe. */
void hazard_report(const struct hazard *hazard, const struct timeline *timeline,
                   struct report *report);
