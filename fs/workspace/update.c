#include "fs/workspace/update.h"

#include <errno.h>
#include <fcntl.h>

#include "base/host/beneath.h"
#include "fs/snapshot/compare.h"

int updates_directory(struct updates *self, size_t index)
{
    if (self->open[0].fd >= 0 && self->open[0].index == index)
        return self->open[0].fd;
    int fd = self->open[1].fd;
    if (fd < 0 || self->open[1].index != index) {
        fd = beneath_open(self->origins->dir, changes_at(&self->changes, index)->path,
                          O_RDONLY | O_DIRECTORY, false);
        if (fd < 0)
            return fd;
        fd_close(&self->open[1].fd);
    }
    self->open[1] = self->open[0];
    self->open[0].index = index;
    return self->open[0].fd = fd;
}

bool updates_lost_source(struct origins *origins, const struct data *data)
{
    if (!data_needs_origin(data))
        return false;
    struct stat file;
    AUTO(fd_close) const int fd = origin_open(origins, data->origin, O_RDONLY, &file);
    return fd < 0;
}

bool updates_origin_is_shared(const struct change *change, const struct inode *inode)
{
    const struct origin *const origin = inode->data.origin;
    struct stat own;
    inode_stat(inode, &own);
    return !strcmp(origin->path, change->path) && (origin->refs > 1 || own.st_nlink > 1);
}

bool updates_attributes_differ(const struct inode *inode, const struct inode *former)
{
    struct stat was;
    inode_stat(former, &was);
    return !compare_metadata(inode, former) || !updates_has_mtime(inode, was.st_mtim);
}

bool updates_has_mtime(const struct inode *inode, struct timespec mtime)
{
    struct stat own;
    inode_stat(inode, &own);
    return own.st_mtim.tv_sec == mtime.tv_sec && own.st_mtim.tv_nsec == mtime.tv_nsec;
}

int updates_fail(const struct updates *self, size_t index, int rc)
{
    const char *const path = changes_at(&self->changes, index)->path;
    const struct quoted name = error_quote(*path ? path : ".");
    if (rc == -ESTALE)
        return error_set(self->error, rc, "cannot apply %s: it has just changed on the disk",
                         name.text);
    return error_system(self->error, rc, "cannot apply %s", name.text);
}
