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

struct watch {
    pid_t pid;
    int status; /* the latest that wait(2) gave */
    bool ended;
    bool interrupted; /* by the terminal */
    int stop;         /* a stop signal that came, and that the program has yet to obey; or 0 */
};

static void reap(struct watch *watch, struct sibling *sibling)
{
    int status;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG | WUNTRACED | WCONTINUED)) > 0;) {
        const bool ended = WIFEXITED(status) || WIFSIGNALED(status);
        if (pid == watch->pid) {
            watch->status = status;
            watch->ended = ended;
        } else if (pid == sibling->pid && ended) {
            *sibling = (struct sibling){pid, true, status};
        }
    }
}

static void relay(struct watch *watch, const siginfo_t *received)
{
    const int number = received->si_signo;
    if (needs_passing_on(received))
        (void)kill(watch->pid, number);
    else if (number == SIGINT)
        watch->interrupted = true;

    if (number == SIGTSTP || number == SIGTTIN || number == SIGTTOU)
        watch->stop = number;
    else if (number == SIGCONT)
        watch->stop = 0;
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

    struct watch watch = {.pid = child};
    while (!watch.ended) {
        siginfo_t received;
        const int number = sigwaitinfo(&all, &received);
        if (number == SIGCHLD)
            reap(&watch, sibling);
        else if (number > 0)
            relay(&watch, &received);

        /* No sooner, or the shell would take the terminal back from a program that still runs. */
        if (watch.stop && WIFSTOPPED(watch.status)) {
            process_obey(watch.stop);
            watch.stop = 0;
        }
    }

    const int status = watch.status;
    return (struct child_outcome){
        .status = WIFSIGNALED(status) ? STATUS_SIGNALLED + WTERMSIG(status) : WEXITSTATUS(status),
        .executed = !failure,
        .interrupted = watch.interrupted && WIFSIGNALED(status) && WTERMSIG(status) == SIGINT,
    };
}
