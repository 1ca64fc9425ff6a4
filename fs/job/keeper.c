#include "fs/job/keeper.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "fs/job/message.h"
#include "fs/job/process.h"

static _Noreturn void execute(const struct keeper_plan *plan)
{
    for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; stream++)
        if (plan->streams[stream] >= 0 && dup2(plan->streams[stream], stream) < 0)
            _exit(STATUS_RUN_FAILED);
    sigprocmask(SIG_SETMASK, &plan->mask, NULL);
    execvp(plan->argv[0], plan->argv);
    const int code = errno;
    message_print("cannot run %s: %s", error_quote(plan->argv[0]).text, strerror(code));
    _exit(code == ENOENT ? STATUS_NOT_FOUND : STATUS_CANNOT_EXECUTE);
}

/* waitid(2) knows only this process's children, so no stranger can be taken for one. */
static bool has_child(idtype_t type, pid_t pid)
{
    siginfo_t ignored;
    return waitid(type, (id_t)pid, &ignored, WEXITED | WNOHANG | WNOWAIT) == 0;
}

/* Returns whether there was a child that it could kill. That one's children are now its own. */
static bool kill_children(void)
{
    DIR *const processes = opendir("/proc");
    if (!processes)
        return false;
    g_autoptr(GArray) killed = g_array_new(false, false, sizeof(pid_t));
    for (const struct dirent *entry; (entry = readdir(processes));) {
        const pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
        if (pid > 0 && has_child(P_PID, pid) && kill(pid, SIGKILL) == 0)
            g_array_append_val(killed, pid);
    }
    closedir(processes);
    for (unsigned i = 0; i < killed->len; i++)
        (void)waitpid(g_array_index(killed, pid_t, i), NULL, 0);
    return killed->len;
}

static _Noreturn void keep(const struct keeper_plan *plan, int report)
{
    sigset_t awaited;
    sigemptyset(&awaited);
    sigaddset(&awaited, SIGCHLD);
    sigaddset(&awaited, SIGTERM);
    sigaddset(&awaited, SIGPIPE);
    sigprocmask(SIG_BLOCK, &awaited, NULL);
    (void)prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0);

    /* The program stays in the job's group, and starts only once this process has left it. */
    int gate;
    const pid_t program = process_fork(0, &gate);
    if (program == 0) {
        (void)!read(gate, &(char){0}, 1);
        execute(plan);
    }
    (void)setpgid(0, 0);
    close(gate);
    while (program > 0 && sigwaitinfo(&awaited, NULL) != SIGTERM) {
        int status;
        for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
            status =
                WIFSIGNALED(status) ? STATUS_SIGNALLED + WTERMSIG(status) : WEXITSTATUS(status);
            if (pid == program)
                (void)!write(report, &status, sizeof status);
        }
    }
    while (has_child(P_ALL, 0) && kill_children())
        continue;
    _exit(0);
}

int keeper_run(struct keeper *keeper, const struct keeper_plan *plan, struct error *error)
{
    const struct quoted name = error_quote(plan->argv[0]);
    int report;
    if ((keeper->pid = process_fork(SIGTERM, &report)) == 0)
        keep(plan, report);
    if (keeper->pid < 0)
        return error_system(error, -errno, "cannot run %s", name.text);

    int status = 0;
    if (!process_await(report) && read(report, &status, sizeof status) <= 0)
        status = error_set(error, -ECHILD, "lost the process that runs %s", name.text);
    close(report);
    /* The program may have died of the same signal, which is then no verdict. */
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
