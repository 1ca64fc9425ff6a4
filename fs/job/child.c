#include "fs/job/child.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "fs/job/cover.h"
#include "fs/job/message.h"
#include "fs/job/process.h"
#include "fs/job/watch_filter.h"

pid_t child_start(const struct child_plan *plan, int death_signal, int *gate)
{
    const pid_t pid = process_fork(death_signal, gate);
    if (pid)
        return pid;

    (void)recv(*gate, &(char){0}, 1, 0);
    for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; stream++)
        if (plan->streams[stream] && dup2(plan->streams[stream], stream) < 0)
            _exit(STATUS_RUN_FAILED);
    cover_reenter();
    if (plan->watch)
        watch_filter_install(plan->watch);
    if (plan->sigchld_ignored)
        (void)signal(SIGCHLD, SIG_IGN);
    sigprocmask(SIG_SETMASK, &plan->mask, NULL);
    execvp(plan->argv[0], plan->argv);
    const int code = errno;
    (void)send(*gate, "", 1, MSG_NOSIGNAL);
    (void)signal(SIGPIPE, SIG_IGN);
    message_print("cannot run %s: %s", error_quote(plan->argv[0]).text, strerror(code));
    _exit(code == ENOENT ? STATUS_NOT_FOUND : STATUS_CANNOT_EXECUTE);
}

int child_status(int status)
{
    return WIFSIGNALED(status) ? STATUS_SIGNALLED + WTERMSIG(status) : WEXITSTATUS(status);
}
