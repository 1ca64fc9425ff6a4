/*
 * The two queues of packets between one call's thread and its client. Request workers move the
 * packets in and out, and never wait here. Both queues are bounded, and the thread's waits end when
 * the client is gone. No other lock is taken while the mailbox's lock is held.
 */
#pragma once

#include <pthread.h>

#include "fs/control/protocol.h"
#include "fs/fuse/session.h"

#define MAILBOX_FOREVER UINT64_MAX

/* A packet in a queue. */
struct letter {
    struct letter *next;
    struct packet packet;
};

struct letters {
    struct letter *first, *last;
    unsigned count;
};

struct mailbox {
    struct session *session; /* where the client's ioctl waits */
    pthread_mutex_t lock;
    pthread_cond_t changed;
    struct letters in, out;
    struct packet result; /* sent after the last of out, once closed is set */
    unsigned depth;       /* the most letters in each queue */
    bool closed, collected, cancelled, evicted;
    struct letter spare; /* lets the two take turns while the daemon is out of memory */
    atomic_bool spare_taken;
    int process;    /* a pidfd for the client, or -1 */
    uint64_t heard; /* when the client last sent or polled */
};

/*
 * pid is the client's in the daemon's PID namespace. If it is 0, only a long silence shows that the
 * client is gone. Deep queues make an archive travel faster.
 */
void mailbox_init(struct mailbox *mailbox, struct session *session, pid_t pid, bool deep);
void mailbox_destroy(struct mailbox *mailbox);

/* For workers. Returns PACKET_NONE, PACKET_AGAIN or PACKET_CLOSED. */
enum packet_type mailbox_post(struct mailbox *mailbox, const struct packet *packet);
/* Returns false if there is nothing yet. */
bool mailbox_collect(struct mailbox *mailbox, struct packet *out);
/* Ends every wait of the thread, now and later, with -ECANCELED. */
void mailbox_cancel(struct mailbox *mailbox);
/* Likewise with -ENOBUFS, but the result still waits for the client. */
void mailbox_evict(struct mailbox *mailbox);

/* For the thread. Sends as many packets as the bytes need, and at least one. */
int mailbox_send(struct mailbox *mailbox, enum packet_type type, const uint64_t numbers[2],
                 const void *bytes, size_t length);
/* Returns -ETIMEDOUT once thread_clock() has reached deadline. */
int mailbox_receive(struct mailbox *mailbox, uint64_t deadline, struct letter **out);
/* Frees a letter that was received, or does nothing with NULL. */
void mailbox_discard(struct mailbox *mailbox, struct letter *letter);
/* Sends the result, which the thread has filled in. */
void mailbox_close(struct mailbox *mailbox);
/* Waits until the client has the result, or is gone. */
void mailbox_linger(struct mailbox *mailbox);
bool mailbox_is_cancelled(struct mailbox *mailbox);
