#include "fs/core/observer.h"

static _Thread_local unsigned mutes __attribute__((tls_model("initial-exec")));

void observer_mute(void)
{
    mutes++;
}

void observer_unmute(void)
{
    mutes--;
}

bool observer_is_muted(void)
{
    return mutes;
}

/* The observer calls the same operation again to perform it, and must not hear of that call. */
int observer_notify(struct fs *fs, struct operation *operation)
{
    observer_mute();
    const int rc = fs->observer->notify(fs->observer, operation);
    observer_unmute();
    return rc;
}
