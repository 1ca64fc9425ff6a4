/*
 * The errand that finds a way to a request's file, and has a helper look it up (lookup_helper.h).
 *
 * It tries the file's paths in the daemon's mount namespace, the caller's descriptors, and the
 * paths on a mount of its own (private_mount.h). After an ACL it goes on to an alias (alias.h) and
 * to anybody's descriptors, or has a directory's name expired. The errand lasts for as long as its
 * helper serves the session's desk.
 */
#pragma once

#include "base/thread.h"
#include "fs/fuse/errand.h"
#include "fs/fuse/request.h"

/* The lookup may need a directory's lock whose holder waits for the caller. */
#define LOOKUP_PATIENCE_NS (UINT64_C(10) * NSEC_PER_SEC)

/* Context: as for own_mount_find(). Returns whether the mount's device is known. */
bool lookup_errand_find_mount(struct session *session);

bool lookup_errand_may_succeed(const struct session *session);

/* A worker may call this: it neither searches the tree for the paths nor waits for a search. */
void lookup_errand_write_order(const struct request *request, struct lookup_order *order);

/* Context: as for errand_start(). Returns NULL if it cannot be started. */
struct errand *lookup_errand_start(const struct request *request);

/* Whether the request may be answered: the file has been looked up, or cannot be in time. */
bool lookup_errand_is_settled(struct errand *errand);
