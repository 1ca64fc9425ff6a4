/* The commands: each is a file here, and a row in table.def. */
#pragma once

#include "fs/control/call.h"

#define COMMAND(name, run, needs) call_command run;
#include "fs/control/commands/table.def"
#undef COMMAND

/* What the server checks or prepares before a command runs. */
enum {
    NEEDS_OWNER = 1 << 0,     /* the caller is the mount's owner, or uid 0 */
    NEEDS_WHOLE_FS = 1 << 1,  /* the descriptor names the filesystem's root directory */
    NEEDS_WRITABLE = 1 << 2,  /* the caller's mount is not read-only */
    NEEDS_ACTOR = 1 << 3,     /* call->actor is filled in, to check rights within a tree */
    NEEDS_DIRECTORY = 1 << 4, /* the command's inode is a directory */
    NEEDS_FLUSH = 1 << 5,     /* the dirty pages of mappings have been stored */
    NEEDS_NO_THREAD = 1 << 6, /* the owner's runs if threads or memory fail; it cannot stream */
    NEEDS_TURN = 1 << 7,      /* it runs in a turn: see quota.h */
    NEEDS_STREAM = 1 << 8,    /* it carries an archive */
    NEEDS_DELEGATE = 1 << 9,  /* as NEEDS_OWNER, or under delegate the root directory's owner */
    NEEDS_HEADROOM = 1 << 10, /* it adds to what the mount holds: see fs/fuse/headroom.h */
    READS_TREE = NEEDS_ACTOR | NEEDS_DIRECTORY | NEEDS_FLUSH,
    CHANGES_TREE = READS_TREE | NEEDS_WRITABLE,
};

/* For the daemon's own last report. Leaves snapshot_space at 0. */
void control_measure(struct session *session, struct control_stats *out);
