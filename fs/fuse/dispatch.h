/* The one way in for a request: from a message, past the claims, to a handler and its reply. */
#pragma once

#include "fs/fuse/request.h"

/* Makes fd a channel whose requests can be dispatched, INIT first. On success it owns fd. */
int dispatch_open(struct channel *channel, struct session *session, int fd);

/*
 * Answers the request and returns WAIT_NONE, or returns what it has to wait for. The caller then
 * dispatches it again, on any thread, until it is answered. Never waits itself unless may_block.
 */
enum request_wait dispatch(struct request *request);

/* "lookup", "getattr" and so on; NULL for a type that does not exist. */
const char *dispatch_type_name(unsigned type);
