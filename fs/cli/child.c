#include "fs/cli/child.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "fs/cli/command.h"
#include "fs/cli/message.h"
#include "fs/cli/process.h"

/* Sets *failure to the errno of an exec that failed. */
static pid_t start(const struct child_plan *plan, int *failure)
{
    int verdict[2];
    if (pipe2(verdict, O_CLOEXEC) < 0) {
        *failure = errno;
        return -1;
    }
    const pid_t parent = getpid();
    const pid_t pid = fork();
    if (pid == 0) {
        process_follow(parent, SIGKILL);
        if (plan->sigchld_ignored)
            (void)signal(SIGCHLD, SIG_IGN);
        sigprocmask(SIG_SETMASK, &plan->mask, NULL);
        execvp(plan->argv[0], plan->argv);
        const int code = errno;
        if (write(verdict[1], &code, sizeof code) < 0)
            _exit(STATUS_RUN_FAILED);
        _exit(code == ENOENT ? STATUS_NOT_FOUND : STATUS_CANNOT_EXECUTE);
    }

    *failure = pid < 0 ? errno : 0;
    close(verdict[1]);
    if (pid > 0 && read(verdict[0], failure, sizeof *failure) != sizeof *failure)
        *failure = 0;
    close(verdict[0]);
    return pid;
}

/* The terminal signals a whole process group, except that a hang-up goes to the session's leader.
 */
static bool needs_passing_on(const siginfo_t *received)
{
    if (received->si_code != SI_KERNEL)
        return true;
    switch (received->si_signo) {
    case SIGHUP:
    case SIGCONT:
        return getsid(0) == getpid();
    case SIGINT:
    case SIGQUIT:
    case SIGWINCH:
    case SIGTSTP:
    case SIGTTIN:
    case SIGTTOU:
        return false;
    default:
        return true;
    }
}

/* So that the shell sees the job stop. */
static void stop_too(int number)
{
    sigset_t one;
    sigemptyset(&one);
    sigaddset(&one, number);
    (void)raise(number);
    sigprocmask(SIG_UNBLOCK, &one, NULL);
    sigprocmask(SIG_BLOCK, &one, NULL);
}

/* Returns whether child was among them. */
static bool reap(pid_t child, int *child_status, struct sibling *sibling)
{
    bool found = false;
    int status;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
        if (pid == child) {
            *child_status = status;
            found = true;
        } else if (pid == sibling->pid) {
            *sibling = (struct sibling){pid, true, status};
        }
    }
    return found;
}

struct child_outcome child_run(const struct child_plan *plan, struct sibling *sibling)
{
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);

    int failure;
    const pid_t child = start(plan, &failure);
    if (failure)
        message_print("cannot run %s: %s", error_quote(plan->argv[0]).text, strerror(failure));
    if (child < 0)
        return (struct child_outcome){.status = STATUS_RUN_FAILED};

    int status = 0;
    bool interrupted = false;
    for (;;) {
        siginfo_t received;
        const int number = sigwaitinfo(&all, &received);
        if (number == SIGCHLD && reap(child, &status, sibling))
            break;
        if (number < 0 || number == SIGCHLD)
            continue;
        if (needs_passing_on(&received))
            (void)kill(child, number);
        else if (number == SIGINT)
            interrupted = true;
        if (number == SIGTSTP || number == SIGTTIN || number == SIGTTOU)
            stop_too(number);
    }
    return (struct child_outcome){
        .status = WIFSIGNALED(status) ? STATUS_SIGNALLED + WTERMSIG(status) : WEXITSTATUS(status),
        .executed = !failure,
        .interrupted = interrupted && WIFSIGNALED(status) && WTERMSIG(status) == SIGINT,
    };
}
