#include "fs/fuse/session.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/utsname.h>
#include <syslog.h>
#include <unistd.h>

#include "fs/core/check.h"
#include "fs/core/export.h"
#include "fs/core/inode.h"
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
    *session = (struct session){
        .fs = fs, .config = *config, .connection = connection, .owner = geteuid(), .stirred = true};
    /*
     * Under a budget, prefetching would thaw cold blocks and fill memory with a copy of them. And
     * the helper's close(2) writes a mapping's pages, which would make a crash's log vary.
     */
    struct fs_usage usage;
    fs_usage(fs, &usage);
    session->config.prefetch = config->prefetch && config->device && !usage.mem && !config->crash;

    /* Linux 6.19, 7.0 and the first releases of 7.1 ignore the invalidation of a missing name. */
    session->caches_missing = kernel_is_before("6.19") || !kernel_is_before("7.2");
    /* Older kernels may keep a page that was read ahead during an asynchronous direct write. */
    session->async_direct = !session->config.prefetch || !kernel_is_before("7.3");

    sem_init(&session->retry, 0, 0);
    session->ended = eventfd(0, EFD_CLOEXEC);
    session->stir = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    session->counts = cpu_slots_new(sizeof *session->counts, &session->count_slots);
    if (session->ended < 0 || session->stir < 0 || !session->counts ||
        fcntl(connection, F_SETFL, O_NONBLOCK) ||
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
                       session->stir};
    for (unsigned i = 0; i < SESSION_THREADS_MAX; i++)
        channel_close(&session->channels[i]);
    for (size_t i = 0; i < sizeof fds / sizeof *fds; i++)
        if (fds[i] >= 0)
            close(fds[i]);
    crash_free(session->crash);
    faults_free(&session->faults);
    if (session->config.daemon)
        check_if_asked(session->fs);
    export_end(session->fs);
    free(session->counts);
    free(session);
}

int session_clone_connection(const struct session *session)
{
    if (session->config.covers_dev)
        return -1;

    uint32_t original = (uint32_t)session->connection;
    const int fd = open("/dev/fuse", O_RDWR | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0 || !ioctl(fd, FUSE_DEV_IOC_CLONE, &original))
        return fd;
    close(fd);
    return -1;
}

void session_stir(struct session *session)
{
    if (!atomic_load(&session->stirred) && !atomic_exchange(&session->stirred, true))
        eventfd_write(session->stir, 1);
}

void session_retry(struct session *session)
{
    int posted;
    if (sem_getvalue(&session->retry, &posted) || !posted)
        sem_post(&session->retry);
}

void session_stat(const struct session *session, const struct inode *inode, struct stat *out)
{
    inode_stat(inode, out);
    /* Cached names and pages need no request, so only the kernel can keep others out. */
    if (session->config.allow_root && inode == fs_root(session->fs))
        out->st_mode &= ~(mode_t)(S_IRWXG | S_IRWXO);
}
