/* One command of one client, in the daemon. It runs on a thread of its own, and may wait. */
#pragma once

#include "base/path_list.h"
#include "base/rwlock.h"
#include "fs/archive/save/target.h"
#include "fs/control/caller.h"
#include "fs/control/crash_protocol.h"
#include "fs/control/quota.h"
#include "fs/control/watch_protocol.h"
#include "fs/snapshot/snapshot.h"

/* What the calls to one mount share. */
struct call_daemon {
    pthread_mutex_t lock;     /* protects the list of calls, and their stage and probe */
    struct target *save;      /* save=, or NULL */
    struct rwlock saving;     /* held while the save= file is written */
    struct rwlock publishing; /* held from a rollback until the kernel knows of it */
    struct quota quota;
};

struct call {
    struct session *session;
    struct call_daemon *daemon;
    struct caller caller;
    struct actor actor;
    struct inode *inode; /* a reference to what the command acts on */
    uint64_t numbers[2];
    union {
        char name[2048]; /* NUL-terminated */
        char body[2048];
        struct control_destination destination;
        struct crash_call crash;
        struct fault_call fault;
        struct watch_call watch;
    };
    size_t body_size;

    struct array scope;  /* see call_read_scope() */
    struct array result; /* output, sent after a success */
    struct error error;
    void *context;        /* for the command's own use */
    size_t context_bytes; /* the memory behind context, which counts against the quota */

    /* What call_publish() has collected. */
    struct array invalidations;
    struct path_list paths;   /* the directories that the client must wait in */
    struct array directories; /* for each path, its inode's address, or 0 if it has moved */

    struct inode *stage;  /* set while graft_stage() waits for the client */
    char probe[32];       /* the name that graft_aim() waits for, or empty */
    struct letter *input; /* the packet that call_read() is partway through */
    size_t input_read;
    struct quota_share share;
    struct mailbox mailbox;
};

/* Returns 0 or an error. It may put the cause in call->error, or the path at fault in the actor. */
typedef int call_command(struct call *call);

static inline struct snapshot_key call_key(struct call *call)
{
    return (struct snapshot_key){
        call->inode, &call->actor, call->name, {call->scope.bytes, call->scope.count}};
}

/*
 * Whatever takes memory in proportion to a tree happens in a turn: see quota.h. call_publish()
 * takes one by itself, and call_finish() ends one.
 */
static inline int call_take_turn(struct call *call)
{
    return quota_take_turn(&call->share);
}

/* Ends the turn, if any, and counts what the call keeps against its user's quota. */
void call_end_turn(struct call *call);

/* These two take the call as their context. */
int call_read(void *context, void *bytes, size_t length);
int call_write(void *context, const void *bytes, size_t length);

/* Has the client send numbers[1] bytes of paths, which call_key() then includes. */
int call_read_scope(struct call *call);

/* Waits for the client's PACKET_DONE, and returns its code. */
int call_await_done(struct call *call, uint64_t deadline);

/* Makes a change behind the kernel's back, and has the kernel told what is stale. */
int call_publish(struct call *call, int (*change)(struct call *, const struct invalidator *));

/* A change for call_publish(): the kernel writes back every file's dirty pages, and drops all. */
int call_drop_pages(struct call *call, const struct invalidator *invalidator);

/* Sends a list, and then a packet that says what to do with it. */
int call_ask_for(struct call *call, enum packet_type type, const struct array *list);

/*
 * Sends the result, which lets the client return. The command may go on working, but must no longer
 * use the actor's groups and mounts.
 */
void call_finish(struct call *call, int rc);
