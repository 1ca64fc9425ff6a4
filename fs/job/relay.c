#include "fs/job/relay.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/cleanup.h"
#include "base/host/host.h"
#include "base/text.h"
#include "fs/job/message.h"
#include "fs/job/process.h"

enum {
    RECHECK_MILLISECONDS = 100,
    PAUSE_LEAST = 1000000,
    PAUSE_MOST = 200000000,
    TELL_STOPPING = -1, /* the witness is sent one of these two, or a signal's number */
    TELL_RUNNING = 0,
    HEAR_OVERTAKEN = -2,
};

/* A helper process: the witness or the deputy. */
struct aide {
    pid_t pid;   /* 0 if not started, -1 if gone */
    int channel; /* or -1 */
};

struct relay {
    pid_t command;
    pid_t group; /* this process's group if it is the leader, or else 0 */
    struct aide witness, deputy;
    int terminal;     /* or -1 */
    long pause;       /* nanoseconds until the next look for a split */
    int passed;       /* the latest signal that was passed on */
    bool interrupted; /* the calling script, if there is one, has had a SIGINT */
};

static bool has_resumed(pid_t pid)
{
    const struct formatted path = text_format("/proc/%d/status", pid);
    char state[2];
    return host_line(path.text, "State:\t", state, sizeof state) && g_ascii_toupper(*state) != 'T';
}

/* Forks as fork() does. The aide gets that signal when this process is gone. */
static pid_t aide_start(struct aide *aide, const char *name, int signal)
{
    aide->pid = process_fork(signal, &aide->channel);
    /* Under the same name, `killall rcufs` would look like a signal to the whole group. */
    if (aide->pid == 0)
        (void)prctl(PR_SET_NAME, name, 0, 0, 0);
    return aide->pid;
}

/* Returns the aide's answer, or -1. Continues the aide if a SIGSTOP to its group has stopped it. */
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
    fd_close(&aide->channel);
}

/* Whether a signal is pending that discards this one, as SIGCONT and the stop signals do. */
static bool is_overtaken(int number)
{
    sigset_t pending;
    sigpending(&pending);
    if (number == SIGCONT)
        return sigismember(&pending, SIGTSTP) || sigismember(&pending, SIGTTIN) ||
               sigismember(&pending, SIGTTOU);
    return (number == SIGTSTP || number == SIGTTIN || number == SIGTTOU) &&
           sigismember(&pending, SIGCONT);
}

/* Sent a signal's number, the witness answers with its sender, HEAR_OVERTAKEN or -1. */
static _Noreturn void be_witness(const struct relay *relay)
{
    const int channel = relay->witness.channel;
    for (int word; recv(channel, &word, sizeof word, 0) > 0;) {
        if (word > 0) {
            siginfo_t received;
            (void)aide_tell(&relay->witness, process_take(word, &received) ? received.si_pid
                                             : is_overtaken(word)          ? HEAR_OVERTAKEN
                                                                           : -1);
        }
        /* A stopped parent cannot see that the command alone was continued, or killed. */
        struct pollfd next = {.fd = channel, .events = POLLIN};
        while (word == TELL_STOPPING && poll(&next, 1, RECHECK_MILLISECONDS) == 0) {
            if (has_resumed(relay->command))
                (void)kill(getppid(), SIGCONT);
        }
    }
    _exit(0);
}

/*
 * Whether the signal went to the whole group. The kernel signals a group's newest member first, so
 * the witness already has any such signal that this process has, unless a later one discarded it.
 */
static bool is_witnessed(const struct relay *relay, const siginfo_t *received)
{
    const int number = received->si_signo;
    const int answer = aide_tell(&relay->witness, number) ? aide_hear(&relay->witness) : -1;
    if (answer != HEAR_OVERTAKEN)
        return answer == received->si_pid;
    /* This fails, but only once any signal to the group has reached every member. */
    (void)setpgid(INT_MAX, 0);
    return is_overtaken(number);
}

static bool is_split(const struct relay *relay)
{
    return relay->group && getpgid(relay->command) == relay->command;
}

/* Gives the terminal to that half of a split job, provided that one of the halves has it. */
static bool move_terminal(const struct relay *relay, pid_t half)
{
    const pid_t owner = tcgetpgrp(relay->terminal);
    return (owner == relay->group || owner == relay->command) &&
           tcsetpgrp(relay->terminal, half) == 0;
}

/* Resumes a half that the signal has stopped only because the other half had the terminal. */
static bool grant_terminal(const struct relay *relay, pid_t half, int number)
{
    return (number == SIGTTIN || number == SIGTTOU) && move_terminal(relay, half) &&
           killpg(half, SIGCONT) == 0;
}

/*
 * Repeats the signals of the command's group to the parent's group. A SIGRTMAX from the parent is
 * delivered after every other pending signal, and is answered with whether Ctrl-C has been typed.
 */
static _Noreturn void be_deputy(const struct relay *relay)
{
    sigset_t all;
    sigfillset(&all);
    for (bool interrupted = false;;) {
        siginfo_t received;
        const int number = sigwaitinfo(&all, &received);
        if (getppid() != relay->group) {
            (void)killpg(relay->command, SIGKILL);
            _exit(0);
        }
        if (number == SIGRTMAX && received.si_pid == relay->group)
            (void)aide_tell(&relay->deputy, interrupted);
        if (number < 0 || received.si_pid == relay->group)
            continue;
        const bool typed = received.si_code == SI_KERNEL;
        interrupted |= typed && number == SIGINT;
        if (!(typed && grant_terminal(relay, relay->command, number)))
            (void)killpg(relay->group, number);
    }
}

/* Returns once the deputy has repeated all that it has got. */
static void await_deputy(struct relay *relay)
{
    if (relay->deputy.pid > 0 && kill(relay->deputy.pid, SIGRTMAX) == 0)
        relay->interrupted |= aide_hear(&relay->deputy) > 0;
}

static bool may_have_children(pid_t pid)
{
    const struct formatted path = text_format("/proc/%d/task/%d/children", pid, pid);
    g_autofree char *children = NULL;
    return !g_file_get_contents(path.text, &children, NULL, NULL) || *children;
}

static void follow_split(struct relay *relay)
{
    if (relay->deputy.pid || !is_split(relay))
        return;
    if (getsid(relay->command) != getsid(0))
        relay->deputy.pid = -1;
    else if (aide_start(&relay->deputy, "run-deputy", SIGRTMAX) == 0)
        be_deputy(relay);
    if (relay->deputy.pid > 0)
        (void)setpgid(relay->deputy.pid, relay->command);

    /* The command's children may have asked for the terminal before the deputy could hear it. */
    if (tcgetpgrp(relay->terminal) == relay->group && move_terminal(relay, relay->command) &&
        may_have_children(relay->command))
        (void)killpg(relay->command, SIGCONT);
}

/*
 * Whether a calling script has had this SIGINT too: it was typed, or it went to a group that this
 * process does not lead, and so may share with a script.
 */
static bool is_interrupt(const struct relay *relay, const siginfo_t *received, bool to_group)
{
    return received->si_signo == SIGINT &&
           (received->si_code == SI_KERNEL || (to_group && !relay->group));
}

static void pass_on(struct relay *relay, const siginfo_t *received)
{
    const int number = received->si_signo;
    const bool to_group = is_witnessed(relay, received);
    /*
     * Pending signals of one number merge, so the witness may have seen two of them as one. Drop a
     * repeat here too, or it would pass for a signal to this process alone.
     */
    for (siginfo_t again; to_group && number < SIGRTMIN && process_take(number, &again);)
        (void)is_witnessed(relay, &again);

    const pid_t sender = received->si_code == SI_USER ? received->si_pid : 0;
    if (sender &&
        (sender == getpid() || sender == relay->witness.pid || sender == relay->deputy.pid))
        return;
    const bool typed = received->si_code == SI_KERNEL;
    relay->interrupted |= is_interrupt(relay, received, to_group);
    if (to_group && (!is_split(relay) || (typed && grant_terminal(relay, relay->group, number))))
        return;

    relay->passed = number;
    if (number == SIGCONT && is_split(relay))
        (void)move_terminal(relay, relay->command);
    if (to_group)
        (void)killpg(relay->command, number);
    else if (received->si_code == SI_QUEUE)
        (void)sigqueue(relay->command, number, received->si_value);
    else
        (void)kill(relay->command, number);
}

/* Passes signals on, and returns once a child may have changed its state. */
static void await_signal(struct relay *relay)
{
    sigset_t all;
    sigfillset(&all);
    /* Poll for a split, since no event reports the command's setpgid(). */
    const struct timespec pause = {.tv_nsec = relay->pause};
    relay->pause = MIN(relay->pause + relay->pause / 4, PAUSE_MOST);
    siginfo_t received;
    const int number =
        sigtimedwait(&all, &received, relay->group && !relay->deputy.pid ? &pause : NULL);
    follow_split(relay);
    if (number > 0 && (number != SIGCHLD || received.si_code <= 0))
        pass_on(relay, &received);
}

/* Stops this process with the signal that stopped the command, until either is continued. */
static void stop_alike(struct relay *relay, int number)
{
    /* Stopping and continuing discard signals, so those that have come are passed on first. */
    await_deputy(relay);
    sigset_t pending;
    sigpending(&pending);
    if (!sigisemptyset(&pending) || (is_split(relay) && number != relay->passed &&
                                     grant_terminal(relay, relay->command, number)))
        return;
    (void)aide_tell(&relay->witness, TELL_STOPPING);
    (void)signal(number, SIG_DFL);
    process_obey(number);
    (void)aide_tell(&relay->witness, TELL_RUNNING);

    /* The kernel ignores Ctrl-Z in an orphaned group. If it did so here, resume the other half. */
    sigpending(&pending);
    if (number == SIGTSTP && !sigismember(&pending, SIGCONT) && is_split(relay))
        (void)killpg(relay->command, SIGCONT);
}

static void finish(struct relay *relay)
{
    await_deputy(relay);
    if (relay->deputy.pid)
        (void)move_terminal(relay, relay->group);
    /* The SIGINT that killed the command may still be pending in this process. */
    siginfo_t received;
    if (process_take(SIGINT, &received))
        relay->interrupted |= is_interrupt(relay, &received, is_witnessed(relay, &received));
    aide_end(&relay->deputy);
    aide_end(&relay->witness);
    fd_close(&relay->terminal);
}

/* Returns whether the command has ended, and then sets *status. */
static bool reap(struct relay *relay, struct sibling *sibling, int *status)
{
    for (pid_t pid; (pid = waitpid(-1, status, WNOHANG)) > 0;) {
        if (pid == relay->command)
            return true;
        if (pid == sibling->pid)
            *sibling = (struct sibling){pid, true, *status};
        if (pid == relay->witness.pid)
            relay->witness.pid = -1;
        if (pid == relay->deputy.pid)
            relay->deputy.pid = -1;
    }
    return false;
}

/* The program executes only once the witness is ready for its signals. */
static int start(const struct child_plan *plan, struct relay *relay, int *gate)
{
    if ((relay->command = child_start(plan, SIGKILL, gate)) < 0)
        return -errno;
    relay->group = getpgrp() == getpid() ? getpid() : 0;
    if (aide_start(&relay->witness, "run-witness", SIGKILL) == 0)
        be_witness(relay);
    if (relay->witness.pid < 0) {
        const int rc = -errno;
        aide_end(&(struct aide){relay->command, *gate});
        return rc;
    }
    relay->terminal = open("/dev/tty", O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    (void)shutdown(*gate, SHUT_WR);
    return 0;
}

struct child_outcome relay_run(const struct child_plan *plan, struct sibling *sibling)
{
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);

    struct relay relay = {.deputy.channel = -1, .pause = PAUSE_LEAST};
    int gate = -1;
    const int rc = start(plan, &relay, &gate);
    if (rc < 0) {
        message_print("cannot run %s: %s", error_quote(plan->argv[0]).text, strerror(-rc));
        return (struct child_outcome){.status = STATUS_RUN_FAILED};
    }

    int status = 0;
    while (!reap(&relay, sibling, &status)) {
        /* Ask each time whether it is stopped: no event says that a stopped program is dying. */
        siginfo_t stop = {0};
        if (waitid(P_PID, (id_t)relay.command, &stop, WSTOPPED | WNOHANG | WNOWAIT) == 0 &&
            stop.si_pid)
            stop_alike(&relay, stop.si_status);
        await_signal(&relay);
    }
    finish(&relay);

    const bool executed = recv(gate, &(char){0}, 1, MSG_DONTWAIT) <= 0;
    close(gate);
    return (struct child_outcome){
        .status = child_status(status),
        .executed = executed,
        .interrupted = relay.interrupted && WIFSIGNALED(status) && WTERMSIG(status) == SIGINT,
    };
}
