#include "fs/archive/save/target.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/text.h"
#include "base/thread.h"

struct target {
    struct location location;
    char directory[PATH_MAX]; /* location's directory at target_open(), as a path */
    struct quoted path;
    enum compression compression;
    mode_t mode;   /* of a new file, under the umask that target_open() met */
    bool unnamed;  /* drafts can be O_TMPFILE, which a crash does not leave behind */
    int stream;    /* or -1 */
    uint64_t size; /* see target_limit(), or 0 */
    atomic_bool deferred, withheld;

    /* target_save() holds the lock, which protects what is known of the last save. */
    pthread_mutex_t lock;
    bool saved;
    uint64_t saved_count;
    struct stat saved_file;
};

/* The temporary file that becomes the target. */
struct draft {
    int fd;
    bool named;
    char name[32];
};

static int choose_compression(const char *path, enum compression *out)
{
    static const struct {
        const char *suffix;
        enum compression compression;
    } known[] = {
        {".gz", COMPRESSION_GZIP},    {".tgz", COMPRESSION_GZIP},  {".xz", COMPRESSION_XZ},
        {".txz", COMPRESSION_XZ},     {".zst", COMPRESSION_ZSTD},  {".zstd", COMPRESSION_ZSTD},
        {".tzst", COMPRESSION_ZSTD},  {".bz2", COMPRESSION_BZIP2}, {".tbz", COMPRESSION_BZIP2},
        {".tbz2", COMPRESSION_BZIP2},
    };
    static const char *const foreign[] = {".zip", ".7z",   ".rar", ".lz",
                                          ".lz4", ".lzma", ".lzo", ".Z"};

    const char *const suffix = strrchr(path, '.');
    *out = COMPRESSION_NONE;
    for (size_t i = 0; suffix && i < sizeof known / sizeof *known; i++)
        if (!strcasecmp(suffix, known[i].suffix))
            *out = known[i].compression;
    for (size_t i = 0; suffix && i < sizeof foreign / sizeof *foreign; i++)
        if (!strcasecmp(suffix, foreign[i]))
            return -EINVAL;
    return 0;
}

static int draft_open(const struct target *target, mode_t mode, struct draft *draft)
{
    uint64_t unique;
    *draft = (struct draft){.fd = -1};
    if (getrandom(&unique, sizeof unique, 0) < 0)
        return -errno;
    (void)snprintf(draft->name, sizeof draft->name, ".rcufs-%016" PRIx64 ".tmp", unique);

    const int dir = target->location.dir;
    draft->fd = target->unnamed
                    ? openat(dir, ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, mode)
                    : openat(dir, draft->name, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, mode);
    if (draft->fd < 0)
        return -errno;
    draft->named = !target->unnamed;
    return 0;
}

static int draft_name(const struct target *target, struct draft *draft)
{
    if (draft->named)
        return 0;
    const struct formatted path = text_format("/proc/self/fd/%d", draft->fd);
    if (linkat(draft->fd, "", target->location.dir, draft->name, AT_EMPTY_PATH) &&
        linkat(AT_FDCWD, path.text, target->location.dir, draft->name, AT_SYMLINK_FOLLOW))
        return -errno;
    draft->named = true;
    return 0;
}

static void draft_close(const struct target *target, struct draft *draft)
{
    fd_close(&draft->fd);
    if (draft->named)
        (void)unlinkat(target->location.dir, draft->name, 0);
}

static int try_draft(struct target *target)
{
    struct draft draft;
    struct stat attributes = {0};
    int rc = draft_open(target, DEFFILEMODE, &draft);
    if (!rc)
        rc = fstat(draft.fd, &attributes) ? -errno : draft_name(target, &draft);
    target->mode = attributes.st_mode & ACCESSPERMS;
    draft_close(target, &draft);
    return rc;
}

static int fail(const struct target *target, int rc, struct error *error)
{
    return error_system(error, rc, "cannot save to %s", target->path.text);
}

static int refuse(const struct target *target, int rc, const char *reason, struct error *error)
{
    return error_set(error, rc, "cannot save to %s: %s", target->path.text, reason);
}

/* Fails unless the target is absent, or a regular file that the user may write and replace. */
static int check_existing(const struct target *target, struct error *error)
{
    const struct location *const at = &target->location;
    struct statx file;
    struct stat dir;
    if (statx(at->dir, at->name, AT_SYMLINK_NOFOLLOW, STATX_TYPE | STATX_UID, &file))
        return errno == ENOENT ? 0 : fail(target, -errno, error);
    if (S_ISDIR(file.stx_mode))
        return fail(target, -EISDIR, error);
    if (!S_ISREG(file.stx_mode))
        return refuse(target, -EINVAL, "it is not a regular file", error);
    if (file.stx_attributes & STATX_ATTR_MOUNT_ROOT)
        return refuse(target, -EBUSY, "it is a mount point, which cannot be replaced", error);
    if (faccessat(at->dir, at->name, W_OK, AT_EACCESS) || fstat(at->dir, &dir))
        return fail(target, -errno, error);

    const uid_t me = geteuid();
    const bool sticky = dir.st_mode & S_ISVTX && me != 0 && me != dir.st_uid && me != file.stx_uid;
    return sticky || file.stx_attributes & STATX_ATTR_APPEND ? fail(target, -EPERM, error) : 0;
}

/* Duplicates our own descriptor, to share its offset. Another process's must be opened anew. */
static int open_stream(struct target *target, const char *path, const struct stat *named,
                       struct error *error)
{
    const int fd = target->location.descriptor;
    struct stat own;
    const bool ours =
        !fstat(fd, &own) && own.st_dev == named->st_dev && own.st_ino == named->st_ino;
    target->stream = ours ? fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1)
                          : open(path, O_WRONLY | O_APPEND | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (target->stream < 0)
        return fail(target, -errno, error);
    if (isatty(target->stream))
        return refuse(target, -EINVAL, "it is a terminal", error);

    /* A number that the user left closed may be the daemon's socket to its parent by now. */
    int type = SOCK_STREAM;
    (void)getsockopt(target->stream, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){sizeof type});
    if (type != SOCK_STREAM || (fcntl(target->stream, F_GETFL) & O_ACCMODE) == O_RDONLY)
        return refuse(target, -EBADF, "it is not open for writing", error);
    return 0;
}

static int prepare(struct target *target, const char *path, const char *mountpoint,
                   struct error *error)
{
    struct stat attributes;
    const bool exists = !stat(path, &attributes);
    int rc = location_open(path, &target->location);
    const bool stream = exists && target->location.descriptor >= 0;
    if (rc && !stream)
        return fail(target, rc, error);
    if (!rc && mountpoint && location_is_under(&target->location, mountpoint))
        return refuse(target, -EINVAL, "it lies inside the mount", error);
    if (choose_compression(path, &target->compression))
        return refuse(target, -EINVAL,
                      "that format is not written; use .tar, .tar.gz, .tar.xz, .tar.zst or "
                      ".tar.bz2",
                      error);
    if (stream)
        return open_stream(target, path, &attributes, error);

    rc = check_existing(target, error);
    if (rc)
        return rc;

    location_directory(&target->location, target->directory);
    target->unnamed = true;
    if (!try_draft(target))
        return 0;
    target->unnamed = false;
    rc = try_draft(target);
    return rc ? fail(target, rc, error) : 0;
}

int target_open(const char *path, const char *mountpoint, struct target **out, struct error *error)
{
    struct target *const target = malloc(sizeof *target);
    if (!target)
        return error_system(error, -ENOMEM, "cannot save to %s", error_quote(path).text);
    *target = (struct target){.location.dir = AT_FDCWD,
                              .stream = -1,
                              .path = error_quote(path),
                              .lock = PTHREAD_MUTEX_INITIALIZER};

    const int rc = prepare(target, path, mountpoint, error);
    if (rc)
        target_close(target);
    else
        *out = target;
    return rc;
}

/* Copies the old file's owner and mode to fd. A failure is ignored, since the data matters more. */
static void inherit_access(const struct target *target, int fd)
{
    struct stat old;
    mode_t mode = target->mode;
    if (!fstatat(target->location.dir, target->location.name, &old, 0)) {
        mode = old.st_mode & ACCESSPERMS;
        /* If the group cannot be kept, the new one gets no more rights than others have. */
        if (fchown(fd, old.st_uid, old.st_gid) && fchown(fd, (uid_t)-1, old.st_gid))
            mode &= ~(mode_t)S_IRWXG | (mode & S_IRWXO) << 3;
    }
    (void)fchmod(fd, mode);
}

static int commit(const struct target *target, struct draft *draft)
{
    const struct location *const at = &target->location;
    inherit_access(target, draft->fd);
    const int rc = fsync(draft->fd) ? -errno : draft_name(target, draft);
    if (rc)
        return rc;
    if (renameat(at->dir, draft->name, at->dir, at->name))
        return -errno;
    draft->named = false;

    /* Not every directory can be opened or synced, and either version of the file is whole. */
    AUTO(fd_close) const int dir = openat(at->dir, ".", O_RDONLY | O_CLOEXEC);
    if (dir >= 0)
        (void)fsync(dir);
    return 0;
}

bool target_is_stream(const struct target *target)
{
    return target->stream >= 0;
}

int target_replace(struct target *target, target_writer *write, void *context, struct error *error)
{
    struct draft draft = {.fd = -1};
    struct error cause = {""};
    const bool stream = target_is_stream(target);
    if (!stream && location_revive(&target->location, target->directory))
        return refuse(target, -ENOENT, "its directory has been removed", error);
    int rc = stream ? 0 : draft_open(target, S_IRUSR | S_IWUSR, &draft);
    if (!rc)
        rc = write(context, stream ? target->stream : draft.fd, target->compression, &cause);
    if (!rc && !stream)
        rc = commit(target, &draft);
    else if (!rc && fsync(target->stream) && errno != EINVAL) /* EINVAL: it is not a file */
        rc = -errno;
    draft_close(target, &draft);
    if (!rc)
        return 0;
    return *cause.text ? refuse(target, rc, cause.text, error) : fail(target, rc, error);
}

static int write_directly(void *context, int fd, enum compression compression, struct error *error)
{
    struct save *const save = context;
    save->fd = fd;
    save->compression = compression;
    return save_stream(save, error);
}

static bool is_current(const struct target *target, struct fs *fs)
{
    const struct stat *const then = &target->saved_file;
    struct stat now;
    return target->saved && target->saved_count == fs_change_count(fs) &&
           !fstatat(target->location.dir, target->location.name, &now, 0) &&
           now.st_ino == then->st_ino && now.st_size == then->st_size &&
           now.st_ctim.tv_sec == then->st_ctim.tv_sec &&
           now.st_ctim.tv_nsec == then->st_ctim.tv_nsec;
}

int target_save(struct target *target, struct fs *fs, const struct meter *meter,
                struct error *error)
{
    const struct location *const at = &target->location;
    if (target->withheld)
        return 0;
    /* Nothing is written yet, but a pipe without a reader fails now, so that the mount stays. */
    if (target->deferred)
        return poll(&(struct pollfd){.fd = target->stream}, 1, 0) > 0 ? fail(target, -EPIPE, error)
                                                                      : 0;

    MUTEX_GUARD(&target->lock);
    if (is_current(target, fs))
        return 0;
    struct save save = {.fs = fs, .top = fs_root(fs), .meter = meter, .size = target->size};
    const int rc = target_replace(target, write_directly, &save, error);
    target->saved = !rc && !fstatat(at->dir, at->name, &target->saved_file, 0);
    target->saved_count = save.change_count;
    return rc;
}

void target_limit(struct target *target, uint64_t size)
{
    target->size = size;
}

int target_salvage(struct target *target, struct fs *fs, const struct meter *meter,
                   struct error *error)
{
    struct save save = {.fs = fs, .top = fs_root(fs), .meter = meter, .unchecked = true};
    return target_replace(target, write_directly, &save, error);
}

void target_defer(struct target *target, bool deferred)
{
    target->deferred = deferred && target_is_stream(target);
}

void target_withhold(struct target *target, bool withheld)
{
    target->withheld = withheld;
}

const struct location *target_location(const struct target *target)
{
    return &target->location;
}

void target_path(const struct target *target, char out[PATH_MAX])
{
    char current[PATH_MAX];
    struct stat dir;
    location_directory(&target->location, current);
    const bool removed = fstat(target->location.dir, &dir) || !dir.st_nlink;
    const char *const directory = removed ? target->directory : current;
    if (!*directory || snprintf(out, PATH_MAX, "%s/%s", directory[1] ? directory : "",
                                target->location.name) >= PATH_MAX)
        *out = '\0';
}

void target_close(struct target *target)
{
    if (!target)
        return;
    fd_close(&target->stream);
    location_close(&target->location);
    free(target);
}
