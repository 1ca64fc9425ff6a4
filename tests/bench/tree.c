/* Lookups, references and falling back. Every variant works on the product's own tree. */
#include <glib.h>
#include <stdio.h>

#include "base/rcu.h"
#include "dcache/find.h"
#include "fs/api/api.h"
#include "tests/bench/bench.h"

#define SHARED "src/lib/net/http"

struct path {
    alignas(CPU_LINE) char text[64];
};

/* What the naive forms share, on a line of its own. */
struct locked {
    alignas(CPU_LINE) pthread_mutex_t lock;
    uint64_t references;
};

struct scene {
    struct locked locked;
    struct tree *tree;
    struct path *paths; /* six deep; each thread's own below SHARED */
};

/* Takes the next component off a plain path. */
static struct name next_name(const char **path)
{
    struct name name = {*path, 0};
    while (name.bytes[name.length] && name.bytes[name.length] != '/')
        name.length++;
    *path += name.length + (name.bytes[name.length] == '/');
    return name;
}

/* All that walk_attr() does but check sequence counts. Returns the node, or NULL. */
// NOLINTNEXTLINE(misc-no-recursion): WALK_LINKS_MAX bounds it
FIND_FLATTEN static const struct node *resolve(const struct tree *tree, const struct node *at,
                                               const char *path, unsigned *links)
{
    if (*path == '/')
        at = tree->root;
    while (at && *path) {
        while (*path == '/')
            path++;
        struct name name = {path, 0};
        while ((unsigned char)*path > '/' || (*path && *path != '/'))
            path++;
        name.length = (size_t)(path - name.bytes);
        if (at->kind != NODE_DIRECTORY)
            return NULL;

        const struct dentry *const entry = dcache_find_inline(tree, at, name);
        const struct node *const node = entry ? dentry_node(entry) : NULL;
        if (node && node->kind == NODE_SYMLINK)
            at = ++*links > WALK_LINKS_MAX ? NULL : resolve(tree, at, node->target, links);
        else if (node || name.length > 2 || strncmp(name.bytes, "..", name.length) != 0)
            at = node;
        else if (name.length == 2)
            at = at->parent;
    }
    return at;
}

static void walk_under_one_lock(void *context, struct worker *worker)
{
    struct scene *const scene = context;
    const char *const path = scene->paths[worker->number].text;
    struct node_attr attr;
    unsigned links = 0;
    bench_check(*path && strnlen(path, PATH_MAX) < PATH_MAX ? 0 : -ENOENT, "walk");
    pthread_mutex_lock(&scene->locked.lock);
    const struct node *const node = resolve(scene->tree, scene->tree->root, path, &links);
    if (node)
        node_attr_read(node, &attr);
    pthread_mutex_unlock(&scene->locked.lock);
    bench_check(node ? 0 : -ENOENT, "walk");
}

static void walk_with_node_locks(void *context, struct worker *worker)
{
    const struct scene *const scene = context;
    struct node_attr attr;
    struct node *at = scene->tree->root;
    node_get(at);
    for (const char *path = scene->paths[worker->number].text; *path;) {
        struct node *const next = dcache_lookup_locked(scene->tree, at, next_name(&path));
        node_put(scene->tree, at);
        at = next;
    }
    node_attr_read(at, &attr);
    node_put(scene->tree, at);
}

static void walk_as_rcufs_does(void *context, struct worker *worker)
{
    const struct scene *const scene = context;
    struct node_attr attr;
    uint64_t ino;
    bench_check(walk_attr(scene->tree, scene->paths[worker->number].text, WALK_FOLLOW, &ino, &attr),
                "walk");
}

static void walk_and_restart(void *context, struct worker *worker)
{
    const struct scene *const scene = context;
    const struct node *at = scene->tree->root;
    rcu_section_begin();
    for (const char *path = scene->paths[worker->number].text; at && *path;) {
        uint32_t seq;
        const struct dentry *const entry = dcache_find_rcu(scene->tree, at, next_name(&path), &seq);
        at = dentry_node(entry);
        if (!dentry_unchanged(entry, seq))
            at = NULL;
    }
    rcu_section_end();
    if (!at)
        walk_with_node_locks(context, worker);
}

static void count_under_a_lock(void *context, struct worker *worker)
{
    (void)worker;
    struct scene *const scene = context;
    pthread_mutex_lock(&scene->locked.lock);
    scene->locked.references++;
    pthread_mutex_unlock(&scene->locked.lock);
    pthread_mutex_lock(&scene->locked.lock);
    scene->locked.references--;
    pthread_mutex_unlock(&scene->locked.lock);
}

static void count_atomically(void *context, struct worker *worker)
{
    (void)worker;
    struct tree *const tree = ((struct scene *)context)->tree;
    node_get(tree->root);
    node_put(tree, tree->root);
}

/* Makes each directory of a path that is not there yet. */
static void make_path(struct rcufs *fs, const char *path)
{
    for (const char *rest = path; *rest;) {
        (void)next_name(&rest);
        g_autofree char *prefix = g_strndup(path, (size_t)(rest - path));
        const int rc = rcufs_mkdir(fs, prefix, 0755);
        bench_check(rc == -EEXIST ? 0 : rc, "mkdir");
    }
}

/* An odd count makes every walk find the last component in the middle of a rename. */
static void step_last_entries(const struct scene *scene, unsigned count)
{
    for (unsigned i = 0; i < count; i++) {
        struct walk_place place;
        bench_check(walk_parent(scene->tree, scene->paths[i].text, WALK_NOFOLLOW, &place), "walk");
        dcache_find(scene->tree, place.dir, name_of(place.name))->seq++;
        node_put(scene->tree, place.dir);
    }
}

void bench_tree(const struct settings *settings)
{
    static struct path paths[CPU_SETSIZE];
    struct rcufs *fs;
    bench_check(rcufs_new(NULL, &fs), "cannot make a filesystem");
    struct scene scene = {{PTHREAD_MUTEX_INITIALIZER, 1}, &fs->fs->tree, paths};
    for (unsigned i = 0; i < settings->cpus; i++) {
        snprintf(paths[i].text, sizeof paths[i].text, SHARED "/worker%u/objects", i);
        make_path(fs, paths[i].text);
    }

    bench_measure(settings, "lookup", "one lock", walk_under_one_lock, &scene);
    bench_measure(settings, "lookup", "per-node locks", walk_with_node_locks, &scene);
    bench_measure(settings, "lookup", "RCU walk", walk_as_rcufs_does, &scene);
    bench_measure(settings, "references", "locked", count_under_a_lock, &scene);
    bench_measure(settings, "references", "atomic", count_atomically, &scene);

    step_last_entries(&scene, settings->cpus);
    bench_measure(settings, "fallback", "restart", walk_and_restart, &scene);
    bench_measure(settings, "fallback", "resume", walk_as_rcufs_does, &scene);
    step_last_entries(&scene, settings->cpus);
    rcufs_free(fs);
}
