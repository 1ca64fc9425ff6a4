#include "fs/fuse/alias.h"

#include <inttypes.h>

#include "base/host/host.h"
#include "base/text.h"
#include "base/thread.h"
#include "fs/core/inode.h"
#include "fs/fuse/notifier.h"

#define PREFIX ".rcufs-alias-"

struct alias {
    struct cds_list_head link;
    struct formatted name;
    struct inode *inode; /* NULL once the name has been looked up */
};

void alias_offer(struct session *session, struct inode *inode, alias_user *use, void *context)
{
    struct alias alias = {.name = text_format(PREFIX "%" PRIx64, host_random()), .inode = inode};
    struct array drop = {0};
    if (invalidation_add_name(&drop, fs_root(session->fs), name_of(alias.name.text)))
        return;

    pthread_mutex_lock(&session->aliases.lock);
    cds_list_add(&alias.link, &session->aliases.offered);
    pthread_mutex_unlock(&session->aliases.lock);
    use(context, alias.name.text);
    pthread_mutex_lock(&session->aliases.lock);
    cds_list_del(&alias.link);
    pthread_mutex_unlock(&session->aliases.lock);

    if (!alias.inode)
        (void)notifier_send(session, &drop);
    invalidation_free(session->fs, &drop);
}

struct inode *alias_resolve(struct session *session, const char *name)
{
    if (!text_begins(name, PREFIX))
        return NULL;
    MUTEX_GUARD(&session->aliases.lock);
    struct alias *alias;
    cds_list_for_each_entry(alias, &session->aliases.offered, link)
    {
        struct inode *const inode = alias->inode;
        if (inode && !strcmp(name, alias->name.text)) {
            alias->inode = NULL;
            inode_get(inode);
            return inode;
        }
    }
    return NULL;
}
