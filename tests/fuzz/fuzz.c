#include "tests/fuzz/fuzz.h"

#include <errno.h>
#include <glib.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "fs/archive/load/load.h"
#include "fs/archive/save/save.h"
#include "fs/core/check.h"

struct fs *fuzz_new_fs(void)
{
    const struct fs_config config = {.size = 256 << 10,
                                     .nr_inodes = 64,
                                     .spill_fd = -1,
                                     .mode = 01777,
                                     .uid = geteuid(),
                                     .gid = getegid()};
    struct fs *fs = NULL;
    g_assert_cmpint(fs_new(&config, &fs), ==, 0);
    return fs;
}

void fuzz_free_fs(struct fs *fs)
{
    struct error error;
    if (check_fs(fs, &error))
        g_error("%s", error.text);
    g_assert_cmpuint(fs_free(fs), ==, 0);
}

void fuzz_check_message(const struct error *error)
{
    g_assert_cmpstr(error->text, !=, "");
    for (const char *next = error->text; *next; next++)
        g_assert_false(g_ascii_iscntrl(*next));
}

/* A few bytes can stand for gigabytes of zeros, which load, and would only use up the time. */
static bool cancel(void *context, uint64_t done, uint64_t total)
{
    (void)context, (void)done, (void)total;
    return false;
}

static const struct meter impatient = {cancel, NULL};

static int load(struct fs *fs, int fd, struct error *error)
{
    char path[32];
    (void)snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    return load_path(&(struct load){fs, fs_root(fs), &impatient, NULL}, path, error);
}

static void save_and_load(struct fs *fs)
{
    struct save save = {
        .fs = fs, .top = fs_root(fs), .meter = &impatient, .fd = memfd_create("save", MFD_CLOEXEC)};
    g_assert_cmpint(save.fd, >=, 0);
    struct error error;
    int rc = save_stream(&save, &error);
    if (!rc) {
        struct fs *const next = fuzz_new_fs();
        rc = load(next, save.fd, &error);
        fuzz_free_fs(next);
    }
    if (rc && rc != -ECANCELED)
        g_error("%s", error.text);
    (void)close(save.fd);
}

void fuzz_load(const void *archive, size_t size)
{
    const int fd = memfd_create("archive", MFD_CLOEXEC);
    g_assert_cmpint(write(fd, archive, size), ==, (ssize_t)size);
    struct fs *const fs = fuzz_new_fs();
    struct error error = {""};
    if (load(fs, fd, &error))
        fuzz_check_message(&error);
    else
        save_and_load(fs);
    fuzz_free_fs(fs);
    (void)close(fd);
}
