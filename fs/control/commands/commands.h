/* The commands: each is a file here, and a row of the table in server.c. */
#pragma once

#include "fs/control/call.h"

call_command control_do_stats, control_do_resize, control_do_snapshot, control_do_delete,
    control_do_list, control_do_rollback, control_do_clone, control_do_save, control_do_save_target,
    control_do_probe, control_do_crash, control_do_fault;

/* For the daemon's own last report. */
void control_measure(struct session *session, struct control_stats *out);
