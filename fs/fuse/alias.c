#include "fs/fuse/alias.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/random.h>

#include "base/text.h"
#include "base/thread.h"
#include "fs/core/export.h"
#include "fs/fuse/notifier.h"

#define LINGER_NS NSEC_PER_SEC

static uint64_t random_number(void)
{
    uint64_t number = thread_clock();
    (void)!getrandom(&number, sizeof number, GRND_NONBLOCK);
    return number | 1;
}

/* The rest of a name is a random number, a dash and the node id. */
static struct formatted prefix_for(uint64_t key)
{
    return text_format(".rcufs-alias-%" PRIx64 "-", key);
}

static struct formatted offer(struct session *session, const struct inode *inode, alias_user *use,
                              void *context)
{
    struct aliases *const aliases = &session->aliases;
    MUTEX_GUARD(&aliases->offer_lock);
    if (!aliases->key)
        aliases->key = random_number();
    const uint64_t number = random_number();
    const struct formatted name =
        text_format("%s%" PRIx64 "-%" PRIx64, prefix_for(aliases->key).text, number,
                    (uint64_t)session_node_id(session, inode));
    aliases->offered = number;
    use(context, name.text);
    return atomic_exchange(&aliases->offered, 0) ? (struct formatted){""} : name;
}

static void drop(struct session *session, struct array *invalidations)
{
    (void)notifier_send(session, invalidations);
    invalidation_free(session->fs, invalidations);
}

void alias_offer(struct session *session, const struct inode *inode, bool lingers, alias_user *use,
                 void *context)
{
    struct inode *const root = fs_root(session->fs);
    const struct formatted used = offer(session, inode, use, context);
    if (!*used.text)
        return;
    if (lingers) {
        MUTEX_GUARD(&session->aliases.list_lock);
        (void)invalidation_add_name(&session->aliases.young, root, name_of(used.text));
        session_request_trim(session);
    } else {
        struct array invalidation = {0};
        (void)invalidation_add_name(&invalidation, root, name_of(used.text));
        drop(session, &invalidation);
    }
}

struct inode *alias_resolve(struct session *session, const struct fuse_in_header *lookup)
{
    const char *const name = (const char *)(lookup + 1);
    const uint64_t key = session->aliases.key;
    if (!key || lookup->nodeid != FUSE_ROOT_ID)
        return NULL;
    const struct formatted prefix = prefix_for(key);
    if (!text_begins(name, prefix.text))
        return NULL;

    char *rest = NULL;
    uint64_t number = strtoull(name + strlen(prefix.text), &rest, 16);
    if (!number || *rest != '-')
        return NULL;
    if (!atomic_compare_exchange_strong(&session->aliases.offered, &number, 0) && lookup->uid)
        return NULL;
    struct inode *const inode = export_recall(session->fs, strtoull(rest + 1, NULL, 16));
    if (!inode || !S_ISDIR(inode_mode(inode)))
        return inode;
    inode_put(session->fs, inode);
    return NULL;
}

static struct array take_old(struct session *session)
{
    struct aliases *const aliases = &session->aliases;
    struct array old = {0};
    MUTEX_GUARD(&aliases->list_lock);
    if (thread_clock() - aliases->aged >= LINGER_NS) {
        old = aliases->old;
        aliases->old = aliases->young;
        aliases->young = (struct array){0};
        aliases->aged = thread_clock();
    }
    if (aliases->old.count || aliases->young.count)
        session_request_trim(session);
    return old;
}

void alias_drop_old(struct session *session)
{
    struct array old = take_old(session);
    drop(session, &old);
}

void alias_forget_all(struct session *session)
{
    invalidation_free(session->fs, &session->aliases.young);
    invalidation_free(session->fs, &session->aliases.old);
}
