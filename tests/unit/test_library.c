/* The public calls, against the system calls that they are named for. */
#include <dirent.h>
#include <ftw.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/rcu.h"
#include "fs/core/export.h"
#include "tests/unit/rig.h"

/* The host's working directory stands for the root. */
struct pair {
    struct rcufs *rig;
    GRand *rand;
    char path[64], other[64];
    long host, ours;
};

static long result_of(long result)
{
    return result < 0 ? -errno : result;
}

static const char *pick(GRand *rand, const char *const *choices, size_t count)
{
    return choices[rig_below(rand, count)];
}

/* Starts in "w", and neither it nor any symlink has a second "..", so it cannot leave the root. */
static void pick_path(GRand *rand, char *path)
{
    static const char *const steps[] = {"a/", "a/", "b/", "b/", "l/", "f/", "./", "/"};
    static const char *const ends[] = {"a", "b", "f", "f", "g", "g", "l", "a/", "f/", "l/", "."};
    path = stpcpy(path, "w/");
    for (unsigned depth = rig_below(rand, 6) / 2; depth; depth--)
        path = stpcpy(path, pick(rand, steps, G_N_ELEMENTS(steps)));
    const unsigned odds = rig_below(rand, 24);
    if (odds < 2)
        path = stpcpy(path, odds ? "../" : "..");
    if (odds)
        stpcpy(path, pick(rand, ends, G_N_ELEMENTS(ends)));
}

/* The owner keeps every right, since the library checks none. */
static mode_t pick_mode(GRand *rand)
{
    return S_IRWXU | rig_below(rand, 0100) | (rig_below(rand, 8) ? 0 : S_ISVTX);
}

/* A trailing slash can be a second thing wrong, and POSIX lets either error be the one reported. */
static void allow_either_error(struct pair *pair, const char *path)
{
    if (pair->host < 0 && pair->ours < 0 && g_str_has_suffix(path, "/"))
        pair->host = pair->ours;
}

static void try_mkdir(struct pair *pair)
{
    const mode_t mode = pick_mode(pair->rand);
    pair->host = result_of(mkdir(pair->path, mode));
    pair->ours = rcufs_mkdir(pair->rig, pair->path, mode);
}

static void try_rmdir(struct pair *pair)
{
    pair->host = result_of(rmdir(pair->path));
    pair->ours = rcufs_rmdir(pair->rig, pair->path);
}

static void try_unlink(struct pair *pair)
{
    pair->host = result_of(unlink(pair->path));
    pair->ours = rcufs_unlink(pair->rig, pair->path);
}

static void try_rename(struct pair *pair)
{
    pair->host = result_of(rename(pair->path, pair->other));
    pair->ours = rcufs_rename(pair->rig, pair->path, pair->other);
    allow_either_error(pair, pair->path);
    allow_either_error(pair, pair->other);
}

static void try_link(struct pair *pair)
{
    pair->host = result_of(link(pair->path, pair->other));
    pair->ours = rcufs_link(pair->rig, pair->path, pair->other);
}

static void try_symlink(struct pair *pair)
{
    static const char *const targets[] = {"a", "b/.", "f", "g", "a/f", "l", "."};
    const char *const target = pick(pair->rand, targets, G_N_ELEMENTS(targets));
    pair->host = result_of(symlink(target, pair->path));
    pair->ours = rcufs_symlink(pair->rig, target, pair->path);
}

static void try_readlink(struct pair *pair)
{
    char host[8] = "";
    char ours[8] = "";
    const size_t size = 1 + rig_below(pair->rand, 4);
    pair->host = result_of(readlink(pair->path, host, size));
    pair->ours = rcufs_readlink(pair->rig, pair->path, ours, size);
    g_assert_cmpstr(ours, ==, host);
}

static void try_chmod(struct pair *pair)
{
    const mode_t mode = pick_mode(pair->rand);
    pair->host = result_of(chmod(pair->path, mode));
    pair->ours = rcufs_chmod(pair->rig, pair->path, mode);
}

static void try_truncate(struct pair *pair)
{
    const int64_t size = rig_below(pair->rand, 10) ? rig_below(pair->rand, 3 * PAGE) : -INT64_C(1);
    pair->host = result_of(truncate(pair->path, size));
    pair->ours = rcufs_truncate(pair->rig, pair->path, size);
}

/* Times that were set must agree; of the others, only that they are not such a time. */
static int64_t if_set(struct timespec time)
{
    return time.tv_sec < 1000 ? time.tv_sec * 1000000000 + time.tv_nsec : -1;
}

static void try_utimens(struct pair *pair)
{
    static const long nanoseconds[] = {0, 1, 999999999, UTIME_NOW, UTIME_OMIT};
    const struct timespec times[2] = {
        {1, 0}, {rig_below(pair->rand, 1000), nanoseconds[rig_below(pair->rand, 5)]}};
    const struct timespec *const given = rig_below(pair->rand, 8) ? times : NULL;
    pair->host = result_of(utimensat(AT_FDCWD, pair->path, given, 0));
    pair->ours = rcufs_utimens(pair->rig, pair->path, given);
}

/* A file's mtime after a truncation that changes nothing depends on the kernel's version. */
static void compare_attributes(const struct stat *ours, const struct stat *host)
{
    g_assert_cmpuint(ours->st_mode, ==, host->st_mode);
    g_assert_cmpuint(ours->st_nlink, ==, host->st_nlink);
    g_assert_cmpuint(ours->st_uid, ==, host->st_uid);
    g_assert_cmpint(ours->st_size, ==, host->st_size);
    if (!S_ISREG(ours->st_mode) || if_set(ours->st_mtim) >= 0)
        g_assert_cmpint(if_set(ours->st_mtim), ==, if_set(host->st_mtim));
}

static void try_stat(struct pair *pair)
{
    struct stat host;
    struct stat ours;
    const bool follow = g_rand_boolean(pair->rand);
    pair->host = result_of(fstatat(AT_FDCWD, pair->path, &host, follow ? 0 : AT_SYMLINK_NOFOLLOW));
    pair->ours = (follow ? rcufs_stat : rcufs_lstat)(pair->rig, pair->path, &ours);
    if (!pair->host && !pair->ours)
        compare_attributes(&ours, &host);
}

static int compare_entry(void *context, const char *name, const struct stat *ours)
{
    struct pair *const pair = context;
    g_autofree char *path = g_strconcat(pair->path, "/", name, NULL);
    struct stat host;
    assert_ok(lstat(path, &host));
    compare_attributes(ours, &host);
    pair->ours++;
    return 0;
}

static void try_readdir(struct pair *pair)
{
    DIR *const dir = opendir(pair->path);
    pair->host = dir ? -2 : -errno;
    while (dir && readdir(dir))
        pair->host++;
    if (dir)
        closedir(dir);
    pair->ours = 0;
    const int rc = rcufs_readdir(pair->rig, pair->path, compare_entry, pair);
    pair->ours = rc ? rc : pair->ours;
}

static void compare_contents(struct pair *pair, int fd, struct rcufs_file *file)
{
    char host[3 * PAGE_BYTES];
    char ours[sizeof host];
    const size_t length = rig_below(pair->rand, PAGE);
    const int64_t offset = rig_below(pair->rand, 2 * PAGE);
    rig_noise(host, length, g_rand_int(pair->rand));
    const long written = result_of(pwrite(fd, host, length, offset));
    g_assert_cmpint(rcufs_pwrite(file, host, length, offset), ==, written);

    const long count = result_of(pread(fd, host, sizeof host, offset / 2));
    g_assert_cmpint(rcufs_pread(file, ours, sizeof ours, offset / 2), ==, count);
    assert_ok(memcmp(ours, host, (size_t)MAX(count, 0)));
}

static void try_open(struct pair *pair)
{
    static const int choices[] = {O_RDONLY,           O_WRONLY,
                                  O_RDWR | O_TRUNC,   O_RDWR | O_NOFOLLOW,
                                  O_RDWR | O_CREAT,   O_RDWR | O_CREAT | O_NOFOLLOW,
                                  O_RDONLY | O_CREAT, O_RDWR | O_CREAT | O_EXCL};
    const int flags = choices[rig_below(pair->rand, G_N_ELEMENTS(choices))];
    const mode_t mode = pick_mode(pair->rand);
    struct rcufs_file *file;
    struct stat attributes;
    const int fd = open(pair->path, flags, mode);
    pair->host = MIN(result_of(fd), 0);
    pair->ours = rcufs_open(pair->rig, pair->path, flags, mode, &file);

    if (fd >= 0 && !fstat(fd, &attributes) && S_ISDIR(attributes.st_mode))
        pair->host = -EISDIR; /* the library opens only regular files */
    if (flags & O_CREAT)
        allow_either_error(pair, pair->path);
    if (!pair->host && !pair->ours)
        compare_contents(pair, fd, file);
    if (fd >= 0)
        close(fd);
    if (!pair->ours)
        assert_ok(rcufs_close(file));
}

static int remove_entry(const char *path, const struct stat *attributes, int type, struct FTW *at)
{
    (void)attributes;
    (void)type;
    (void)at;
    return remove(path);
}

static const struct {
    const char *name;
    void (*try)(struct pair *pair);
} calls[] = {
    {"mkdir", try_mkdir},       {"rmdir", try_rmdir}, {"unlink", try_unlink},
    {"rename", try_rename},     {"link", try_link},   {"symlink", try_symlink},
    {"readlink", try_readlink}, {"chmod", try_chmod}, {"truncate", try_truncate},
    {"utimens", try_utimens},   {"stat", try_stat},   {"readdir", try_readdir},
    {"open", try_open},
};

static void compare_a_history(uint32_t seed, unsigned *successes)
{
    char top[] = "/dev/shm/rcufs-test-XXXXXX";
    g_assert_nonnull(mkdtemp(top));
    assert_ok(chdir(top));
    struct pair pair = {.rig = rig_new((struct rig_config){0}), .rand = g_rand_new_with_seed(seed)};
    assert_ok(rcufs_chmod(pair.rig, "/", S_IRWXU));
    assert_ok(mkdir("w", 0755));
    assert_ok(rcufs_mkdir(pair.rig, "w", 0755));

    for (unsigned step = 0; step < 1500; step++) {
        const size_t call = rig_below(pair.rand, G_N_ELEMENTS(calls));
        pick_path(pair.rand, pair.path);
        pick_path(pair.rand, pair.other);
        calls[call].try(&pair);
        if (pair.ours != pair.host) {
            g_test_message("seed %u: %s of %s (and %s) gave %ld, and %ld on tmpfs", seed,
                           calls[call].name, pair.path, pair.other, pair.ours, pair.host);
            g_test_fail();
            break;
        }
        successes[call] += pair.ours >= 0;
    }
    assert_ok(chdir("/"));
    assert_ok(nftw(top, remove_entry, 16, FTW_DEPTH | FTW_PHYS | FTW_MOUNT));
    g_rand_free(pair.rand);
    rig_free(pair.rig);
}

static void calls_on_paths_and_files_answer_as_tmpfs_does(void)
{
    struct statfs host;
    if (statfs("/dev/shm", &host) || host.f_type != TMPFS_MAGIC) {
        g_test_skip("/dev/shm is not a tmpfs");
        return;
    }
    unsigned successes[G_N_ELEMENTS(calls)] = {0};
    umask(0);
    for (uint32_t seed = 0; seed < 40; seed++)
        compare_a_history(seed, successes);
    for (size_t i = 0; i < G_N_ELEMENTS(calls); i++)
        g_assert_cmpuint(successes[i], >, 50);
}

static void options_set_the_limits_and_the_root(void)
{
    struct rcufs *fs;
    struct statvfs figures;
    assert_ok(rcufs_new("size=1m,nr_inodes=10,mode=750", &fs));
    rig_put_text(fs, "/file", "text");
    assert_ok(rcufs_statfs(fs, &figures));
    g_assert_cmpuint(figures.f_blocks * figures.f_frsize, ==, MIB);
    g_assert_cmpuint(figures.f_bavail * figures.f_frsize, ==, MIB - PAGE);
    g_assert_cmpuint(figures.f_ffree, ==, 8);
    g_assert_cmpuint(figures.f_namemax, ==, 255);
    g_assert_cmpuint(rig_stat(fs, "/").st_mode, ==, S_IFDIR | 0750);
    rcufs_free(fs);
}

static void bad_arguments_are_refused_with_their_cause(void)
{
    struct rcufs *fs;
    struct rcufs_file *file;
    assert_fails(rcufs_new("size=lots", &fs), EINVAL);
    g_assert_nonnull(strstr(rcufs_error(), "'lots'"));
    assert_ok(rcufs_new(NULL, &fs));
    assert_fails(rcufs_unmount(fs), EINVAL);
    g_assert_nonnull(strstr(rcufs_error(), "not mounted"));
    assert_fails(rcufs_load(fs, "/dev/null/archive"), ENOTDIR);
    g_assert_nonnull(strstr(rcufs_error(), "/dev/null/archive"));

    assert_fails(rcufs_open(fs, "file", O_RDWR | O_CREAT | O_APPEND, 0, &file), EINVAL);
    assert_fails(rcufs_open(fs, "file", O_ACCMODE | O_CREAT, 0, &file), EINVAL);
    assert_fails(rcufs_utimens(fs, "/", (struct timespec[]){{0, 0}, {0, 1000000000}}), EINVAL);
    assert_fails(rcufs_symlink(fs, "", "link"), ENOENT);
    assert_fails(rcufs_rmdir(fs, "/"), EBUSY);
    assert_fails(rcufs_close(NULL), EBADF);
    rcufs_free(fs);
    rcufs_free(NULL);
}

static void an_open_file_outlives_its_name(void)
{
    struct rcufs *const rig = rig_new((struct rig_config){.size = PAGE});
    struct rcufs_file *file;
    static char bytes[2 * PAGE_BYTES];
    assert_ok(rcufs_open(rig, "file", O_RDWR | O_CREAT, 0644, &file));
    assert_ok(rcufs_unlink(rig, "file"));
    g_assert_cmpint(rcufs_pwrite(file, bytes, sizeof bytes, 0), ==, PAGE);
    assert_fails(rcufs_pwrite(file, bytes, 1, PAGE), ENOSPC);
    g_assert_cmpint(rcufs_pread(file, bytes, sizeof bytes, 0), ==, PAGE);
    assert_fails(rcufs_pread(file, bytes, 1, -1), EINVAL);
    assert_fails(rcufs_pwrite(file, bytes, 1, -1), EINVAL);
    assert_ok(rcufs_close(file));
    g_assert_cmpuint(rig_usage(rig).used, ==, 0);
    rig_free(rig);
}

static int remove_all_but_one(void *rig, const char *name, const struct stat *attributes)
{
    (void)attributes;
    return rig_usage(rig).inodes > 2 ? rcufs_unlink(rig, name) : 42;
}

static void a_visitor_may_change_the_directory_and_end_the_listing(void)
{
    struct rcufs *const rig = rig_new((struct rig_config){0});
    for (char path[] = "A"; *path <= 'z'; ++*path)
        rig_put_text(rig, path, "");
    g_assert_cmpint(rcufs_readdir(rig, "/", remove_all_but_one, rig), ==, 42);
    rig_expect_text(rig, "A", "");
    rig_free(rig);
}

static void what_is_saved_loads_again(void)
{
    g_autofree char *dir = g_dir_make_tmp("rcufs-test-XXXXXX", NULL);
    g_autofree char *archive = g_build_filename(dir, "saved.tar.gz", NULL);
    struct rcufs *const saved = rig_new((struct rig_config){0});
    assert_ok(rcufs_mkdir(saved, "dir", 0700));
    rig_put_text(saved, "dir/file", "text");
    assert_ok(rcufs_link(saved, "dir/file", "link"));
    assert_ok(rcufs_save(saved, archive));

    struct rcufs *const loaded = rig_new((struct rig_config){0});
    assert_ok(rcufs_load(loaded, archive));
    rig_expect_text(loaded, "link", "text");
    g_assert_cmpuint(rig_stat(loaded, "dir/file").st_nlink, ==, 2);
    g_assert_cmpint(rig_stat(loaded, "dir").st_mtim.tv_nsec, ==,
                    rig_stat(saved, "dir").st_mtim.tv_nsec);
    assert_ok(unlink(archive));
    assert_ok(rmdir(dir));
    rig_free(saved);
    rig_free(loaded);
}

static void nothing_changes_a_mounted_filesystem(void)
{
    struct rcufs *const rig = rig_new((struct rig_config){0});
    struct rcufs_file *file;
    struct rcufs_file *other;
    assert_ok(rcufs_mkdir(rig, "dir", 0755));
    assert_ok(rcufs_snapshot(rig, "start"));
    assert_ok(rcufs_open(rig, "file", O_RDWR | O_CREAT, 0644, &file));
    g_autofree char *before = rig_describe(rig, "/", DESCRIBE_ALL);
    g_assert_true(export_begin(rig->fs));

    assert_fails(rcufs_mkdir(rig, "new", 0755), EBUSY);
    assert_fails(rcufs_rmdir(rig, "dir"), EBUSY);
    assert_fails(rcufs_unlink(rig, "file"), EBUSY);
    assert_fails(rcufs_rename(rig, "file", "new"), EBUSY);
    assert_fails(rcufs_link(rig, "file", "new"), EBUSY);
    assert_fails(rcufs_symlink(rig, "file", "new"), EBUSY);
    assert_fails(rcufs_chmod(rig, "file", 0), EBUSY);
    assert_fails(rcufs_truncate(rig, "file", 1), EBUSY);
    assert_fails(rcufs_utimens(rig, "file", NULL), EBUSY);
    assert_fails(rcufs_open(rig, "new", O_RDWR | O_CREAT, 0644, &other), EBUSY);
    assert_fails(rcufs_open(rig, "file", O_RDWR | O_TRUNC, 0, &other), EBUSY);
    assert_fails(rcufs_pwrite(file, "x", 1, 0), EBUSY);
    assert_fails(rcufs_clone(rig, "file", "new"), EBUSY);
    assert_fails(rcufs_rollback(rig, "start"), EBUSY);
    rig_expect_tree(rig, "/", DESCRIBE_ALL, before);
    rig_expect_text(rig, "file", "");

    export_end(rig->fs);
    g_assert_cmpint(rcufs_pwrite(file, "x", 1, 0), ==, 1);
    assert_ok(rcufs_close(file));
    rig_free(rig);
}

/* Runs the test again in a process of its own, and returns true there. */
static bool is_apart(void)
{
    if (g_test_subprocess())
        return true;
    g_test_trap_subprocess(NULL, 0, G_TEST_SUBPROCESS_INHERIT_STDERR);
    g_test_trap_assert_passed();
    return false;
}

static void a_first_call_needs_no_memory_to_register_its_thread(void)
{
    if (!is_apart())
        return;
    struct rcufs *fs;
    struct rlimit limit;
    struct stat attributes;
    assert_ok(rcufs_new("", &fs));
    /* A sanitizer maps a page for itself when liburcu's thread-local storage is first read. */
    g_assert_false(urcu_memb_read_ongoing() || rcu_registered);
    assert_ok(getrlimit(RLIMIT_AS, &limit));
    assert_ok(setrlimit(RLIMIT_AS, &(struct rlimit){0, limit.rlim_max}));
    const int rc = rcufs_stat(fs, "/absent", &attributes);
    assert_ok(setrlimit(RLIMIT_AS, &limit));
    assert_fails(rc, ENOENT);
    assert_ok(rcufs_mkdir(fs, "dir", 0755));
    assert_ok(rcufs_rmdir(fs, "dir"));
    rcufs_free(fs);
}

static void *stat_root(void *rig)
{
    struct stat attributes;
    assert_ok(rcufs_stat(rig, "/", &attributes));
    return NULL;
}

/* The stack holds the thread's RCU state, so a grace period that still looked there would crash. */
static void a_thread_that_has_exited_is_forgotten(void)
{
    const size_t size = 4 * MIB;
    struct rcufs *const rig = rig_new((struct rig_config){0});
    void *const stack =
        mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    pthread_attr_t attributes;
    pthread_t thread;
    assert_ok(pthread_attr_init(&attributes));
    assert_ok(pthread_attr_setstack(&attributes, stack, size));
    assert_ok(pthread_create(&thread, &attributes, stat_root, rig));
    assert_ok(pthread_join(thread, NULL));
    assert_ok(pthread_attr_destroy(&attributes));
    assert_ok(mprotect(stack, size, PROT_NONE));
    rig_free(rig);
    assert_ok(munmap(stack, size));
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    TEST("library", options_set_the_limits_and_the_root);
    TEST("library", bad_arguments_are_refused_with_their_cause);
    TEST("library", an_open_file_outlives_its_name);
    TEST("library", a_visitor_may_change_the_directory_and_end_the_listing);
    TEST("library", what_is_saved_loads_again);
    TEST("library", nothing_changes_a_mounted_filesystem);
    TEST("library", calls_on_paths_and_files_answer_as_tmpfs_does);
    TEST("library", a_first_call_needs_no_memory_to_register_its_thread);
    TEST("library", a_thread_that_has_exited_is_forgotten);
    return g_test_run();
}
