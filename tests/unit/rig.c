#include "tests/unit/rig.h"

#include <endian.h>
#include <inttypes.h>
#include <linux/posix_acl_xattr.h>
#include <sys/mman.h>
#include <unistd.h>
#include <xxhash.h>

#include "fs/core/check.h"
#include "fs/core/xattr.h"

struct rcufs *rig_new(struct rig_config config)
{
    struct rcufs *const rig = g_new0(struct rcufs, 1);
    const struct fs_config fs_config = {
        .size = config.size ? config.size : 1024 * MIB,
        .nr_inodes = config.nr_inodes ? config.nr_inodes : 16 * MIB,
        .mem = config.mem,
        .spill_fd = config.spill ? memfd_create("spill", MFD_ALLOW_SEALING) : -1,
        .mode = 0755,
        .uid = geteuid(),
        .gid = getegid(),
    };
    g_assert_true(!config.spill || fs_config.spill_fd >= 0);
    assert_ok(fs_new(&fs_config, &rig->fs));
    if (config.spill)
        close(fs_config.spill_fd);
    return rig;
}

void rig_check(struct rcufs *rig)
{
    struct error error;
    if (check_fs(rig->fs, &error))
        g_error("%s", error.text);
}

void rig_free(struct rcufs *rig)
{
    rig_check(rig);
    g_assert_cmpuint(fs_free(rig->fs), ==, 0);
    g_free(rig);
}

struct fs_usage rig_usage(struct rcufs *rig)
{
    struct fs_usage usage;
    fs_usage(rig->fs, &usage);
    return usage;
}

struct stat rig_stat(struct rcufs *rig, const char *path)
{
    struct stat attributes;
    assert_ok(rcufs_lstat(rig, path, &attributes));
    return attributes;
}

struct inode *rig_find(struct rcufs *rig, const char *path)
{
    struct inode *inode;
    assert_ok(api_find(rig->fs, path, WALK_NOFOLLOW, &inode));
    return inode;
}

struct inode *rig_create(struct rcufs *rig, const char *path)
{
    rig_put(rig, path, "", 0);
    return rig_find(rig, path);
}

void rig_put(struct rcufs *rig, const char *path, const void *bytes, size_t length)
{
    struct rcufs_file *file;
    assert_ok(rcufs_open(rig, path, O_WRONLY | O_CREAT | O_TRUNC, 0644, &file));
    g_assert_cmpint(rcufs_pwrite(file, bytes, length, 0), ==, (ssize_t)length);
    assert_ok(rcufs_close(file));
}

void rig_expect(struct rcufs *rig, const char *path, const void *bytes, size_t length)
{
    g_autofree char *found = g_malloc(length + 1);
    struct rcufs_file *file;
    assert_ok(rcufs_open(rig, path, O_RDONLY, 0, &file));
    g_assert_cmpint(rcufs_pread(file, found, length + 1, 0), ==, (ssize_t)length);
    assert_ok(memcmp(found, bytes, length));
    assert_ok(rcufs_close(file));
}

void rig_put_text(struct rcufs *rig, const char *path, const char *text)
{
    rig_put(rig, path, text, strlen(text));
}

void rig_expect_text(struct rcufs *rig, const char *path, const char *text)
{
    rig_expect(rig, path, text, strlen(text));
}

int rig_write(struct fs *fs, struct inode *inode, const void *bytes, size_t length, uint64_t offset,
              uint64_t *done)
{
    const unsigned pass = fs_enter(fs);
    struct progress progress = {0};
    int rc;
    do
        rc = file_write(fs, inode, bytes, length, offset, &progress);
    while (rc == -EWOULDWAIT && !(rc = file_wait(fs, &progress)));
    fs_leave(fs, pass);
    if (done)
        *done = progress.done;
    return rc;
}

int rig_copy(struct fs *fs, struct file_range from, struct file_range to, uint64_t length,
             uint64_t *done)
{
    const unsigned pass = fs_enter(fs);
    struct progress progress = {0};
    int rc;
    do
        rc = file_copy(fs, from, to, length, &progress);
    while (rc == -EWOULDWAIT && !(rc = file_wait(fs, &progress)));
    fs_leave(fs, pass);
    if (done)
        *done = progress.done;
    return rc;
}

int rig_allocate(struct fs *fs, struct inode *inode, int mode, uint64_t offset, uint64_t length)
{
    const unsigned pass = fs_enter(fs);
    struct progress progress = {0};
    int rc;
    do
        rc = file_allocate(fs, inode, mode, offset, length, &progress);
    while (rc == -EWOULDWAIT && !(rc = file_wait(fs, &progress)));
    fs_leave(fs, pass);
    return rc;
}

int rig_truncate(struct fs *fs, struct inode *inode, uint64_t size)
{
    const unsigned pass = fs_enter(fs);
    const int rc = inode_change_waiting(
        fs, inode, &(struct inode_change){.fields = CHANGE_SIZE, .size = size});
    fs_leave(fs, pass);
    return rc;
}

int rig_rename(struct rcufs *rig, const char *from, const char *to, unsigned flags)
{
    struct fs *const fs = rig->fs;
    const unsigned pass = fs_enter(fs);
    struct walk_place source;
    struct walk_place target;
    int rc = walk_parent(&fs->tree, from, WALK_NOFOLLOW, &source);
    if (!rc) {
        if (!(rc = walk_parent(&fs->tree, to, WALK_NOFOLLOW, &target))) {
            rc = names_rename(fs, &(struct renaming){.from_dir = inode_of(source.dir),
                                                     .to_dir = inode_of(target.dir),
                                                     .from = name_of(source.name),
                                                     .to = name_of(target.name),
                                                     .flags = flags});
            node_put(&fs->tree, target.dir);
        }
        node_put(&fs->tree, source.dir);
    }
    fs_leave(fs, pass);
    return rc;
}

int rig_set_xattr(struct rcufs *rig, const char *path, const char *name, const void *value,
                  size_t size)
{
    const unsigned pass = fs_enter(rig->fs);
    struct inode *inode;
    int rc = api_find(rig->fs, path, WALK_NOFOLLOW, &inode);
    if (!rc) {
        rc = value ? xattr_set(rig->fs, inode, name, value, size, 0)
                   : xattr_remove(rig->fs, inode, name);
        inode_put(rig->fs, inode);
    }
    fs_leave(rig->fs, pass);
    return rc;
}

static void describe_contents(struct fs *fs, struct inode *inode, size_t size, GString *line)
{
    g_autofree char *bytes = g_malloc(size + 1);
    g_assert_cmpint(file_read(fs, inode, bytes, size + 1, 0), ==, (ssize_t)size);
    g_string_append_printf(line, " data=%" PRIx64, (uint64_t)XXH3_64bits(bytes, size));
}

static void describe_xattrs(struct inode *inode, GString *line)
{
    char names[1024];
    char value[4096];
    const ssize_t length = xattr_list(inode, true, names, sizeof names);
    g_assert_cmpint(length, >=, 0);
    for (const char *name = names; name < names + length; name += strlen(name) + 1) {
        const ssize_t size = xattr_get(inode, name, value, sizeof value);
        g_assert_cmpint(size, >=, 0);
        g_string_append_printf(line, " %s=%" PRIx64, name,
                               (uint64_t)XXH3_64bits(value, (size_t)size));
    }
}

static void describe_time(const char *name, struct timespec time, GString *line)
{
    g_string_append_printf(line, " %s=%jd.%09ld", name, (intmax_t)time.tv_sec, time.tv_nsec);
}

static char *describe(struct fs *fs, struct inode *inode, const char *path, unsigned details)
{
    struct stat st;
    inode_stat(inode, &st);
    GString *const line = g_string_new(NULL);
    g_string_printf(line, ".%s mode=%o links=%ju owner=%u:%u size=%jd blocks=%jd", path, st.st_mode,
                    (uintmax_t)st.st_nlink, st.st_uid, st.st_gid, (intmax_t)st.st_size,
                    (intmax_t)st.st_blocks);
    describe_time("atime", st.st_atim, line);
    describe_time("mtime", st.st_mtim, line);
    if (details & DESCRIBE_CTIME)
        describe_time("ctime", st.st_ctim, line);
    if (details & DESCRIBE_NUMBERS)
        g_string_append_printf(line, " ino=%ju", (uintmax_t)st.st_ino);
    if (S_ISLNK(st.st_mode))
        g_string_append_printf(line, " target=%s", inode_target(inode));
    if (S_ISREG(st.st_mode))
        describe_contents(fs, inode, (size_t)st.st_size, line);
    describe_xattrs(inode, line);
    return g_string_free(line, FALSE);
}

/* A name that is yet to be described. */
struct pending {
    struct inode *inode;
    char *path;
};

struct describing {
    GArray *pending;
    const char *dir;
};

static bool add_pending(void *context, const struct listed *entry)
{
    const struct describing *const describing = context;
    if (entry->inode) {
        const struct pending next = {entry->inode,
                                     g_strconcat(describing->dir, "/", entry->name.bytes, NULL)};
        g_array_append_val(describing->pending, next);
    }
    return true;
}

static int compare_lines(const void *left, const void *right)
{
    return strcmp(*(char *const *)left, *(char *const *)right);
}

char *rig_describe(struct rcufs *rig, const char *path, unsigned details)
{
    g_autoptr(GPtrArray) lines = g_ptr_array_new_with_free_func(g_free);
    g_autoptr(GArray) pending = g_array_new(FALSE, FALSE, sizeof(struct pending));
    const struct pending top = {rig_find(rig, path), g_strdup("")};
    g_array_append_val(pending, top);

    for (unsigned i = 0; i < pending->len; i++) {
        const struct pending at = g_array_index(pending, struct pending, i);
        g_ptr_array_add(lines, describe(rig->fs, at.inode, at.path, details));
        if (inode_is_dir(at.inode))
            assert_ok(names_list(at.inode, 0, add_pending, &(struct describing){pending, at.path}));
        g_free(at.path);
    }
    inode_put(rig->fs, top.inode);
    g_ptr_array_sort(lines, compare_lines);
    g_ptr_array_add(lines, NULL);
    return g_strjoinv("\n", (char **)lines->pdata);
}

void rig_expect_tree(struct rcufs *rig, const char *path, unsigned details, const char *expected)
{
    g_autofree char *found = rig_describe(rig, path, details);
    g_assert_cmpstr(found, ==, expected);
}

struct rig_acl rig_acl(const char *entries)
{
    static const char letters[] = "uUgGmo"; /* in the order of their tags' bits */
    const struct posix_acl_xattr_header header = {htole32(POSIX_ACL_XATTR_VERSION)};
    struct rig_acl acl = {.size = sizeof header};
    memcpy(acl.bytes, &header, sizeof header);
    for (const char *at = entries; *at; at += at[2] ? 3 : 2) {
        const struct posix_acl_xattr_entry entry = {
            htole16((uint16_t)(1U << (strchr(letters, at[0]) - letters))),
            htole16((uint16_t)(at[1] - '0')), htole32(g_ascii_isupper(at[0]) ? 1000 : UINT32_MAX)};
        memcpy(acl.bytes + acl.size, &entry, sizeof entry);
        acl.size += sizeof entry;
    }
    return acl;
}

int rig_set_acl(struct rcufs *rig, const char *path, const char *name, const char *entries)
{
    const struct rig_acl acl = rig_acl(entries);
    return rig_set_xattr(rig, path, name, acl.bytes, acl.size);
}

/* Fills bytes with a new random word every period words. */
static void fill(char *bytes, size_t length, uint64_t seed, size_t period)
{
    uint64_t word = 0;
    for (size_t at = 0; at < length; at += sizeof word) {
        if (at % (period * sizeof word) == 0)
            word = XXH3_64bits_withSeed(&at, sizeof at, seed);
        if (length - at >= sizeof word)
            memcpy(bytes + at, &word, sizeof word);
        else
            memcpy(bytes + at, &word, length - at);
    }
}

void rig_noise(void *bytes, size_t length, uint64_t seed)
{
    fill(bytes, length, seed, 1);
}

void rig_prose(void *bytes, size_t length, uint64_t seed)
{
    fill(bytes, length, seed, 16);
}

unsigned rig_below(GRand *rand, uint64_t bound)
{
    return (unsigned)(g_rand_int(rand) % bound);
}

struct rig_thread {
    pthread_t thread;
    pthread_barrier_t *start;
    rig_worker *work;
    void *context;
    unsigned number;
    GRand *rand;
};

static void *run_thread(void *argument)
{
    const struct rig_thread *const self = argument;
    pthread_barrier_wait(self->start);
    self->work(self->context, self->number, self->rand);
    return NULL;
}

void rig_threads(unsigned count, rig_worker *work, void *context)
{
    g_autofree struct rig_thread *threads = g_new(struct rig_thread, count);
    pthread_barrier_t start;
    assert_ok(pthread_barrier_init(&start, NULL, count));
    for (unsigned i = 0; i < count; i++) {
        threads[i] = (struct rig_thread){
            .start = &start,
            .work = work,
            .context = context,
            .number = i,
            .rand = g_rand_new_with_seed((uint32_t)g_test_rand_int()),
        };
        assert_ok(pthread_create(&threads[i].thread, NULL, run_thread, &threads[i]));
    }
    for (unsigned i = 0; i < count; i++) {
        assert_ok(pthread_join(threads[i].thread, NULL));
        g_rand_free(threads[i].rand);
    }
    pthread_barrier_destroy(&start);
}
