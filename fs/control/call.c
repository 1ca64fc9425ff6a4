/* What the daemon does for a control client. Each runs on that client's own thread. */
#include <errno.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

#include "fs/core/export.h"
#include "fs/core/freeze.h"
#include "fs/core/inode.h"
#include "fs/fuse/internal.h"
#include "fs/fuse/invalidation.h"
#include "fs/snapshot/snapshot.h"

struct command {
    struct session *session;
    struct stream stream;
    struct frame frame;
    int fd;
    char name[NAME_LENGTH_MAX + 2];
    struct array result;
    struct error error;

    /* For a clone or a rollback. */
    struct array invalidations, paths;
};

static int note_name(void *context, struct inode *dir, struct name name)
{
    struct command *const command = context;
    return invalidation_add_name(&command->invalidations, session_node_id(command->session, dir),
                                 name);
}

/* A directory's pages are its listing. A file's stay: it has not changed, only lost its names. */
static int note_inode(void *context, struct inode *inode)
{
    struct command *const command = context;
    struct stat attributes;
    inode_stat(inode, &attributes);
    return invalidation_add_inode(&command->invalidations, session_node_id(command->session, inode),
                                  S_ISDIR(attributes.st_mode));
}

static int note_path(void *context, const char *path)
{
    struct command *const command = context;
    return array_append(&command->paths, path, strlen(path) + 1);
}

static int run_clone(struct command *command, const struct invalidator *invalidator)
{
    struct fs *const fs = command->session->fs;
    const char *const name = command->name;
    if (!*name || strchr(name, '/') || !strcmp(name, ".") || !strcmp(name, ".."))
        return -EINVAL;

    struct inode *const source = export_find(fs, command->frame.numbers[0]);
    struct inode *const dir = export_find(fs, command->frame.numbers[1]);
    int rc = source && dir ? note_path(command, ".") : -ENOENT;
    if (!rc) {
        freeze_begin(fs, FREEZE_WRITES);
        rc = snapshot_clone(fs, source, dir, name_of(name), invalidator);
        freeze_end(fs);
    }
    if (source)
        inode_put(fs, source);
    if (dir)
        inode_put(fs, dir);
    return rc;
}

static int run_rollback(struct command *command, const struct invalidator *invalidator)
{
    return snapshot_rollback(command->session->fs, command->name, invalidator);
}

static int hand_over(struct command *command, int clone)
{
    const struct session *const session = command->session;
    const size_t length = command->invalidations.count;
    const struct frame frame = {FRAME_INVALIDATIONS, 0, {clone < 0}, length};
    const struct frame paths = {FRAME_PATHS, 0, {0}, command->paths.count};
    struct frame answer;

    int rc = stream_send(command->stream, &frame, command->invalidations.items,
                         clone < 0 ? session->connection : clone);
    if (!rc)
        rc = stream_send(command->stream, &paths, command->paths.items, -1);
    if (!rc)
        rc = stream_receive(command->stream, &answer, NULL);
    if (rc == -ECANCELED) {
        /* This lets the client's guard take over. */
        shutdown(command->stream.socket, SHUT_RDWR);
        return rc;
    }
    /* The client has failed. A stale cache is worse than the risk that invalidations.h describes.
     */
    return rc || answer.code
               ? invalidation_send(session->connection, command->invalidations.items, length)
               : 0;
}

static bool is_stopping(const struct command *command)
{
    return poll(&(struct pollfd){command->stream.stop, POLLIN, 0}, 1, 0) > 0;
}

static int publish(struct command *command,
                   int (*change)(struct command *, const struct invalidator *))
{
    struct session *const session = command->session;
    const int clone = channel_clone_connection(session);
    if (clone < 0 && !(session->kernel_flags & INIT_HAS_RESEND))
        return error_set(&command->error, -EOPNOTSUPP,
                         "before Linux 6.9 this needs a daemon that can open /dev/fuse");

    rwlock_lock(&session->publishing);
    const struct invalidator invalidator = {note_name, note_inode, note_path, command};
    int rc = is_stopping(command) ? -ECANCELED : change(command, &invalidator);
    if (!rc)
        rc = hand_over(command, clone);
    rwlock_unlock(&session->publishing);
    if (clone >= 0)
        close(clone);
    return rc;
}

static bool report(void *context, uint64_t done, uint64_t total)
{
    const struct command *const command = context;
    return !is_stopping(command) &&
           !stream_send(command->stream, &(struct frame){FRAME_PROGRESS, 0, {done, total}, 0}, NULL,
                        -1);
}

static int run_save(struct command *command)
{
    if (command->fd < 0 || command->frame.numbers[0] > COMPRESSION_BZIP2)
        return -EINVAL;
    return save_stream(command->session->fs, command->fd,
                       (enum compression)command->frame.numbers[0],
                       &(struct meter){report, command}, NULL, &command->error);
}

static int run_save_target(struct command *command)
{
    struct session *const session = command->session;
    if (!session->config.save)
        return 0;

    rwlock_lock(&session->saving);
    const int rc = target_save(session->config.save, session->fs, &(struct meter){report, command},
                               &command->error);
    rwlock_unlock(&session->saving);
    return rc;
}

static int run_stats(struct command *command)
{
    struct session_stats stats;
    session_stats(command->session, &stats);
    return array_append(&command->result, &stats, sizeof stats);
}

static int run(struct command *command)
{
    struct session *const session = command->session;
    if (command->frame.type != COMMAND_STATS)
        session_drain(session);
    switch (command->frame.type) {
    case COMMAND_STATS:
        return run_stats(command);
    case COMMAND_RESIZE:
        return fs_resize(session->fs, command->frame.numbers[0]);
    case COMMAND_SNAPSHOT:
        return snapshot_take(session->fs, command->name);
    case COMMAND_DELETE:
        return snapshot_delete(session->fs, command->name);
    case COMMAND_ROLLBACK:
        return publish(command, run_rollback);
    case COMMAND_CLONE:
        return publish(command, run_clone);
    case COMMAND_LIST:
        return snapshot_list(session->fs, &command->result);
    case COMMAND_SAVE:
        return run_save(command);
    case COMMAND_SAVE_TARGET:
        return run_save_target(command);
    case COMMAND_PROBE:
        return poll(&(struct pollfd){session->connection, 0, 0}, 1, 0) ? 0 : -EBUSY;
    default:
        return -EOPNOTSUPP;
    }
}

static int answer(struct command *command)
{
    struct frame result = {.type = FRAME_RESULT, .code = run(command)};
    if (command->frame.type != COMMAND_STATS)
        session_stir(command->session);
    result.length = result.code ? strlen(command->error.text) + 1 : command->result.count;
    return stream_send(command->stream, &result,
                       result.code ? command->error.text : command->result.items, -1);
}

void commands_serve(struct session *session, struct stream stream)
{
    for (int rc = 0; !rc;) {
        struct command command = {.session = session, .stream = stream};
        rc = stream_receive(stream, &command.frame, &command.fd);
        if (!rc)
            rc = command.frame.length < sizeof command.name
                     ? stream_receive_body(stream, command.name, command.frame.length)
                     : -EPROTO;
        if (!rc)
            rc = answer(&command);
        if (command.fd >= 0)
            close(command.fd);
        array_free(&command.result);
        array_free(&command.invalidations);
        array_free(&command.paths);
    }
}
