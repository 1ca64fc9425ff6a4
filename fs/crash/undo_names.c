/*
 * Records of the changes to names.
 *
 * A change can survive only with the earlier ones that it rests on, which its record lists:
 *   - the last change to each name that it touches, so that it finds what it found at first;
 *   - if it removes a directory, the changes that emptied it;
 *   - if it moves something between directories, those that put the two where they are. Otherwise
 *     it could close a loop, or carry a file into a directory that has no name.
 */
#include <errno.h>
#include <stdio.h>

#include "fs/core/directory.h"
#include "fs/crash/log.h"
#include "fs/crash/logged.h"

struct naming {
    enum record_kind kind;
    struct inode *subject;
    unsigned count;
    struct {
        struct inode *dir;
        struct name name;
        struct inode *before; /* a reference, or NULL */
    } names[2];
    struct array needs; /* of record numbers */
};

static void add_name(struct crash *log, struct naming *naming, struct inode *dir, struct name name)
{
    const unsigned i = naming->count++;
    naming->names[i].dir = dir;
    naming->names[i].name = name;
    if (directory_check_name(dir, name))
        return;

    log_stamp(log, dir);
    if (naming->kind == RECORD_CREATE || naming->kind == RECORD_LINK)
        return;
    struct node *const node = dcache_lookup_locked(&log->fs->tree, &dir->node, name);
    if (node) {
        naming->names[i].before = inode_of(node);
        log_stamp(log, inode_of(node));
    }
}

static void need(struct crash *log, struct naming *naming, const struct record *record)
{
    if (record && !record->durable_at &&
        array_append(&naming->needs, &record->number, sizeof record->number))
        log->starved = true;
}

static struct cds_hlist_head *bucket_of(struct crash *log, uint64_t hash)
{
    return &log->slots[hash % LOG_BUCKETS];
}

static void need_last_change(struct crash *log, struct naming *naming, const struct inode *dir,
                             struct name name)
{
    const uint64_t hash = log_hash_name(dir->node.ino, name);
    for (struct cds_hlist_node *at = bucket_of(log, hash)->next; at; at = at->next) {
        const struct slot *const slot = caa_container_of(at, struct slot, bucket);
        if (slot->hash == hash) {
            need(log, naming, slot->record);
            return;
        }
    }
}

static void need_emptying(struct crash *log, struct naming *naming, const struct inode *dir)
{
    const struct history *const history = log_history(log, dir->node.ino);
    if (!history)
        return;
    for (struct cds_list_head *at = history->slots.next; at != &history->slots; at = at->next)
        need(log, naming, cds_list_entry(at, struct slot, link)->record);
}

static size_t depth_of(const struct node *dir)
{
    size_t depth = 0;
    for (; dir->parent != dir; dir = dir->parent)
        depth++;
    return depth;
}

/* Climbs from both directories to the one that is above both. */
static void need_places(struct crash *log, struct naming *naming)
{
    const struct node *dirs[] = {&naming->names[0].dir->node, &naming->names[1].dir->node};
    size_t depths[] = {depth_of(dirs[0]), depth_of(dirs[1])};
    while (dirs[0] != dirs[1]) {
        const unsigned side = depths[1] > depths[0];
        const struct history *const history = log_history(log, dirs[side]->ino);
        const bool receives = side || naming->kind == RECORD_EXCHANGE;
        if (history && (receives || history->placed != history->made))
            need(log, naming, log_at(log, history->placed));
        dirs[side] = dirs[side]->parent;
        depths[side]--;
    }
}

static bool crosses(const struct naming *naming)
{
    return naming->count == 2 && naming->names[0].dir != naming->names[1].dir;
}

/* Returns how many of the needs are firm. */
static size_t list_needs(struct crash *log, struct naming *naming)
{
    for (unsigned i = 0; i < naming->count; i++) {
        const struct inode *const before = naming->names[i].before;
        need_last_change(log, naming, naming->names[i].dir, naming->names[i].name);
        if (before && before->orphan)
            need_emptying(log, naming, before);
    }
    const size_t firm = naming->needs.count;
    if (crosses(naming))
        need_places(log, naming);
    const bool moves_one_file = naming->kind == RECORD_RENAME && !inode_is_dir(naming->subject);
    return (moves_one_file ? firm : naming->needs.count) / sizeof(uint64_t);
}

static void add_slot(struct crash *log, struct record *record, struct slot slot,
                     struct inode *before)
{
    if (!slot.dir)
        return;
    if (before && (slot.before = log_mention(log, before))) {
        slot.before->former_names++;
        if (before->orphan)
            log_hold(log, record, sizeof *before + before->data.space);
    }
    slot.record = record;
    slot.hash = log_hash_name(slot.dir->inode->node.ino, slot.name);

    struct slot *const place = &record->names.slots[record->names.count++];
    *place = slot;
    cds_hlist_add_head(&place->bucket, bucket_of(log, slot.hash));
    cds_list_add_tail(&place->link, &slot.dir->slots);
}

static void add_record(struct crash *log, struct naming *naming, bool first_name)
{
    const size_t firm_count = log->model == CRASH_STRICT ? list_needs(log, naming) : 0;
    size_t extra = naming->needs.count;
    for (unsigned i = 0; i < naming->count; i++)
        extra += sizeof(struct slot) + naming->names[i].name.length + 1;
    struct record *const record = log_add(log, naming->kind, naming->subject, extra);
    if (!record)
        return;

    record->names.slots = (struct slot *)(record + 1);
    record->names.needs = (uint64_t *)(record->names.slots + naming->count);
    record->names.need_count = naming->needs.count / sizeof(uint64_t);
    record->names.firm_count = firm_count;
    char *text = (char *)record->names.needs;
    if (naming->needs.count)
        text = mempcpy(text, naming->needs.items, naming->needs.count);
    for (unsigned i = 0; i < naming->count; i++) {
        const struct name name = naming->names[i].name;
        const struct slot slot = {.dir = log_mention(log, naming->names[i].dir),
                                  .name = {text, name.length}};
        text = mempcpy(text, name.bytes, name.length);
        *text++ = '\0';
        add_slot(log, record, slot, naming->names[i].before);
    }

    if (first_name)
        record->subject->made = record->subject->placed = record->number;
    for (unsigned i = 0; crosses(naming) && i < record->names.count; i++)
        if (record->names.slots[i].before)
            record->names.slots[i].before->placed = record->number;
}

/* Records the change if it has a subject, and drops the lock. */
static void finish(struct crash *log, struct naming *naming, bool first_name)
{
    if (naming->subject)
        add_record(log, naming, first_name);
    for (unsigned i = 0; i < naming->count; i++)
        if (naming->names[i].before)
            inode_put(log->fs, naming->names[i].before);
    array_free(&naming->needs);
    log_end(log);
}

int logged_create(struct crash *crash, struct fs *fs, struct inode *dir, struct name name,
                  const struct creation *what, struct inode **out)
{
    if (!log_begin(crash))
        return names_create(fs, dir, name, what, out);

    struct naming naming = {.kind = RECORD_CREATE};
    int rc;
    add_name(crash, &naming, dir, name);
    while ((rc = names_create(fs, dir, name, what, out)) == -ENOSPC && log_relieve(crash))
        continue;
    naming.subject = rc ? NULL : *out;
    finish(crash, &naming, true);
    return rc;
}

void logged_clone(struct crash *crash, struct inode *dir, struct name name)
{
    if (!log_begin(crash))
        return;
    struct naming naming = {.kind = RECORD_CREATE};
    add_name(crash, &naming, dir, name);
    naming.subject = inode_of(dentry_node(dcache_find(&crash->fs->tree, &dir->node, name)));
    finish(crash, &naming, true);
}

int logged_tmpfile(struct crash *crash, struct fs *fs, struct inode *dir,
                   const struct creation *what, struct inode **out)
{
    if (!log_begin(crash))
        return names_tmpfile(fs, dir, what, out);

    int rc;
    while ((rc = names_tmpfile(fs, dir, what, out)) == -ENOSPC && log_relieve(crash))
        continue;
    log_end(crash);
    return rc;
}

int logged_link(struct crash *crash, struct fs *fs, struct inode *dir, struct name name,
                struct inode *inode)
{
    if (!log_begin(crash))
        return names_link(fs, dir, name, inode);

    struct naming naming = {.kind = RECORD_LINK};
    const bool first_name = inode->flags & INODE_LINKABLE;
    int rc;
    add_name(crash, &naming, dir, name);
    log_stamp(crash, inode);
    while ((rc = names_link(fs, dir, name, inode)) == -ENOSPC && log_relieve(crash))
        continue;
    naming.subject = rc ? NULL : inode;
    finish(crash, &naming, first_name);
    return rc;
}

static int remove_name(struct crash *crash, struct fs *fs, struct inode *dir, struct name name,
                       int (*operation)(struct fs *, struct inode *, struct name))
{
    if (!log_begin(crash))
        return operation(fs, dir, name);

    struct naming naming = {.kind = RECORD_REMOVE};
    add_name(crash, &naming, dir, name);
    const int rc = operation(fs, dir, name);
    naming.subject = rc ? NULL : naming.names[0].before;
    finish(crash, &naming, false);
    return rc;
}

int logged_unlink(struct crash *crash, struct fs *fs, struct inode *dir, struct name name)
{
    return remove_name(crash, fs, dir, name, names_unlink);
}

int logged_rmdir(struct crash *crash, struct fs *fs, struct inode *dir, struct name name)
{
    return remove_name(crash, fs, dir, name, names_rmdir);
}

int logged_rename(struct crash *crash, struct fs *fs, const struct renaming *how)
{
    if (!log_begin(crash))
        return names_rename(fs, how);

    struct naming naming = {.kind = how->flags & RENAME_EXCHANGE ? RECORD_EXCHANGE : RECORD_RENAME};
    struct record *const point = log_point(crash, POINT_RENAME, NULL);
    const uint64_t point_number = point ? point->number : 0;
    int rc;
    add_name(crash, &naming, how->from_dir, how->from);
    add_name(crash, &naming, how->to_dir, how->to);
    while ((rc = names_rename(fs, how)) == -ENOSPC && log_relieve(crash))
        continue;
    if (!rc && naming.names[0].before != naming.names[1].before)
        naming.subject = naming.names[0].before;
    else
        log_cancel(crash, log_at(crash, point_number));
    finish(crash, &naming, false);
    return rc;
}
