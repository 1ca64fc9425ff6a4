#include "fs/core/paths.h"

#include <errno.h>

#include "fs/core/inode_impl.h"
#include "fs/core/names.h"

#define HINTS_MAX 4096
#define HINT_TRIES 4 /* the request that makes the name may still be on its way */

struct sighting {
    uint64_t dir;
    size_t name, length; /* in names */
    size_t older;        /* another of the inode's names, as an index + 1 */
};

struct hint {
    struct sighting where;
    unsigned tries;
};

void paths_clear(struct paths *paths)
{
    map_free(&paths->newest);
    array_free(&paths->sightings);
    array_free(&paths->hints);
    array_free(&paths->names);
    *paths = (struct paths){0};
}

static const struct sighting *sighting_at(const struct paths *paths, size_t number)
{
    return number ? (const struct sighting *)paths->sightings.items + number - 1 : NULL;
}

static const struct sighting *newest_sighting(const struct paths *paths, uint64_t ino)
{
    return sighting_at(paths, map_number(&paths->newest, ino));
}

static struct name name_at(const struct paths *paths, const struct sighting *sighting)
{
    return (struct name){(const char *)paths->names.items + sighting->name, sighting->length};
}

static int keep_name(struct paths *paths, const struct inode *dir, struct name name,
                     struct sighting *out)
{
    *out = (struct sighting){dir->node.ino, paths->names.count, name.length, 0};
    return array_append(&paths->names, name.bytes, name.length);
}

static uint32_t name_count(const struct inode *inode)
{
    const struct node_attr attr = inode_attr(inode);
    return inode_is_dir(inode) ? !!attr.nlink : attr.nlink;
}

static int add_sighting(struct paths *paths, const struct inode *inode, struct sighting sighting)
{
    struct map_slot *const slot = map_at(&paths->newest, inode->node.ino);
    sighting.older = slot && name_count(inode) > 1 ? slot->number : 0;
    if (!slot || array_push(&paths->sightings, &sighting, sizeof sighting))
        return -ENOMEM;
    slot->number = paths->sightings.count;
    return 0;
}

void paths_hint(struct paths *paths, const struct inode *dir, struct name name)
{
    if (paths->hints.count == HINTS_MAX)
        paths->hints.count = 0;
    if (paths->sightings.count > 2 * paths->surveyed + HINTS_MAX ||
        paths->names.count > (paths->surveyed + HINTS_MAX) * (NAME_LENGTH_MAX + 1))
        paths_clear(paths);

    struct hint hint = {0};
    if (!keep_name(paths, dir, name, &hint.where))
        (void)array_push(&paths->hints, &hint, sizeof hint);
}

/*
 * Writes the sighting's path in front of *start. Returns -ENOENT if the cache lacks one of its
 * directories, or -ENAMETOOLONG.
 */
static int spell(struct paths *paths, const struct sighting *sighting, const char *buffer,
                 char **start)
{
    for (;;) {
        if ((size_t)(*start - buffer) <= sighting->length)
            return -ENAMETOOLONG;
        *start =
            memcpy(*start - sighting->length, name_at(paths, sighting).bytes, sighting->length);
        if (sighting->dir == FS_ROOT_INO)
            return 0;
        *--*start = '/';
        if (!(sighting = newest_sighting(paths, sighting->dir)))
            return -ENOENT;
    }
}

/* Returns a reference, or NULL. names_lookup() would mark each entry as seen by the kernel. */
static struct inode *follow(struct fs *fs, const char *path)
{
    struct node *node = &fs_root(fs)->node;
    node_get(node);
    while (node && *path) {
        const struct name name = {path, strcspn(path, "/")};
        struct node *const dir = node;
        node = dir->kind == NODE_DIRECTORY ? dcache_lookup_locked(&fs->tree, dir, name) : NULL;
        node_put(&fs->tree, dir);
        path += name.length + (path[name.length] == '/');
    }
    return inode_of(node);
}

static bool is_at(const struct paths *paths, const struct sighting *one,
                  const struct sighting *other)
{
    return one->dir == other->dir && one->length == other->length &&
           !memcmp(name_at(paths, one).bytes, name_at(paths, other).bytes, one->length);
}

/* Returns whether the hint has led to an inode. */
static bool try_hint(struct paths *paths, struct fs *fs, const struct hint *hint)
{
    char buffer[PATH_MAX];
    char *path = buffer + sizeof buffer - 1;
    *path = '\0';
    struct inode *const inode = spell(paths, &hint->where, buffer, &path) ? NULL : follow(fs, path);
    if (!inode)
        return false;

    const struct sighting *seen = newest_sighting(paths, inode->node.ino);
    while (seen && !is_at(paths, seen, &hint->where))
        seen = sighting_at(paths, seen->older);
    if (!seen)
        (void)add_sighting(paths, inode, hint->where);
    inode_put(fs, inode);
    return true;
}

static void try_hints(struct paths *paths, struct fs *fs)
{
    struct hint *const hints = paths->hints.items;
    size_t left = 0;
    for (size_t i = 0; i < paths->hints.count; i++)
        if (!try_hint(paths, fs, &hints[i]) && ++hints[i].tries < HINT_TRIES)
            hints[left++] = hints[i];
    paths->hints.count = left;
}

struct survey {
    struct paths *paths;
    struct inode *dir;
    struct array waiting; /* references to directories */
    int rc;
};

static bool sight(void *context, const struct listed *entry)
{
    struct survey *const survey = context;
    struct sighting sighting;
    if (!entry->inode)
        return true;
    if ((survey->rc = keep_name(survey->paths, survey->dir, entry->name, &sighting)) ||
        (survey->rc = add_sighting(survey->paths, entry->inode, sighting)))
        return false;
    if (!inode_is_dir(entry->inode))
        return true;

    if (!(survey->rc = array_push(&survey->waiting, &entry->inode, sizeof(struct inode *))))
        inode_get(entry->inode);
    return !survey->rc;
}

static int survey_tree(struct paths *paths, struct fs *fs)
{
    struct survey survey = {.paths = paths, .dir = fs_root(fs)};
    paths_clear(paths);
    inode_get(survey.dir);
    while (survey.dir) {
        if (!survey.rc)
            (void)names_list(survey.dir, 0, sight, &survey);
        inode_put(fs, survey.dir);
        survey.dir = survey.waiting.count
                         ? ((struct inode **)survey.waiting.items)[--survey.waiting.count]
                         : NULL;
    }
    array_free(&survey.waiting);
    paths->surveyed = paths->sightings.count;
    return survey.rc;
}

/* Returns whether the cache had every name. */
static bool visit_cached(struct paths *paths, struct fs *fs, const struct inode *inode,
                         struct name name, paths_visitor *visit, void *context)
{
    char buffer[PATH_MAX];
    char *const end = buffer + sizeof buffer - 2 - name.length;
    *(char *)mempcpy(end + 1, name.bytes, name.length) = '\0';
    if (inode == fs_root(fs)) {
        visit(context, name.length ? end + 1 : ".");
        return true;
    }

    uint32_t missing = name_count(inode);
    for (const struct sighting *sighting = missing ? newest_sighting(paths, inode->node.ino) : NULL;
         sighting && missing; sighting = sighting_at(paths, sighting->older)) {
        char *path = end;
        *end = '\0';
        const int rc = spell(paths, sighting, buffer, &path);
        struct inode *const found = rc ? NULL : follow(fs, path);
        if (found)
            inode_put(fs, found);
        missing -= found == inode || rc == -ENAMETOOLONG;
        *end = name.length ? '/' : '\0';
        if (found == inode)
            visit(context, path);
    }
    return !missing;
}

static bool visit_hinted(struct paths *paths, struct fs *fs, const struct inode *inode,
                         struct name name, paths_visitor *visit, void *context)
{
    if (visit_cached(paths, fs, inode, name, visit, context))
        return true;
    try_hints(paths, fs);
    return visit_cached(paths, fs, inode, name, visit, context);
}

void paths_visit_known(struct paths *paths, struct fs *fs, const struct inode *inode,
                       paths_visitor *visit, void *context)
{
    (void)visit_hinted(paths, fs, inode, name_of(""), visit, context);
}

struct climb {
    struct paths *paths;
    const struct inode *child;
    struct inode *parent;
};

static bool sight_child(void *context, const struct listed *entry)
{
    const struct climb *const climb = context;
    struct sighting sighting;
    climb->paths->climbed++;
    if (entry->inode != climb->child)
        return true;
    if (!keep_name(climb->paths, climb->parent, entry->name, &sighting))
        (void)add_sighting(climb->paths, entry->inode, sighting);
    return false;
}

static void ignore_path(void *context, const char *path)
{
    (void)context;
    (void)path;
}

/* Searches a directory's ancestors, until such searches have cost as much as a survey would. */
static void climb_from(struct paths *paths, struct fs *fs, struct inode *dir)
{
    struct fs_usage usage;
    fs_usage(fs, &usage);
    struct climb climb = {.paths = paths};
    inode_get(dir);
    while (paths->climbed++ < usage.inodes &&
           !visit_cached(paths, fs, dir, name_of(""), ignore_path, NULL) &&
           !names_parent(dir, &climb.parent)) {
        climb.child = dir;
        (void)names_list(climb.parent, 0, sight_child, &climb);
        inode_put(fs, dir);
        dir = climb.parent;
    }
    inode_put(fs, dir);
}

int paths_visit(struct paths *paths, struct fs *fs, struct inode *inode, struct name name,
                paths_visitor *visit, void *context)
{
    if (name.length > NAME_LENGTH_MAX || visit_hinted(paths, fs, inode, name, visit, context))
        return 0;
    if (inode_is_dir(inode)) {
        climb_from(paths, fs, inode);
        if (visit_cached(paths, fs, inode, name, visit, context))
            return 0;
    }
    const int rc = survey_tree(paths, fs);
    if (!rc)
        (void)visit_cached(paths, fs, inode, name, visit, context);
    return rc;
}
