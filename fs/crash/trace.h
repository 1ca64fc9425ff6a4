/* The log as a list of events, for the client to put into words. */
#pragma once

#include "base/array.h"
#include "dcache/name.h"
#include "fs/core/fs.h"
#include "fs/crash/event.h"

struct crash;

/*
 * Context: no lock. Call this before each attempt at a request, so that a recording knows who makes
 * it. read is the inode that it reads, or NULL.
 */
void trace_request(struct crash *crash, uint32_t thread, const struct inode *read);

/* Context: likewise. That request gets an injected error, for the inode or else the name in it. */
void trace_refusal(struct crash *crash, uint32_t op, const struct inode *inode, struct name name);

/* Context: outside fs_enter(), and no lock. Appends the trace to an array of bytes. */
int trace_export(struct crash *crash, struct array *bytes);
