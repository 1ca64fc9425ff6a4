#include "fs/job/relay.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/host/host.h"
#include "fs/job/process.h"

enum {
    RECHECK_MILLISECONDS = 100,
    PAUSE_LEAST = 1000000,
    PAUSE_MOST = 200000000,
    TELL_STOPPING = -1, /* these two are sent to the witness, as is a signal's number */
    TELL_RUNNING = 0,
};

/* Returns whether that signal was pending. */
static bool take(int number, siginfo_t *out)
{
    sigset_t one;
    sigemptyset(&one);
    sigaddset(&one, number);
    return sigtimedwait(&one, out, &(struct timespec){0}) == number;
}

static bool has_resumed(pid_t pid)
{
    char path[32];
    char state[2];
    (void)snprintf(path, sizeof path, "/proc/%d/status", pid);
    return host_line(path, "State:\t", state, sizeof state) && g_ascii_toupper(*state) != 'T';
}

/* Forks as fork() does. The aide gets that signal when this process is gone. */
static pid_t aide_start(struct aide *aide, const char *name, int signal)
{
    aide->pid = process_fork(signal, &aide->channel);
    if (aide->pid == 0)
        (void)prctl(PR_SET_NAME, name, 0, 0, 0); /* or killall would pass for killpg */
    return aide->pid;
}

/* Returns its answer, or -1. It is continued if a SIGSTOP to its group has caught it. */
static int aide_hear(const struct aide *aide)
{
    struct pollfd ready = {.fd = aide->channel, .events = POLLIN};
    while (poll(&ready, 1, RECHECK_MILLISECONDS) == 0) {
        if (!has_resumed(aide->pid))
            (void)kill(aide->pid, SIGCONT);
    }
    int answer;
    return recv(aide->channel, &answer, sizeof answer, 0) > 0 ? answer : -1;
}

static bool aide_tell(const struct aide *aide, int word)
{
    return aide->pid >= 0 && send(aide->channel, &word, sizeof word, MSG_NOSIGNAL) > 0;
}

static void aide_end(const struct aide *aide)
{
    if (aide->pid > 0) {
        (void)kill(aide->pid, SIGKILL);
        (void)waitpid(aide->pid, NULL, 0);
    }
    if (aide->channel >= 0)
        close(aide->channel);
}

/* For a signal's number, it takes that signal and answers who sent it, or -1. */
static _Noreturn void be_witness(const struct job *job)
{
    const int channel = job->witness.channel;
    for (int word; recv(channel, &word, sizeof word, 0) > 0;) {
        if (word > 0) {
            siginfo_t received;
            (void)aide_tell(&job->witness, take(word, &received) ? received.si_pid : -1);
        }
        /* A stopped parent cannot see that the command alone was continued, or killed. */
        struct pollfd next = {.fd = channel, .events = POLLIN};
        while (word == TELL_STOPPING && poll(&next, 1, RECHECK_MILLISECONDS) == 0) {
            if (has_resumed(job->command))
                (void)kill(getppid(), SIGCONT);
        }
    }
    _exit(0);
}

/* The kernel signals the newest member of a group first, so the witness has it by now or never. */
static bool is_witnessed(const struct job *job, const siginfo_t *received)
{
    return aide_tell(&job->witness, received->si_signo) &&
           aide_hear(&job->witness) == received->si_pid;
}

static bool is_split(const struct job *job)
{
    return job->group && getpgid(job->command) == job->command;
}

/* Gives it to one half of the job, if either has it. */
static bool move_terminal(const struct job *job, pid_t half)
{
    const pid_t owner = tcgetpgrp(job->terminal);
    return (owner == job->group || owner == job->command) && tcsetpgrp(job->terminal, half) == 0;
}

/* Resumes a half that the signal has stopped only because the other half had the terminal. */
static bool grant_terminal(const struct job *job, pid_t half, int number)
{
    return (number == SIGTTIN || number == SIGTTOU) && move_terminal(job, half) &&
           killpg(half, SIGCONT) == 0;
}

/* For SIGRTMAX, which is taken after any other, it answers whether Ctrl-C has been typed. */
static _Noreturn void be_deputy(const struct job *job)
{
    sigset_t all;
    sigfillset(&all);
    for (bool interrupted = false;;) {
        siginfo_t received;
        const int number = sigwaitinfo(&all, &received);
        if (getppid() != job->group) {
            (void)killpg(job->command, SIGKILL);
            _exit(0);
        }
        if (number == SIGRTMAX && received.si_pid == job->group)
            (void)aide_tell(&job->deputy, interrupted);
        if (number < 0 || received.si_pid == job->group)
            continue;
        const bool typed = received.si_code == SI_KERNEL;
        interrupted |= typed && number == SIGINT;
        if (!(typed && grant_terminal(job, job->command, number)))
            (void)killpg(job->group, number);
    }
}

/* Returns once the deputy has repeated all that it has got. */
static void await_deputy(struct job *job)
{
    if (job->deputy.pid > 0 && kill(job->deputy.pid, SIGRTMAX) == 0)
        job->interrupted |= aide_hear(&job->deputy) > 0;
}

static bool may_have_children(pid_t pid)
{
    char path[64];
    (void)snprintf(path, sizeof path, "/proc/%d/task/%d/children", pid, pid);
    g_autofree char *children = NULL;
    return !g_file_get_contents(path, &children, NULL, NULL) || *children;
}

static void follow_split(struct job *job)
{
    if (job->deputy.pid || !is_split(job))
        return;
    if (getsid(job->command) != getsid(0))
        job->deputy.pid = -1;
    else if (aide_start(&job->deputy, "run-deputy", SIGRTMAX) == 0)
        be_deputy(job);
    if (job->deputy.pid > 0)
        (void)setpgid(job->deputy.pid, job->command);

    /* Its children may have asked for the terminal before the deputy was there to hear. */
    if (tcgetpgrp(job->terminal) == job->group && move_terminal(job, job->command) &&
        may_have_children(job->command))
        (void)killpg(job->command, SIGCONT);
}

/* A script shares the group only if this process does not lead it. */
static bool is_interrupt(const struct job *job, const siginfo_t *received, bool to_group)
{
    return received->si_signo == SIGINT &&
           (received->si_code == SI_KERNEL || (to_group && !job->group));
}

static void relay(struct job *job, const siginfo_t *received)
{
    const int number = received->si_signo;
    const bool to_group = is_witnessed(job, received);
    /* A second that came meanwhile may be one with the first in the witness, so it is here too. */
    for (siginfo_t again; to_group && number < SIGRTMIN && take(number, &again);)
        (void)is_witnessed(job, &again);

    const pid_t sender = received->si_code == SI_USER ? received->si_pid : 0;
    if (sender && (sender == getpid() || sender == job->witness.pid || sender == job->deputy.pid))
        return;
    const bool typed = received->si_code == SI_KERNEL;
    job->interrupted |= is_interrupt(job, received, to_group);
    if (to_group && (!is_split(job) || (typed && grant_terminal(job, job->group, number))))
        return;

    job->passed = number;
    if (number == SIGCONT && is_split(job))
        (void)move_terminal(job, job->command);
    if (to_group)
        (void)killpg(job->command, number);
    else if (received->si_code == SI_QUEUE)
        (void)sigqueue(job->command, number, received->si_value);
    else
        (void)kill(job->command, number);
}

int job_begin(struct job *job, pid_t command)
{
    const pid_t self = getpid();
    *job = (struct job){
        .command = command,
        .group = getpgrp() == self ? self : 0,
        .deputy.channel = -1,
        .terminal = open("/dev/tty", O_RDONLY | O_NONBLOCK | O_CLOEXEC),
        .pause = PAUSE_LEAST,
    };
    if (aide_start(&job->witness, "run-witness", SIGKILL) == 0)
        be_witness(job);
    return job->witness.pid < 0 ? -errno : 0;
}

void job_await(struct job *job)
{
    sigset_t all;
    sigfillset(&all);
    /* No event tells of a setpgid(). */
    const struct timespec pause = {.tv_nsec = job->pause};
    job->pause = MIN(job->pause + job->pause / 4, PAUSE_MOST);
    siginfo_t received;
    const int number =
        sigtimedwait(&all, &received, job->group && !job->deputy.pid ? &pause : NULL);
    follow_split(job);
    if (number > 0 && (number != SIGCHLD || received.si_code <= 0))
        relay(job, &received);
}

void job_forget(struct job *job, pid_t pid)
{
    if (pid == job->witness.pid)
        job->witness.pid = -1;
    if (pid == job->deputy.pid)
        job->deputy.pid = -1;
}

void job_stop(struct job *job, int number)
{
    /* Stopping and continuing discard signals, so those that have come are passed on first. */
    await_deputy(job);
    sigset_t pending;
    sigpending(&pending);
    if (!sigisemptyset(&pending) ||
        (is_split(job) && number != job->passed && grant_terminal(job, job->command, number)))
        return;
    (void)aide_tell(&job->witness, TELL_STOPPING);
    (void)signal(number, SIG_DFL);
    process_obey(number);
    (void)aide_tell(&job->witness, TELL_RUNNING);

    /* The kernel ignores Ctrl-Z for a job that no shell could resume, but the other half obeyed. */
    sigpending(&pending);
    if (number == SIGTSTP && !sigismember(&pending, SIGCONT) && is_split(job))
        (void)killpg(job->command, SIGCONT);
}

void job_end(struct job *job)
{
    await_deputy(job);
    if (job->deputy.pid)
        (void)move_terminal(job, job->group);
    /* The command may have been reaped before its cause of death was taken here. */
    siginfo_t received;
    if (take(SIGINT, &received))
        job->interrupted |= is_interrupt(job, &received, is_witnessed(job, &received));
    aide_end(&job->deputy);
    aide_end(&job->witness);
    if (job->terminal >= 0)
        close(job->terminal);
}
