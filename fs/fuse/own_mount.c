#include "fs/fuse/own_mount.h"

#include <inttypes.h>
#include <limits.h>
#include <sched.h>
#include <signal.h>
#include <stdalign.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "base/host/host.h"
#include "base/host/mounts.h"
#include "base/text.h"
#include "base/thread.h"
#include "base/tsan.h"

#define PATIENCE_SECONDS 1 /* for a mount whose daemon has yet to start */
#define SEARCH_INTERVAL_NS NSEC_PER_SEC
#define STACK_BYTES 32768

struct question {
    struct question *next;
    dev_t device;
    uint64_t number; /* random, and not 0 */
    char path[];
};

/* The kernel checks no permission for a name under "system.". */
static struct formatted name_for(uint64_t number)
{
    return text_format("system.rcufs.%" PRIx64, number);
}

/* Puts a question for each FUSE mount at the head of a list, so that the newest comes first. */
static bool add_question(void *context, const struct mounts_entry *mount)
{
    struct question **const list = context;
    const bool is_fuse = !strcmp(mount->type, "fuse") || text_begins(mount->type, "fuse.");
    const size_t path_size = strlen(mount->path) + 1;
    struct question *const question = is_fuse ? malloc(sizeof *question + path_size) : NULL;
    if (question) {
        *question = (struct question){*list, mount->device, host_random() | 1};
        memcpy(question->path, mount->path, path_size);
        *list = question;
    }
    return false;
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

    struct mounts_place place;
    if (!syscall(SYS_close_range, 0, INT_MAX, 0) && !mounts_locate(question->path, &place) &&
        place.device == question->device)
        (void)syscall(SYS_getxattr, question->path, name_for(question->number).text, NULL, 0);
    return 0;
}

static void *run_helper(void *question)
{
    alignas(16) char stack[STACK_BYTES];
    const pid_t helper =
        clone_sharing_memory(ask, stack + sizeof stack, CLONE_VM | CLONE_VFORK, question);
    if (helper > 0)
        (void)waitpid(helper, NULL, (int)__WCLONE);
    free(question);
    return NULL;
}

static bool has_hung(const struct own_mount *own, dev_t device)
{
    const dev_t *const hung = own->hung.items;
    for (size_t i = 0; i < own->hung.count; i++)
        if (hung[i] == device)
            return true;
    return false;
}

/* Takes the question over. No signal ends the wait for a daemon that has read it. */
static void put_question(struct own_mount *own, struct question *question)
{
    const dev_t device = question->device;
    /* ThreadSanitizer does not know the join that takes a monotonic clock. */
    const struct timespec until = {.tv_sec = time(NULL) + PATIENCE_SECONDS + 2};
    pthread_t thread;
    own->question = question->number;
    if (thread_start(&thread, "rcufs-question", run_helper, question)) {
        free(question);
    } else if (pthread_timedjoin_np(thread, NULL, &until)) {
        pthread_detach(thread);
        (void)array_push(&own->hung, &device, sizeof device);
    }
    if (!atomic_exchange(&own->question, 0))
        own->device = device;
}

bool own_mount_may_be_found(const struct own_mount *own)
{
    return own->device || thread_clock() >= own->next_search;
}

bool own_mount_find(struct own_mount *own)
{
    MUTEX_GUARD(&own->lock);
    if (own->device || !own_mount_may_be_found(own))
        return own->device;

    struct question *list = NULL;
    (void)mounts_each(add_question, &list);
    while (list) {
        struct question *const question = list;
        list = question->next;
        if (own->device || has_hung(own, question->device))
            free(question);
        else
            put_question(own, question);
    }
    own->next_search = thread_clock() + SEARCH_INTERVAL_NS;
    return own->device;
}

void own_mount_hear(struct own_mount *own, const char *name)
{
    uint64_t number = own->question;
    if (number && !strcmp(name, name_for(number).text))
        (void)atomic_compare_exchange_strong(&own->question, &number, 0);
}

void own_mount_destroy(struct own_mount *own)
{
    array_free(&own->hung);
}
