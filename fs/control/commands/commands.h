/* The commands: each is a file here, and a row of the table in table.c. */
#pragma once

#include "fs/control/call.h"

call_command control_do_stats, control_do_resize, control_do_snapshot, control_do_delete,
    control_do_list, control_do_rollback, control_do_diff, control_do_empty, control_do_clone,
    control_do_load, control_do_save, control_do_save_target, control_do_withhold, control_do_crash,
    control_do_fault;

enum {
    NEEDS_OWNER = 1 << 0,     /* the caller is the mount's owner, or root */
    NEEDS_ROOT = 1 << 1,      /* it reaches the whole filesystem */
    NEEDS_WRITABLE = 1 << 2,  /* and by a mount that is not read-only */
    NEEDS_ACTOR = 1 << 3,     /* the command reads or changes a tree in its name */
    NEEDS_DIRECTORY = 1 << 4, /* that is a directory's */
    NEEDS_FLUSH = 1 << 5,     /* the dirty pages of mappings have been stored */
    NEEDS_NO_THREAD = 1 << 6, /* it runs even if none can start, so never waits for a stream */
    NEEDS_TURN = 1 << 7,      /* it runs in a turn: see quota.h */
    NEEDS_STREAM = 1 << 8,    /* it carries an archive */
};

struct control_command {
    call_command *run;
    unsigned needs;
};

/* NULL if that is no command. */
const struct control_command *control_command_for(uint32_t type);

/* For the daemon's own last report. Leaves snapshot_space at 0. */
void control_measure(struct session *session, struct control_stats *out);
