/* What has changed in a tree since a snapshot, by path. */
#pragma once

#include "fs/core/fs.h"
#include "fs/snapshot/actor.h"

#define DIFF_BYTES_MAX ((size_t)256 << 20)

/*
 * Context: a freeze. Fills coded, which is empty, with the bytes of a path_list: paths from top, in
 * no order, tagged 'A', 'M' or 'D'. Returns -E2BIG if they would expand to over DIFF_BYTES_MAX.
 */
int diff_trees(struct fs *fs, struct inode *top, struct inode *saved, struct actor *actor,
               struct array *coded);

/* Decodes what diff_trees() gave. Appends to changes each tag, whole path and NUL. */
int diff_expand(const char *coded, size_t size, struct array *changes);

/* Appends to order a pointer to each of diff_expand()'s changes, sorted by path. */
int diff_sort(const struct array *changes, struct array *order);
