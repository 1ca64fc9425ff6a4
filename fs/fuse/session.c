#include "fs/fuse/session.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <syslog.h>
#include <unistd.h>

#include "base/thread.h"
#include "fs/core/check.h"
#include "fs/core/export.h"
#include "fs/fuse/internal.h"

#define INIT_TIMEOUT_MS 10000

static int answer_init(struct session *session, struct fuse_in_header *in, struct error *error)
{
    struct pollfd connection = {session->connection, POLLIN, 0};
    const int ready = (int)TEMP_FAILURE_RETRY(poll(&connection, 1, INIT_TIMEOUT_MS));
    if (ready <= 0 || read(session->connection, in, REQUEST_MAX) < 0)
        return error_system(error, ready ? -errno : -ETIMEDOUT, "the kernel sent no FUSE greeting");
    if (in->opcode != FUSE_INIT)
        return error_set(error, -EPROTO, "the /dev/fuse descriptor has been served before");

    in->len = MIN(in->len, sizeof session->greeting);
    memcpy(&session->greeting, in, in->len);
    const uint32_t *const words = session->greeting.words;
    session->kernel_flags = words[3] | (words[3] & FUSE_INIT_EXT ? (uint64_t)words[4] << 32 : 0);
    const uint64_t needed =
        FUSE_NO_OPEN_SUPPORT | FUSE_NO_OPENDIR_SUPPORT | FUSE_HANDLE_KILLPRIV_V2;
    if ((session->kernel_flags & needed) != needed)
        return error_set(error, -EPROTO, "this kernel's FUSE is too old: rcufs needs Linux 5.11");

    struct request init = {
        .session = session, .channel = session->channels, .in = in, .arrival = thread_clock()};
    request_serve(&init);
    session->initialised = true;
    if (!init.greeted)
        return error_system(error, -ENOMEM, "cannot serve the mount");
    return fuse_session_exited(session->channels[0].fuse)
               ? error_set(error, -EPROTO, "libfuse and the kernel could not agree on a protocol")
               : 0;
}

static int set_up(struct session *session, struct error *error)
{
    session->ended = eventfd(0, EFD_CLOEXEC);
    session->stop = eventfd(0, EFD_CLOEXEC);
    session->stir = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    int rc = session->ended < 0 || session->stop < 0 || session->stir < 0 ||
                     fcntl(session->connection, F_SETFL, O_NONBLOCK)
                 ? -errno
                 : 0;
    session->counts = cpu_slots_new(sizeof *session->counts, &session->count_slots);
    struct fuse_in_header *const buffer = malloc(REQUEST_MAX);
    if (!rc)
        rc = session->counts && buffer
                 ? channel_open(session->channels, session, session->connection)
                 : -ENOMEM;
    rc = rc ? error_system(error, rc, "cannot serve the mount")
            : answer_init(session, buffer, error);
    free(buffer);
    if (rc)
        return rc;

    if ((rc = wait_queue_start(session)) || (rc = server_listen(session)) ||
        (rc = loop_start(session)) || (rc = server_start(session->server)))
        return error_system(error, rc, "cannot start serving the mount");
    return 0;
}

int session_start(struct fs *fs, int connection, const struct session_config *config,
                  struct session **out, struct error *error)
{
    struct session *const session = aligned_alloc(alignof(struct session), sizeof *session);
    if (!session || !export_begin(fs)) {
        const int rc = session ? error_set(error, -EBUSY, "the filesystem is mounted already")
                               : error_system(error, -ENOMEM, "cannot serve the mount");
        free(session);
        close(connection);
        return rc;
    }
    *session = (struct session){
        .fs = fs, .config = *config, .connection = connection, .owner = geteuid(), .stirred = true};

    const int rc = set_up(session, error);
    if (rc)
        session_stop(session);
    else
        *out = session;
    return rc;
}

int session_ended_fd(const struct session *session)
{
    return session->ended;
}

static uint64_t status_bytes(const char *status, const char *field)
{
    const char *const line = strstr(status, field);
    return line ? strtoull(line + strlen(field), NULL, 10) * 1024 : 0;
}

static void measure_memory(struct session_stats *out)
{
    char status[4096] = "";
    const int fd = open("/proc/self/status", O_RDONLY | O_CLOEXEC);
    if (fd >= 0) {
        (void)!read(fd, status, sizeof status - 1);
        close(fd);
    }
    out->memory = status_bytes(status, "\nVmRSS:");
    out->peak_memory = status_bytes(status, "\nVmHWM:");

    struct rusage usage;
    if (!out->peak_memory && !getrusage(RUSAGE_SELF, &usage))
        out->peak_memory = (uint64_t)usage.ru_maxrss * 1024;
}

void session_stats(struct session *session, struct session_stats *out)
{
    *out =
        (struct session_stats){.threads = loop_threads(session->loop), .pid = (uint64_t)getpid()};
    fs_usage(session->fs, &out->usage);
    measure_memory(out);
    for (unsigned slot = 0; slot < session->count_slots; slot++) {
        for (unsigned type = 0; type < SESSION_REQUEST_TYPES; type++) {
            out->requests[type].count += session->counts[slot].types[type].count;
            out->requests[type].nanoseconds += session->counts[slot].types[type].nanoseconds;
        }
    }
}

/* For test runs: RCUFS_CHECK=1 recounts everything while the kernel's references still stand. */
static void check_if_asked(struct fs *fs)
{
    const char *const asked = secure_getenv("RCUFS_CHECK");
    struct error error;
    if (asked && !strcmp(asked, "1") && check_fs(fs, &error) == -EUCLEAN) {
        syslog(LOG_CRIT, "%s", error.text);
        abort();
    }
}

void session_stop(struct session *session)
{
    /* The control channel goes first: its work may be waiting for a request to be served. */
    if (session->server)
        server_stop(session->server);
    if (session->loop)
        loop_stop(session->loop);
    if (session->waiting)
        wait_queue_stop(session->waiting);
    free(session->loop);

    const bool fuse_closes = session->channels[0].fuse != NULL;
    for (unsigned i = 0; i < SESSION_THREADS_MAX; i++)
        channel_close(&session->channels[i]);
    const int fds[] = {fuse_closes ? -1 : session->connection, session->ended, session->stop,
                       session->stir};
    for (size_t i = 0; i < sizeof fds / sizeof *fds; i++)
        if (fds[i] >= 0)
            close(fds[i]);

    if (session->config.daemon)
        check_if_asked(session->fs);
    export_end(session->fs);

    free(session->counts);
    free(session);
}
