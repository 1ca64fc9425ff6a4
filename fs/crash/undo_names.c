/*
 * Records of the changes to names.
 *
 * A change can survive only with the earlier ones that it rests on, which its record lists:
 *   - the last change to each name that it touches, so that it finds what it found at first;
 *   - if it removes a directory, the changes that emptied it;
 *   - if it moves something between directories, those that put the two where they are. Otherwise
 *     it could close a loop, or carry a file into a directory that has no name.
 */
#include <stdio.h>

#include "fs/core/directory.h"
#include "fs/core/names.h"
#include "fs/crash/undo.h"

struct naming {
    enum record_kind kind;
    struct inode *subject; /* the inode that is named; NULL if nothing has changed */
    bool first_name;       /* the subject has never had another */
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

static void need(struct crash *log, struct naming *naming, const struct undo_record *record)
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

/* Needs the changes that placed each directory between the two and their common ancestor. */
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

/* Fills naming->needs. Returns how many are firm: see firm_count in log.h. */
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

static void add_slot(struct crash *log, struct undo_record *record, struct slot slot,
                     struct inode *before)
{
    if (!slot.dir)
        return;
    if (before && (slot.before = log_mention(log, before))) {
        slot.before->former_names++;
        slot.before->changed = log->next;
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

static void add_record(struct crash *log, struct naming *naming)
{
    const size_t firm_count = log->model == CRASH_STRICT ? list_needs(log, naming) : 0;
    size_t extra = naming->needs.count;
    for (unsigned i = 0; i < naming->count; i++)
        extra += sizeof(struct slot) + naming->names[i].name.length + 1;
    struct undo_record *const record = log_add(log, naming->kind, naming->subject, extra);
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

    record->subject->changed = log->next;
    if (naming->first_name)
        record->subject->made = record->subject->placed = record->number;
    for (unsigned i = 0; crosses(naming) && i < record->names.count; i++)
        if (record->names.slots[i].before)
            record->names.slots[i].before->placed = record->number;
}

/* Adds a name. A clone or a load also enters the tree this way, and its contents are durable. */
static int add(struct crash *log, struct naming *naming, const struct operation *op,
               struct inode *dir, struct name name)
{
    const bool links = op->kind == OPERATION_LINK;
    naming->kind = links ? RECORD_LINK : RECORD_CREATE;
    naming->first_name = !links || op->inode->flags & INODE_LINKABLE;
    add_name(log, naming, dir, name);
    if (links)
        log_stamp(log, op->inode);
    const int rc = operation_perform(log->fs, op);
    if (!rc)
        naming->subject = inode_of(dentry_node(dcache_find(&log->fs->tree, &dir->node, name)));
    return rc;
}

static int take_away(struct crash *log, struct naming *naming, const struct operation *op)
{
    naming->kind = RECORD_REMOVE;
    add_name(log, naming, op->dir, op->name);
    const int rc = operation_perform(log->fs, op);
    naming->subject = rc ? NULL : naming->names[0].before;
    return rc;
}

static int move(struct crash *log, struct naming *naming, const struct operation *op)
{
    const struct renaming *const how = op->renaming;
    if (how->from_outside)
        return add(log, naming, op, how->to_dir, how->to);

    naming->kind = how->flags & RENAME_EXCHANGE ? RECORD_EXCHANGE : RECORD_RENAME;
    struct undo_record *const point = log_point(log, EVENT_BEFORE_RENAME, NULL);
    add_name(log, naming, how->from_dir, how->from);
    add_name(log, naming, how->to_dir, how->to);
    const int rc = operation_perform(log->fs, op);
    if (!rc && naming->names[0].before != naming->names[1].before)
        naming->subject = naming->names[0].before;
    else
        log_cancel(log, point);
    return rc;
}

int undo_log_names(struct crash *log, const struct operation *operation)
{
    struct naming naming = {0};
    int rc;
    if (operation->kind == OPERATION_TMPFILE)
        rc = operation_perform(log->fs, operation);
    else if (operation->kind == OPERATION_RENAME)
        rc = move(log, &naming, operation);
    else if (operation->kind == OPERATION_UNLINK || operation->kind == OPERATION_RMDIR)
        rc = take_away(log, &naming, operation);
    else
        rc = add(log, &naming, operation, operation->dir, operation->name);

    if (naming.subject)
        add_record(log, &naming);
    for (unsigned i = 0; i < naming.count; i++)
        if (naming.names[i].before)
            inode_put(log->fs, naming.names[i].before);
    array_free(&naming.needs);
    return rc;
}
