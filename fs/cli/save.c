/* rcufs save */
#include "fs/cli/save.h"

#include <string.h>

#include "fs/archive/save/output.h"
#include "fs/cli/command.h"
#include "fs/job/mounted.h"
#include "fs/job/process.h"
#include "fs/job/progress.h"
#include "fs/mount/save_lock.h"

static int write_all(void *fd, const void *bytes, size_t length)
{
    return output_emit(*(int *)fd, bytes, length, &(struct progress_meter){0});
}

int save_write_archive(void *control, int fd, enum compression compression, struct error *error)
{
    static const struct meaning meanings[] = {{-EBUSY, "a mount hides a part of it"}, {0}};
    struct progress_line line;
    const struct control_request request = {COMMAND_SAVE,
                                            {compression},
                                            .doing = "save the mount",
                                            .meanings = meanings,
                                            .meter = progress_begin(&line, "Saving"),
                                            .sink = &(struct sink){write_all, &fd}};
    line.cancellable = true;
    const int rc = control_ask(control, &request, error);
    progress_end(&line);
    return rc;
}

static int save_main(struct arguments *arguments, struct error *error)
{
    const char *const file = arguments->operands[1];
    if (strcmp(file, "-") == 0)
        return command_misused(arguments, "for standard output, give /dev/stdout");
    struct target *target;
    int rc = command_open(arguments, mounted_open, error);
    if (rc < 0 || (rc = save_lock_open_target(file, arguments->operands[0], &target, error)) < 0)
        return rc;

    /*
     * A signal cancels the save, and ends this process once the temporary file is gone. A stream
     * has no such file, and a write to it may block for ever, so there signals stay unblocked.
     */
    const sigset_t ending = process_ending_signals();
    sigset_t original;
    (void)signal(SIGPIPE, SIG_IGN);
    (void)signal(SIGXFSZ, SIG_IGN);
    sigprocmask(SIG_BLOCK, target_is_stream(target) ? NULL : &ending, &original);
    rc = target_replace(target, save_write_archive, arguments->control, error);
    target_close(target);
    sigprocmask(SIG_SETMASK, &original, NULL);
    return rc;
}

const struct command command_save = {
    .name = "save",
    .synopsis = "save MOUNTPOINT FILE",
    .purpose = "Write a mount to a tar archive, compressed as the file's suffix says",
    .least = 2,
    .most = 2,
    .main = save_main,
};
