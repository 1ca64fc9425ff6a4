#include "fs/archive/identity.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#define ID_MAX (INT64_C(0xffffffff) - 1)

int identity_open(struct identity *identity)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC))
        return -errno;
    (void)close(ends[1]);
    *identity = (struct identity){.uid = geteuid(), .gid = getegid(), .probe = ends[0]};

    /* Only the first user namespace maps every id, so a sample of ids tells it from the others. */
    bool all = identity->uid == 0;
    for (int64_t id = ID_MAX; id && all; id >>= 8)
        all = identity_maps(identity, ID_USER, id) && identity_maps(identity, ID_GROUP, id);
    identity->real_root = all;
    return 0;
}

void identity_close(struct identity *identity)
{
    (void)close(identity->probe);
}

bool identity_maps(const struct identity *identity, enum id_kind kind, int64_t id)
{
    if (id < 0 || id > ID_MAX)
        return false;
    if (identity->real_root)
        return true;
    /* chown(2) rejects an unmapped id before it asks whether the caller may. */
    const int rc = kind == ID_USER ? fchown(identity->probe, (uid_t)id, (gid_t)-1)
                                   : fchown(identity->probe, (uid_t)-1, (gid_t)id);
    return !rc || errno != EINVAL;
}
