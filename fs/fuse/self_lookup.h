/*
 * Telling the kernel what no reply or notification can. While a request waits for its answer, a
 * helper process looks the file up and asks for its attributes, as a client would.
 * lookup_errand.h has the ways in which it gets there.
 *
 * Starting a helper takes about a millisecond, so one of them stays for a moment at the session's
 * desk, where the next request can hand it a file.
 */
#pragma once

#include "fs/fuse/request.h"

/* A follow_up: has the request's inode looked up, and then sends an empty reply. */
void self_lookup_and_answer(struct request *request);

/*
 * For a worker that has just served the desk's helper. On one CPU the helper has finished by now,
 * and answering its request here spares waking the wait queue's thread on another.
 */
void self_lookup_hasten(struct session *session);

/*
 * For a LOOKUP by handle, which has claimed the inode. Returns false while it has to wait.
 *
 * The kernel makes a nameless entry for a file of which it knows no name. From Linux 6.16 such an
 * entry counts as stale whenever it is checked, and overlayfs checks the origin of every file that
 * it has copied up.
 */
bool self_lookup_reconnect(struct request *request);

/* The name is about to be made. While files are being looked up, this spares a search for it. */
void self_lookup_hint(struct session *session, const struct inode *dir, struct name name);
