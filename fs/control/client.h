/*
 * The client's end of a mount's control channel. Never call it from the serving process.
 * client_mount.h and client_tree.h have the commands.
 */
#pragma once

#include <sys/stat.h>

#include "base/error.h"
#include "fs/archive/progress.h"
#include "fs/archive/sink.h"
#include "fs/control/protocol.h"

/* A file or directory of a mount, which this keeps busy. */
struct control {
    int fd;      /* it, or else its directory */
    char *entry; /* its name there, or NULL */
    char *path;  /* for messages */
    dev_t device;
    struct control_hello hello;
};

/*
 * Returns -ENOTTY if path is not on rcufs, -ENOTCONN if its daemon is dead, and -EPROTO if that
 * is of another version.
 */
int control_open(const char *path, struct control **out, struct error *error);

/* The same, but a symlink stands for itself. */
int control_open_nofollow(const char *path, struct control **out, struct error *error);

/* control may be NULL. */
void control_close(struct control *control);

/* Splits off the last component, without the slashes after it. Both are for g_free(). */
void control_split(const char *path, char **parent, char **name);

/* One errno's meaning for one command. */
struct meaning {
    int code;
    const char *text;
};

/* Writes a command's input to sink, or explains why not. */
typedef int control_feeder(void *context, const struct sink *sink, struct error *error);

/* Only type and doing are needed. */
struct control_request {
    enum packet_type type;
    uint64_t numbers[2];
    const void *body;
    size_t size;
    const char *doing;              /* completes "cannot ..." */
    const struct meaning *meanings; /* ends with a zero code */
    const struct meter *meter;
    control_feeder *feed;
    void *feed_context;
    const int *destination;  /* the directory for grafts */
    const struct sink *sink; /* for the output; or else it becomes the reply */
    char *reply;             /* for g_free(); NULL after a failure, or without output */
    size_t reply_size;
};

/* Runs a command to its end. */
int control_ask(struct control *control, struct control_request *request, struct error *error);

/* Says that it failed with rc, at the path where unless that is empty. Returns rc. */
int control_explain(const struct control_request *request, int rc, const char *where,
                    struct error *error);
