#include "fs/mount/config.h"

#include <errno.h>
#include <fcntl.h>
#include <glib.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/host/cgroup.h"
#include "base/host/mounts.h"
#include "fs/archive/identity.h"
#include "fs/data/spill.h"

// NOLINTNEXTLINE(misc-redundant-expression): two layers happen to agree
_Static_assert(QUANTITY_MAX == FS_LIMIT_MAX && OPTIONS_MEM_MIN == FS_MEM_MIN,
               "the options allow what a filesystem takes");
_Static_assert(OPTIONS_THREADS_MAX <= SESSION_THREADS_MAX, "a session has room for every worker");

enum {
    PAGE = 4096,
    MEMORY_PER_INODE = 8192, /* as tmpfs */
};

static int open_unnamed(const char *directory)
{
    int fd = open(directory, O_TMPFILE | O_EXCL | O_RDWR | O_CLOEXEC, 0600);
    if (fd >= 0)
        return fd;
    if (errno != EOPNOTSUPP && errno != EISDIR)
        return -errno;

    char path[PATH_MAX];
    if (snprintf(path, sizeof path, "%s/.rcufs-spill-XXXXXX", directory) >= (int)sizeof path)
        return -ENAMETOOLONG;
    fd = mkostemp(path, O_CLOEXEC);
    if (fd < 0)
        return -errno;
    if (unlink(path) < 0) {
        fd_close(&fd);
        return -errno;
    }
    return fd;
}

static bool is_in_memory(const char *directory, const struct statfs *disk)
{
    const uint32_t type = (uint32_t)disk->f_type;
    struct mounts_place place;
    return type == TMPFS_MAGIC || type == RAMFS_MAGIC ||
           (mounts_locate(directory, &place) == 0 && mounts_is_rcufs(place.device));
}

/* Returns a descriptor. */
static int open_spill(const char *directory, uint64_t *available, struct error *error)
{
    const struct quoted name = error_quote(directory);
    struct statfs disk;
    if (statfs(directory, &disk) < 0)
        return error_system(error, -errno, "cannot spill to %s", name.text);
    if (is_in_memory(directory, &disk))
        return error_set(error, -EINVAL,
                         "cannot spill to %s: it is in memory (tmpfs or the like); choose a "
                         "directory on a disk",
                         name.text);

    const int fd = open_unnamed(directory);
    if (fd < 0)
        return error_system(error, fd, "cannot spill to %s", name.text);
    /* A disk that is only full may have room later. */
    const int rc = spill_try(fd);
    if (rc < 0 && rc != -ENOSPC && rc != -EDQUOT) {
        close(fd);
        return error_set(error, rc, "cannot spill to %s: a trial write failed (%s)%s", name.text,
                         strerror(-rc),
                         rc == -EINVAL ? ", as on an overlayfs over tmpfs; choose a directory on a "
                                         "disk"
                                       : "");
    }
    *available = (uint64_t)disk.f_bavail * (uint64_t)disk.f_frsize / PAGE * PAGE;
    return fd;
}

static int check_ids(const struct options *options, struct error *error)
{
    struct identity identity;
    const int rc = identity_open(&identity);
    if (rc)
        return error_system(error, rc, "cannot make the filesystem");
    const bool user = identity_maps(&identity, ID_USER, options->uid);
    const bool both = user && identity_maps(&identity, ID_GROUP, options->gid);
    identity_close(&identity);
    return both ? 0
                : error_set(error, -EINVAL, "bad %s '%u': this user namespace does not map it",
                            user ? "gid" : "uid", user ? options->gid : options->uid);
}

static int check_writeback(const struct options *options, struct error *error)
{
    const char *why = NULL;
    if (options->mem || *options->spill)
        why = "mem= or spill=: a write that the kernel has accepted might not fit";
    else if (*options->base)
        why = "base= or --over: a write that the kernel has accepted might need the rest of its "
              "block from a file that has changed on the disk";
    else if (options->crash)
        why = "crash=: the kernel would merge and reorder the writes before they are recorded";
    else if (options->noxattr)
        why = "noxattr: a request for an xattr is the only sign that a file is being written";
    return options->writeback && why
               ? error_set(error, -EINVAL, "writeback cannot be used with %s", why)
               : 0;
}

int config_for_fs(const struct options *options, struct fs_config *out, struct error *error)
{
    const uint64_t memory = cgroup_memory();
    const uint64_t half = MAX(memory / 2 / PAGE * PAGE, FS_MEM_MIN);
    *out = (struct fs_config){
        .size = options->size ? options->size : half,
        .nr_inodes = options->nr_inodes ? options->nr_inodes : MAX(memory / MEMORY_PER_INODE, 1),
        .mem = options->mem,
        .spill_fd = -1,
        .mode = options->mode,
        .uid = options->uid,
        .gid = options->gid,
        .noxattr = options->noxattr,
    };
    int rc = check_writeback(options, error);
    if (rc < 0 || (rc = check_ids(options, error)) < 0 || !*options->spill)
        return rc;

    uint64_t available = 0;
    const int fd = open_spill(options->spill, &available, error);
    if (fd < 0)
        return fd;
    if (!options->size && available == 0) {
        close(fd);
        return error_system(error, -ENOSPC, "cannot spill to %s", error_quote(options->spill).text);
    }
    out->spill_fd = fd;
    if (!options->size)
        out->size = MIN(available, FS_LIMIT_MAX);
    if (!options->mem)
        out->mem = half;
    return 0;
}

void config_for_session(const struct options *options, struct session_config *out)
{
    *out = (struct session_config){
        .threads = options->threads,
        .cpus = cgroup_cpus(),
        .spin = options->spin,
        .debug = options->debug,
        .shared = options->allow_other || options->allow_root,
        .allow_root = options->allow_root,
        .read_only = options->flags & MS_RDONLY,
        .delegate = options->delegate,
        .crash = options->crash,
        .writeback = options->writeback,
        .daemon = options->daemon,
        .prefetch = options->daemon && !options->noprefetch,
        .colocate = options->nocolocate ? COLOCATE_NEVER
                    : options->colocate ? COLOCATE_ALWAYS
                    : options->daemon   ? COLOCATE_IF_SAFE
                                        : COLOCATE_NEVER,
    };
}

bool config_exceeds_memory(uint64_t size, uint64_t mem, struct error *warning)
{
    const uint64_t memory = cgroup_memory();
    const bool by_mem = mem && mem < size;
    const uint64_t bound = by_mem ? mem : size;
    if (bound <= memory)
        return false;
    (void)error_set(
        warning, 0,
        "%s (%s) is above the memory limit (%s): filling the mount would bring the OOM "
        "killer and lose everything in it; %s",
        by_mem ? "mem" : "size", bound == FS_LIMIT_MAX ? "unlimited" : quantity_format(bound).text,
        quantity_format(memory).text, mem ? "lower mem" : "lower size, or set mem and spill");
    return true;
}
