/* rcufs save */
#include "fs/cli/save.h"

#include <string.h>

#include "fs/cli/command.h"
#include "fs/job/message.h"
#include "fs/job/mounted.h"
#include "fs/job/process.h"
#include "fs/job/progress.h"
#include "fs/mount/save_lock.h"

int save_write_archive(void *control, int fd, enum compression compression, struct error *error)
{
    struct progress_line line;
    const struct meter *const meter = progress_begin(&line, "Saving");
    line.cancellable = true;
    const int rc = control_save(control, fd, compression, meter, error);
    progress_end(&line);
    return rc;
}

static int save(struct control *control, const char *mountpoint, const char *file,
                struct error *error)
{
    struct target *target;
    int rc = save_lock_open_target(file, mountpoint, &target, error);
    if (rc < 0)
        return rc;

    /*
     * A signal cancels the save, and ends this process once the temporary file is gone. A stream
     * has none, and a write to it may block for good.
     */
    const sigset_t ending = process_ending_signals();
    sigset_t original;
    (void)signal(SIGPIPE, SIG_IGN);
    (void)signal(SIGXFSZ, SIG_IGN);
    sigprocmask(SIG_BLOCK, target_is_stream(target) ? NULL : &ending, &original);
    rc = target_replace(target, save_write_archive, control, error);
    target_close(target);
    sigprocmask(SIG_SETMASK, &original, NULL);
    return rc;
}

static int save_main(struct arguments *arguments)
{
    const char *const mountpoint = arguments->operands[0];
    const char *const file = arguments->operands[1];
    if (strcmp(file, "-") == 0)
        return command_misused(&command_save, "for standard output, give /dev/stdout");

    struct error error;
    struct control *control;
    int rc = mounted_open(mountpoint, &control, &error);
    if (rc == 0) {
        rc = save(control, mountpoint, file, &error);
        control_close(control);
    }
    return message_status(rc, &error);
}

const struct command command_save = {
    .name = "save",
    .synopsis = "save MOUNTPOINT FILE",
    .purpose = "Write a mount to a tar archive, compressed as the file's suffix says",
    .least = 2,
    .most = 2,
    .main = save_main,
};
