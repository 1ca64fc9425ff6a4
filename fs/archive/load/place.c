#include "fs/archive/load/place.h"

#include <errno.h>

#include "fs/core/inode.h"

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

/*
 * Moves the reference in *dir down the components of path that start before end. A missing one is
 * made, unless implied is NULL.
 */
static int descend(struct fs *fs, struct inode **dir, const char *path, const char *end,
                   const struct creation *implied)
{
    for (struct name name; (name = next_name(&path)).bytes < end;) {
        struct inode *child;
        int rc = names_lookup(fs, *dir, name, &child);
        if (rc == -ENOENT && implied) {
            const unsigned pass = fs_enter(fs);
            rc = names_create(fs, *dir, name, implied, &child);
            fs_leave(fs, pass);
        }
        if (rc)
            return rc;
        inode_put(fs, *dir);
        *dir = child;

        if (!S_ISDIR(inode_mode(child)))
            return inode_target(child) ? -ELOOP : -ENOTDIR;
    }
    return 0;
}

int place_find(struct place *place, const char *path, const struct creation *implied)
{
    const bool below = place->dir && !strncmp(place->path.bytes, path, place->dir_length);
    array_cut(&place->path, 0);
    int rc = array_append_text(&place->path, path);
    if (rc || (rc = find_last_name(place->path.bytes, &place->name)))
        return rc;

    const size_t length = (size_t)(place->name.bytes - place->path.bytes);
    const size_t known = below && place->dir_length <= length ? place->dir_length : 0;
    if (!known) {
        if (place->dir)
            inode_put(place->fs, place->dir);
        inode_get(place->dir = place->top);
    }
    place->dir_length = length;
    return descend(place->fs, &place->dir, path + known, path + length, implied);
}

int place_lookup(const struct place *place, const char *path, struct inode **out)
{
    struct name name;
    int rc = find_last_name(path, &name);
    if (rc || !name.length)
        return rc ? rc : -EISDIR;

    struct inode *dir = place->top;
    inode_get(dir);
    rc = descend(place->fs, &dir, path, name.bytes, NULL);
    if (!rc)
        rc = names_lookup(place->fs, dir, name, out);
    inode_put(place->fs, dir);
    return rc;
}

void place_free(struct place *place)
{
    if (place->dir)
        inode_put(place->fs, place->dir);
    array_free(&place->path);
}
