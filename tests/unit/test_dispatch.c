/* dispatch(), with messages made here and a socket in the kernel's place. */
#include <errno.h>
#include <sys/socket.h>
#include <sys/utsname.h>

#include "fs/core/freeze.h"
#include "fs/fuse/dispatch.h"
#include "tests/unit/rig.h"

static const char *kernel_release = "6.12.0";

int __wrap_uname(struct utsname *out);
int __wrap_uname(struct utsname *out)
{
    (void)g_strlcpy(out->release, kernel_release, sizeof out->release);
    return 0;
}

struct bed {
    struct rcufs *rig;
    struct session *session;
    int kernel;
    uint32_t thread; /* that sends the requests */
    struct request request;
    struct {
        struct fuse_in_header header;
        char body[2 * PAGE_BYTES];
    } in;
    struct {
        struct fuse_out_header header;
        union {
            struct fuse_entry_out entry;
            struct fuse_write_out write;
            char bytes[2 * PAGE_BYTES];
        };
    } out;
    char scratch[TRANSFER_MAX];
};

/* The message is the structure, which may be NULL, and then text with its NUL, unless NULL. */
static enum request_wait submit(struct bed *bed, uint32_t opcode, uint64_t id, const void *body,
                                size_t size, const char *text)
{
    if (body)
        memcpy(bed->in.body, body, size);
    if (text)
        size += g_strlcpy(bed->in.body + size, text, sizeof bed->in.body - size) + 1;
    bed->in.header = (struct fuse_in_header){.len = (uint32_t)(sizeof bed->in.header + size),
                                             .opcode = opcode,
                                             .unique = bed->in.header.unique + 2,
                                             .nodeid = id,
                                             .pid = bed->thread};
    bed->request = (struct request){.session = bed->session,
                                    .channel = bed->session->channels,
                                    .in = &bed->in.header,
                                    .scratch = bed->scratch,
                                    .arrival = 1};
    return dispatch(&bed->request);
}

static bool is_silent(const struct bed *bed)
{
    char byte;
    return recv(bed->kernel, &byte, 1, MSG_DONTWAIT | MSG_PEEK) < 0 && errno == EAGAIN;
}

/* Takes the one reply that is due, and returns its error. */
static int reply(struct bed *bed)
{
    const ssize_t length = recv(bed->kernel, &bed->out, sizeof bed->out, MSG_DONTWAIT);
    g_assert_cmpint(length, ==, bed->out.header.len);
    g_assert_cmpuint(bed->out.header.unique, ==, bed->in.header.unique);
    g_assert_true(is_silent(bed));
    return bed->out.header.error;
}

static int ask(struct bed *bed, uint32_t opcode, uint64_t id, const void *body, size_t size,
               const char *text)
{
    g_assert_cmpint(submit(bed, opcode, id, body, size, text), ==, WAIT_NONE);
    return reply(bed);
}

static struct bed *bed_new(struct rig_config config)
{
    struct bed *const bed = g_new0(struct bed, 1);
    int ends[2];
    assert_ok(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends));
    bed->kernel = ends[0];
    bed->thread = 1;
    bed->rig = rig_new(config);
    assert_ok(session_new(bed->rig->fs, ends[1], &(struct session_config){0}, &bed->session));
    assert_ok(dispatch_open(bed->session->channels, bed->session, ends[1]));

    const struct fuse_init_in init = {.major = 7, .minor = 31};
    assert_ok(ask(bed, FUSE_INIT, 0, &init, sizeof init, NULL));
    bed->session->initialised = true;
    return bed;
}

static void bed_free(struct bed *bed)
{
    session_free(bed->session);
    close(bed->kernel);
    rig_free(bed->rig);
    g_free(bed);
}

static uint64_t make_file(struct bed *bed, const char *name)
{
    const struct fuse_mknod_in mknod = {.mode = S_IFREG | 0666, .umask = 022};
    assert_ok(ask(bed, FUSE_MKNOD, FUSE_ROOT_ID, &mknod, sizeof mknod, name));
    return bed->out.entry.nodeid;
}

static enum request_wait submit_write(struct bed *bed, uint64_t id, const char *text)
{
    const struct fuse_write_in write = {.size = (uint32_t)strlen(text)};
    return submit(bed, FUSE_WRITE, id, &write, sizeof write, text);
}

static void a_file_is_made_written_found_and_read(void)
{
    struct bed *const bed = bed_new((struct rig_config){0});
    const uint64_t id = make_file(bed, "file");
    g_assert_cmpint(submit_write(bed, id, "hello"), ==, WAIT_NONE);
    assert_ok(reply(bed));
    g_assert_cmpuint(bed->out.write.size, ==, 5);
    rig_expect_text(bed->rig, "file", "hello");

    assert_ok(ask(bed, FUSE_LOOKUP, FUSE_ROOT_ID, NULL, 0, "file"));
    g_assert_cmpuint(bed->out.entry.nodeid, ==, id);
    g_assert_cmpuint(bed->out.entry.attr.mode, ==, S_IFREG | 0644);

    const struct fuse_read_in read = {.offset = 1, .size = PAGE_BYTES};
    assert_ok(ask(bed, FUSE_READ, id, &read, sizeof read, NULL));
    g_assert_cmpuint(bed->out.header.len, ==, sizeof bed->out.header + 4);
    assert_ok(memcmp(bed->out.bytes, "ello", 4));
    bed_free(bed);
}

static void a_missing_name_is_cached_and_cannot_be_removed(void)
{
    struct bed *const bed = bed_new((struct rig_config){0});
    assert_ok(ask(bed, FUSE_LOOKUP, FUSE_ROOT_ID, NULL, 0, "missing"));
    g_assert_cmpuint(bed->out.entry.nodeid, ==, 0);
    g_assert_cmpuint(bed->out.entry.entry_valid, >, 0);
    assert_fails(ask(bed, FUSE_UNLINK, FUSE_ROOT_ID, NULL, 0, "missing"), ENOENT);
    bed_free(bed);
}

static void an_unknown_opcode_is_refused_and_harms_nothing(void)
{
    struct bed *const bed = bed_new((struct rig_config){0});
    const uint32_t unknown[] = {0, 7, SESSION_REQUEST_TYPES - 1, SESSION_REQUEST_TYPES, UINT32_MAX};
    for (size_t i = 0; i < G_N_ELEMENTS(unknown); i++)
        assert_fails(ask(bed, unknown[i], 12345, NULL, 0, NULL), ENOSYS);
    g_assert_cmpuint(make_file(bed, "file"), !=, 0);
    bed_free(bed);
}

static void a_change_waits_for_a_freeze_and_a_lookup_does_not(void)
{
    struct bed *const bed = bed_new((struct rig_config){0});
    struct fs *const fs = bed->rig->fs;
    make_file(bed, "file");
    freeze_begin(fs, FREEZE_WRITES);
    freeze_inode(fs, fs_root(fs));
    assert_ok(ask(bed, FUSE_LOOKUP, FUSE_ROOT_ID, NULL, 0, "file"));
    g_assert_cmpint(submit(bed, FUSE_UNLINK, FUSE_ROOT_ID, NULL, 0, "file"), ==, WAIT_RETRY);
    g_assert_true(is_silent(bed));
    rig_expect_text(bed->rig, "file", "");

    freeze_end(fs);
    g_assert_cmpint(dispatch(&bed->request), ==, WAIT_NONE);
    assert_ok(reply(bed));
    assert_fails(rcufs_stat(bed->rig, "file", &(struct stat){0}), ENOENT);
    bed_free(bed);
}

static void a_write_waits_for_the_space_that_a_forget_brings(void)
{
    struct bed *const bed = bed_new((struct rig_config){.size = PAGE});
    const uint64_t old = make_file(bed, "old"), new = make_file(bed, "new");
    g_assert_cmpint(submit_write(bed, old, "old"), ==, WAIT_NONE);
    assert_ok(reply(bed));
    assert_ok(ask(bed, FUSE_UNLINK, FUSE_ROOT_ID, NULL, 0, "old"));

    g_assert_cmpint(submit_write(bed, new, "new"), ==, WAIT_SPACE);
    g_assert_true(is_silent(bed));
    bed->request.last_try = true;
    g_assert_cmpint(dispatch(&bed->request), ==, WAIT_NONE);
    assert_fails(reply(bed), ENOSPC);

    const struct fuse_forget_in forget = {.nlookup = 1};
    g_assert_cmpint(submit(bed, FUSE_FORGET, old, &forget, sizeof forget, NULL), ==, WAIT_NONE);
    g_assert_true(is_silent(bed));
    g_assert_cmpint(submit_write(bed, new, "new"), ==, WAIT_NONE);
    assert_ok(reply(bed));
    bed_free(bed);
}

static void a_missing_name_is_not_cached_where_that_is_for_good(void)
{
    static const struct {
        const char *release;
        int error;
    } kernels[] = {{"5.15.0-91-generic", 0},
                   {"6.2.0", 0},
                   {"6.18.44", 0},
                   {"6.19.0-rc1", -ENOENT},
                   {"7.0.0-14-generic", -ENOENT},
                   {"7.1.3", -ENOENT},
                   {"7.2.0", 0},
                   {"7.10.1", 0},
                   {"10.0.0", 0}};
    for (size_t i = 0; i < G_N_ELEMENTS(kernels); i++) {
        kernel_release = kernels[i].release;
        struct bed *const bed = bed_new((struct rig_config){0});
        g_assert_cmpint(ask(bed, FUSE_LOOKUP, FUSE_ROOT_ID, NULL, 0, "none"), ==, kernels[i].error);
        bed_free(bed);
    }
}

/* Changes an xattr, and returns whether the kernel was told to ignore older replies. */
static bool change_invalidates(struct bed *bed, uint32_t thread, uint64_t id)
{
    const uint32_t size_and_flags[2] = {0};
    bed->thread = thread;
    g_assert_cmpint(submit(bed, FUSE_SETXATTR, id, size_and_flags, sizeof size_and_flags, "user.a"),
                    ==, WAIT_NONE);
    g_assert_cmpint(recv(bed->kernel, &bed->out, sizeof bed->out, MSG_DONTWAIT | MSG_PEEK), >, 0);
    const bool invalidated = !bed->out.header.unique;
    if (invalidated) {
        g_assert_cmpint(recv(bed->kernel, &bed->out, sizeof bed->out, MSG_DONTWAIT), >, 0);
        g_assert_cmpint(bed->out.header.error, ==, FUSE_NOTIFY_INVAL_INODE);
    }
    assert_ok(reply(bed));
    return invalidated;
}

static void stat_as(struct bed *bed, uint32_t thread, uint64_t id)
{
    const struct fuse_getattr_in getattr = {0};
    bed->thread = thread;
    assert_ok(ask(bed, FUSE_GETATTR, id, &getattr, sizeof getattr, NULL));
}

static void only_a_change_that_a_reader_may_have_raced_invalidates(void)
{
    struct bed *const bed = bed_new((struct rig_config){0});
    const uint64_t id = make_file(bed, "file");
    g_assert_false(change_invalidates(bed, 1, id));
    g_assert_false(change_invalidates(bed, 2, id));
    stat_as(bed, 2, id);
    g_assert_false(change_invalidates(bed, 2, id));

    stat_as(bed, 1, id);
    g_assert_true(change_invalidates(bed, 2, id));
    g_assert_false(change_invalidates(bed, 2, id));
    stat_as(bed, 1, id);
    stat_as(bed, 2, id);
    g_assert_true(change_invalidates(bed, 2, id));

    /* Threads in another PID namespace all have the number 0. */
    stat_as(bed, 0, id);
    g_assert_true(change_invalidates(bed, 0, id));
    bed_free(bed);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    TEST("dispatch", a_file_is_made_written_found_and_read);
    TEST("dispatch", a_missing_name_is_cached_and_cannot_be_removed);
    TEST("dispatch", a_missing_name_is_not_cached_where_that_is_for_good);
    TEST("dispatch", an_unknown_opcode_is_refused_and_harms_nothing);
    TEST("dispatch", a_change_waits_for_a_freeze_and_a_lookup_does_not);
    TEST("dispatch", a_write_waits_for_the_space_that_a_forget_brings);
    TEST("dispatch", only_a_change_that_a_reader_may_have_raced_invalidates);
    return g_test_run();
}
