/*
 * Every operation at once, on a few names that all the threads fight over.
 *
 * Shared files hold records that vouch for themselves. Each thread also has two files of its own,
 * which snapshots share and rollbacks replace, and compares them byte for byte with a model.
 */
#include <inttypes.h>
#include <unistd.h>

#include "fs/core/export.h"
#include "fs/core/xattr.h"
#include "fs/data/view.h"
#include "fs/snapshot/frozen.h"
#include "tests/unit/model.h"

#define THREADS 4
#define SPAN (4 * BLOCK) /* of a shared file */
#define PERIOD 256       /* copies keep an offset's remainder by this */

/* All zero, or a tag with a check that also says where the record belongs. */
struct record {
    uint64_t tag, check;
};

#define RECORD sizeof(struct record)

struct player {
    struct rcufs *rig;
    struct fs *fs;
    GRand *rand;
    struct model *model;
    char paths[2][32];
    struct record records[SPAN / RECORD];
};

static uint64_t check_for(uint64_t tag, uint64_t offset)
{
    return tag ? tag * UINT64_C(0x9e3779b97f4a7c15) + offset % PERIOD : 0;
}

static void verify(const struct player *actor, uint64_t offset, size_t length)
{
    g_assert_cmpuint(length % RECORD, ==, 0);
    for (size_t i = 0; i < length / RECORD; i++)
        if (actor->records[i].check != check_for(actor->records[i].tag, offset + i * RECORD))
            g_error("the record at %" PRIu64 " is damaged", offset + i * RECORD);
}

static const char *pick_from(struct player *actor, unsigned which, const char *letters)
{
    char *at = actor->paths[which];
    for (unsigned depth = rig_below(actor->rand, 6) / 2; depth; depth--) {
        *at++ = "ab"[rig_below(actor->rand, 2)];
        *at++ = '/';
    }
    *at++ = letters[rig_below(actor->rand, strlen(letters))];
    *at = '\0';
    return actor->paths[which];
}

#define DIRECTORIES "ab"
#define FILES "fgh"
#define ANYTHING "abfghl"

static uint64_t pick_offset(struct player *actor)
{
    static const uint64_t grains[] = {RECORD, PAGE, BLOCK};
    const uint64_t grain = grains[rig_below(actor->rand, G_N_ELEMENTS(grains))];
    return rig_below(actor->rand, SPAN) / grain * grain;
}

static uint64_t pick_length(struct player *actor, uint64_t offset)
{
    const uint64_t length = rig_below(actor->rand, 4) ? RECORD * (1 + rig_below(actor->rand, 600))
                                                      : BLOCK * (1 + rig_below(actor->rand, 2));
    return MIN(length, SPAN - offset);
}

static int do_mkdir(struct player *actor)
{
    return rcufs_mkdir(actor->rig, pick_from(actor, 0, DIRECTORIES), 0755);
}

static int do_remove(struct player *actor)
{
    const char *const path = pick_from(actor, 0, ANYTHING);
    const int rc = rcufs_unlink(actor->rig, path);
    return rc == -EISDIR ? rcufs_rmdir(actor->rig, path) : rc;
}

static int do_symlink(struct player *actor)
{
    static const char *const targets[] = {"f", "../a", "/b/g", "l"};
    return rcufs_symlink(actor->rig, targets[rig_below(actor->rand, G_N_ELEMENTS(targets))],
                         pick_from(actor, 0, "l"));
}

static int do_link(struct player *actor)
{
    return rcufs_link(actor->rig, pick_from(actor, 0, FILES), pick_from(actor, 1, FILES));
}

static int do_rename(struct player *actor)
{
    static const unsigned flags[] = {0, 0, RENAME_NOREPLACE, RENAME_EXCHANGE, RENAME_EXCHANGE};
    static const char *const kinds[] = {DIRECTORIES, DIRECTORIES, FILES, FILES, FILES, ANYTHING};
    const char *const letters = kinds[rig_below(actor->rand, G_N_ELEMENTS(kinds))];
    return rig_rename(actor->rig, pick_from(actor, 0, letters), pick_from(actor, 1, letters),
                      flags[rig_below(actor->rand, G_N_ELEMENTS(flags))]);
}

static int do_whiteout(struct player *actor)
{
    return rig_rename(actor->rig, pick_from(actor, 0, FILES), pick_from(actor, 1, FILES),
                      RENAME_WHITEOUT);
}

static int visit_entry(void *context, const char *name, const struct stat *attributes)
{
    (void)context;
    g_assert_cmpuint(strlen(name), >, 0);
    g_assert_cmpuint(attributes->st_ino, >, FS_ROOT_INO);
    return 0;
}

static int do_look(struct player *actor)
{
    struct stat attributes;
    const char *const path = pick_from(actor, 0, ANYTHING);
    const int rc = rcufs_stat(actor->rig, path, &attributes);
    return rc || !S_ISDIR(attributes.st_mode) ? rc
                                              : rcufs_readdir(actor->rig, path, visit_entry, NULL);
}

static int do_chmod(struct player *actor)
{
    return rcufs_chmod(actor->rig, pick_from(actor, 0, ANYTHING), rig_below(actor->rand, 01000));
}

static int do_xattr(struct player *actor)
{
    char value[300];
    const char *const path = pick_from(actor, 0, ANYTHING);
    const size_t size = rig_below(actor->rand, sizeof value);
    memset(value, (int)(size % 256), size);
    int rc = rig_set_xattr(actor->rig, path, "user.x", size % 4 ? value : NULL, size);

    struct inode *inode;
    if (rc || (rc = api_find(actor->fs, path, WALK_NOFOLLOW, &inode)))
        return rc;
    const ssize_t found = xattr_get(inode, "user.x", value, sizeof value);
    for (ssize_t i = 0; i < found; i++)
        g_assert_cmpint((unsigned char)value[i], ==, found % 256);
    inode_put(actor->fs, inode);
    return 0;
}

static int do_write(struct player *actor)
{
    struct rcufs_file *file;
    const int flags = O_WRONLY | O_CREAT | (rig_below(actor->rand, 8) ? 0 : O_TRUNC);
    const int rc = rcufs_open(actor->rig, pick_from(actor, 0, FILES), flags, 0644, &file);
    if (rc)
        return rc;

    const uint64_t offset = pick_offset(actor);
    const uint64_t length = pick_length(actor, offset);
    (g_rand_boolean(actor->rand) ? rig_noise : rig_prose)(actor->records, length,
                                                          g_rand_int(actor->rand));
    for (size_t i = 0; i < length / RECORD; i++)
        actor->records[i].check = check_for(actor->records[i].tag, offset + i * RECORD);
    const ssize_t count = rcufs_pwrite(file, actor->records, length, (int64_t)offset);
    assert_ok(rcufs_close(file));
    return count < 0 ? (int)count : 0;
}

static int with_file(struct player *actor, int (*action)(struct player *actor, struct inode *inode))
{
    struct inode *inode;
    int rc = api_find(actor->fs, pick_from(actor, 0, FILES), WALK_FOLLOW, &inode);
    if (!rc) {
        rc = action(actor, inode);
        inode_put(actor->fs, inode);
    }
    return rc;
}

static int read_file(struct player *actor, struct inode *inode)
{
    const uint64_t offset = pick_offset(actor);
    const ssize_t count =
        file_read(actor->fs, inode, actor->records, pick_length(actor, offset), offset);
    if (count < 0)
        return (int)count;
    verify(actor, offset, (size_t)count);
    return 0;
}

/* Reads as the kernel does, with a reference of the kernel's that it then forgets. */
static int view_file(struct player *actor, struct inode *inode)
{
    const uint64_t offset = pick_offset(actor);
    struct data_view view;
    inode_get(inode);
    export_lend(actor->fs, inode);
    const int rc = file_view(actor->fs, inode, pick_length(actor, offset), offset,
                             g_rand_boolean(actor->rand), &view);
    if (!rc) {
        view_copy(&view, (char *)actor->records);
        view_unpin(&view);
        verify(actor, offset, view.length);
    }
    export_forget(actor->fs, inode, 1);
    return rc == -EWOULDWAIT ? read_file(actor, inode) : rc;
}

static int truncate_file(struct player *actor, struct inode *inode)
{
    return rig_truncate(actor->fs, inode, pick_offset(actor));
}

static int allocate_file(struct player *actor, struct inode *inode)
{
    static const int modes[] = {0, FALLOC_FL_KEEP_SIZE, FALLOC_FL_ZERO_RANGE,
                                FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE};
    const uint64_t offset = pick_offset(actor);
    const unsigned which = actor->fs->store.cold ? 3 : rig_below(actor->rand, G_N_ELEMENTS(modes));
    return rig_allocate(actor->fs, inode, modes[which], offset, pick_length(actor, offset));
}

static int copy_file(struct player *actor, struct inode *inode)
{
    struct file_range to;
    int rc = api_find(actor->fs, pick_from(actor, 1, FILES), WALK_FOLLOW, &to.inode);
    if (rc)
        return rc;
    const struct file_range from = {inode, pick_offset(actor)};
    to.offset = pick_offset(actor) / PERIOD * PERIOD + from.offset % PERIOD;
    rc = rig_copy(actor->fs, from, to, pick_length(actor, to.offset), NULL);
    inode_put(actor->fs, to.inode);
    return rc;
}

static int do_tmpfile(struct player *actor)
{
    struct inode *inode;
    const unsigned pass = fs_enter(actor->fs);
    int rc =
        names_tmpfile(actor->fs, fs_root(actor->fs), &(struct creation){.mode = S_IFREG}, &inode);
    if (!rc) {
        rc = names_link(actor->fs, fs_root(actor->fs), name_of("h"), inode);
        inode_put(actor->fs, inode);
    }
    fs_leave(actor->fs, pass);
    return rc == -EEXIST ? 0 : rc;
}

static int do_clone(struct player *actor)
{
    const char *const letters = g_rand_boolean(actor->rand) ? DIRECTORIES : FILES;
    return rcufs_clone(actor->rig, pick_from(actor, 0, letters), pick_from(actor, 1, letters));
}

static int do_snapshot(struct player *actor)
{
    const char *const name = g_rand_boolean(actor->rand) ? "one" : "two";
    const int rc = rcufs_snapshot(actor->rig, name);
    return rc == -EEXIST ? rcufs_snapshot_delete(actor->rig, name) : rc;
}

/* Going back to the start now and then clears what renames have carried out of reach. */
static int do_rollback(struct player *actor)
{
    static const char *const names[] = {"one", "two", "one", "two", "start"};
    return rcufs_rollback(actor->rig, names[rig_below(actor->rand, G_N_ELEMENTS(names))]);
}

static int do_freeze(struct player *actor)
{
    struct inode *root;
    uint64_t changes;
    const int rc = frozen_take(actor->fs, fs_root(actor->fs), NULL, false, &root, &changes);
    if (!rc)
        frozen_drop(actor->fs, root);
    return rc;
}

static int do_housekeeping(struct player *actor)
{
    struct statvfs figures;
    assert_ok(rcufs_statfs(actor->rig, &figures));
    g_assert_cmpuint(figures.f_bavail, <=, figures.f_blocks);
    fs_trim(actor->fs);
    return 0;
}

static int do_model(struct player *actor)
{
    model_step(actor->model, actor->rand);
    return 0;
}

static const struct action {
    const char *name;
    unsigned weight;
    int (*run)(struct player *actor);
    int (*run_on_file)(struct player *actor, struct inode *inode);
} actions[] = {
    {"mkdir", 40, do_mkdir, NULL},         {"remove", 50, do_remove, NULL},
    {"symlink", 10, do_symlink, NULL},     {"link", 30, do_link, NULL},
    {"rename", 100, do_rename, NULL},      {"whiteout", 10, do_whiteout, NULL},
    {"look", 60, do_look, NULL},           {"chmod", 15, do_chmod, NULL},
    {"xattr", 25, do_xattr, NULL},         {"write", 120, do_write, NULL},
    {"read", 70, NULL, read_file},         {"view", 50, NULL, view_file},
    {"truncate", 25, NULL, truncate_file}, {"fallocate", 30, NULL, allocate_file},
    {"copy", 60, NULL, copy_file},         {"tmpfile", 10, do_tmpfile, NULL},
    {"clone", 30, do_clone, NULL},         {"snapshot", 6, do_snapshot, NULL},
    {"rollback", 4, do_rollback, NULL},    {"freeze", 2, do_freeze, NULL},
    {"trim", 1, do_housekeeping, NULL},    {"model", 50, do_model, NULL},
};

struct run {
    const struct scenario *scenario;
    struct rcufs *rig;
    struct model *models[THREADS];
    unsigned successes[THREADS][G_N_ELEMENTS(actions)], refusals[THREADS];
};

struct scenario {
    const char *name;
    struct rig_config config;
    unsigned steps; /* for each thread */
    bool tight;
};

static size_t pick_action(GRand *rand)
{
    unsigned total = 0;
    for (size_t i = 0; i < G_N_ELEMENTS(actions); i++)
        total += actions[i].weight;
    size_t index = 0;
    for (unsigned left = rig_below(rand, total); left >= actions[index].weight; index++)
        left -= actions[index].weight;
    return index;
}

/* Whether a caller could get this for naming the wrong thing. */
static bool is_misnaming(int rc)
{
    static const int numbers[] = {ENOENT, EEXIST, ENOTDIR, EISDIR, ENOTEMPTY,
                                  EINVAL, EPERM,  ELOOP,   ENXIO,  ENODATA};
    for (size_t i = 0; i < G_N_ELEMENTS(numbers); i++)
        if (rc == -numbers[i])
            return true;
    return false;
}

static void act(void *context, unsigned number, GRand *rand)
{
    struct run *const run = context;
    struct player *const actor = g_new0(struct player, 1);
    actor->rig = run->rig;
    actor->fs = run->rig->fs;
    actor->rand = rand;
    actor->model = run->models[number];

    for (unsigned step = 0; step < run->scenario->steps; step++) {
        const size_t index = pick_action(rand);
        const struct action *const action = &actions[index];
        const int rc = action->run ? action->run(actor) : with_file(actor, action->run_on_file);
        if (!rc)
            run->successes[number][index]++;
        else if (rc == -ENOSPC && run->scenario->tight)
            run->refusals[number]++;
        else if (!is_misnaming(rc))
            g_error("%s: %s", action->name, g_strerror(-rc));
    }
    g_free(actor);
}

/* Gives a thread two new files, since a rollback may have taken the names of its last. */
static struct model *fresh_model(struct run *run, unsigned number)
{
    struct inode *files[2];
    for (unsigned i = 0; i < G_N_ELEMENTS(files); i++) {
        g_autofree char *path = g_strdup_printf("own-%u-%u", number, i);
        files[i] = rig_create(run->rig, path);
    }
    return model_new(run->rig->fs, files[0], files[1], run->scenario->tight);
}

static void check_that_it_was_a_test(const struct run *run)
{
    unsigned refusals = 0;
    for (unsigned number = 0; number < THREADS; number++)
        refusals += run->refusals[number];
    g_assert_cmpint(refusals > 0, ==, run->scenario->tight);

    for (size_t i = 0; i < G_N_ELEMENTS(actions); i++) {
        unsigned successes = 0;
        for (unsigned number = 0; number < THREADS; number++)
            successes += run->successes[number][i];
        g_test_message("%s succeeded %u times", actions[i].name, successes);
        if (actions[i].weight >= 25)
            g_assert_cmpuint(successes, >, 0);
    }
    if (run->scenario->config.mem)
        g_assert_cmpuint(rig_usage(run->rig).misses, >, 100);
}

static void run_scenario(const void *data)
{
    struct run run = {.scenario = data};
    run.rig = rig_new(run.scenario->config);
    assert_ok(rcufs_mkdir(run.rig, "a", 0755));
    assert_ok(rcufs_mkdir(run.rig, "b", 0755));
    assert_ok(rcufs_snapshot(run.rig, "start"));

    for (unsigned round = 0; round < (g_test_thorough() ? 400U : 4U); round++) {
        for (unsigned i = 0; i < THREADS; i++)
            run.models[i] = fresh_model(&run, i);
        rig_threads(THREADS, act, &run);
        for (unsigned i = 0; i < THREADS; i++)
            model_free(run.models[i]);
        rig_check(run.rig);

        (void)rcufs_snapshot_delete(run.rig, "one");
        (void)rcufs_snapshot_delete(run.rig, "two");
        assert_ok(rcufs_rollback(run.rig, "start"));
        g_assert_cmpuint(rig_usage(run.rig).used, ==, 0);
        g_assert_cmpuint(rig_usage(run.rig).inodes, ==, 6);
    }
    check_that_it_was_a_test(&run);
    rig_free(run.rig);
}

int main(int argc, char **argv)
{
    static const struct scenario scenarios[] = {
        {"/mixed/with_room", {0}, 1500, false},
        {"/mixed/at_the_size_limit", {.size = 2 * MIB}, 1000, true},
        {"/mixed/at_the_inode_limit", {.nr_inodes = 48}, 1000, true},
        {"/mixed/spilling_constantly", {.mem = MIB, .spill = true}, 700, false},
        {"/mixed/with_the_budget_full", {.mem = MIB}, 700, true},
        {"/mixed/spilling_at_every_limit", {2 * MIB, 64, MIB, true}, 700, true},
    };
    g_test_init(&argc, &argv, NULL);
    for (size_t i = 0; i < G_N_ELEMENTS(scenarios); i++)
        g_test_add_data_func(scenarios[i].name, &scenarios[i], run_scenario);
    return g_test_run();
}
