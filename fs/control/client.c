#include "fs/control/client.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/host/host.h"
#include "base/path_list.h"
#include "dcache/name.h"
#include "fs/core/file.h"

void control_split(const char *path, char **parent, char **name)
{
    g_autofree char *trimmed = g_strdup(path);
    for (size_t length = strlen(trimmed); length > 1 && trimmed[length - 1] == '/';)
        trimmed[--length] = '\0';
    *parent = g_path_get_dirname(trimmed);
    *name = g_path_get_basename(trimmed);
}

/* An ioctl needs a regular file or a directory that can be read. */
static int open_descriptor(struct control *control, int nofollow)
{
    const char *const path = control->path;
    if ((control->fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC | nofollow)) >= 0)
        return 0;
    const int rc = -errno;
    struct stat itself;
    if (fstatat(AT_FDCWD, path, &itself, nofollow ? AT_SYMLINK_NOFOLLOW : 0))
        return -errno;
    if (S_ISREG(itself.st_mode) &&
        (control->fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC | nofollow)) >= 0)
        return 0;

    g_autofree char *resolved = S_ISLNK(itself.st_mode) ? NULL : realpath(path, NULL);
    g_autofree char *parent = NULL;
    struct stat above;
    control_split(resolved ? resolved : path, &parent, &control->entry);
    if ((control->fd = open(parent, O_RDONLY | O_DIRECTORY | O_CLOEXEC)) < 0 ||
        fstat(control->fd, &above))
        return -errno;
    return above.st_dev == itself.st_dev ? 0 : rc;
}

static int greet(struct control *control, int nofollow, struct error *error)
{
    const struct quoted name = error_quote(control->path);
    const int opened = open_descriptor(control, nofollow);
    struct stat attributes = {0};
    int rc = opened;
    if (!rc &&
        (ioctl(control->fd, CONTROL_HELLO, &control->hello) || fstat(control->fd, &attributes)))
        rc = -errno;
    control->device = attributes.st_dev;

    if (rc == -ENOTCONN || rc == -ECONNABORTED)
        return error_set(error, -ENOTCONN,
                         "the daemon of %s is dead; `rcufs unmount` clears the mount", name.text);
    if (opened)
        return error_system(error, rc, "cannot open %s", name.text);
    if (rc == -EACCES)
        return error_set(error, rc, "permission denied: only its owner and root may control %s",
                         name.text);
    if (rc == -ENOMEM)
        return error_system(error, rc, "cannot control %s", name.text);
    if (rc && host_is_gvisor())
        return error_set(error, -ENOTTY,
                         "cannot control %s from here: commands travel as ioctls, which gVisor "
                         "does not pass on; if it is on an rcufs mount, run this on the host",
                         name.text);
    if (rc || control->hello.magic != CONTROL_MAGIC)
        return error_set(error, -ENOTTY, "%s is not on an rcufs mount", name.text);
    if (control->hello.version != CONTROL_VERSION)
        return error_set(error, -EPROTO,
                         "the versions differ: %s is served by an rcufs that speaks protocol %u, "
                         "and this one speaks %u",
                         name.text, control->hello.version, CONTROL_VERSION);
    return 0;
}

int control_open_with(const char *path, int nofollow, struct control **out, struct error *error)
{
    struct control *const control = g_new(struct control, 1);
    *control = (struct control){.fd = -1, .path = g_strdup(path)};
    const int rc = greet(control, nofollow, error);
    if (rc)
        control_close(control);
    else
        *out = control;
    return rc;
}

int control_open(const char *path, struct control **out, struct error *error)
{
    return control_open_with(path, 0, out, error);
}

void control_close(struct control *control)
{
    if (!control)
        return;
    fd_close(&control->fd);
    g_free(control->entry);
    g_free(control->path);
    g_free(control);
}

/* One command in progress. */
struct dialogue {
    struct control *control;
    const struct control_request *request;
    uint64_t call;
    GString *output, *list;
    bool barred; /* list holds the directories of a PACKET_BARRIER */
    bool closed; /* the daemon takes no more input */
    struct packet packet;
};

/* Sends the packet with that type and code, and leaves the answer in its place. */
static int exchange(struct dialogue *self, enum packet_type type, int code)
{
    struct packet *const packet = &self->packet;
    char header[offsetof(struct packet, bytes)];
    packet->call = self->call;
    packet->type = type;
    packet->code = code;
    memcpy(header, packet, sizeof header);
    do {
        memcpy(packet, header, sizeof header);
        if (ioctl(self->control->fd, CONTROL_EXCHANGE, packet))
            return errno == ECONNABORTED ? -ENOTCONN : -errno;
    } while (packet->type == PACKET_AGAIN);
    return 0;
}

static int flush_input(struct dialogue *self)
{
    const int rc = exchange(self, PACKET_INPUT, 0);
    self->closed = !rc && self->packet.type == PACKET_CLOSED;
    return self->closed ? -EPIPE : rc;
}

static int write_input(void *context, const void *bytes, size_t length)
{
    struct dialogue *const self = context;
    struct packet *const packet = &self->packet;
    int rc = self->closed ? -EPIPE : 0;
    for (size_t done = 0; done < length && !rc;) {
        const size_t part = MIN(length - done, PACKET_BYTES - packet->length);
        memcpy(packet->bytes + packet->length, (const char *)bytes + done, part);
        packet->length += (uint32_t)part;
        done += part;
        if (packet->length == PACKET_BYTES)
            rc = flush_input(self);
    }
    return rc;
}

/* Sends the input. It is no error here if the daemon stops reading: its result says why. */
static int feed(struct dialogue *self, struct error *error)
{
    const struct control_request *const request = self->request;
    if (!request->feed)
        return -EPROTO;
    int rc = request->feed(request->feed_context, &(struct sink){write_input, self}, error);
    if (!rc && self->packet.length)
        rc = flush_input(self);
    if (!rc || self->closed)
        *error->text = '\0';
    return self->closed ? 0 : rc;
}

/* Calls visit for each path of the list, with a descriptor of the directory they start from. */
static void visit_paths(const struct dialogue *self, path_visitor *visit)
{
    const struct control *const control = self->control;
    AUTO(fd_close)
    int top = openat(control->fd, control->entry ? control->entry : ".",
                     O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (top >= 0)
        (void)path_list_each(self->list->str, self->list->len, visit, &top);
}

/*
 * Waits for the system calls in progress in a directory. Each holds the kernel's lock on it until
 * the daemon's reply is cached. Removing a name that is too long to exist takes that lock, and does
 * nothing else.
 */
static int await_callers(void *top, char tag, const char *path)
{
    (void)tag;
    char impossible[NAME_LENGTH_MAX + 2] = "";
    memset(impossible, 'x', NAME_LENGTH_MAX + 1);
    const int dir = openat(*(const int *)top, path, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (dir >= 0) {
        (void)unlinkat(dir, impossible, AT_REMOVEDIR);
        close(dir);
    }
    return 0;
}

/* getcwd() fails in a directory that has moved until somebody has looked it up again. */
static int look_up(void *top, char tag, const char *path)
{
    (void)tag;
    (void)!faccessat(*(const int *)top, path, F_OK, 0);
    return 0;
}

/* Only the type counts, since the daemon puts the staged inode in the new one's place. */
static int make_entry(int dir, mode_t type, const char *name)
{
    const int rc = S_ISDIR(type)   ? mkdirat(dir, name, 0)
                   : S_ISLNK(type) ? symlinkat(".", dir, name)
                                   : mknodat(dir, name, type, 1);
    return rc ? -errno : 0;
}

static int make_entries(const struct dialogue *self)
{
    if (!self->request->destination)
        return -EPROTO;
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, &before);
    int rc = 0;
    for (size_t at = 0; !rc && at < self->list->len; at += strlen(self->list->str + at) + 1)
        rc = make_entry(*self->request->destination, (mode_t)DTTOIF(self->list->str[at]),
                        self->list->str + at + 1);
    sigprocmask(SIG_SETMASK, &before, NULL);
    return rc;
}

/* The daemon refuses the entry with PROBE_SEEN, unless it has abandoned the call meanwhile. */
static int probe(const struct dialogue *self)
{
    if (!self->request->destination)
        return -EPROTO;
    const int dir = *self->request->destination;
    const mode_t type = (mode_t)DTTOIF(*self->packet.bytes);
    const char *const name = self->packet.bytes + 1;
    const int rc = make_entry(dir, type, name);
    if (!rc)
        (void)unlinkat(dir, name, S_ISDIR(type) ? AT_REMOVEDIR : 0);
    return rc == -PROBE_SEEN ? 0 : rc;
}

static int check_writable(int fd, bool trusted)
{
    struct statvfs mount;
    if (trusted ? fstatvfs(fd, &mount) : fchown(fd, (uid_t)-1, (gid_t)-1))
        return -errno;
    return trusted && mount.f_flag & ST_RDONLY ? -EROFS : 0;
}

static int report_done(struct dialogue *self, int code)
{
    self->packet.length = 0;
    return exchange(self, PACKET_DONE, code);
}

/* Acts on a packet other than the result. */
static int react(struct dialogue *self, struct error *error)
{
    const struct control_request *const request = self->request;
    const struct packet *const packet = &self->packet;
    const struct meter *const meter = request->meter;
    int rc = 0;
    switch (packet->type) {
    case PACKET_OUTPUT:
        if (!request->sink)
            g_string_append_len(self->output, packet->bytes, packet->length);
        else if ((rc = request->sink->write(request->sink->context, packet->bytes, packet->length)))
            return error_system(error, rc, "cannot write the archive");
        return 0;
    case PACKET_PROGRESS:
        return !meter || meter->report(meter->context, packet->numbers[0], packet->numbers[1])
                   ? 0
                   : error_set(error, -ECANCELED, "interrupted");
    case PACKET_LIST:
        if (self->barred)
            g_string_truncate(self->list, 0);
        self->barred = false;
        g_string_append_len(self->list, packet->bytes, packet->length);
        return 0;
    case PACKET_BARRIER:
        self->barred = true;
        visit_paths(self, await_callers);
        return report_done(self, 0);
    case PACKET_PROBE:
        return report_done(self, probe(self));
    case PACKET_FEED:
        return feed(self, error);
    case PACKET_GRAFT:
        return report_done(self, make_entries(self));
    case PACKET_CHECK_WRITABLE:
        return report_done(self, check_writable(self->control->fd, packet->numbers[0]));
    case PACKET_FLUSH:
        /*
         * An error from syncfs() may be about any file. The daemon knows which pages it lost.
         * The kernel ignores the second argument, which tells a crashtest that nothing is synced.
         */
        (void)syscall(SYS_syncfs, self->control->fd, (unsigned long)CONTROL_MAGIC);
        return report_done(self, 0);
    default:
        return 0;
    }
}

/* What an error means for any command. */
static const char *usual_cause(int rc)
{
    switch (rc) {
    case -ENOTCONN:
        return "lost the daemon";
    case -ENOBUFS:
        return "this command was stopped or slow, and others needed its memory in the daemon";
    case -EDAMAGED:
        return FILE_DAMAGED_TEXT;
    default:
        return strerror(-rc);
    }
}

int control_explain(const struct control_request *request, int rc, const char *where,
                    struct error *error)
{
    const char *cause = usual_cause(rc);
    for (const struct meaning *meaning = request->meanings; meaning && meaning->code; meaning++)
        if (meaning->code == rc)
            cause = meaning->text;
    if (*where)
        return error_set(error, rc, "cannot %s: %s (at %s)", request->doing, cause,
                         error_quote(where).text);
    return error_set(error, rc, "cannot %s: %s", request->doing, cause);
}

bool control_shares_pids(const struct control *control)
{
    const uint32_t daemons = control->hello.pid_namespace;
    return daemons && daemons == host_pid_namespace();
}

static int begin(struct dialogue *self, struct error *error)
{
    const struct control *const control = self->control;
    const struct control_request *const request = self->request;
    struct packet *const packet = &self->packet;
    const char *const entry = control->entry ? control->entry : "";
    if (strlen(entry) + request->size >= PACKET_BYTES)
        return control_explain(self->request, -ENAMETOOLONG, "", error);
    char *end = stpcpy(packet->bytes, entry) + 1;
    if (request->size)
        end = mempcpy(end, request->body, request->size);
    packet->length = (uint32_t)(end - packet->bytes);
    packet->device = (uint32_t)control->device;
    memcpy(packet->numbers, request->numbers, sizeof packet->numbers);

    const bool confirms =
        control->hello.caller == (uint32_t)gettid() && control_shares_pids(control);
    const int rc = exchange(self, request->type, confirms ? COMMAND_PID_CONFIRMED : 0);
    self->call = rc ? 0 : packet->call;
    if (rc == -EPERM)
        return error_set(error, rc, "cannot %s: permission denied: only its owner and root may",
                         request->doing);
    if (rc == -EXDEV)
        return error_set(error, -EINVAL, "cannot %s: %s is only a part of the filesystem",
                         request->doing, error_quote(control->path).text);
    return rc ? control_explain(self->request, rc, "", error) : 0;
}

static int converse(struct dialogue *self, struct error *error)
{
    struct packet *const packet = &self->packet;
    struct error cause = {""};
    int rc = 0;
    while (!rc && packet->type != PACKET_RESULT && !(rc = react(self, &cause))) {
        packet->length = 0;
        rc = exchange(self, PACKET_POLL, 0);
    }
    if (rc) {
        packet->length = 0;
        (void)exchange(self, PACKET_CANCEL, 0);
        return *cause.text && rc != -ENOTCONN ? error_set(error, rc, "%s", cause.text)
                                              : control_explain(self->request, rc, "", error);
    }

    if (self->barred)
        visit_paths(self, look_up);
    g_autofree char *text = g_strndup(packet->bytes, packet->length);
    if (packet->code && *text && !packet->numbers[0])
        return error_set(error, packet->code, "%s", text);
    return packet->code ? control_explain(self->request, packet->code, text, error) : 0;
}

int control_ask(struct control *control, const struct control_request *request, struct error *error)
{
    g_autoptr(GString) reply = g_string_new("");
    g_autoptr(GString) list = g_string_new("");
    struct dialogue self = {control, request, .output = request->output ?: reply, .list = list};
    const int rc = begin(&self, error) ?: converse(&self, error);
    if (!rc && reply->len != request->reply_size)
        return control_explain(request, -EPROTO, "", error);
    if (!rc && request->reply)
        memcpy(request->reply, reply->str, reply->len);
    return rc;
}

int control_stats(struct control *control, struct control_stats *out, struct error *error)
{
    const struct control_request request = {COMMAND_STATS, .doing = "get the statistics",
                                            .reply = out, .reply_size = sizeof *out};
    *out = (struct control_stats){0};
    return control_ask(control, &request, error);
}
