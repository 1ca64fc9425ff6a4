#include "fs/job/process.h"

#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/cleanup.h"

sigset_t process_ending_signals(void)
{
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGINT);
    sigaddset(&set, SIGTERM);
    struct sigaction hangup;
    if (sigaction(SIGHUP, NULL, &hangup) == 0 && hangup.sa_handler != SIG_IGN)
        sigaddset(&set, SIGHUP);
    return set;
}

int process_pending_end(void)
{
    const sigset_t ending = process_ending_signals();
    sigset_t pending;
    sigpending(&pending);
    for (int number = 1; number <= SIGTERM; number++) {
        if (sigismember(&ending, number) == 1 && sigismember(&pending, number) == 1)
            return number;
    }
    return 0;
}

int process_await(int fd)
{
    enum {
        RECHECK_MILLISECONDS = 200, /* only if there is no descriptor to spare */
    };
    const sigset_t ending = process_ending_signals();
    pthread_sigmask(SIG_BLOCK, &ending, NULL);
    AUTO(fd_close) const int signals = signalfd(-1, &ending, SFD_CLOEXEC);

    struct pollfd events[] = {{.fd = fd, .events = POLLIN}, {.fd = signals, .events = POLLIN}};
    int number;
    while (!(number = process_pending_end()) && !events[0].revents)
        (void)poll(events, 2, signals < 0 ? RECHECK_MILLISECONDS : -1);
    return number;
}

bool process_take(int number, siginfo_t *out)
{
    sigset_t one;
    sigemptyset(&one);
    sigaddset(&one, number);
    return sigtimedwait(&one, out, &(struct timespec){0}) == number;
}

void process_obey(int signal)
{
    sigset_t one;
    sigemptyset(&one);
    sigaddset(&one, signal);
    (void)raise(signal);
    sigprocmask(SIG_UNBLOCK, &one, NULL);
    sigprocmask(SIG_BLOCK, &one, NULL);
}

pid_t process_fork(int death_signal, int *channel)
{
    int ends[2];
    *channel = -1;
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return -1;
    const pid_t parent = getpid();
    const pid_t pid = fork();
    close(ends[pid != 0]);
    if (pid < 0)
        close(ends[0]);
    else
        *channel = ends[pid == 0];
    if (pid == 0 && death_signal) {
        (void)signal(death_signal, SIG_DFL);
        (void)prctl(PR_SET_PDEATHSIG, death_signal, 0, 0, 0);
        if (getppid() != parent)
            (void)raise(death_signal);
    }
    return pid;
}

void process_leave_job(void)
{
    /*
     * Not setsid(): the scheduler groups processes by session, and a worker cannot yield its CPU to
     * a client in another group.
     */
    (void)setpgid(0, 0);
    AUTO(fd_close) const int terminal = open("/dev/tty", O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (terminal >= 0)
        (void)ioctl(terminal, TIOCNOTTY);
    (void)signal(SIGTTOU, SIG_IGN); /* in case the terminal is there and /dev/tty is not */
}

GArray *process_list_numbers(const char *directory)
{
    GArray *const numbers = g_array_new(FALSE, FALSE, sizeof(int));
    g_autoptr(GDir) entries = g_dir_open(directory, 0, NULL);
    for (const char *name; entries && (name = g_dir_read_name(entries));)
        if (g_ascii_isdigit(*name))
            g_array_append_vals(numbers, &(int){(int)strtol(name, NULL, 10)}, 1);
    return numbers;
}

GArray *process_list_inherited(void)
{
    GArray *const descriptors = process_list_numbers("/proc/self/fd");
    if (!descriptors->len) /* /proc is not mounted */
        for (int fd = 0; fd < FD_SETSIZE; fd++)
            g_array_append_val(descriptors, fd);
    /* A descriptor that came through exec is not close-on-exec. */
    for (unsigned i = descriptors->len; i-- > 0;) {
        const int fd = g_array_index(descriptors, int, i);
        if (fd <= STDERR_FILENO || fcntl(fd, F_GETFD) != 0)
            g_array_remove_index(descriptors, i);
    }
    return descriptors;
}

void process_close_listed(GArray *descriptors)
{
    for (unsigned i = 0; i < descriptors->len; i++)
        close(g_array_index(descriptors, int, i));
    g_array_set_size(descriptors, 0);
}

void process_drop_streams(int last)
{
    int nothing = open("/dev/null", O_RDWR | O_CLOEXEC);
    if (nothing < 0)
        nothing = open("/", O_PATH | O_CLOEXEC);
    if (nothing < 0)
        return;
    for (int fd = STDIN_FILENO; fd <= last; fd++)
        (void)dup2(nothing, fd);
    close(nothing);
}
