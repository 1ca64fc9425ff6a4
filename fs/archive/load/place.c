#include "fs/archive/load/place.h"

#include <errno.h>

#include "fs/core/inode.h"
#include "fs/core/names.h"

/* Takes the next component that is not "." off *path. It is empty at the end. */
static struct name next_name(const char **path)
{
    struct name name;
    do {
        name.bytes = *path + strspn(*path, "/");
        *path = strchrnul(name.bytes, '/');
        name.length = (size_t)(*path - name.bytes);
    } while (name.length == 1 && name.bytes[0] == '.');
    return name;
}

static int find_last_name(const char *path, struct name *last)
{
    *last = (struct name){path, 0};
    for (struct name name; (name = next_name(&path)).length;) {
        if (name.length == 2 && !memcmp(name.bytes, "..", 2))
            return -EXDEV;
        if (name.length > NAME_LENGTH_MAX)
            return -ENAMETOOLONG;
        *last = name;
    }
    return 0;
}

/* Moves the reference in *dir down the components of path that start before end. */
static int descend(struct extractor *extractor, struct inode **dir, const char *path,
                   const char *end, bool create)
{
    static const struct member implied = {.mode = S_IFDIR | 0755};

    for (struct name name; (name = next_name(&path)).bytes < end;) {
        struct inode *child;
        int rc = names_lookup(extractor->fs, *dir, name, &child);
        if (rc == -ENOENT && create)
            rc = extractor_create(extractor, *dir, name, &implied, &child);
        if (rc)
            return rc;
        inode_put(extractor->fs, *dir);
        *dir = child;

        if (!S_ISDIR(inode_mode(child)))
            return inode_target(child) ? -ELOOP : -ENOTDIR;
    }
    return 0;
}

int place_find(struct extractor *extractor, struct place *place, const char *path)
{
    int rc = find_last_name(path, &place->name);
    if (rc)
        return rc;

    struct array *const known = &place->dir_path; /* empty, or ends in a slash */
    const size_t length = (size_t)(place->name.bytes - path);
    if (!place->dir || known->count > length ||
        (known->count && memcmp(known->bytes, path, known->count) != 0)) {
        if (place->dir)
            inode_put(extractor->fs, place->dir);
        place->dir = extractor->top;
        inode_get(place->dir);
        array_cut(known, 0);
    }
    if (known->count == length)
        return 0;
    rc = descend(extractor, &place->dir, path + known->count, place->name.bytes, true);
    array_append(known, path + known->count, length - known->count);
    return known->failed ? -ENOMEM : rc;
}

int place_lookup(struct extractor *extractor, const char *path, struct inode **out)
{
    struct name name;
    int rc = find_last_name(path, &name);
    if (rc || !name.length)
        return rc ? rc : -EISDIR;

    struct inode *dir = extractor->top;
    inode_get(dir);
    rc = descend(extractor, &dir, path, name.bytes, false);
    if (!rc)
        rc = names_lookup(extractor->fs, dir, name, out);
    inode_put(extractor->fs, dir);
    return rc;
}

void place_free(struct extractor *extractor, struct place *place)
{
    if (place->dir)
        inode_put(extractor->fs, place->dir);
    array_free(&place->dir_path);
}
