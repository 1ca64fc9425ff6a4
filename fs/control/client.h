/* The client's end of a mount's control channel. Never call it from the serving process. */
#pragma once

#include "fs/archive/save/save.h"
#include "fs/control/protocol.h"

struct control;

/*
 * Connects to the daemon that serves the directory path.
 * Returns -ENOTTY if path is not on rcufs, -ENOTCONN if its daemon is dead, and -EACCES for
 * anyone but the mount's owner and root. An open control does not keep the mount busy.
 */
int control_open(const char *path, struct control **out, struct error *error);

/*
 * For after an unmount. Returns -EBUSY at once if the filesystem is still mounted somewhere else.
 * Otherwise waits until the daemon has exited, unless it is a program that uses the library.
 */
int control_await_exit(struct control *control);

void control_close(struct control *control);

int control_stats(struct control *control, struct control_stats *out, struct error *error);
int control_resize(struct control *control, uint64_t size, struct error *error);

/* Snapshots, rollback and saves act on the whole mount, so they refuse any path but its root. */
int control_snapshot(struct control *control, const char *name, struct error *error);
int control_snapshot_delete(struct control *control, const char *name, struct error *error);

/* Visits the names, oldest first. They are UTF-8 without control characters. */
int control_snapshot_list(struct control *control, void (*visit)(void *context, const char *name),
                          void *context, struct error *error);

/* These two fork a helper, so the caller has one thread. */
int control_rollback(struct control *control, const char *name, struct error *error);
int control_clone(const char *source, const char *destination, struct error *error);

/* Has the daemon write an archive to fd, which must not be on the mount. */
int control_save(struct control *control, int fd, enum compression compression,
                 const struct meter *meter, struct error *error);

/* Has the daemon write its save= file. Succeeds at once if it has none. */
int control_save_target(struct control *control, const struct meter *meter, struct error *error);

/* A command on the whole mount, with a body each way. */
struct control_request {
    enum frame_type type;
    const void *body;
    size_t size;
    bool publishes;    /* the daemon calls call_publish() */
    const char *doing; /* completes "cannot ..." */
    void *reply;       /* for g_free(), also after a failure */
    size_t reply_size;
};

int control_ask(struct control *control, struct control_request *request, struct error *error);
