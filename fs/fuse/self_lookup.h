/*
 * Telling the kernel what no reply or notification can. While a request waits for its answer, a
 * helper process looks the file up by its path and asks for its attributes, as a client would.
 * That does nothing if the daemon's user cannot reach the file in the daemon's mount namespace.
 *
 * Starting a helper takes about a millisecond, so one of them stays for a moment at the session's
 * desk, where the next request can hand it a file.
 */
#pragma once

#include "fs/fuse/request.h"

enum self_lookup_kind {
    SELF_LOOKUP_LOCKED,  /* the request's caller may hold the inode's lock */
    SELF_LOOKUP_LOCKING, /* the helper takes that lock if writers keep it from the attributes */
};

/* Has the request's inode looked up, once. Returns false while the request has to wait. */
bool self_lookup_step(struct request *request, enum self_lookup_kind kind);

/* Whether the request may be a helper's. Where callers cannot be told apart, it errs to true. */
bool self_lookup_may_have_sent(const struct request *request);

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
