#include "fs/mount/rescue.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <time.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/host/cgroup.h"
#include "base/text.h"
#include "fs/mount/path.h"

/* Tried after the home directory. No variable names them, since a later load may lack it. */
static const char *const shared_parents[] = {"/var/tmp", "/tmp", "/dev/shm"};

enum {
    PLACE_HOME,
    PLACES = 1 + sizeof shared_parents / sizeof *shared_parents,
    NAME_TAIL = 128, /* how much of the archive's name its rescue keeps, for the suffix's sake */
    PLACE_BYTES = PATH_MAX - NAME_MAX - 1,
};

static bool name_home_place(char path[PLACE_BYTES], bool making)
{
    const char *const state = secure_getenv("XDG_STATE_HOME");
    const bool chosen = state && *state == '/';
    const char *const base = chosen ? state : secure_getenv("HOME");
    /* Under sudo, the variables may still name the first user's directories. */
    struct stat found;
    if (!base || *base != '/' || stat(base, &found) || found.st_uid != geteuid() ||
        snprintf(path, PLACE_BYTES, "%s%s/rcufs", base, chosen ? "" : "/.local/state") >=
            PLACE_BYTES)
        return false;
    for (char *slash = path + strlen(base); making && (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        (void)mkdir(path, S_IRWXU);
        *slash = '/';
    }
    return true;
}

/*
 * Returns a descriptor. Anyone can make a directory of that name in /tmp, so only a private one of
 * this user's counts.
 */
static int open_place(unsigned index, bool making, char path[PLACE_BYTES])
{
    if (index != PLACE_HOME)
        (void)snprintf(path, PLACE_BYTES, "%s/rcufs-unsaved-%u", shared_parents[index - 1],
                       geteuid());
    else if (!name_home_place(path, making))
        return -ENOENT;
    if (making && mkdir(path, S_IRWXU) && errno != EEXIST)
        return -errno;

    const int dir = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (dir < 0)
        return -errno;
    struct stat found;
    if (!fstat(dir, &found) && found.st_uid == geteuid() && !(found.st_mode & (S_IRWXG | S_IRWXO)))
        return dir;
    (void)close(dir);
    return -EACCES;
}

/* The prefix of the file names of all notes about that archive. */
static struct formatted name_notes(const char *archive)
{
    return text_format(".note-%016" PRIx64, (uint64_t)XXH64(archive, strlen(archive), 0));
}

static void note_time(struct rescue *rescue)
{
    struct tm now;
    if (gmtime_r(&(time_t){time(NULL)}, &now))
        (void)strftime(rescue->time, sizeof rescue->time, "%Y%m%dT%H%M%SZ", &now);
}

void rescue_begin(struct rescue *rescue, const struct target *target, const struct error *cause)
{
    rescue->cause = *cause;
    if (!target_is_stream(target))
        target_path(target, rescue->archive);
    note_time(rescue);
}

/* A second copy in memory could bring the OOM killer, which would take the first one too. */
static bool would_crowd_memory(int dir, struct fs *fs)
{
    struct statfs filesystem;
    struct fs_usage usage;
    fs_usage(fs, &usage);
    return !fstatfs(dir, &filesystem) && filesystem.f_type == TMPFS_MAGIC &&
           usage.used > cgroup_memory() / 4;
}

/* An archive that is to be written in one of the places. */
struct copy {
    const char *time, *name; /* parts of the file's name */
    const char *outside;     /* a directory in which it may not lie, or NULL */
    struct fs *fs;           /* its contents; if NULL, write supplies them */
    const struct meter *meter;
    target_writer *write;
    void *context;
};

static int write_archive(const struct copy *copy, unsigned index, char path[PATH_MAX],
                         struct error *error)
{
    char place[PLACE_BYTES];
    const int dir = open_place(index, true, place);
    if (dir < 0)
        return dir;
    const bool crowded = copy->fs && would_crowd_memory(dir, copy->fs);
    (void)close(dir);
    if (crowded)
        return -ENOSPC;

    /* The draft will be renamed over this empty file, so two rescues never choose one name. */
    const size_t length = strnlen(copy->name, NAME_TAIL);
    if (snprintf(path, PATH_MAX, "%s/%s-XXXXXX-%s", place, copy->time,
                 strchr(copy->name, '\0') - length) >= PATH_MAX)
        return -ENAMETOOLONG;
    const int fd = mkostemps(path, (int)length + 1, O_CLOEXEC);
    if (fd < 0)
        return -errno;
    (void)close(fd);

    struct target *target;
    int rc = target_open(path, copy->outside, &target, NULL);
    if (!rc) {
        rc = copy->fs ? target_salvage(target, copy->fs, copy->meter, error)
                      : target_replace(target, copy->write, copy->context, error);
        target_close(target);
    }
    if (rc)
        (void)unlink(path);
    return rc;
}

int rescue_keep(const char *name, const char *outside, target_writer *write, void *context,
                char path[PATH_MAX], struct error *error)
{
    struct rescue rescue = {0};
    note_time(&rescue);
    const struct copy copy = {rescue.time, name, outside, .write = write, .context = context};
    int rc = error_set(error, -ENOENT, "no place outside the workspace can be written");
    for (unsigned index = 0; rc && index < PLACES; index++)
        rc = write_archive(&copy, index, path, error);
    return rc;
}

/* A note holds the rescued archive's path, a NUL, and the text. A new attempt replaces it. */
static bool write_note(const struct rescue *rescue, unsigned index, const char *kept,
                       const char *text)
{
    char place[PLACE_BYTES];
    AUTO(fd_close) const int dir = open_place(index, true, place);
    if (dir < 0)
        return false;
    const struct formatted name =
        text_format("%.32s-%s-%d", name_notes(rescue->archive).text, rescue->time, getpid());
    const int fd =
        openat(dir, name.text, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, S_IRUSR | S_IWUSR);
    const bool written = fd >= 0 && dprintf(fd, "%s%c%s", kept, '\0', text) > 0 && !fsync(fd);
    fd_close(&fd);
    if (written)
        (void)fsync(dir);
    else
        (void)unlinkat(dir, name.text, 0);
    return written;
}

static void leave_note(const struct rescue *rescue, const char *kept, const struct error *outcome)
{
    char text[RESCUE_NOTE_BYTES];
    (void)snprintf(text, sizeof text, "%s lacks the changes of a mount that ended at %s: %s%s",
                   error_quote(rescue->archive).text, rescue->time, outcome->text,
                   *kept ? "; move or remove that file to end this warning" : "");
    /* Two copies, since /var/tmp may be private to a service, and HOME may change. */
    for (unsigned index = 0; index < PLACES; index++)
        if (write_note(rescue, index, kept, text) && index != PLACE_HOME)
            break;
}

void rescue_save(struct rescue *rescue, struct fs *fs, const struct meter *meter,
                 struct error *outcome)
{
    const char *const name = *rescue->archive ? strrchr(rescue->archive, '/') + 1 : "stream.tar";
    const struct copy copy = {rescue->time, name, .fs = fs, .meter = meter};
    char kept[PATH_MAX];
    bool lacks_room = false;
    int rc = -ENOENT;
    for (unsigned index = 0; rc && index < PLACES; index++) {
        rc = write_archive(&copy, index, kept, NULL);
        lacks_room |= rc == -ENOSPC || rc == -EDQUOT;
    }

    /* `rcufs unmount` waits for a daemon that writes to a stream, so that daemon must not stay. */
    rescue->pending = rc && lacks_room && rescue->patient && *rescue->archive;
    const char *const cause = rescue->cause.text;
    if (!rc)
        (void)error_set(outcome, 0, "%s; the files are kept in %s", cause, error_quote(kept).text);
    else if (rescue->pending)
        (void)error_set(outcome, 0,
                        "%s; the files are only in the memory of process %d, which waits for room "
                        "in ~/.local/state or /var/tmp until it is signalled",
                        cause, getpid());
    else
        (void)error_set(outcome, 0,
                        "%s; no copy could be written elsewhere, so the changes are lost", cause);
    if (*rescue->archive)
        leave_note(rescue, rc ? "" : kept, outcome);
}

static bool is_later(struct timespec one, struct timespec other)
{
    return one.tv_sec != other.tv_sec ? one.tv_sec > other.tv_sec : one.tv_nsec > other.tv_nsec;
}

/* Removes the note if it no longer holds. listener may be NULL. */
static void read_note(int dir, const char *name, const char *archive, rescue_listener *listener)
{
    AUTO(fd_close) const int fd = openat(dir, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    char kept[PATH_MAX + RESCUE_NOTE_BYTES + 2] = "";
    struct stat note;
    struct stat now;
    if (fd < 0 || read(fd, kept, sizeof kept - 2) <= 0 || fstat(fd, &note))
        return;

    const bool stale = *kept ? access(kept, F_OK) && errno == ENOENT
                             : !stat(archive, &now) && is_later(now.st_mtim, note.st_mtim);
    if (stale)
        (void)unlinkat(dir, name, 0);
    else if (listener)
        listener(kept + strlen(kept) + 1);
}

void rescue_tell(const char *path, rescue_listener *listener)
{
    char archive[PATH_MAX];
    if (path_resolve_missing(path, archive) < 0)
        return;
    const struct formatted prefix = name_notes(archive);

    DIR *listings[PLACES] = {0};
    for (unsigned index = 0; index < PLACES; index++) {
        char place[PLACE_BYTES];
        const int dir = open_place(index, false, place);
        if (dir >= 0 && !(listings[index] = fdopendir(dir)))
            (void)close(dir);
        for (const struct dirent *entry; listings[index] && (entry = readdir(listings[index]));) {
            if (strncmp(entry->d_name, prefix.text, strlen(prefix.text)) != 0)
                continue;
            bool told = false;
            for (unsigned earlier = 0; earlier < index; earlier++)
                told |= listings[earlier] &&
                        !faccessat(dirfd(listings[earlier]), entry->d_name, F_OK, 0);
            read_note(dir, entry->d_name, archive, told ? NULL : listener);
        }
    }
    for (unsigned index = 0; index < PLACES; index++)
        if (listings[index])
            (void)closedir(listings[index]);
}
