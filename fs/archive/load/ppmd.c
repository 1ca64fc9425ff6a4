#include "fs/archive/load/ppmd.h"

#include <archive.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#ifdef LIBARCHIVE_DLOPEN
_Static_assert(ARCHIVE_VERSION_NUMBER < 4000000, "this is the name of libarchive 3");

static void *find(const char *name)
{
    void *const library = dlopen("libarchive.so.13", RTLD_LAZY);
    void *const function = library ? dlsym(library, name) : NULL;
    if (!function)
        _exit(ELIBACC);
    return function;
}
#define LINKED(name) ((__typeof__(&(name)))find(#name))
#else
#define LINKED(name) name
#endif

/* Registered last, so libarchive's exit(3) runs none of the parent's handlers. */
static void exit_without_memory(void)
{
    _exit(ENOMEM);
}

/* Runs in the child, and returns a positive errno. libarchive too goes by the members' offsets. */
static int decode(const struct zip_directory *zip, int out)
{
    const void *const bytes = mmap(NULL, (size_t)zip->end, PROT_READ, MAP_SHARED, zip->fd, 0);
    struct archive *const archive = atexit(exit_without_memory) ? NULL : LINKED(archive_read_new)();
    if (bytes == MAP_FAILED || !archive ||
        LINKED(archive_read_support_format_zip_seekable)(archive))
        return ENOMEM;
    bool failed = LINKED(archive_read_open_memory)(archive, bytes, (size_t)zip->end);
    const struct zip_entry *const entries = zip->entries.items;
    for (size_t i = 0; !failed && i < zip->entries.count; i++) {
        struct archive_entry *entry;
        failed = LINKED(archive_read_next_header)(archive, &entry) < ARCHIVE_WARN ||
                 (entries[i].method == ZIP_PPMD && LINKED(archive_read_data_into_fd)(archive, out));
    }
    return LINKED(archive_errno)(archive) == ENOMEM ? ENOMEM : EBADMSG;
}

static int start(struct ppmd *ppmd, const struct zip_directory *zip)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC))
        return -errno;
    const pid_t child = fork();
    const int rc = child < 0 ? -errno : 0;
    if (child <= 0)
        (void)close(ends[0]);
    if (!child)
        _exit(decode(zip, ends[1]));
    (void)close(ends[1]);
    if (!rc)
        *ppmd = (struct ppmd){child, ends[0]};
    return rc;
}

/* Returns why the child has ended. Its status is lost if the program ignores SIGCHLD. */
static int reap(struct ppmd *ppmd)
{
    int status = 0;
    (void)close(ppmd->pipe);
    (void)TEMP_FAILURE_RETRY(waitpid(ppmd->child, &status, 0));
    ppmd->child = 0;
    return WIFEXITED(status) && WEXITSTATUS(status) ? -WEXITSTATUS(status) : -EBADMSG;
}

ssize_t ppmd_read(struct ppmd *ppmd, const struct zip_directory *zip, char *bytes, size_t size)
{
    const int rc = ppmd->child ? 0 : start(ppmd, zip);
    if (rc)
        return rc;
    const ssize_t length = TEMP_FAILURE_RETRY(read(ppmd->pipe, bytes, size));
    return length > 0 ? length : length ? -errno : reap(ppmd);
}

/* A child that still has data to write ends when it finds the pipe closed. */
void ppmd_stop(struct ppmd *ppmd)
{
    if (ppmd->child)
        (void)reap(ppmd);
}
