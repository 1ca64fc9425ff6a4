/*
 * libfuse 3.14 never sends PARALLEL_DIROPS or HANDLE_KILLPRIV_V2 and does not know TMPFILE. For it,
 * the reply to INIT is patched on its way out, and TMPFILE comes in as CREATE, whose layout it has.
 */
#pragma once

#include "fs/fuse/request.h"

/* Sees each reply on its way out, and completes the one to INIT. */
void bridge_amend(const struct session *session, struct iovec *parts, int count);

/* Asks for exactly wanted, and for the capabilities that an older libfuse cannot. */
void bridge_negotiate(struct fuse_conn_info *connection, unsigned wanted);

void bridge_add_tmpfile(struct fuse_lowlevel_ops *ops);

/* Rewrites a new request that libfuse would not understand. */
void bridge_translate(struct request *request);
