/*
 * An actor is the user on whose behalf a command reads or changes a whole tree. A limited actor,
 * which is anyone but root and the mount's owner, may do only what cp(1) and rm(1) would let them:
 * each inode's permissions apply. Mounts that cover parts of the tree apply to every actor.
 *
 * Wherever an actor is a parameter, NULL is the filesystem's owner with nothing covered.
 */
#pragma once

#include "base/array.h"
#include "base/map.h"
#include "fs/core/inode.h"

/* The maker of every snapshot that an unlimited actor takes. */
#define ACTOR_OWNER ((uid_t)-1)

enum {
    COVER_MOUNTED = 1 << 0, /* something is mounted on it, so it must stay as it is */
    COVER_HIDDEN = 1 << 1,  /* and the actor must not learn what it holds */
};

/* All zero is unlimited. */
struct actor {
    bool limited; /* permissions apply; uid, gid and groups matter only then */
    uid_t uid;
    gid_t gid;           /* for its copies of files whose group it is not in */
    struct array groups; /* gid_t: every group that the user is in */
    struct map covered;  /* inode number -> COVER_* */
    struct array where;  /* after a refusal, the path from the top that caused it, if any */
};

void actor_free(struct actor *actor);

bool actor_is_limited(const struct actor *actor);
unsigned actor_cover(const struct actor *actor, const struct inode *inode);

/* Context for these: not the inode's lock. wanted is R_OK, W_OK and X_OK. */
bool actor_may(const struct actor *actor, struct inode *inode, unsigned wanted);
bool actor_owns(const struct actor *actor, const struct inode *inode);

/* Whether it may see a file's bytes or a directory's entries: 0, -EACCES, or -EBUSY if hidden. */
int actor_check_read(const struct actor *actor, struct inode *inode);

/*
 * Context: nobody else knows copy. Makes it what `cp -a` would have given a limited actor: its own,
 * without privileged xattrs, and set-id only if it keeps both owner and group.
 */
void actor_adopt(const struct actor *actor, struct fs *fs, struct inode *copy);

/* Whether only a privileged user may set the xattr of that name. */
bool actor_xattr_is_privileged(const char *name);
