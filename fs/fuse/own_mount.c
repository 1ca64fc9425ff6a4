#include "fs/fuse/own_mount.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <linux/openat2.h>
#include <sched.h>
#include <signal.h>
#include <stdalign.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/host/mounts.h"
#include "base/text.h"
#include "base/thread.h"
#include "base/tsan.h"

#define PATIENCE_SECONDS 1 /* for a mount whose daemon has yet to start */
#define SEARCH_INTERVAL_NS NSEC_PER_SEC
#define STACK_BYTES 32768

struct question {
    const struct mounts_entry *mount;
    struct formatted name;
};

/* The kernel checks no permission for a name under "system.". */
static struct formatted name_for(uint64_t number)
{
    return text_format("system.rcufs.%" PRIx64, number);
}

static bool is_fuse(const struct mounts_entry *mount)
{
    return !strcmp(mount->type, "fuse") || text_begins(mount->type, "fuse.");
}

static bool leads_to(int directory, const char *path, const struct mounts_entry *mount,
                     struct statx *cached)
{
    return !syscall(SYS_statx, directory, path, AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_CTIME,
                    cached) &&
           makedev(cached->stx_dev_major, cached->stx_dev_minor) == mount->device;
}

/* A root's times are 0 until its daemon has given some. This sends no request to any filesystem. */
static bool note_if_served(void *context, const struct mounts_entry *mount)
{
    struct own_mount *const own = context;
    const struct open_how how = {.flags = O_PATH | O_CLOEXEC, .resolve = RESOLVE_CACHED};
    AUTO(fd_close)
    const int root =
        is_fuse(mount) ? (int)syscall(SYS_openat2, AT_FDCWD, mount->path, &how, sizeof how) : -1;
    struct statx cached;
    if (root >= 0 && leads_to(root, "", mount, &cached) && cached.stx_ctime.tv_sec)
        (void)array_push(&own->others, &mount->device, sizeof mount->device);
    return false;
}

void own_mount_init(struct own_mount *own, dev_t device)
{
    own->device = device;
    if (!device)
        (void)mounts_each(note_if_served, own);
}

void own_mount_destroy(struct own_mount *own)
{
    array_free(&own->others);
}

/* The helper holds no descriptor of the connection, so it cannot hang a daemon that is killed. */
static int ask(void *argument)
{
    const struct question *const question = argument;
    sigset_t alarms;
    sigemptyset(&alarms);
    sigaddset(&alarms, SIGALRM);
    (void)sigaction(SIGALRM, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
    (void)sigprocmask(SIG_UNBLOCK, &alarms, NULL);
    alarm(PATIENCE_SECONDS);

    struct statx cached;
    if (!syscall(SYS_close_range, 0, INT_MAX, 0) &&
        leads_to(AT_FDCWD, question->mount->path, question->mount, &cached))
        (void)syscall(SYS_getxattr, question->mount->path, question->name.text, NULL, 0);
    return 0;
}

static void have_asked(struct question *question)
{
    alignas(16) char stack[STACK_BYTES];
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    const pid_t helper =
        clone_sharing_memory(ask, stack + sizeof stack, CLONE_VM | CLONE_VFORK, question);
    if (helper > 0)
        (void)waitpid(helper, NULL, (int)__WCLONE);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

static bool is_anothers(const struct own_mount *own, dev_t device)
{
    const dev_t *const others = own->others.items;
    for (size_t i = 0; i < own->others.count; i++)
        if (others[i] == device)
            return true;
    return false;
}

static bool try_mount(void *context, const struct mounts_entry *mount)
{
    struct own_mount *const own = context;
    if (!is_fuse(mount) || is_anothers(own, mount->device))
        return false;

    uint64_t number = thread_clock();
    (void)!getrandom(&number, sizeof number, GRND_NONBLOCK);
    number |= 1;
    own->question = number;
    have_asked(&(struct question){mount, name_for(number)});
    if (!atomic_exchange(&own->question, 0))
        own->device = mount->device;
    return own->device;
}

bool own_mount_may_be_found(const struct own_mount *own)
{
    return own->device || thread_clock() >= own->next_search;
}

bool own_mount_find(struct own_mount *own)
{
    MUTEX_GUARD(&own->lock);
    if (!own->device && own_mount_may_be_found(own) && !mounts_each(try_mount, own))
        own->next_search = thread_clock() + SEARCH_INTERVAL_NS;
    return own->device;
}

void own_mount_hear(struct own_mount *own, const char *name)
{
    uint64_t number = own->question;
    if (number && !strcmp(name, name_for(number).text))
        (void)atomic_compare_exchange_strong(&own->question, &number, 0);
}
