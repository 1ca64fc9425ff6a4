#include "fs/fuse/errand.h"

#include <stdlib.h>
#include <time.h>

#include "base/thread.h"

static void *run_errand(void *argument)
{
    struct errand *const errand = argument;
    errand->run(errand);
    errand->done = true;
    session_retry(errand->session);
    errand->session->errands--;
    return NULL;
}

bool errand_start(struct session *session, struct errand *errand, void (*run)(struct errand *))
{
    *errand = (struct errand){.run = run, .session = session, .began = thread_clock()};
    session->errands++;
    if (session->has_errands && !thread_start(&errand->thread, "rcufs-errand", run_errand, errand))
        return true;
    session->errands--;
    free(errand);
    return false;
}

bool errand_collect(struct errand **errand)
{
    if (!(*errand)->done)
        return false;
    pthread_join((*errand)->thread, NULL);
    free(*errand);
    *errand = NULL;
    return true;
}

void errand_end_all(struct session *session)
{
    session->has_errands = false;
    while (session->errands)
        nanosleep(&(struct timespec){.tv_nsec = 100000}, NULL);
}
