/* One command of one client, in the daemon. It runs on a thread of its own, and may wait. */
#pragma once

#include "base/rwlock.h"
#include "fs/archive/save/target.h"
#include "fs/control/protocol.h"
#include "fs/snapshot/snapshot.h"

/* What the calls to one mount share. */
struct call_daemon {
    struct target *save;      /* save=, or NULL */
    struct rwlock saving;     /* held while that is written */
    struct rwlock publishing; /* held from a clone or a rollback until the kernel knows of it */
};

struct call {
    struct session *session;
    struct call_daemon *daemon;
    struct stream stream;
    struct frame frame;
    int fd;
    union {
        char name[2048];
        char body[2048];
    };
    size_t body_size;
    struct array result;
    struct error error;
    struct array invalidations, paths; /* for call_publish() */
};

/* Returns 0 with call->result, or an error and perhaps its cause in call->error. */
typedef int call_command(struct call *call);

bool call_is_stopping(const struct call *call);

/* Makes a change behind the kernel's back, and has the kernel told what is stale. */
int call_publish(struct call *call, int (*change)(struct call *, const struct invalidator *));
