/*
 * Requests about names.
 *
 * CREATE is refused, once, so the kernel makes files with MKNOD. That is the same one request, and
 * spares the RELEASE that would follow each CREATE until the first OPEN has been refused.
 */
#include <errno.h>
#include <stdio.h>
#include <sys/param.h>

#include "fs/core/export.h"
#include "fs/core/inode.h"
#include "fs/core/names.h"
#include "fs/fuse/alias.h"
#include "fs/fuse/attribute_cache.h"
#include "fs/fuse/ops/ops.h"
#include "fs/fuse/ops/setid.h"
#include "fs/fuse/self_lookup.h"

/* Gives the kernel the caller's reference. */
static void lend(const struct session *session, struct inode *inode, struct fuse_entry_param *entry)
{
    entry->attr_timeout = ops_attributes(request_current(), inode, &entry->attr);
    entry->ino = session_node_id(session, inode);
    entry->generation = entry->ino == FUSE_ROOT_ID ? 0 : entry->attr.st_ino;
    entry->entry_timeout = CACHE_SECONDS;
    export_lend(session->fs, inode);
}

/* file is NULL unless the reply opens one. The kernel may keep the name for so many seconds. */
static void send_entry(fuse_req_t req, struct inode *inode, const struct fuse_file_info *file,
                       double seconds)
{
    const struct session *const session = fuse_req_userdata(req);
    struct fuse_entry_param entry;
    lend(session, inode, &entry);
    entry.entry_timeout = seconds;
    if ((file ? fuse_reply_create(req, &entry, file) : fuse_reply_entry(req, &entry)) == -ENOENT)
        export_forget(session->fs, inode, 1);
}

static void reply_entry(fuse_req_t req, int rc, struct inode *inode,
                        const struct fuse_file_info *file)
{
    if (rc) {
        request_reply(req, rc);
        return;
    }
    send_entry(req, inode, file, CACHE_SECONDS);
}

/* The kernel asks for these names only to make sense of a file handle. */
static int look_up(const struct request *request, const char *name, struct inode **out)
{
    struct inode *const inode = request->claimed[0];
    if (!inode)
        return -ESTALE;
    if (!strcmp(name, ".."))
        return names_parent(inode, out);
    if (!ops_names_itself(name))
        return names_lookup(request->session->fs, inode, name_of(name), out);
    inode_get(*out = inode);
    return 0;
}

static void op_lookup(fuse_req_t req, fuse_ino_t parent, const char *name)
{
    struct request *const request = request_current();
    if (!strcmp(name, ".") && !self_lookup_reconnect(request)) {
        request_wait(req, WAIT_RETRY);
        return;
    }

    struct inode *inode = NULL;
    const int rc = look_up(request, name, &inode);
    struct inode *const aliased =
        rc == -ENOENT && parent == FUSE_ROOT_ID ? alias_resolve(request->session, name) : NULL;
    if (aliased) {
        send_entry(req, aliased, NULL, 0);
    } else if (rc == -ENOENT && request->session->caches_missing) {
        /* Unlike an error, the kernel caches node id 0. */
        static const struct fuse_entry_param missing = {.entry_timeout = CACHE_SECONDS};
        fuse_reply_entry(req, &missing);
    } else {
        reply_entry(req, rc, inode, NULL);
    }
}

static struct creation creation_by(fuse_req_t req, mode_t mode)
{
    const struct fuse_ctx *const caller = fuse_req_ctx(req);
    return (struct creation){.mode = setid_for_creation(req, mode),
                             .umask = caller->umask,
                             .uid = caller->uid,
                             .gid = caller->gid};
}

static void create(fuse_req_t req, fuse_ino_t parent, const char *name, const struct creation *what)
{
    struct session *const session = fuse_req_userdata(req);
    const struct session_control *const control = &session->control;
    struct inode *const dir = session_inode(session, parent);
    self_lookup_hint(session, dir, name_of(name));
    struct inode *inode = NULL;
    int rc = control->expecting ? control->graft(control->context, request_current()->in, name,
                                                 what->mode & S_IFMT, &inode)
                                : -ENODATA;
    if (rc == -ENODATA)
        rc = names_create(session->fs, dir, name_of(name), what, &inode);
    reply_entry(req, rc, inode, NULL);
}

static void op_mknod(fuse_req_t req, fuse_ino_t parent, const char *name, mode_t mode, dev_t rdev)
{
    struct creation what = creation_by(req, mode);
    what.rdev = (uint32_t)rdev;
    create(req, parent, name, &what);
}

static void op_mkdir(fuse_req_t req, fuse_ino_t parent, const char *name, mode_t mode)
{
    const struct creation what = creation_by(req, S_IFDIR | mode);
    create(req, parent, name, &what);
}

static void op_symlink(fuse_req_t req, const char *target, fuse_ino_t parent, const char *name)
{
    struct creation what = creation_by(req, S_IFLNK);
    what.target = target;
    create(req, parent, name, &what);
}

void ops_tmpfile(fuse_req_t req, fuse_ino_t parent, mode_t mode, struct fuse_file_info *file)
{
    const struct session *const session = fuse_req_userdata(req);
    const struct creation what = creation_by(req, mode);
    struct inode *inode = NULL;
    const int rc = names_tmpfile(session->fs, session_inode(session, parent), &what, &inode);
    file->keep_cache = 1;
    reply_entry(req, rc, inode, file);
}

static void op_link(fuse_req_t req, fuse_ino_t id, fuse_ino_t parent, const char *name)
{
    struct session *const session = fuse_req_userdata(req);
    struct inode *const inode = session_inode(session, id);
    self_lookup_hint(session, session_inode(session, parent), name_of(name));
    const int rc = names_link(session->fs, session_inode(session, parent), name_of(name), inode);
    if (!rc)
        inode_get(inode);
    reply_entry(req, rc, inode, NULL);
}

static void op_unlink(fuse_req_t req, fuse_ino_t parent, const char *name)
{
    const struct session *const session = fuse_req_userdata(req);
    request_reply(req, names_unlink(session->fs, session_inode(session, parent), name_of(name)));
}

static void op_rmdir(fuse_req_t req, fuse_ino_t parent, const char *name)
{
    const struct session *const session = fuse_req_userdata(req);
    request_reply(req, names_rmdir(session->fs, session_inode(session, parent), name_of(name)));
}

/*
 * What has been renamed has a new ctime. The kernel also keeps the listing of a directory that has
 * a new parent, with the old "..". Dropping that waits for nothing: the kernel has the directory
 * locked for the rename, so nobody is reading those pages.
 */
static void settle_moved(const struct request *request, struct inode *dir, struct name name,
                         bool has_new_parent)
{
    const struct session *const session = request->session;
    struct inode *moved;
    if (names_lookup(session->fs, dir, name, &moved))
        return;
    if (has_new_parent && S_ISDIR(inode_mode(moved)))
        fuse_lowlevel_notify_inval_inode(request->channel->fuse, session_node_id(session, moved), 0,
                                         0);
    else
        attribute_cache_settle(request, moved, request->in->pid);
    inode_put(session->fs, moved);
}

static void op_rename(fuse_req_t req, fuse_ino_t parent, const char *name, fuse_ino_t new_parent,
                      const char *new_name, unsigned flags)
{
    struct session *const session = fuse_req_userdata(req);
    const struct renaming how = {
        .from_dir = session_inode(session, parent),
        .to_dir = session_inode(session, new_parent),
        .from = name_of(name),
        .to = name_of(new_name),
        .flags = flags,
        .uid = fuse_req_ctx(req)->uid,
        .gid = fuse_req_ctx(req)->gid,
    };
    self_lookup_hint(session, how.to_dir, how.to);
    const int rc = names_rename(session->fs, &how);
    if (!rc)
        settle_moved(request_current(), how.to_dir, how.to, parent != new_parent);
    if (!rc && flags & RENAME_EXCHANGE)
        settle_moved(request_current(), how.from_dir, how.from, parent != new_parent);
    request_reply(req, rc);
}

static void op_readlink(fuse_req_t req, fuse_ino_t id)
{
    const char *const target = inode_target(session_inode(fuse_req_userdata(req), id));
    if (target)
        fuse_reply_readlink(req, target);
    else
        fuse_reply_err(req, EINVAL);
}

struct listing {
    fuse_req_t req;
    char *buffer;
    size_t size, used;
};

static bool add_plain(void *context, const struct listed *item)
{
    struct listing *const listing = context;
    const size_t room = listing->size - listing->used;
    const struct stat attributes = {.st_ino = item->ino, .st_mode = item->type};
    const size_t size = fuse_add_direntry(listing->req, listing->buffer + listing->used, room,
                                          item->name.bytes, &attributes, (off_t)item->next);
    listing->used += size <= room ? size : 0;
    return size <= room;
}

static bool add_plus(void *context, const struct listed *item)
{
    struct listing *const listing = context;
    const size_t room = listing->size - listing->used;
    if (fuse_add_direntry_plus(listing->req, NULL, 0, item->name.bytes, NULL, 0) > room)
        return false;

    struct fuse_entry_param entry = {.attr = {.st_ino = item->ino, .st_mode = item->type}};
    if (item->inode) {
        inode_get(item->inode);
        lend(fuse_req_userdata(listing->req), item->inode, &entry);
    }
    listing->used += fuse_add_direntry_plus(listing->req, listing->buffer + listing->used, room,
                                            item->name.bytes, &entry, (off_t)item->next);
    return true;
}

static void op_readdir(fuse_req_t req, fuse_ino_t id, size_t size, off_t offset,
                       struct fuse_file_info *file)
{
    (void)file;
    const struct request *const request = request_current();
    struct listing listing = {req, request->scratch, MIN(size, TRANSFER_MAX), 0};
    const int rc = names_list(session_inode(request->session, id), (uint64_t)offset,
                              request->type == FUSE_READDIRPLUS ? add_plus : add_plain, &listing);
    if (rc)
        request_reply(req, rc);
    else
        fuse_reply_buf(req, listing.buffer, listing.used);
}

void ops_add_names(struct fuse_lowlevel_ops *ops)
{
    ops->lookup = op_lookup;
    ops->mknod = op_mknod;
    ops->mkdir = op_mkdir;
    ops->symlink = op_symlink;
    ops->link = op_link;
    ops->unlink = op_unlink;
    ops->rmdir = op_rmdir;
    ops->rename = op_rename;
    ops->readlink = op_readlink;
    ops->readdir = ops->readdirplus = op_readdir;
}
