#include "fs/crash/describe.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

#include "base/error.h"
#include "walk/subtree.h"

#define LINES_MAX 20

/* One name of an inode. */
struct place {
    uint64_t dir;
    struct name name;
};

/* A line of the report. All the lost writes to one file share a line. */
struct loss {
    const struct undo_record *record; /* the oldest */
    uint64_t bytes, offset;
    bool size;
    struct quoted last_name; /* the file's path at the crash point */
    char text[3 * sizeof(struct quoted) + 200];
};

struct describing {
    const struct choice *choice;
    struct map where; /* an inode's number -> its place, as an index + 1 */
    struct array places;
    struct loss point, losses[LINES_MAX];
    unsigned count;
    uint64_t omitted;
    int rc;
};

static void set_place(struct describing *describing, uint64_t ino, struct place place)
{
    struct map_slot *const slot = map_at(&describing->where, ino);
    if (slot && !slot->number && array_grow(&describing->places, sizeof place, 1))
        slot->number = describing->places.count;
    if (slot && slot->number)
        ((struct place *)describing->places.items)[slot->number - 1] = place;
    else
        describing->rc = -ENOMEM;
}

static void find_places(struct describing *describing, struct inode *source)
{
    struct subtree subtree = {0};
    describing->rc = subtree_enter(&subtree, &source->node, source);
    void *dir;
    for (const struct dentry *entry; !describing->rc && (entry = subtree_next(&subtree, &dir));) {
        struct node *const node = dentry_node(entry);
        set_place(describing, node->ino,
                  (struct place){((struct inode *)dir)->node.ino, dentry_name(entry)});
        if (node->kind == NODE_DIRECTORY && !describing->rc)
            describing->rc = subtree_enter(&subtree, node, node);
    }
    subtree_end(&subtree);
}

static const struct place *place_of(struct describing *describing, uint64_t ino)
{
    const uint64_t number = map_number(&describing->where, ino);
    return number ? (struct place *)describing->places.items + number - 1 : NULL;
}

/* Empty if place is NULL. A path that is too long loses its start. */
static struct quoted quote_place(struct describing *describing, const struct place *place)
{
    if (!place)
        return (struct quoted){""};
    char path[PATH_MAX];
    char *start = path + sizeof path;
    for (char separator = '\0'; place && (size_t)(start - path) > place->name.length;
         separator = '/') {
        *--start = separator;
        start = memcpy(start - place->name.length, place->name.bytes, place->name.length);
        place = place_of(describing, place->dir);
    }
    return error_quote(start);
}

static struct quoted quote_slot(struct describing *describing, const struct slot *slot)
{
    return quote_place(describing, &(struct place){slot->dir->inode->node.ino, slot->name});
}

static struct quoted quote_inode(struct describing *describing, const struct history *history)
{
    const uint64_t ino = history->inode->node.ino;
    const struct place *const place = place_of(describing, ino);
    if (place)
        return quote_place(describing, place);
    return ino == FS_ROOT_INO ? (struct quoted){"'.'"} : (struct quoted){"a file without a name"};
}

static void say(struct loss *loss, const char *format, ...) __attribute__((format(printf, 2, 3)));

static void say(struct loss *loss, const char *format, ...)
{
    const size_t used = strlen(loss->text);
    va_list values;
    va_start(values, format);
    (void)vsnprintf(loss->text + used, sizeof loss->text - used, format, values);
    va_end(values);
}

static void word_names(struct describing *describing, struct loss *loss)
{
    const struct undo_record *const record = loss->record;
    const struct slot *const slots = record->names.slots;
    const struct quoted first = quote_slot(describing, slots);
    if (record->kind == RECORD_CREATE)
        say(loss, "the creation of %s", first.text);
    else if (record->kind == RECORD_LINK)
        say(loss, "the link %s", first.text);
    else if (record->kind == RECORD_REMOVE)
        say(loss, "the removal of %s", first.text);
    else
        say(loss, "the %s of %s %s %s", record->kind == RECORD_RENAME ? "rename" : "exchange",
            first.text, record->kind == RECORD_RENAME ? "to" : "and",
            quote_slot(describing, slots + 1).text);
}

static void word_inode(struct loss *loss, const char *path)
{
    const struct undo_record *const record = loss->record;
    if (loss->size && !record->contents.old_size)
        say(loss, "the growth of %s to %" PRIu64 " bytes, which leaves it empty", path,
            record->contents.new_size);
    else if (loss->size)
        say(loss, "the change in the size of %s from %" PRIu64 " to %" PRIu64 " bytes", path,
            record->contents.old_size, record->contents.new_size);
    else if (record_is_contents(record))
        say(loss, "%" PRIu64 " %s %s %s, from offset %" PRIu64, loss->bytes,
            loss->bytes == 1 ? "byte" : "bytes",
            record->kind == RECORD_WRITE ? "written to" : "zeroed in", path, loss->offset);
    else if (record->kind == RECORD_ATTRIBUTES)
        say(loss, "the mode, owner or times set on %s", path);
    else
        say(loss, "the %s of %s", record->kind == RECORD_XATTRS ? "xattrs" : "times", path);
}

static void word_loss(struct describing *describing, struct loss *loss)
{
    const struct undo_record *const record = loss->record;
    const struct history *to_sync = record->subject;
    if (record_is_names(record)) {
        word_names(describing, loss);
        to_sync = record->names.slots[record->names.count - 1].dir;
    } else {
        const struct quoted name = quote_inode(describing, to_sync);
        const bool renamed = *loss->last_name.text && strcmp(name.text, loss->last_name.text) != 0;
        char path[2 * sizeof name + 16];
        (void)snprintf(path, sizeof path, renamed ? "%s (later %s)" : "%s", name.text,
                       loss->last_name.text);
        word_inode(loss, path);
    }

    if (choice_fate(describing->choice, record) == FATE_FAILED)
        say(loss, "; a failed fsync dropped them, and only writing them again would have helped");
    else if (describing->choice->log->model == CRASH_JOURNAL && !record_is_contents(record))
        say(loss, "; any fsync would have kept it");
    else
        say(loss, "; an fsync of %s%s would have kept it",
            inode_is_dir(to_sync->inode) ? "the directory " : "",
            quote_inode(describing, to_sync).text);
}

static void word_point(struct describing *describing, const struct undo_record *point)
{
    struct loss *const line = &describing->point;
    if (point->point.kind == POINT_END) {
        say(line, "at the end of the command");
    } else if (point->point.kind == POINT_RENAME) {
        say(line, "before ");
        word_names(describing, line);
    } else {
        say(line, "before the %s of %s%s", point->point.kind == POINT_FSYNC ? "fsync" : "fdatasync",
            inode_is_dir(point->subject->inode) ? "the directory " : "",
            quote_inode(describing, point->subject).text);
    }
}

static struct loss *add_loss(struct describing *describing, const struct undo_record *record,
                             bool size)
{
    const struct choice *const choice = describing->choice;
    for (unsigned i = 0; i < describing->count && record_is_contents(record); i++) {
        struct loss *const loss = &describing->losses[i];
        if (loss->record->subject == record->subject && loss->size == size &&
            (size || loss->record->kind == record->kind) &&
            choice_fate(choice, loss->record) == choice_fate(choice, record))
            return loss;
    }
    if (describing->count == LINES_MAX) {
        describing->omitted++;
        return NULL;
    }
    describing->losses[describing->count] =
        (struct loss){.record = record, .size = size, .offset = UINT64_MAX};
    return &describing->losses[describing->count++];
}

static void find_losses(struct describing *describing, const struct undo_record *record)
{
    const struct choice *const choice = describing->choice;
    struct loss *loss = NULL;
    for (uint64_t i = 0, count = record_body_units(record); i < count; i++) {
        if (choice_keeps(choice, record, i))
            continue;
        if ((!loss && !(loss = add_loss(describing, record, false))) || !record_is_contents(record))
            break;
        const uint64_t grain = record->kind == RECORD_WRITE ? record_grain(record) : DATA_SIZE_MAX;
        const uint64_t base = sector_below(record->contents.start) + i * grain;
        const uint64_t start = MAX(base, record->contents.start);
        loss->bytes += MIN(base + grain, record->contents.end) - start;
        loss->offset = MIN(loss->offset, start);
    }
    if (record_is_contents(record) && record->contents.sized &&
        choice_fate(choice, record) == FATE_PENDING && !choice_keeps_size(choice, record))
        (void)add_loss(describing, record, true);
}

/* Goes back through the run, so that each line is worded with the names of its own time. */
static void word_all(struct describing *describing)
{
    const struct crash *const log = describing->choice->log;
    unsigned left = describing->count;
    for (uint64_t number = log->next; number-- > log->oldest;) {
        const struct undo_record *const record = log_at(log, number);
        if (!record)
            continue;
        if (record_is_names(record)) {
            describing->point.record = record;
            for (unsigned i = 0; i < record->names.count; i++) {
                const struct slot *const slot = &record->names.slots[i];
                if (slot->before)
                    set_place(describing, slot->before->inode->node.ino,
                              (struct place){slot->dir->inode->node.ino, slot->name});
            }
        }
        if (number == describing->choice->point) {
            word_point(describing, record);
            for (struct loss *loss = describing->losses; loss < describing->losses + left; loss++)
                loss->last_name = quote_place(
                    describing, place_of(describing, loss->record->subject->inode->node.ino));
        }
        while (left && describing->losses[left - 1].record == record)
            word_loss(describing, &describing->losses[--left]);
    }
}

int describe_choice(const struct choice *choice, struct inode *source, struct array *text)
{
    struct describing *const describing = calloc(1, sizeof *describing);
    if (!describing)
        return -ENOMEM;
    describing->choice = choice;
    find_places(describing, source);
    for (uint64_t number = choice->log->oldest; number < choice->point; number++) {
        const struct undo_record *const record = log_at(choice->log, number);
        if (record && record->kind != RECORD_POINT && choice_fate(choice, record) != FATE_DURABLE)
            find_losses(describing, record);
    }
    word_all(describing);

    array_append_text(text, describing->point.text);
    for (unsigned i = 0; i < describing->count; i++) {
        array_append_text(text, "\n");
        array_append_text(text, describing->losses[i].text);
    }
    char more[64];
    (void)snprintf(more, sizeof more, "\nand %" PRIu64 " more\n", describing->omitted);
    const int appended = array_append_text(text, describing->omitted ? more : "\n");
    const int rc = describing->rc ? describing->rc : appended;
    map_free(&describing->where);
    array_free(&describing->places);
    free(describing);
    return rc;
}
