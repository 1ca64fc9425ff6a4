/* The daemon's end of the control channel: it carries packets, and gives each call a thread. */
#pragma once

#include "fs/control/call.h"

struct server;

/*
 * Context: before the session serves. save is borrowed, and may be NULL. device may be 0.
 * If *out is set, call server_stop() and server_free(), even after a failure.
 */
int server_start(struct session *session, struct target *save, dev_t device, struct server **out);

/* Context: the session still serves, since a command may be waiting for a request. */
void server_stop(struct server *server);

/* Context: the session no longer serves. */
void server_free(struct server *server);
