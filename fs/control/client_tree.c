#include "fs/control/client_tree.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "fs/archive/identity.h"
#include "fs/snapshot/snapshot.h"

/* How often a directory is emptied before giving up, if others keep adding to it. */
#define REMOVALS_MAX 8

#define MOUNTED "something is mounted there"

int control_snapshot(struct control *control, struct control_request request, const char *name,
                     struct error *error)
{
    const bool taking = request.type == COMMAND_SNAPSHOT;
    const struct meaning meanings[] = {
        {-EINVAL, "a name is 1 to 255 bytes of UTF-8 without control characters"},
        {-EEXIST, "it exists already; to take it again, give --replace"},
        {-ENOENT, taking ? "the directory has been removed" : "there is no such snapshot"},
        {-ENOSPC,
         taking ? "no space left: a snapshot takes as many inodes as the tree, and its xattrs again"
                : "no space left: the mount is far over its limits"},
        {-EDQUOT, "permission denied: a snapshot takes space, so it needs a directory in the tree "
                  "that this user may write to"},
        {-E2BIG, "the list of changes is over 256 MiB"},
        {-EBUSY, MOUNTED},
        {-ENXIO, CONTROL_NO_SUCH_PATH},
        {-ETXTBSY, "it describes the base directory, and only `rcufs apply` changes it"},
        {0},
    };
    g_autofree char *doing =
        g_strdup_printf("%s snapshot %s of %s", request.doing, error_quote(name).text,
                        error_quote(control->path).text);
    request.body = strlen(name) <= SNAPSHOT_LABEL_MAX ? name : "";
    request.size = strlen(request.body) + 1;
    request.doing = doing;
    request.meanings = meanings;
    return control_ask(control, &request, error);
}

static int send_paths(void *paths, const struct sink *sink, struct error *error)
{
    (void)error;
    return sink->write(sink->context, ((const GString *)paths)->str, ((const GString *)paths)->len);
}

void control_limit(struct control_request *request, const GString *paths)
{
    request->numbers[1] = paths ? paths->len : 0;
    request->feed = send_paths;
    request->feed_context = (GString *)paths;
}

int control_check_empty(int dir, const char *path)
{
    const int listed = openat(dir, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    DIR *const stream = listed < 0 ? NULL : fdopendir(listed);
    if (!stream) {
        fd_close(&listed);
        return -errno;
    }
    const struct dirent *entry;
    errno = 0;
    while ((entry = readdir(stream)) && !name_is_component(name_of(entry->d_name)))
        continue;
    const int rc = entry ? -ENOTEMPTY : -errno;
    closedir(stream);
    return rc;
}

/* The daemon may know a group by another number than this user namespace does. */
static gid_t group_of(int dir, gid_t here)
{
    struct control_hello hello = {.gid = here};
    AUTO(fd_close) const int fd = openat(dir, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd >= 0)
        (void)ioctl(fd, CONTROL_HELLO, &hello);
    return hello.gid;
}

/* Checks the destination, and describes it in out. name is empty for the directory itself. */
static int check_destination(int dir, const char *name, dev_t device,
                             struct control_destination *out)
{
    struct stat place;
    struct stat existing;
    if (fstat(dir, &place))
        return -errno;
    if (place.st_dev != device)
        return -EXDEV;
    if (*name && !fstatat(dir, name, &existing, AT_SYMLINK_NOFOLLOW))
        return -EEXIST;
    if ((*name && errno != ENOENT) || faccessat(dir, ".", W_OK | X_OK, AT_EACCESS))
        return -errno;
    out->ino = place.st_ino;
    out->inherits_group = place.st_mode & S_ISGID;
    out->gid = out->inherits_group ? group_of(dir, place.st_gid) : 0;
    (void)g_strlcpy(out->name, name, sizeof out->name);
    return *name ? 0 : control_check_empty(dir, ".");
}

static int ask_to_graft(struct control *control, struct control_request request, const char *parent,
                        const char *name, const char *source, struct error *error)
{
    static const struct meaning meanings[] = {
        {-EEXIST, "the destination exists already"},
        {-ENOTEMPTY, "the destination is not empty"},
        {-ESRCH, "there is no such snapshot"},
        {-EXDEV, "they are not on the same rcufs mount"},
        {-EBUSY, MOUNTED},
        {0},
    };
    struct control_destination destination = {0};
    (void)g_strlcpy(destination.source, source, sizeof destination.source);
    AUTO(fd_close) const int dir = open(parent, O_PATH | O_DIRECTORY | O_CLOEXEC);
    const int rc = dir < 0 ? -errno : check_destination(dir, name, control->device, &destination);
    request.body = &destination;
    request.size = sizeof destination;
    request.destination = &dir;
    request.meanings = meanings;
    return rc ? control_explain(&request, rc, dir < 0 ? parent : "", error)
              : control_ask(control, &request, error);
}

int control_clone(const char *source, const char *snapshot, const char *destination, bool into,
                  struct error *error)
{
    g_autofree char *doing =
        g_strdup_printf("clone %s to %s", error_quote(source).text, error_quote(destination).text);
    g_autofree char *parent = NULL;
    g_autofree char *name = NULL;
    control_split(destination, &parent, &name);

    struct control *control;
    const struct control_request request = {snapshot ? COMMAND_CLONE_SNAPSHOT : COMMAND_CLONE,
                                            .doing = doing};
    struct stat found = {.st_mode = S_IFDIR};
    if (lstat(source, &found) && errno != ENOTCONN)
        return control_explain(&request, -errno, source, error);
    if (!into && !snapshot && !S_ISDIR(found.st_mode) && g_str_has_suffix(destination, "/"))
        return error_set(error, -ENOTDIR, "cannot %s: only a directory's name may end in a slash",
                         doing);
    int rc = control_open_with(source, into || snapshot ? 0 : O_NOFOLLOW, &control, error);
    if (rc == -ENOTTY && !control_open(into ? destination : parent, &control, NULL)) {
        control_close(control);
        const bool loads = S_ISDIR(found.st_mode) && !into;
        return error_set(error, -EXDEV,
                         "cannot %s: the source is not on an rcufs mount, so there is no data to "
                         "share; copy it with `%s %s %s`",
                         doing,
                         loads  ? "rcufs load"
                         : into ? "cp -aT"
                                : "cp -a",
                         error_quote(source).text, error_quote(destination).text);
    }
    if (rc)
        return rc;
    rc = ask_to_graft(control, request, into ? destination : parent, into ? "" : name,
                      snapshot ? snapshot : "", error);
    control_close(control);
    return rc;
}

int control_load(const char *source, const char *destination, control_feeder *feed, void *context,
                 struct error *error)
{
    g_autofree char *doing =
        g_strdup_printf("load %s to %s", error_quote(source).text, error_quote(destination).text);
    g_autofree char *parent = NULL;
    g_autofree char *name = NULL;
    control_split(destination, &parent, &name);

    struct control *control;
    if (g_file_test(destination, G_FILE_TEST_IS_DIR) &&
        !control_open(destination, &control, NULL)) {
        control_close(control);
        g_autofree char *inside = g_build_filename(destination, "new", NULL);
        return error_set(
            error, -EEXIST,
            "cannot %s: the destination exists already; name a new directory in the mount, as in "
            "`rcufs load %s %s`, or fill a mount as it starts with -o load=FILE",
            doing, error_quote(source).text, error_quote(inside).text);
    }

    struct identity identity;
    int rc = identity_open(&identity);
    if (rc)
        return error_system(error, rc, "cannot %s", doing);
    const struct control_request request = {
        COMMAND_LOAD, {identity.real_root}, .doing = doing, .feed = feed, .feed_context = context};
    identity_close(&identity);
    if ((rc = control_open(parent, &control, error)))
        return rc;
    rc = ask_to_graft(control, request, parent, name, source, error);
    control_close(control);
    return rc;
}

/* rmdir(2) goes first: it finds every reason to refuse the name before it looks inside. */
static int remove_entry(struct control *control, const char *path, const char *doing,
                        struct error *error)
{
    static const struct meaning meanings[] = {
        {-EBUSY, MOUNTED}, {-ENOTEMPTY, "files keep being added to it"}, {0}};
    const struct control_request request = {COMMAND_EMPTY, .doing = doing, .meanings = meanings};
    int rc = 0;
    for (unsigned removals = 0; !rc; removals++) {
        if (!remove(path) || errno == ENOENT)
            return 0;
        if (errno != ENOTEMPTY || removals == REMOVALS_MAX)
            return control_explain(&request, -errno, "", error);
        rc = control_ask(control, &request, error);
    }
    return rc == -ENOENT ? 0 : rc;
}

int control_remove(const char *path, struct error *error)
{
    g_autofree char *doing = g_strdup_printf("remove %s", error_quote(path).text);
    g_autofree char *parent = NULL;
    g_autofree char *name = NULL;
    control_split(path, &parent, &name);
    struct stat ignored;
    if (!*path || (lstat(path, &ignored) && errno == ENOTDIR)) /* as in "file/" */
        return 0;
    if (!name_is_component(name_of(name)))
        return error_set(error, -EINVAL, "cannot %s: name it from outside", doing);

    /* Without the slashes after it, so that a symlink is never followed. */
    g_autofree char *trimmed = g_build_filename(parent, name, NULL);
    struct control *control;
    int rc = control_open_with(trimmed, O_NOFOLLOW, &control, error);
    if (rc)
        return rc == -ENOENT || rc == -ENOTDIR ? 0 : rc;
    rc = remove_entry(control, trimmed, doing, error);
    control_close(control);
    return rc;
}
