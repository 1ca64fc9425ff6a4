/* From struct options to what a filesystem and a session are made from. */
#pragma once

#include "fs/fuse/session.h"
#include "fs/options/options.h"

/* Fills in the defaults that depend on the machine. The caller closes out->spill_fd, unless -1. */
int config_for_fs(const struct options *options, struct fs_config *out, struct error *error);

void config_for_session(const struct options *options, struct session_config *out);

/*
 * Whether file data could outgrow the memory that this process may use, given a filesystem's size
 * and its budget (0 for none). If so, warning says it in words.
 */
bool config_exceeds_memory(uint64_t size, uint64_t mem, struct error *warning);
