#include "fs/job/child.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "fs/job/cover.h"
#include "fs/job/message.h"
#include "fs/job/process.h"
#include "fs/job/relay.h"
#include "fs/job/watch_filter.h"

static void complain(const struct child_plan *plan, int code)
{
    message_print("cannot run %s: %s", error_quote(plan->argv[0]).text, strerror(code));
}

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
    complain(plan, code);
    _exit(code == ENOENT ? STATUS_NOT_FOUND : STATUS_CANNOT_EXECUTE);
}

int child_status(int status)
{
    return WIFSIGNALED(status) ? STATUS_SIGNALLED + WTERMSIG(status) : WEXITSTATUS(status);
}

/* The program executes only once the relay is ready for its signals. */
static int start(const struct child_plan *plan, struct relay *relay, int *gate)
{
    const pid_t pid = child_start(plan, SIGKILL, gate);
    if (pid < 0)
        return -errno;
    const int rc = relay_begin(relay, pid);
    if (rc < 0) {
        (void)kill(pid, SIGKILL);
        (void)waitpid(pid, NULL, 0);
        relay_end(relay);
        close(*gate);
    } else {
        (void)shutdown(*gate, SHUT_WR);
    }
    return rc;
}

/* Returns whether the command has ended, and then sets *status. */
static bool reap(struct relay *relay, struct sibling *sibling, int *status)
{
    for (pid_t pid; (pid = waitpid(-1, status, WNOHANG)) > 0;) {
        if (pid == relay->command)
            return true;
        if (pid == sibling->pid)
            *sibling = (struct sibling){pid, true, *status};
        relay_forget(relay, pid);
    }
    return false;
}

struct child_outcome child_run(const struct child_plan *plan, struct sibling *sibling)
{
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);

    struct relay relay = {0};
    int gate = -1;
    const int rc = start(plan, &relay, &gate);
    if (rc < 0) {
        complain(plan, -rc);
        return (struct child_outcome){.status = STATUS_RUN_FAILED};
    }

    int status = 0;
    while (!reap(&relay, sibling, &status)) {
        /* Ask each time whether it is stopped: no event says that a stopped program is dying. */
        siginfo_t stop = {0};
        if (waitid(P_PID, (id_t)relay.command, &stop, WSTOPPED | WNOHANG | WNOWAIT) == 0 &&
            stop.si_pid)
            relay_stop(&relay, stop.si_status);
        relay_await(&relay);
    }
    relay_end(&relay);

    const bool executed = recv(gate, &(char){0}, 1, MSG_DONTWAIT) <= 0;
    close(gate);
    return (struct child_outcome){
        .status = child_status(status),
        .executed = executed,
        .interrupted = relay.interrupted && WIFSIGNALED(status) && WTERMSIG(status) == SIGINT,
    };
}
