/* The daemon's end of the control channel: it accepts clients, each onto a thread of its own. */
#pragma once

#include "fs/control/call.h"

struct server;

/*
 * Context: before the session serves. save is borrowed, and may be NULL.
 * Unless *out stays NULL, it needs the other two even after a failure.
 */
int server_start(struct session *session, struct target *save, struct server **out);

/* Context: the session still serves, since a command may be waiting for a request. */
void server_stop(struct server *server);

/* Context: it serves no longer. */
void server_free(struct server *server);
