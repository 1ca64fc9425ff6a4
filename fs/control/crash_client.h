/*
 * The client's end of the commands for crashes and faults. fs/crash/ has their meaning.
 * They act on the whole mount.
 */
#pragma once

#include "fs/control/client.h"
#include "fs/control/crash_protocol.h"

int control_sync(struct control *control, struct error *error);
int control_crash(struct control *control, const uint64_t *seed, struct error *error);

/* The caller holds the output file open. */
int control_replay_record(struct control *control, uint64_t output_ino, struct error *error);
int control_replay_begin(struct control *control, struct replay_summary *out, struct error *error);
int control_replay_visit(struct control *control, uint64_t point, const uint64_t *seed,
                         struct replay_state *out, struct error *error);
int control_replay_shrink(struct control *control, enum replay_verdict verdict, bool last,
                          struct replay_state *out, struct error *error);
/* *text is for g_free(). */
int control_replay_describe(struct control *control, char **text, struct error *error);

int control_fault_add(struct control *control, const struct fault_rule *rule, struct error *error);
int control_fault_list(struct control *control,
                       void (*visit)(void *context, const struct fault_rule *rule), void *context,
                       struct error *error);
int control_fault_clear(struct control *control, struct error *error);
