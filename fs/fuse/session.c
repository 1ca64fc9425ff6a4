#include "fs/fuse/session.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/utsname.h>
#include <syslog.h>
#include <unistd.h>

#include "base/host/cgroup.h"
#include "base/host/host.h"
#include "fs/core/check.h"
#include "fs/core/export.h"
#include "fs/core/super.h"
#include "fs/crash/crash.h"

static bool kernel_is_before(const char *release)
{
    struct utsname kernel;
    return uname(&kernel) || strverscmp(kernel.release, release) < 0;
}

int session_new(struct fs *fs, int connection, const struct session_config *config,
                struct session **out)
{
    struct session *const session = aligned_alloc(alignof(struct session), sizeof *session);
    if (!session || !export_begin(fs)) {
        const int rc = session ? -EBUSY : -ENOMEM;
        free(session);
        close(connection);
        return rc;
    }
    *session = (struct session){.fs = fs,
                                .config = *config,
                                .mount.device = config->device,
                                .connection = connection,
                                .owner = geteuid(),
                                .sees_callers = !config->inherited && host_proc_is_ours(),
                                .trim_wanted = true};
    /*
     * Under a budget, prefetching would thaw cold blocks and fill memory with a copy of them. And
     * the helper's close(2) writes a mapping's pages, which would make a crash's log vary.
     */
    struct fs_usage usage;
    fs_usage(fs, &usage);
    session->config.prefetch =
        config->prefetch && session->sees_callers && config->device && !usage.mem && !config->crash;

    /* Linux 6.19, 7.0 and the first releases of 7.1 ignore the invalidation of a missing name. */
    session->caches_missing = kernel_is_before("6.19") || !kernel_is_before("7.2");
    session->drops_late_replies = !kernel_is_before("6.13");
    session->drops_overwritten_pages = !kernel_is_before("7.3");
    session->checks_nameless = kernel_is_before("6.16");
    /* The kernel lets a FUSE mount have about a 500th of the memory dirty. */
    store_widen_reserve(&fs->store, cgroup_memory() / 256);

    sem_init(&session->retry, 0, 0);
    sem_init(&session->desk.bell, 0, 0);
    CDS_INIT_LIST_HEAD(&session->aliases.offered);
    sem_init(&session->harvests.wake, 0, 0);
    session->ended = eventfd(0, EFD_CLOEXEC);
    session->trim_event = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    session->counts = cpu_slots_new(sizeof *session->counts, &session->count_slots);
    if (session->ended < 0 || session->trim_event < 0 || !session->counts ||
        fcntl(connection, F_SETFL, O_NONBLOCK) ||
        (config->writeback && export_use_kernel_clock(fs)) ||
        (config->crash && crash_new(fs, config->crash, &session->crash))) {
        const int rc = -errno;
        session_free(session);
        return rc;
    }
    *out = session;
    return 0;
}

/* For test runs: RCUFS_CHECK=1 recounts everything while the kernel's references still stand. */
static void check_if_asked(struct fs *fs)
{
    const char *const asked = secure_getenv("RCUFS_CHECK");
    struct error error;
    if (asked && !strcmp(asked, "1") && check_fs(fs, &error) == -EUCLEAN) {
        syslog(LOG_CRIT, "%s", error.text);
        abort();
    }
}

void session_free(struct session *session)
{
    const int fds[] = {session->channels[0].fuse ? -1 : session->connection, session->ended,
                       session->trim_event};
    guard_dismiss(&session->guard);
    for (unsigned i = 0; i < SESSION_THREADS_MAX; i++)
        channel_close(&session->channels[i]);
    for (size_t i = 0; i < sizeof fds / sizeof *fds; i++)
        fd_close(&fds[i]);
    headroom_release(&session->headroom);
    crash_free(session->crash);
    faults_free(&session->faults);
    own_mount_destroy(&session->mount);
    paths_clear(&session->paths);
    array_free(&session->desk.order.paths);
    if (session->config.daemon)
        check_if_asked(session->fs);
    export_end(session->fs);
    free(session->counts);
    free(session);
}

int session_clone_connection(const struct session *session)
{
    return session->config.covers_dev ? -1 : channel_clone(session->connection);
}

void session_request_trim(struct session *session)
{
    if (!atomic_load(&session->trim_wanted) && !atomic_exchange(&session->trim_wanted, true))
        eventfd_write(session->trim_event, 1);
}

void session_retry(struct session *session)
{
    int posted;
    if (sem_getvalue(&session->retry, &posted) || !posted)
        sem_post(&session->retry);
}
