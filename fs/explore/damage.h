/* Judging the tree that a run with a fault has left, against the setup's and a clean run's. */
#pragma once

#include "fs/explore/manifest.h"
#include "fs/explore/report.h"

struct baseline {
    GHashTable *before, *after; /* the manifests of the setup and of the first clean run */
    GHashTable *unsteady;       /* the paths in which clean runs differ from each other */
    bool names_vary;            /* some of those exist after only some clean runs */
    GHashTable *successors;     /* a path that a clean run removes -> what takes its place */
    GHashTable *regenerated;    /* the paths that a clean run rewrites unread with the same bytes */
};

/* Context: before and after are set. timeline is the first clean run's. */
void baseline_begin(struct baseline *baseline, const struct timeline *timeline);
void baseline_clear(struct baseline *baseline);

/* Notes where another clean run's tree differs from the first's. */
void baseline_add(struct baseline *baseline, GHashTable *tree);

/* Adds a remark for each path in which the tree differs from a clean run's. */
void damage_find_differences(const struct baseline *baseline, GHashTable *tree, GPtrArray *remarks);

/*
 * Adds a remark for each of the setup's files that the run has destroyed. timeline is that run's.
 */
void damage_find_losses(const struct baseline *baseline, GHashTable *tree,
                        const struct timeline *timeline, GPtrArray *remarks);
