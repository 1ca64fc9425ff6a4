#include "fs/fuse/acl_mode.h"

#include "fs/core/export.h"
#include "fs/core/inode.h"
#include "fs/fuse/attribute_cache.h"
#include "fs/fuse/self_lookup.h"

#define EXECUTE_BITS (S_IXUSR | S_IXGRP | S_IXOTH)
#define OTHERS_BITS (S_IRWXG | S_IRWXO)

/* Root may execute a file that anybody may. */
static bool matters_to_owner_or_root(mode_t old_mode, mode_t mode)
{
    return (old_mode ^ mode) & ~(mode_t)OTHERS_BITS ||
           !(old_mode & EXECUTE_BITS) != !(mode & EXECUTE_BITS);
}

/* Without group bits the kernel skips the ACL, and so an entry that keeps somebody out. */
static bool takes_from_others(mode_t old_mode, mode_t mode)
{
    return old_mode & ~mode & OTHERS_BITS ||
           (old_mode & S_IRWXO && !(old_mode & S_IRWXG) && mode & S_IRWXG);
}

static void answer_when_looked_up(struct request *request)
{
    if (self_lookup_step(request, SELF_LOOKUP_LOCKED)) {
        request->follow_up = NULL;
        request_send(request, 0, NULL, 0);
    }
}

void acl_mode_answer(fuse_req_t req, mode_t old_mode)
{
    struct request *const request = request_current();
    struct inode *const inode = request->claimed[0];
    const mode_t mode = inode_mode(inode);
    const bool has_others = request->session->config.shared;
    if (matters_to_owner_or_root(old_mode, mode) ||
        (has_others && takes_from_others(old_mode, mode))) {
        fuse_reply_none(req);
        attribute_cache_settle_change(request, 0);
        request->follow_up = answer_when_looked_up;
        return;
    }
    if (has_others && mode != old_mode)
        export_mark(inode, CACHE_MODE_OWED);
    request_reply(req, 0);
}

/* A read or a write names its open file, and a permission check does not. */
static bool may_check_for_another_user(const struct request *request, const struct inode *inode)
{
    const struct fuse_getattr_in *const body = (const void *)(request->in + 1);
    const uid_t caller = request->in->uid;
    struct stat now;
    inode_stat(inode, &now);
    return !(body->getattr_flags & FUSE_GETATTR_FH) && caller && caller != now.st_uid &&
           !self_lookup_may_have_sent(request);
}

bool acl_mode_delays(struct request *request)
{
    struct inode *const inode = session_inode(request->session, request->in->nodeid);
    if (request->lookup.over)
        return false;
    if (!request->lookup.began) {
        if (!export_has_mark(inode, CACHE_MODE_OWED | CACHE_MODE_FETCHING) ||
            !may_check_for_another_user(request, inode))
            return false;
        /* Other checks wait for this lookup, and an ACL that it may miss marks the file again. */
        if (!export_mark(inode, CACHE_MODE_FETCHING))
            return true;
        (void)export_unmark(inode, CACHE_MODE_OWED);
    }
    if (!self_lookup_step(request, SELF_LOOKUP_LOCKING))
        return true;
    (void)export_unmark(inode, CACHE_MODE_FETCHING);
    return false;
}
