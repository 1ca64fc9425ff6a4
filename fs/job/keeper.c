#include "fs/job/keeper.h"

#include <errno.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "fs/job/process.h"

/* waitid(2) knows only this process's children, so no stranger can be taken for one. */
static bool has_child(idtype_t type, pid_t pid)
{
    siginfo_t ignored;
    return waitid(type, (id_t)pid, &ignored, WEXITED | WNOHANG | WNOWAIT) == 0;
}

/* Returns whether it killed any child. The children of those are then this process's own. */
static bool kill_children(void)
{
    g_autoptr(GArray) pids = process_list_numbers("/proc");
    unsigned killed = 0;
    for (unsigned i = 0; i < pids->len; i++) {
        const pid_t pid = g_array_index(pids, pid_t, i);
        if (has_child(P_PID, pid) && kill(pid, SIGKILL) == 0)
            g_array_index(pids, pid_t, killed++) = pid;
    }
    for (unsigned i = 0; i < killed; i++)
        (void)waitpid(g_array_index(pids, pid_t, i), NULL, 0);
    return killed;
}

static _Noreturn void keep(const struct child_plan *plan, unsigned seconds, int report)
{
    sigset_t awaited;
    sigemptyset(&awaited);
    sigaddset(&awaited, SIGCHLD);
    sigaddset(&awaited, SIGTERM);
    sigaddset(&awaited, SIGPIPE);
    sigaddset(&awaited, SIGALRM);
    sigprocmask(SIG_BLOCK, &awaited, NULL);
    (void)prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0);

    /*
     * The program stays in the job's group, and starts only once this process has left it. If its
     * parent stayed in the session, the program's exit could orphan that group anew, and the kernel
     * then hangs up a group in which any process is stopped.
     */
    int gate;
    const pid_t program = child_start(plan, 0, &gate);
    (void)setsid();
    close(gate);
    (void)alarm(seconds);
    for (int signal; program > 0 && (signal = sigwaitinfo(&awaited, NULL)) != SIGTERM;) {
        int status;
        for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;)
            if (pid == program)
                (void)!write(report, &(int){child_status(status)}, sizeof(int));
        if (signal == SIGALRM)
            (void)!write(report, &(int){-ETIMEDOUT}, sizeof(int));
    }
    while (has_child(P_ALL, 0) && kill_children())
        continue;
    _exit(0);
}

int keeper_run(struct keeper *keeper, const struct child_plan *plan, struct error *error)
{
    const struct quoted name = error_quote(plan->argv[0]);
    int report;
    if ((keeper->pid = process_fork(SIGTERM, &report)) == 0)
        keep(plan, keeper->seconds, report);
    if (keeper->pid < 0)
        return error_system(error, -errno, "cannot run %s", name.text);

    int status = 0;
    if (!process_await(report) && read(report, &status, sizeof status) <= 0)
        status = error_set(error, -ECHILD, "lost the process that runs %s", name.text);
    close(report);
    /* The signal that ends this process may have killed the program, so ignore its status. */
    return process_pending_end() ? -EINTR : status;
}

void keeper_end(struct keeper *keeper)
{
    if (keeper->pid > 0) {
        (void)kill(keeper->pid, SIGTERM);
        (void)waitpid(keeper->pid, NULL, 0);
    }
    keeper->pid = 0;
}
