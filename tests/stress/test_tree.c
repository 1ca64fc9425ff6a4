/* dcache and walk alone. Thread 0 changes the tree a fixed number of times; the rest read it. */
#include "tests/unit/bare.h"
#include "tests/unit/rig.h"

#define THREADS 3

struct scene {
    struct tree *tree;
    struct node *left, *right;
    void (*change)(struct scene *scene, unsigned round);
    void (*look)(struct scene *scene, GRand *rand);
    unsigned rounds;
    atomic_uint looks;
    atomic_bool over;
};

static void play(void *context, unsigned number, GRand *rand)
{
    struct scene *const scene = context;
    if (number) {
        /* Relaxed, or the count would order the threads and hide races from the sanitizer. */
        while (!atomic_load_explicit(&scene->over, memory_order_relaxed)) {
            scene->look(scene, rand);
            atomic_fetch_add_explicit(&scene->looks, 1, memory_order_relaxed);
        }
        return;
    }
    for (unsigned round = 0; round < scene->rounds; round++) {
        while (atomic_load_explicit(&scene->looks, memory_order_relaxed) < round / 16)
            sched_yield();
        /* Waking up interrupts a reader in mid-step, also where there is only one core. */
        if (round % 512 == 0)
            g_usleep(20);
        scene->change(scene, round);
    }
    scene->over = true;
}

static struct node *add(struct scene *scene, struct node *dir, const char *name,
                        enum node_kind kind, uint64_t ino)
{
    return bare_add(scene->tree, dir, name, bare_node(scene->tree, kind, ino, NULL));
}

static void scene_begin(struct scene *scene)
{
    scene->tree = bare_new();
    scene->left = add(scene, scene->tree->root, "left", NODE_DIRECTORY, 2);
    scene->right = add(scene, scene->tree->root, "right", NODE_DIRECTORY, 3);
}

static void scene_run(struct scene *scene)
{
    rig_threads(THREADS, play, scene);
    bare_free(scene->tree);
}

/* The number at path, by either kind of walk, or 0 if it is missing. */
static uint64_t number_at(struct scene *scene, const char *path, GRand *rand)
{
    uint64_t ino = 0;
    struct node_attr attr = {0};
    struct node *node;
    int rc;
    if (g_rand_boolean(rand)) {
        rc = walk_attr(scene->tree, path, WALK_FOLLOW, &ino, &attr);
    } else if (!(rc = walk_node(scene->tree, path, WALK_FOLLOW, &node))) {
        ino = node->ino;
        node_attr_read(node, &attr);
        node_put(scene->tree, node);
    }
    if (rc) {
        assert_fails(rc, ENOENT);
        return 0;
    }
    g_assert_cmpuint(attr.size, ==, ino);
    return ino;
}

static void replace_name(struct scene *scene, unsigned round)
{
    struct node *const dir = round % 2 ? scene->left : scene->right;
    add(scene, dir, "new", NODE_OTHER, 11 + round);
    bare_move(scene->tree, dir, "new", scene->left, "name", false);
}

static void look_at_name(struct scene *scene, GRand *rand)
{
    const uint64_t before = number_at(scene, "left/name", rand);
    g_assert_cmpuint(before, >=, 10);
    g_assert_cmpuint(number_at(scene, "right/../link", rand), >=, before);

    /* Once a node has its new name, it no longer has its old one. */
    const uint64_t waiting = number_at(scene, "right/new", rand);
    g_assert_true(!waiting || waiting > before);
}

static void a_name_that_rename_replaces_is_never_missing(void)
{
    struct scene scene = {.change = replace_name, .look = look_at_name, .rounds = 30000};
    scene_begin(&scene);
    add(&scene, scene.left, "name", NODE_OTHER, 10);
    bare_add(scene.tree, scene.tree->root, "link",
             bare_node(scene.tree, NODE_SYMLINK, 4, "/left/name"));
    scene_run(&scene);
}

static void exchange_directories(struct scene *scene, unsigned round)
{
    (void)round;
    bare_move(scene->tree, scene->left, "dir", scene->right, "dir", true);
}

static void look_through_directories(struct scene *scene, GRand *rand)
{
    const uint64_t ino = number_at(scene, "left/dir/sub/../sub/./file", rand);
    g_assert_true(ino == 12 || ino == 22);
    const uint64_t parent = number_at(scene, "right/dir/..", rand);
    g_assert_true(parent == 2 || parent == 3);

    struct walk_place place;
    assert_ok(walk_parent(scene->tree, "right/dir/sub/new", WALK_FOLLOW, &place));
    g_assert_true(place.dir->ino == 11 || place.dir->ino == 21);
    node_put(scene->tree, place.dir);
}

static void a_walk_gets_through_directories_that_change_places(void)
{
    struct scene scene = {
        .change = exchange_directories, .look = look_through_directories, .rounds = 60000};
    scene_begin(&scene);
    for (uint64_t ino = 10; ino <= 20; ino += 10) {
        struct node *const dir =
            add(&scene, ino == 10 ? scene.left : scene.right, "dir", NODE_DIRECTORY, ino);
        add(&scene, add(&scene, dir, "sub", NODE_DIRECTORY, ino + 1), "file", NODE_OTHER, ino + 2);
    }
    scene_run(&scene);
}

#define RESIDENTS 8
#define TIDE 200

/* Fills the directory and drains it, so that its table is replaced again and again. */
static void ebb_and_flow(struct scene *scene, unsigned round)
{
    char name[16];
    snprintf(name, sizeof name, "%u", round % TIDE);
    if (round / TIDE % 2)
        bare_remove(scene->tree, scene->left, name);
    else
        add(scene, scene->left, name, NODE_DIRECTORY, 1000);
}

static void list_residents(struct scene *scene)
{
    unsigned residents = 0;
    struct dcache_cursor cursor = {0};
    for (bool more = true; more;) {
        rwlock_lock(&scene->left->lock);
        const struct dentry *const entry = dcache_next(scene->left, &cursor);
        residents += entry && entry->name[0] == 'r';
        more = entry;
        rwlock_unlock(&scene->left->lock);
    }
    g_assert_cmpuint(residents, ==, RESIDENTS);
}

static void look_for_residents(struct scene *scene, GRand *rand)
{
    char path[32];
    const unsigned resident = rig_below(rand, RESIDENTS);
    snprintf(path, sizeof path, "left/r%u", resident);
    g_assert_cmpuint(number_at(scene, path, rand), ==, 10 + resident);

    snprintf(path, sizeof path, "left/%u/../r0", rig_below(rand, TIDE));
    const uint64_t ino = number_at(scene, path, rand);
    g_assert_true(!ino || ino == 10);
    if (!rig_below(rand, 64))
        list_residents(scene);
}

static void names_stay_found_and_listed_while_their_table_is_rebuilt(void)
{
    struct scene scene = {.change = ebb_and_flow, .look = look_for_residents, .rounds = 30000};
    scene_begin(&scene);
    for (unsigned i = 0; i < RESIDENTS; i++)
        add(&scene, scene.left, (char[]){'r', (char)('0' + i), '\0'}, NODE_OTHER, 10 + i);
    scene_run(&scene);
}

static void write_attributes(struct scene *scene, unsigned round)
{
    struct node_attr attr;
    memset(&attr, (int)(round % 256), sizeof attr);
    rwlock_lock(&scene->left->lock);
    node_attr_write(scene->left, &attr);
    rwlock_unlock(&scene->left->lock);
}

static void read_attributes(struct scene *scene, GRand *rand)
{
    (void)rand;
    struct node_attr attr;
    node_attr_read(scene->left, &attr);
    assert_ok(memcmp(&attr, (const char *)&attr + 1, sizeof attr - 1));
}

static void attributes_are_read_as_one_set(void)
{
    struct scene scene = {.change = write_attributes, .look = read_attributes, .rounds = 100000};
    scene_begin(&scene);
    write_attributes(&scene, 0);
    scene_run(&scene);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    TEST("tree", a_name_that_rename_replaces_is_never_missing);
    TEST("tree", a_walk_gets_through_directories_that_change_places);
    TEST("tree", names_stay_found_and_listed_while_their_table_is_rebuilt);
    TEST("tree", attributes_are_read_as_one_set);
    return g_test_run();
}
