/* The daemon's end of the control channel: it carries packets, and gives each call a thread. */
#pragma once

#include "fs/control/call.h"

struct server;

/*
 * Context: before the session serves. save is borrowed, and may be NULL. device may be 0.
 * Unless *out stays NULL, it needs the other two even after a failure.
 */
int server_start(struct session *session, struct target *save, dev_t device, struct server **out);

/* Context: the session still serves, since a command may be waiting for a request. */
void server_stop(struct server *server);

/* Context: it serves no longer. */
void server_free(struct server *server);
