/*
 * What a request does not say of its caller: its other groups, and the mounts that it sees.
 * Both come from /proc. If that does not show the caller, a limited one is refused. Any other
 * failure refuses everybody.
 */
#pragma once

#include "base/error.h"
#include "fs/fuse/session.h"
#include "fs/snapshot/actor.h"

/* As the kernel gives them, in the daemon's namespaces. */
struct caller {
    uid_t uid;
    gid_t gid;
    pid_t pid;    /* 0 if it is out of sight */
    dev_t device; /* the mount's; 0 if unknown */
};

/* Completes actor for work on top's tree. */
int caller_describe(const struct caller *caller, struct session *session, const struct inode *top,
                    struct actor *actor, struct error *error);

/* Whether it is known to have the whole filesystem mounted for writing. */
bool caller_can_write_root(const struct caller *caller);
