/*
 * The client's end of a mount's control channel. Never call it from the serving process.
 * Most commands are one call of control_ask(); client_tree.h and crash_client.h have the longer
 * ones.
 */
#pragma once

#include <glib.h>
#include <sys/stat.h>

#include "base/error.h"
#include "fs/archive/progress.h"
#include "fs/archive/sink.h"
#include "fs/control/protocol.h"

/* An open file or directory of a mount. The mount is busy until this is closed. */
struct control {
    int fd;      /* of the file or, if that cannot be opened, of its directory */
    char *entry; /* the file's name in that directory, or NULL */
    char *path;  /* for messages */
    dev_t device;
    struct control_hello hello;
};

/*
 * Returns -ENOTTY if path is not on rcufs, -ENOTCONN if its daemon is dead, and -EPROTO if the
 * daemon speaks another version of the protocol.
 */
int control_open(const char *path, struct control **out, struct error *error);

/* As control_open(). nofollow is 0, or O_NOFOLLOW to stop at a symlink at the end of path. */
int control_open_with(const char *path, int nofollow, struct control **out, struct error *error);

/* control may be NULL. */
void control_close(struct control *control);

/* Whether the daemon is known to be in this process's PID namespace. */
bool control_shares_pids(const struct control *control);

/* Splits off the last component, without the slashes after it. Both are for g_free(). */
void control_split(const char *path, char **parent, char **name);

/* What an errno value means for one command, in words for the user. */
struct meaning {
    int code;
    const char *text;
};

/* Writes a command's input to sink, or explains why not. */
typedef int control_feeder(void *context, const struct sink *sink, struct error *error);

/* Every field but type and doing is optional. */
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
    const int *destination; /* the directory that gets a clone's or a load's entries */

    /* The output goes to at most one of these. */
    const struct sink *sink; /* as it arrives */
    GString *output;         /* appended */
    void *reply;             /* exactly reply_size bytes; any other size is -EPROTO */
    size_t reply_size;
};

/* Runs a command to its end. */
int control_ask(struct control *control, const struct control_request *request,
                struct error *error);

/* Puts into words that the request failed with rc, at the path where unless empty. Returns rc. */
int control_explain(const struct control_request *request, int rc, const char *where,
                    struct error *error);

/* Zeroes *out if it fails. */
int control_stats(struct control *control, struct control_stats *out, struct error *error);
