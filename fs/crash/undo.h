/*
 * Performing an operation, and adding the records that can undo it.
 * Context: between log_begin() and log_end(). An operation that fails may be tried again.
 */
#pragma once

#include "fs/crash/log.h"

/* For the kinds up to OPERATION_RENAME. */
int undo_log_names(struct crash *log, const struct operation *operation);

/* For the other kinds. */
int undo_log_inode(struct crash *log, struct operation *operation);
