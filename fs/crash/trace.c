#include "fs/crash/trace.h"

#include <errno.h>
#include <limits.h>
#include <sys/param.h>

#include "fs/crash/publish.h"
#include "fs/crash/replay.h"
#include "walk/subtree.h"

/* One name of an inode. */
struct place {
    uint64_t dir;
    struct name name;
};

struct tracing {
    struct crash *log;
    struct map where; /* an inode's number -> its place, as an index + 1 */
    struct array places;
    struct array *out;
    struct array refused; /* the path of the refusal, once it is known */
    int rc;
};

static void set_place(struct tracing *tracing, uint64_t ino, struct place place)
{
    struct map_slot *const slot = map_at(&tracing->where, ino);
    if (slot && !slot->number && array_grow(&tracing->places, sizeof place, 1))
        slot->number = tracing->places.count;
    if (slot && slot->number)
        ((struct place *)tracing->places.items)[slot->number - 1] = place;
    else
        tracing->rc = -ENOMEM;
}

static void find_places(struct tracing *tracing, struct inode *root)
{
    AUTO(subtree_end) struct subtree subtree = {0};
    tracing->rc = subtree_enter(&subtree, &root->node, root);
    void *dir;
    for (const struct dentry *entry; !tracing->rc && (entry = subtree_next(&subtree, &dir));) {
        struct node *const node = dentry_node(entry);
        if (node->kind == NODE_DIRECTORY || log_history(tracing->log, node->ino) ||
            node->ino == tracing->log->witness.refused_ino)
            set_place(tracing, node->ino,
                      (struct place){((struct inode *)dir)->node.ino, dentry_name(entry)});
        if (node->kind == NODE_DIRECTORY && !tracing->rc)
            tracing->rc = subtree_enter(&subtree, node, node);
    }
}

static const struct place *place_of(const struct tracing *tracing, uint64_t ino)
{
    const uint64_t number = map_number(&tracing->where, ino);
    return number ? (struct place *)tracing->places.items + number - 1 : NULL;
}

static struct place place_of_slot(const struct slot *slot)
{
    return (struct place){slot->dir->inode->node.ino, slot->name};
}

/* The path is empty if place is NULL. A path that is too long loses its start. */
static void append_path(const struct tracing *tracing, struct array *out, const struct place *place)
{
    char path[PATH_MAX];
    char *start = path + sizeof path;
    for (char separator = '\0'; place && (size_t)(start - path) > place->name.length;
         separator = '/') {
        *--start = separator;
        start = memcpy(start - place->name.length, place->name.bytes, place->name.length);
        place = place_of(tracing, place->dir);
    }
    if (start == path + sizeof path)
        *--start = '\0';
    (void)array_append(out, start, (size_t)(path + sizeof path - start));
}

static void fill_file(const struct crash *log, const struct history *history,
                      struct event_file *file)
{
    if (!history)
        return;
    const struct node_attr attr = inode_attr(history->inode);
    file->ino = history->inode->node.ino;
    file->size = attr.size;
    file->mode = attr.mode;
    file->links = history->inode->orphan ? 0 : attr.nlink;
    file->read_at = witness_first_read(&log->witness, file->ino, &file->reader);
}

static bool continues(const struct undo_record *later, const struct undo_record *earlier)
{
    return earlier && later->kind == RECORD_WRITE && earlier->kind == RECORD_WRITE &&
           later->subject == earlier->subject && later->contents.start == earlier->contents.end &&
           later->durable_at == earlier->durable_at && later->failed_at == earlier->failed_at &&
           later->author.pid == earlier->author.pid && later->output == earlier->output;
}

static void append_event(struct tracing *tracing, const struct undo_record *first,
                         const struct undo_record *last)
{
    struct event event;
    memset(&event, 0, sizeof event); /* The padding goes to the client too. */
    event.number = first->number;
    event.last = last->number;
    event.durable_at = first->durable_at;
    event.output = first->output;
    event.author = first->author;
    event.kind = first->kind == RECORD_POINT ? first->point : (enum event_kind)first->kind;
    fill_file(tracing->log, first->subject, &event.subject);

    struct place places[2] = {{.name = name_of(".")}};
    const struct place *paths[2] = {
        event.subject.ino == FS_ROOT_INO ? places : place_of(tracing, event.subject.ino)};
    if (record_is_contents(first)) {
        event.start = first->contents.start;
        event.end = last->contents.end;
        event.old_size = first->contents.old_size;
        event.size = last->contents.new_size;
    }
    for (unsigned i = 0; record_is_names(first) && i < first->names.count; i++) {
        places[i] = place_of_slot(&first->names.slots[i]);
        paths[i] = &places[i];
        event.directory = places[i].dir;
        if (i)
            fill_file(tracing->log, first->names.slots[i].before, &event.victim);
    }
    (void)array_append(tracing->out, &event, sizeof event);
    append_path(tracing, tracing->out, paths[0]);
    append_path(tracing, tracing->out, paths[1]);
}

/* Context: the places are those from just before the record with that number. */
static void name_refusal(struct tracing *tracing, uint64_t number)
{
    const struct witness *const witness = &tracing->log->witness;
    if (tracing->refused.count || number > witness->refusal.at)
        return;
    const bool named = *witness->refused_name;
    const struct place place = {named ? witness->refused_ino : 0,
                                name_of(named ? witness->refused_name : ".")};
    append_path(tracing, &tracing->refused,
                named || witness->refused_ino == FS_ROOT_INO
                    ? &place
                    : place_of(tracing, witness->refused_ino));
}

/* Goes back through the log, so that each event has the names of its own time. Returns how many. */
static uint64_t append_events(struct tracing *tracing)
{
    const struct crash *const log = tracing->log;
    uint64_t count = 0;
    for (uint64_t number = log->next; number-- > log->oldest && !tracing->rc;) {
        name_refusal(tracing, number + 1);
        const struct undo_record *const last = log_at(log, number);
        if (!last || last->kind == RECORD_RANGE)
            continue;
        for (unsigned i = 0; record_is_names(last) && i < last->names.count; i++)
            if (last->names.slots[i].before)
                set_place(tracing, last->names.slots[i].before->inode->node.ino,
                          place_of_slot(&last->names.slots[i]));
        while (number != log->witness.refusal.at &&
               continues(log_at(log, number), log_at(log, number - 1)))
            number--;
        append_event(tracing, log_at(log, number), last);
        count++;
    }
    name_refusal(tracing, log->oldest);
    return count;
}

int trace_export(struct crash *crash, struct array *bytes)
{
    AUTO(publish_end) struct crash *const log = crash;
    int rc = publish_begin(log);
    if (rc)
        return rc;
    struct tracing tracing = {.log = log, .out = bytes};
    struct trace_header header = {0, log->records_dropped, log->witness.refusal,
                                  log->model == CRASH_JOURNAL};
    const size_t start = bytes->count;
    (void)array_append(bytes, &header, sizeof header);
    find_places(&tracing, replay_source(log) ?: fs_root(log->fs));
    header.events = append_events(&tracing);
    (void)array_append(bytes, tracing.refused.bytes ?: "", MAX(tracing.refused.count, 1));
    rc = bytes->failed || tracing.refused.failed ? -ENOMEM : tracing.rc;
    if (!rc)
        memcpy(bytes->bytes + start, &header, sizeof header);
    map_free(&tracing.where);
    array_free(&tracing.places);
    array_free(&tracing.refused);
    return rc;
}

void trace_request(struct crash *crash, uint32_t thread, const struct inode *read)
{
    if (!crash->output)
        return;
    witness_begin(thread);
    if (!read || !log_begin(crash))
        return;
    if (witness_read(&crash->witness, read->node.ino, crash->next))
        crash->records_dropped++;
    log_end(crash);
}

void trace_refusal(struct crash *crash, uint32_t op, const struct inode *inode, struct name name)
{
    if (!crash->output || !log_begin(crash))
        return;
    struct witness *const witness = &crash->witness;
    witness->refusal = (struct refusal){crash->next, op, witness_author()};
    witness->refused_ino = inode->node.ino;
    *(char *)mempcpy(witness->refused_name, name.bytes, MIN(name.length, NAME_MAX)) = '\0';
    log_end(crash);
}
