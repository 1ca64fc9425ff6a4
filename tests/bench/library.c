/* librcufs through its public calls, and stat(2) on tmpfs for scale. */
#include <errno.h>
#include <fcntl.h>
#include <glib.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "rcufs.h"
#include "tests/bench/bench.h"

#define READ_BYTES 4096
#define FILE_READS 256 /* a file has room for this many */

static const char *const directories[] = {"src", "src/lib", "src/lib/net", "src/lib/net/http",
                                          "src/lib/net/http/client"};
static const char deep_file[] = "src/lib/net/http/client/request.c";

/* What a thread works on alone. */
struct lot {
    alignas(CPU_LINE) char path[32];
    struct rcufs_file *file;
    struct rcufs *fs;
};

struct scene {
    struct rcufs *fs;
    int host; /* the same directories, on tmpfs */
    struct lot lots[CPU_SETSIZE];
};

static void check_system(int result, const char *what)
{
    bench_check(result < 0 ? -errno : 0, what);
}

static void stat_in_library(void *context, struct worker *worker)
{
    (void)worker;
    struct stat attributes;
    bench_check(rcufs_stat(((struct scene *)context)->fs, deep_file, &attributes), "stat");
}

/* The threads have nothing in common, so this scales as well as the machine lets anything. */
static void stat_unshared(void *context, struct worker *worker)
{
    struct rcufs *const fs = ((struct scene *)context)->lots[worker->number].fs;
    struct stat attributes;
    bench_check(rcufs_stat(fs, deep_file, &attributes), "stat");
}

static void stat_on_tmpfs(void *context, struct worker *worker)
{
    (void)worker;
    struct stat attributes;
    check_system(fstatat(((struct scene *)context)->host, deep_file, &attributes, 0), "stat");
}

static struct rcufs_file *create(struct rcufs *fs, const char *path)
{
    struct rcufs_file *file;
    bench_check(rcufs_open(fs, path, O_RDWR | O_CREAT | O_EXCL, 0644, &file), "create");
    return file;
}

static void create_and_unlink(void *context, struct worker *worker)
{
    const struct scene *const scene = context;
    const char *const path = scene->lots[worker->number].path;
    bench_check(rcufs_close(create(scene->fs, path)), "close");
    bench_check(rcufs_unlink(scene->fs, path), "unlink");
}

static void read_somewhere(struct rcufs_file *file, struct worker *worker)
{
    alignas(CPU_LINE) char bytes[READ_BYTES];
    worker->random = worker->random * UINT64_C(6364136223846793005) + 1;
    const int64_t offset = (int64_t)(worker->random >> 32) % FILE_READS * READ_BYTES;
    bench_check(rcufs_pread(file, bytes, sizeof bytes, offset) == sizeof bytes ? 0 : -EIO, "read");
}

static void read_own_file(void *context, struct worker *worker)
{
    read_somewhere(((struct scene *)context)->lots[worker->number].file, worker);
}

static void read_one_file(void *context, struct worker *worker)
{
    read_somewhere(((struct scene *)context)->lots[0].file, worker);
}

static struct rcufs *make_filesystem(void)
{
    struct rcufs *fs;
    bench_check(rcufs_new(NULL, &fs), "cannot make a filesystem");
    for (size_t i = 0; i < G_N_ELEMENTS(directories); i++)
        bench_check(rcufs_mkdir(fs, directories[i], 0755), "mkdir");
    bench_check(rcufs_close(create(fs, deep_file)), "close");
    return fs;
}

static void lot_begin(struct rcufs *fs, struct lot *lot, unsigned number)
{
    static const char bytes[READ_BYTES] = {1};
    snprintf(lot->path, sizeof lot->path, "worker%u", number);
    bench_check(rcufs_mkdir(fs, lot->path, 0755), "mkdir");
    snprintf(lot->path, sizeof lot->path, "worker%u/data", number);
    lot->file = create(fs, lot->path);
    for (int64_t i = 0; i < FILE_READS; i++)
        bench_check(rcufs_pwrite(lot->file, bytes, sizeof bytes, i * READ_BYTES), "write");
    snprintf(lot->path, sizeof lot->path, "worker%u/new", number);
    lot->fs = make_filesystem();
}

static void measure_tmpfs(const struct settings *settings, struct scene *scene)
{
    g_autofree char *top = g_build_filename(settings->tmpfs, "techniques-XXXXXX", NULL);
    check_system(mkdtemp(top) ? 0 : -1, settings->tmpfs);
    check_system(scene->host = open(top, O_RDONLY | O_DIRECTORY), top);
    for (size_t i = 0; i < G_N_ELEMENTS(directories); i++)
        check_system(mkdirat(scene->host, directories[i], 0755), "mkdir");
    check_system(mknodat(scene->host, deep_file, S_IFREG | 0644, 0), "create");

    bench_measure(settings, "library", "stat(2) on tmpfs", stat_on_tmpfs, scene);

    check_system(unlinkat(scene->host, deep_file, 0), "unlink");
    for (size_t i = G_N_ELEMENTS(directories); i--;)
        check_system(unlinkat(scene->host, directories[i], AT_REMOVEDIR), "rmdir");
    close(scene->host);
    check_system(rmdir(top), top);
}

void bench_library(const struct settings *settings)
{
    static struct scene scene;
    scene.fs = make_filesystem();
    for (unsigned i = 0; i < settings->cpus; i++)
        lot_begin(scene.fs, &scene.lots[i], i);

    measure_tmpfs(settings, &scene);
    bench_measure(settings, "library", "stat", stat_in_library, &scene);
    bench_measure(settings, "library", "stat, a filesystem each", stat_unshared, &scene);
    bench_measure(settings, "library", "create and unlink", create_and_unlink, &scene);
    bench_measure(settings, "library", "cached read", read_own_file, &scene);
    bench_measure(settings, "library", "cached read of one file", read_one_file, &scene);

    for (unsigned i = 0; i < settings->cpus; i++) {
        bench_check(rcufs_close(scene.lots[i].file), "close");
        rcufs_free(scene.lots[i].fs);
    }
    rcufs_free(scene.fs);
}
