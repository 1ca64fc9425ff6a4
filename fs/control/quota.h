/*
 * The bound on the memory that calls hold.
 *
 * A call may allocate in proportion to a tree, or to a table of mounts, only during its turn. The
 * memory that it keeps afterwards, while it waits for its client, counts as held. Each user has one
 * turn at a time, and none while their calls hold QUOTA_EACH. Limited users (all but the owner and
 * root) also share one turn and QUOTA_LIMITED, so they cannot crowd the owner out. A call that
 * waits for a turn cancels the calls in its way that have held much memory for long.
 */
#pragma once

#include "fs/control/mailbox.h"

#define QUOTA_EACH ((size_t)8 << 20)
#define QUOTA_LIMITED ((size_t)32 << 20)

struct quota {
    pthread_mutex_t lock; /* before a mailbox's */
    pthread_cond_t changed;
    struct quota_share *shares;
};

/* One call's part of the quota. Initialise the first four fields, and zero the rest. */
struct quota_share {
    struct quota *quota;
    struct mailbox *mailbox;
    uid_t uid;
    bool limited;

    bool waiting, has_turn;
    size_t held;
    uint64_t since; /* when it began to hold that */
    struct quota_share *next;
};

void quota_join(struct quota_share *share);
void quota_leave(struct quota_share *share);

/* Context: no lock held. Returns 0 or -ECANCELED. Nothing in a turn may wait for the client. */
int quota_take_turn(struct quota_share *share);

/* Ends the turn, if the call has it. bytes is all that the call holds from now on. */
void quota_hold(struct quota_share *share, size_t bytes);
