/*
 * Bringing in the dirty pages of mappings that are still in use.
 *
 * Only the kernel knows of those pages. The client's syncfs(2) has it queue them, and the daemon
 * then waits until the queue has run dry.
 */
#pragma once

#include "fs/control/call.h"

/* Context: no lock held, since this waits for the client. It ends even under steady writes. */
int flush_mappings(struct call *call);
