#include "fs/control/client.h"

#include <errno.h>
#include <fcntl.h>
#include <glib.h>
#include <poll.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "fs/fuse/invalidation.h"
#include "fs/snapshot/snapshot.h"

struct control {
    struct stream stream;
    struct control_address address;
    int process; /* a pidfd for the daemon, or -1 */
    char *path;
};

struct call {
    struct frame frame;
    const char *name;
    int fd;   /* to pass, or -1 */
    int base; /* where the paths of a delivery start, or -1 */
    const struct meter *meter;
    char *result; /* for g_free(); NUL-terminated */
    size_t length;
};

static int ask_address(const char *path, struct control_address *address, struct error *error)
{
    const struct quoted name = error_quote(path);
    const int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    int rc = fd < 0 || ioctl(fd, CONTROL_IOCTL, address) ? -errno : 0;
    if (fd >= 0)
        close(fd);

    if (rc == -ENOTCONN || rc == -ECONNABORTED)
        return error_set(error, -ENOTCONN,
                         "the daemon of %s is dead; `rcufs unmount` clears the mount", name.text);
    if (fd < 0)
        return error_system(error, rc, "cannot open %s", name.text);
    if (rc == -EACCES)
        return error_set(error, rc, "permission denied: only its owner and root may control %s",
                         name.text);
    if (rc || address->magic != CONTROL_MAGIC)
        return error_set(error, -ENOTTY, "%s is not on an rcufs mount", name.text);
    if (address->version != CONTROL_VERSION)
        return error_set(error, -EPROTO,
                         "%s is served by a version of rcufs that speaks protocol %u", name.text,
                         address->version);
    return 0;
}

static int dial(struct control *control, struct error *error)
{
    const struct quoted name = error_quote(control->path);
    struct sockaddr_un address;
    const socklen_t size = stream_address(&control->address, &address);
    struct ucred peer;
    socklen_t peer_size = sizeof peer;

    const int fd = control->stream.socket = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || connect(fd, (struct sockaddr *)&address, size) ||
        getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &peer_size)) {
        const int rc = -errno;
        return error_system(error, rc, "cannot reach the daemon of %s%s", name.text,
                            rc == -ECONNREFUSED ? " (is it in another network namespace?)" : "");
    }
    if (peer.uid != geteuid() && peer.uid != control->address.owner)
        return error_set(error, -EACCES, "the control socket of %s is not its owner's", name.text);
    if (control->process < 0)
        control->process = (int)syscall(SYS_pidfd_open, peer.pid, 0);
    return 0;
}

static void hang_up(struct control *control)
{
    if (control->stream.socket >= 0)
        close(control->stream.socket);
    control->stream.socket = -1;
}

int control_open(const char *path, struct control **out, struct error *error)
{
    struct control *const control = g_new(struct control, 1);
    *control = (struct control){.stream = {-1, -1}, .process = -1, .path = g_strdup(path)};

    int rc = ask_address(path, &control->address, error);
    if (rc || (rc = dial(control, error)))
        control_close(control);
    else
        *out = control;
    return rc;
}

void control_close(struct control *control)
{
    if (!control)
        return;
    hang_up(control);
    if (control->process >= 0)
        close(control->process);
    g_free(control->path);
    g_free(control);
}

static int receive(struct control *control, struct frame *frame, int *fd, char **body)
{
    *body = NULL;
    const int rc = stream_receive(control->stream, frame, fd);
    if (rc)
        return rc;
    *body = frame->length < SIZE_MAX ? g_try_malloc0(frame->length + 1) : NULL;
    return *body ? stream_receive_body(control->stream, *body, frame->length) : -ENOMEM;
}

/* Context: the helper process, which frees nothing: its guard thread uses this until the exit. */
static int deliver(struct control *control, const struct call *call, const struct frame *frame,
                   int connection, void *invalidations)
{
    static struct delivery delivery;
    struct frame second;
    char *paths;
    const int rc = receive(control, &second, NULL, &paths);
    if (rc)
        return rc;

    delivery = (struct delivery){connection, frame->numbers[0], control->stream.socket,
                                 call->base, invalidations,     frame->length,
                                 paths,      second.length};
    const struct frame answer = {.type = FRAME_RESULT, .code = invalidation_deliver(&delivery)};
    return stream_send(control->stream, &answer, NULL, -1);
}

/* Leaves error's text empty unless the daemon or the stream has a cause to give. */
static int exchange(struct control *control, struct call *call, struct error *error)
{
    if (!call->frame.length)
        call->frame.length = call->name ? strlen(call->name) + 1 : 0;
    *error->text = '\0';

    /* A daemon that refuses a client says why and hangs up, so the answer is read regardless. */
    int rc = stream_send(control->stream, &call->frame, call->name, call->fd);
    for (rc = rc == -ECONNRESET ? 0 : rc; !rc;) {
        struct frame frame;
        int fd;
        char *body;
        rc = receive(control, &frame, &fd, &body);
        if (!rc && frame.type == FRAME_INVALIDATIONS && call->base >= 0) {
            rc = deliver(control, call, &frame, fd, body);
            continue;
        }
        if (fd >= 0)
            close(fd);
        if (!rc && frame.type == FRAME_RESULT) {
            call->result = body;
            call->length = frame.length;
            return frame.code ? error_set(error, frame.code, "%s", body) : 0;
        }
        g_free(body);
        if (!rc && call->meter &&
            !call->meter->report(call->meter->context, frame.numbers[0], frame.numbers[1])) {
            shutdown(control->stream.socket, SHUT_RDWR);
            return error_set(error, -ECANCELED, "interrupted");
        }
    }
    return error_system(error, rc, "lost the daemon of %s", error_quote(control->path).text);
}

struct outcome {
    int rc;
    struct error error;
    size_t length;
    char result[64];
};

/* A process of its own, which neither the terminal nor a signal meant for rcufs stops halfway. */
static int exchange_in_helper(struct control *control, struct call *call, struct error *error)
{
    struct outcome *const outcome =
        mmap(NULL, sizeof *outcome, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (outcome == MAP_FAILED)
        return error_system(error, -errno, "cannot start a helper process");
    outcome->rc = error_set(&outcome->error, -ECANCELED, "the helper process was killed");

    const pid_t helper = fork();
    if (!helper) {
        sigset_t all;
        sigfillset(&all);
        sigprocmask(SIG_SETMASK, &all, NULL);
        setpgid(0, 0);
        prctl(PR_SET_NAME, "fuse-notifier");
        struct error cause;
        const int rc = exchange(control, call, &cause);
        *outcome =
            (struct outcome){rc, cause, rc ? 0 : MIN(call->length, sizeof outcome->result), ""};
        memcpy(outcome->result, rc ? "" : call->result, outcome->length);
        _exit(0);
    }
    if (helper < 0)
        outcome->rc = error_system(&outcome->error, -errno, "cannot start a helper process");
    else
        TEMP_FAILURE_RETRY(waitpid(helper, NULL, 0));

    const int rc = outcome->rc;
    *error = outcome->error;
    call->length = outcome->length;
    call->result = memcpy(g_malloc(call->length + 1), outcome->result, call->length);
    munmap(outcome, sizeof *outcome);
    return rc;
}

/* One errno's meaning for one command. */
struct meaning {
    int code;
    const char *text;
};

/* doing completes "cannot ...". meanings ends with a zero code, or is NULL. */
static int perform(struct control *control, struct call *call, const char *doing,
                   const struct meaning *meanings, struct error *error)
{
    struct error cause;
    int rc = control->stream.socket < 0 ? dial(control, &cause) : 0;
    if (!rc)
        rc = call->base < 0 ? exchange(control, call, &cause)
                            : exchange_in_helper(control, call, &cause);
    if (!rc)
        return 0;
    g_clear_pointer(&call->result, g_free);
    if (*cause.text)
        return error_set(error, rc, "%s", cause.text);
    for (; meanings && meanings->code; meanings++)
        if (meanings->code == rc)
            return error_set(error, rc, "cannot %s: %s", doing, meanings->text);
    return error_system(error, rc, "cannot %s", doing);
}

/* For a command whose result is only its code. */
static int command(struct control *control, struct call call, const char *doing,
                   const struct meaning *meanings, struct error *error)
{
    const int rc = perform(control, &call, doing, meanings, error);
    g_free(call.result);
    return rc;
}

static struct call call_for(enum frame_type type)
{
    return (struct call){.frame.type = type, .fd = -1, .base = -1};
}

static int check_root(const struct control *control, struct error *error)
{
    return control->address.is_root
               ? 0
               : error_set(error, -EINVAL,
                           "%s is inside an rcufs mount, but is not its mount point",
                           error_quote(control->path).text);
}

int control_await_exit(struct control *control)
{
    if (command(control, call_for(COMMAND_PROBE), "probe", NULL, NULL) == -EBUSY)
        return -EBUSY;
    if (control->address.is_daemon) {
        const int fd = control->process >= 0 ? control->process : control->stream.socket;
        TEMP_FAILURE_RETRY(poll(&(struct pollfd){fd, POLLIN, 0}, 1, -1));
    }
    return 0;
}

int control_stats(struct control *control, struct control_stats *out, struct error *error)
{
    struct call call = call_for(COMMAND_STATS);
    const int rc = perform(control, &call, "get the statistics", NULL, error);
    /* The daemon serves only so many clients at once, and one that watches stays for good. */
    hang_up(control);
    if (rc)
        return rc;
    *out = (struct control_stats){0};
    memcpy(out, call.result, MIN(call.length, sizeof *out));
    g_free(call.result);
    return 0;
}

int control_resize(struct control *control, uint64_t size, struct error *error)
{
    static const struct meaning meanings[] = {
        {-EBUSY, "more than that is in use"}, {-EINVAL, "the size is out of range"}, {0}};
    struct call call = call_for(COMMAND_RESIZE);
    call.frame.numbers[0] = size;
    return command(control, call, "resize the mount", meanings, error);
}

static int snapshot_command(struct control *control, struct call call, const char *verb,
                            const char *name, struct error *error)
{
    static const struct meaning meanings[] = {
        {-EINVAL, "a name is 1 to 255 bytes of UTF-8 without control characters"},
        {-EEXIST, "it exists already"},
        {-ENOENT, "there is no such snapshot"},
        {-ENOSPC,
         "no space left: a snapshot takes as many inodes as the tree, and its xattrs again"},
        {0},
    };
    const int rc = check_root(control, error);
    if (rc)
        return rc;

    g_autofree char *doing = g_strdup_printf("%s snapshot %s", verb, error_quote(name).text);
    call.name = strlen(name) <= SNAPSHOT_NAME_MAX ? name : "";
    return command(control, call, doing, meanings, error);
}

int control_snapshot(struct control *control, const char *name, struct error *error)
{
    return snapshot_command(control, call_for(COMMAND_SNAPSHOT), "take", name, error);
}

int control_snapshot_delete(struct control *control, const char *name, struct error *error)
{
    return snapshot_command(control, call_for(COMMAND_DELETE), "delete", name, error);
}

int control_snapshot_list(struct control *control, void (*visit)(void *context, const char *name),
                          void *context, struct error *error)
{
    struct call call = call_for(COMMAND_LIST);
    const int rc = perform(control, &call, "list the snapshots", NULL, error);
    for (size_t at = 0; !rc && at < call.length; at += strlen(call.result + at) + 1)
        visit(context, call.result + at);
    g_free(call.result);
    return rc;
}

int control_rollback(struct control *control, const char *name, struct error *error)
{
    struct call call = call_for(COMMAND_ROLLBACK);
    call.base = open(control->path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (call.base < 0)
        return error_system(error, -errno, "cannot open %s", error_quote(control->path).text);
    const int rc = snapshot_command(control, call, "roll back to", name, error);
    close(call.base);
    return rc;
}

/* The descriptors keep both inodes known to the kernel, which is how the daemon finds them. */
static int clone_into(struct control *control, int source, struct call call, const char *doing,
                      struct error *error)
{
    static const struct meaning meanings[] = {{-EEXIST, "the destination exists already"}, {0}};
    struct stat from;
    struct stat into;
    struct stat existing;
    if (fstat(source, &from) || fstat(call.base, &into))
        return error_system(error, -errno, "cannot %s", doing);
    if (from.st_dev != into.st_dev)
        return error_set(error, -EXDEV, "cannot %s: they are not on the same rcufs mount", doing);
    if (!fstatat(call.base, call.name, &existing, AT_SYMLINK_NOFOLLOW))
        return error_set(error, -EEXIST, "cannot %s: %s", doing, meanings->text);
    if (errno != ENOENT || faccessat(call.base, ".", W_OK | X_OK, AT_EACCESS))
        return error_system(error, -errno, "cannot %s", doing);

    call.frame.numbers[0] = from.st_ino;
    call.frame.numbers[1] = into.st_ino;
    return command(control, call, doing, meanings, error);
}

int control_clone(const char *source, const char *destination, struct error *error)
{
    g_autofree char *doing =
        g_strdup_printf("clone %s to %s", error_quote(source).text, error_quote(destination).text);
    g_autofree char *trimmed = g_strdup(destination);
    for (size_t length = strlen(trimmed); length > 1 && trimmed[length - 1] == '/';)
        trimmed[--length] = '\0';
    g_autofree char *parent = g_path_get_dirname(trimmed);
    g_autofree char *name = g_path_get_basename(trimmed);

    const int from = open(source, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    if (from < 0)
        return error_system(error, -errno, "cannot %s", doing);

    struct control *control = NULL;
    int rc = control_open(parent, &control, error);
    if (!rc) {
        struct call call = call_for(COMMAND_CLONE);
        call.name = name;
        call.base = open(parent, O_PATH | O_DIRECTORY | O_CLOEXEC);
        rc = call.base < 0 ? error_system(error, -errno, "cannot %s", doing)
                           : clone_into(control, from, call, doing, error);
        if (call.base >= 0)
            close(call.base);
        control_close(control);
    }
    close(from);
    return rc;
}

int control_save(struct control *control, int fd, enum compression compression,
                 const struct meter *meter, struct error *error)
{
    struct call call = call_for(COMMAND_SAVE);
    call.frame.numbers[0] = compression;
    call.fd = fd;
    call.meter = meter;
    const int rc = check_root(control, error);
    return rc ? rc : command(control, call, "save the mount", NULL, error);
}

int control_save_target(struct control *control, const struct meter *meter, struct error *error)
{
    struct call call = call_for(COMMAND_SAVE_TARGET);
    call.meter = meter;
    return command(control, call, "save the mount", NULL, error);
}

int control_ask(struct control *control, struct control_request *request, struct error *error)
{
    struct call call = call_for(request->type);
    call.name = request->body;
    call.frame.length = request->size;
    int rc = check_root(control, error);
    if (!rc && request->publishes &&
        (call.base = open(control->path, O_PATH | O_DIRECTORY | O_CLOEXEC)) < 0)
        rc = error_system(error, -errno, "cannot open %s", error_quote(control->path).text);
    if (!rc)
        rc = perform(control, &call, request->doing, NULL, error);
    if (call.base >= 0)
        close(call.base);
    request->reply = call.result;
    request->reply_size = call.length;
    return rc;
}
