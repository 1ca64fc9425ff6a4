/*
 * What a request does not say of its caller: its supplementary groups, and the mounts that it sees.
 * Both come from /proc. If /proc does not show the caller, the mount's owner and root go on with
 * the daemon's own mounts alone, and anyone else is refused. Any other failure refuses everybody.
 */
#pragma once

#include "base/error.h"
#include "fs/fuse/session.h"
#include "fs/snapshot/actor.h"

/* Who has sent a command. The ids are valid in the daemon's namespaces. */
struct caller {
    uid_t uid;
    gid_t gid;
    pid_t pid;    /* 0 if the caller has no number there, or none that is known */
    dev_t device; /* the mount's; 0 if unknown */
};

/* Adds the caller's groups and mount points to actor, for work on top's tree. */
int caller_describe(const struct caller *caller, struct session *session, const struct inode *top,
                    struct actor *actor, struct error *error);

/* Whether the caller is known to have the whole filesystem mounted for writing. */
bool caller_can_write_root(const struct caller *caller);
