#include "fs/job/child.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "fs/job/message.h"
#include "fs/job/process.h"
#include "fs/job/relay.h"

/* Executes once the parent has shut its end of channel, and sends it the errno if that fails. */
static _Noreturn void execute(const struct child_plan *plan, int channel)
{
    int code;
    (void)recv(channel, &code, sizeof code, 0);
    if (plan->sigchld_ignored)
        (void)signal(SIGCHLD, SIG_IGN);
    sigprocmask(SIG_SETMASK, &plan->mask, NULL);
    execvp(plan->argv[0], plan->argv);
    code = errno;
    (void)send(channel, &code, sizeof code, MSG_NOSIGNAL);
    _exit(code == ENOENT ? STATUS_NOT_FOUND : STATUS_CANNOT_EXECUTE);
}

/* Begins job, and sets *channel to where the errno of a failed exec will be. */
static int start(const struct child_plan *plan, struct job *job, int *channel)
{
    const pid_t pid = process_fork(SIGKILL, channel);
    if (pid < 0)
        return -errno;
    if (pid == 0)
        execute(plan, *channel);
    const int rc = job_begin(job, pid);
    if (rc < 0) {
        (void)kill(pid, SIGKILL);
        (void)waitpid(pid, NULL, 0);
        job_end(job);
        close(*channel);
    } else {
        (void)shutdown(*channel, SHUT_WR);
    }
    return rc;
}

/* Returns whether the command has ended, and then sets *status. */
static bool reap(struct job *job, struct sibling *sibling, int *status)
{
    for (pid_t pid; (pid = waitpid(-1, status, WNOHANG)) > 0;) {
        if (pid == job->command)
            return true;
        if (pid == sibling->pid)
            *sibling = (struct sibling){pid, true, *status};
        job_forget(job, pid);
    }
    return false;
}

static void complain(const struct child_plan *plan, int code)
{
    message_print("cannot run %s: %s", error_quote(plan->argv[0]).text, strerror(code));
}

struct child_outcome child_run(const struct child_plan *plan, struct sibling *sibling)
{
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);

    struct job job = {0};
    int channel = -1;
    const int rc = start(plan, &job, &channel);
    if (rc < 0) {
        complain(plan, -rc);
        return (struct child_outcome){.status = STATUS_RUN_FAILED};
    }

    int status = 0;
    while (!reap(&job, sibling, &status)) {
        /* Not remembered from an earlier wait: no event tells that a stopped program is dying. */
        siginfo_t stop = {0};
        if (waitid(P_PID, (id_t)job.command, &stop, WSTOPPED | WNOHANG | WNOWAIT) == 0 &&
            stop.si_pid)
            job_stop(&job, stop.si_status);
        job_await(&job);
    }
    job_end(&job);

    int failure;
    const bool executed = recv(channel, &failure, sizeof failure, MSG_DONTWAIT) <= 0;
    close(channel);
    if (!executed)
        complain(plan, failure);
    return (struct child_outcome){
        .status = WIFSIGNALED(status) ? STATUS_SIGNALLED + WTERMSIG(status) : WEXITSTATUS(status),
        .executed = executed,
        .interrupted = job.interrupted && WIFSIGNALED(status) && WTERMSIG(status) == SIGINT,
    };
}
