#include "fs/data/origin.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <sys/uio.h>
#include <sys/vfs.h>
#include <syslog.h>
#include <unistd.h>

#include "base/error.h"
#include "base/host/beneath.h"
#include "base/thread.h"
#include "fs/data/progress.h"

#define COMPLAINTS_MAX 20U
/* By default, Linux keeps a page dirty for half a minute. */
#define DIRTY_SECONDS_MAX 3600

static bool is_local(int dir)
{
    struct statfs disk;
    const uint32_t type = fstatfs(dir, &disk) ? 0 : (uint32_t)disk.f_type;
    return type == EXT4_SUPER_MAGIC || type == XFS_SUPER_MAGIC || type == BTRFS_SUPER_MAGIC ||
           type == F2FS_SUPER_MAGIC;
}

struct origins *origins_new(int dir)
{
    struct origins *const origins = malloc(sizeof *origins);
    if (!origins) {
        close(dir);
        return NULL;
    }
    struct rlimit descriptors = {0};
    (void)getrlimit(RLIMIT_NOFILE, &descriptors);
    *origins = (struct origins){
        .dir = dir,
        .local = is_local(dir),
        .lock = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP,
        .applying = PTHREAD_MUTEX_INITIALIZER,
        .nonce = thread_read_clock(CLOCK_REALTIME),
        .pins_left = (long)(MIN(descriptors.rlim_cur, INT32_MAX) / 2),
    };
    return origins;
}

void origins_free(struct origins *origins)
{
    if (!origins)
        return;
    close(origins->dir);
    map_free(&origins->hidden_groups);
    map_free(&origins->hidden_acls);
    free(origins);
}

struct version version_of(const struct stat *file)
{
    return (struct version){file->st_dev, file->st_ino, file->st_size, file->st_mtim,
                            file->st_ctim};
}

static bool same_time(struct timespec one, struct timespec other)
{
    return one.tv_sec == other.tv_sec && one.tv_nsec == other.tv_nsec;
}

bool version_equals(struct version one, struct version other, bool with_ctime)
{
    return one.device == other.device && one.ino == other.ino && one.size == other.size &&
           same_time(one.mtime, other.mtime) && (!with_ctime || same_time(one.ctime, other.ctime));
}

struct origin *origin_new(const char *path, const struct stat *file)
{
    const size_t size = strlen(path) + 1;
    struct origin *const origin = malloc(sizeof *origin + size);
    if (origin) {
        *origin = (struct origin){.refs = 1, .pin = -1, .version = version_of(file)};
        origin->may_be_dirty = time(NULL) - DIRTY_SECONDS_MAX < file->st_ctime;
        origin->path = memcpy(origin->first_path, path, size);
    }
    return origin;
}

struct origin *origin_get(struct origin *origin)
{
    if (origin)
        origin->refs++;
    return origin;
}

/* Drops the pin and the path. */
static void let_go(struct origins *origins, struct origin *origin)
{
    if (origin->pin >= 0) {
        close(atomic_exchange(&origin->pin, -1));
        origins->pins_left++;
    }
    if (origin->path != origin->first_path)
        free(origin->path);
}

void origin_put(struct origins *origins, struct origin *origin)
{
    if (origin && !--origin->refs) {
        let_go(origins, origin);
        free(origin);
    }
}

/* Losing its last name moves a file's ctime, and leaves its bytes alone. */
bool origin_matches(const struct origin *origin, const struct stat *file)
{
    return S_ISREG(file->st_mode) &&
           version_equals(origin->version, version_of(file), file->st_nlink && !origin->unsettled);
}

static int check(const struct origin *origin, int fd, struct stat *file)
{
    return fstat(fd, file) ? -errno : origin_matches(origin, file) ? 0 : -ESTALE;
}

/* O_NONBLOCK, since a FIFO may have taken the name. Only a file's owner may ask for O_NOATIME. */
static int open_by_path(const struct origins *origins, const struct origin *origin, int flags,
                        bool cached)
{
    flags |= flags & O_PATH ? 0 : O_NONBLOCK | O_NOCTTY | O_NOATIME;
    int fd = beneath_open(origins->dir, origin->path, flags, cached);
    if (fd == -EPERM)
        fd = beneath_open(origins->dir, origin->path, flags & ~O_NOATIME, cached);
    return fd == -ENOENT || fd == -ENOTDIR || fd == -ELOOP || fd == -ENXIO ? -ESTALE : fd;
}

/* Takes over fd. */
static void pin_or_close(struct origins *origins, struct origin *origin, int fd)
{
    if (--origins->pins_left < 0 || !atomic_compare_exchange_strong(&origin->pin, &(int){-1}, fd)) {
        origins->pins_left++;
        close(fd);
    }
}

/*
 * A store through a mapping moves the times only if its page was clean. So a file that somebody has
 * open for writing is cleaned before its first byte is read. The kernel refuses a lease on just
 * such a file, and SIGURG is harmless if a writer comes while this holds one.
 */
static int expose_stores(struct origin *origin, int fd, bool may_block)
{
    if (!origin->may_be_dirty)
        return 0;
    if (!fcntl(fd, F_SETSIG, SIGURG) && !fcntl(fd, F_SETLEASE, F_RDLCK))
        (void)fcntl(fd, F_SETLEASE, F_UNLCK);
    else if (!may_block)
        return -EWOULDWAIT;
    else if (errno == EAGAIN)
        (void)fdatasync(fd);
    else /* Another user's file takes no lease, and is too common for a full sync. */
        (void)sync_file_range(fd, 0, 0, SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE);
    origin->may_be_dirty = false;
    return 0;
}

/* A write moves the times before it stores a byte, so a check after the read is enough. */
static int read_checked(const struct origin *origin, int fd, struct iovec left, uint64_t offset,
                        int flags)
{
    int rc = 0;
    while (left.iov_len && !rc) {
        const ssize_t count = preadv2(fd, &left, 1, (off_t)offset, flags);
        rc = count < 0 ? -errno : count ? 0 : -ESTALE;
        if (count > 0) {
            left = (struct iovec){(char *)left.iov_base + count, left.iov_len - (size_t)count};
            offset += (uint64_t)count;
        }
    }
    struct stat file;
    const int checked = check(origin, fd, &file);
    return checked ? checked : rc;
}

static void complain(struct origins *origins, struct origin *origin, int rc)
{
    if (atomic_exchange(&origin->reported, true))
        return;
    const unsigned earlier = origins->complaints++;
    errno = -rc;
    if (earlier == COMPLAINTS_MAX)
        syslog(LOG_ERR, "more files cannot be read from the base directory, and are not listed");
    else if (earlier < COMPLAINTS_MAX && rc == -ESTALE)
        syslog(LOG_ERR, "cannot read %s: it has changed on the disk since the workspace began",
               error_quote(origin->path).text);
    else if (earlier < COMPLAINTS_MAX)
        syslog(LOG_ERR, "cannot read %s from the base directory: %m",
               error_quote(origin->path).text);
}

int origin_read(struct origins *origins, struct origin *origin, char *out, size_t length,
                uint64_t offset, enum origin_use use)
{
    const bool trying = use == ORIGIN_TRY;
    if (!trying)
        pthread_rwlock_rdlock(&origins->lock);
    else if (!origins->local || origin->pin >= 0 || pthread_rwlock_tryrdlock(&origins->lock))
        return -EWOULDWAIT;

    const int pin = origin->pin;
    const int fd = pin >= 0 ? pin : open_by_path(origins, origin, O_RDONLY, trying);
    int rc = fd < 0 ? fd : expose_stores(origin, fd, !trying);
    if (!rc)
        rc = read_checked(origin, fd, (struct iovec){out, length}, offset, trying ? RWF_NOWAIT : 0);
    if (!rc && fd != pin && use == ORIGIN_MODIFY && length < (size_t)origin->version.size)
        pin_or_close(origins, origin, fd);
    else if (fd >= 0 && fd != pin)
        close(fd);
    if (rc && !trying && rc != -EACCES)
        complain(origins, origin, rc);
    pthread_rwlock_unlock(&origins->lock);
    return !rc ? 0 : trying ? -EWOULDWAIT : rc == -EACCES ? rc : -EIO;
}

int origin_open(const struct origins *origins, const struct origin *origin, int flags,
                struct stat *file)
{
    const int pin = origin->pin;
    const int fd =
        pin < 0 ? open_by_path(origins, origin, flags, false) : fcntl(pin, F_DUPFD_CLOEXEC, 0);
    if (fd < 0)
        return pin < 0 ? fd : -errno;
    const int rc = check(origin, fd, file);
    if (rc)
        close(fd);
    return rc ? rc : fd;
}

/* The lock waits for readers that have yet to open the path. */
int origin_pin(struct origins *origins, struct origin *origin)
{
    struct stat file;
    const int fd = origin->pin < 0 ? origin_open(origins, origin, O_RDONLY, &file) : -1;
    pthread_rwlock_wrlock(&origins->lock);
    if (fd >= 0)
        pin_or_close(origins, origin, fd);
    pthread_rwlock_unlock(&origins->lock);
    return origin->pin >= 0 ? 0 : fd < 0 ? fd : -EMFILE;
}

int origin_move(struct origins *origins, struct origin *origin, const char *path)
{
    char *const copy = strdup(path);
    if (!copy)
        return -ENOMEM;
    pthread_rwlock_wrlock(&origins->lock);
    let_go(origins, origin);
    origin->path = copy;
    pthread_rwlock_unlock(&origins->lock);
    return 0;
}

int origin_set_times(struct origins *origins, struct origin *origin, int fd,
                     const struct timespec times[2])
{
    struct stat file;
    pthread_rwlock_wrlock(&origins->lock);
    int rc = check(origin, fd, &file);
    if (!rc && (futimens(fd, times) || fstat(fd, &file)))
        rc = -errno;
    if (!rc)
        origin->version.mtime = file.st_mtim;
    pthread_rwlock_unlock(&origins->lock);
    return rc;
}

void origin_settle(struct origins *origins, struct origin *origin)
{
    struct stat file;
    if (!origin || !origin->unsettled)
        return;
    const int fd = origin_open(origins, origin, O_PATH, &file);
    pthread_rwlock_wrlock(&origins->lock);
    if (fd >= 0)
        origin->version.ctime = file.st_ctim;
    origin->unsettled = false;
    pthread_rwlock_unlock(&origins->lock);
    fd_close(&fd);
}
