#include "fs/fuse/acl_mode.h"

#include "fs/core/inode.h"
#include "fs/fuse/attribute_cache.h"
#include "fs/fuse/self_lookup.h"

#define EXECUTE_BITS (S_IXUSR | S_IXGRP | S_IXOTH)

/* An owner with CAP_DAC_OVERRIDE may execute a file that anybody may. */
static bool matters(const struct session *session, mode_t old_mode, mode_t mode)
{
    const mode_t unused = session->config.shared ? 0 : S_IRWXG | S_IRWXO;
    return (old_mode ^ mode) & ~unused || !(old_mode & EXECUTE_BITS) != !(mode & EXECUTE_BITS);
}

void acl_mode_answer(fuse_req_t req, mode_t old_mode)
{
    struct request *const request = request_current();
    if (!matters(request->session, old_mode, inode_mode(request->claimed[0]))) {
        request_reply(req, 0);
        return;
    }
    fuse_reply_none(req);
    attribute_cache_settle_change(request, 0);
    request->follow_up = self_lookup_and_answer;
}
