#include "fs/explore/hazards.h"

#include <string.h>

#include "fs/job/json.h"

/* What is known of an inode at the step in hand. */
struct file {
    const struct event_file *now;
    bool is_new;        /* the command made it */
    const char *origin; /* the path of the old data that it holds or has replaced, or NULL */
    uint64_t size;
    unsigned links_made;
    const struct step *last_write;
    const struct step *slowest;      /* the change to its contents that becomes durable last */
    const struct step *emptying;     /* took its old data away, and no write has followed yet */
    const struct step *last_removal; /* of one of its names, in the whole run */
};

struct finder {
    const struct timeline *timeline;
    GArray *hazards;
    GHashTable *files;   /* an inode's number -> its struct file */
    GHashTable *by_path; /* a path -> the new file that was put there last */
    /* These lead to a GPtrArray of the writes to new files. */
    GHashTable *by_process, *by_stem;
    const struct step *last_names; /* the previous change to names */
};

static struct file *file_of(struct finder *finder, const struct event_file *now)
{
    struct file *file = g_hash_table_lookup(finder->files, &now->ino);
    if (!file) {
        file = g_new0(struct file, 1);
        file->now = now;
        file->size = now->size;
        g_hash_table_insert(finder->files, (void *)&now->ino, file);
    }
    return file;
}

/* The file whose name the step takes away, or NULL. */
static const struct event_file *loser_of(const struct step *step)
{
    const struct event *const event = &step->event;
    if (event->kind == EVENT_REMOVE)
        return &event->subject;
    return event->kind == EVENT_RENAME && event->victim.ino ? &event->victim : NULL;
}

/* Going back in time leaves each file with its first size and its first path. */
static void survey(struct finder *finder)
{
    for (size_t i = finder->timeline->count; i--;) {
        const struct step *const step = &finder->timeline->steps[i];
        if (!step_is_change(step))
            continue;
        struct file *const file = file_of(finder, &step->event.subject);
        if (step_is_contents(step))
            file->size = step->event.old_size;
        file->is_new |= step->event.kind == EVENT_CREATE || !*step->path;
        file->links_made += step->event.kind == EVENT_LINK;
        if (step->event.kind != EVENT_LINK)
            file->origin = step->path;
        if (step->event.victim.ino)
            file_of(finder, &step->event.victim)->origin = step->target;
        struct file *const loser = loser_of(step) ? file_of(finder, loser_of(step)) : NULL;
        if (loser && !loser->last_removal)
            loser->last_removal = step;
    }
    GHashTableIter each;
    g_hash_table_iter_init(&each, finder->files);
    for (void *value; g_hash_table_iter_next(&each, NULL, &value);) {
        struct file *const file = value;
        if (file->is_new || !file->size || !S_ISREG(file->now->mode))
            file->origin = NULL;
        /* A file that was empty holds no old data, and can take the place of some. */
        file->is_new |= !file->size;
    }
}

static const struct step *unsynced_contents(const struct file *file, const struct step *at)
{
    return file->slowest && !step_is_durable(file->slowest, at->event.number) ? file->slowest
                                                                              : NULL;
}

/* The change that names the file, or a directory above it, if it is not durable by then. */
static const struct step *unsynced_name(const struct finder *finder, const struct file *file,
                                        const struct step *at)
{
    /* A journal keeps no removal without the names that came before it. */
    if (finder->timeline->header.ordered)
        return NULL;
    const struct step *naming = timeline_naming(finder->timeline, file->now->ino, at);
    while (naming && step_is_durable(naming, at->event.number))
        naming = timeline_naming(finder->timeline, naming->event.directory, naming);
    return naming;
}

static void add(struct finder *finder, struct hazard hazard, const struct file *old,
                const struct step *of_successor)
{
    hazard.path = old->origin;
    hazard.unread = !old->now->read_at;
    hazard.successor =
        timeline_path(finder->timeline, of_successor, timeline_end(finder->timeline));
    g_array_append_val(finder->hazards, hazard);
}

/* "d/notes" for "d/notes.txt.gz". For g_free(). */
static char *stem_of(const char *path)
{
    const char *const name = strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
    return g_strndup(path, (size_t)(strchrnul(name + !!*name, '.') - path));
}

/* Takes the key over, if the table frees keys. */
static void index_write(GHashTable *table, void *key, const struct step *step)
{
    GPtrArray *const found = g_hash_table_lookup(table, key);
    GPtrArray *const writes = found ? g_ptr_array_ref(found) : g_ptr_array_new();
    const struct step *const last = writes->len ? writes->pdata[writes->len - 1] : NULL;
    if (last && last->event.subject.ino == step->event.subject.ino)
        g_ptr_array_set_size(writes, (int)writes->len - 1);
    g_ptr_array_add(writes, (void *)step);
    g_hash_table_insert(table, key, writes);
}

static void see_contents(struct finder *finder, const struct step *step)
{
    const struct event *const event = &step->event;
    struct file *const file = file_of(finder, &event->subject);
    const uint64_t slowest = file->slowest ? file->slowest->event.durable_at : 1;
    if (slowest && (!event->durable_at || event->durable_at > slowest))
        file->slowest = step;
    if (event->kind == EVENT_RESIZE && !event->size && file->origin && !file->emptying)
        file->emptying = step;
    file->size = event->size;
    if (event->kind != EVENT_WRITE)
        return;

    file->last_write = step;
    if (file->emptying && file->origin && file->now->links) {
        const struct step *const emptying = file->emptying;
        const bool removes = emptying->event.kind == EVENT_REMOVE;
        add(finder,
            (struct hazard){removes ? HAZARD_RECREATE : HAZARD_TRUNCATE, emptying,
                            .contents = step},
            removes ? file_of(finder, &emptying->event.subject) : file, step);
        file->origin = NULL;
    }
    if (file->is_new) {
        index_write(finder->by_process, GUINT_TO_POINTER(event->author.pid), step);
        index_write(finder->by_stem, stem_of(step->path), step);
    }
}

/* Notes that heir takes the place of the file that step removes. Returns whether that is unsafe. */
static bool add_removal(struct finder *finder, const struct step *step, const struct file *heir,
                        const struct step *of_heir)
{
    const struct hazard hazard = {HAZARD_REMOVE, step, .contents = unsynced_contents(heir, step),
                                  .name = unsynced_name(finder, heir, step)};
    add(finder, hazard, file_of(finder, &step->event.subject), of_heir);
    return !hazard_is_safe(&hazard);
}

/*
 * Considers the lasting files among these that were written after the removed one was read. It
 * stops at the first that is unsafe, and returns whether there is one.
 */
static bool add_heirs(struct finder *finder, const struct step *step, const GPtrArray *writes)
{
    bool noted = false;
    for (unsigned i = writes ? writes->len : 0; i--;) {
        const struct step *const write = writes->pdata[i];
        const struct file *const heir = file_of(finder, &write->event.subject);
        if (write->event.last < step->event.subject.read_at)
            break;
        const bool safe = !unsynced_contents(heir, step) && !unsynced_name(finder, heir, step);
        if (!heir->now->links || (safe && noted))
            continue;
        if (add_removal(finder, step, heir, write))
            return true;
        noted = true;
    }
    return false;
}

static void see_removal(struct finder *finder, const struct step *step)
{
    const struct event_file *const removed = &step->event.subject;
    const struct file *const file = file_of(finder, removed);
    if (!file->origin || !file->size || file->last_removal != step)
        return;
    if (removed->links) {
        /* It lives on under other names, which may all be the command's own. */
        const struct step *const link = timeline_naming(finder->timeline, removed->ino, step);
        if (link && link->event.kind == EVENT_LINK && removed->links <= file->links_made)
            add(finder,
                (struct hazard){HAZARD_REMOVE, step, .name = unsynced_name(finder, file, step)},
                file, link);
        return;
    }

    struct file *const heir = g_hash_table_lookup(finder->by_path, file->origin);
    if (heir && heir != file && heir->last_write && heir->now->links) {
        heir->origin = file->origin;
        (void)add_removal(finder, step, heir, heir->last_write);
    } else if (removed->read_at) {
        g_autofree char *stem = stem_of(file->origin);
        if (!add_heirs(finder, step, g_hash_table_lookup(finder->by_stem, stem)))
            (void)add_heirs(
                finder, step,
                g_hash_table_lookup(finder->by_process, GUINT_TO_POINTER(removed->reader)));
    }
}

static void see_names(struct finder *finder, const struct step *step)
{
    const struct event *const event = &step->event;
    struct file *const file = file_of(finder, &event->subject);
    const struct step *const previous = finder->last_names;
    finder->last_names = step;
    if (event->kind == EVENT_REMOVE) {
        see_removal(finder, step);
        return;
    }
    if (file->is_new)
        g_hash_table_insert(finder->by_path, (void *)(*step->target ? step->target : step->path),
                            file);

    const struct file *const victim = event->victim.ino ? file_of(finder, &event->victim) : NULL;
    if (victim && victim->origin && victim->size) {
        add(finder, (struct hazard){HAZARD_RENAME, step, .contents = unsynced_contents(file, step)},
            victim, step);
        file->origin = file->origin ?: victim->origin;
    } else if (event->kind == EVENT_CREATE && previous && previous->event.kind == EVENT_REMOVE &&
               !strcmp(previous->path, step->path) && !previous->event.subject.links) {
        file->origin = file_of(finder, &previous->event.subject)->origin;
        file->emptying = file->origin ? previous : NULL;
    }
}

GArray *hazards_find(const struct timeline *timeline)
{
    const GDestroyNotify unref = (GDestroyNotify)g_ptr_array_unref;
    g_autoptr(GHashTable) files = g_hash_table_new_full(g_int64_hash, g_int64_equal, NULL, g_free);
    g_autoptr(GHashTable) by_path = g_hash_table_new(g_str_hash, g_str_equal);
    g_autoptr(GHashTable) by_process = g_hash_table_new_full(NULL, NULL, NULL, unref);
    g_autoptr(GHashTable) by_stem = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, unref);
    struct finder finder = {timeline,   g_array_new(false, false, sizeof(struct hazard)),
                            files,      by_path,
                            by_process, by_stem,
                            NULL};
    survey(&finder);
    for (const struct step *step = timeline->steps; step < timeline_end(timeline); step++) {
        if (step_is_contents(step))
            see_contents(&finder, step);
        else if (step_is_names(step))
            see_names(&finder, step);
    }
    return finder.hazards;
}

/* For g_free(). */
static char *word_remedy(const struct hazard *hazard, const struct timeline *timeline)
{
    if (hazard->kind == HAZARD_TRUNCATE || hazard->kind == HAZARD_RECREATE)
        return g_strdup_printf("a new file, an fsync of it, and then its rename to %s",
                               step_quote(hazard->step->path).text);
    GString *const text = g_string_new("an fsync of ");
    if (hazard->contents)
        g_string_append(text,
                        step_quote(timeline_path(timeline, hazard->contents, hazard->step)).text);
    g_autofree char *directory = hazard->name ? step_sync_target(hazard->name) : NULL;
    if (directory)
        g_string_append_printf(text, "%s%s", hazard->contents ? " and of " : "", directory);
    g_autofree char *noun = step_noun(hazard->step);
    g_string_append_printf(text, " before %s", noun);
    return g_string_free(text, false);
}

void hazard_report(const struct hazard *hazard, const struct timeline *timeline,
                   struct report *report)
{
    static const char *const causes[] = {
        [HAZARD_RENAME] = "early-rename",
        [HAZARD_TRUNCATE] = "rewrite",
        [HAZARD_RECREATE] = "rewrite",
        [HAZARD_REMOVE] = "early-removal",
    };
    g_autoptr(GPtrArray) remarks = remarks_new();
    remarks_add(remarks, NULL, NULL, hazard->path, hazard->path);
    struct finding *const finding = report_add(report, NULL, causes[hazard->kind], remarks);
    const struct quoted path = step_quote(hazard->path);
    if (hazard->kind == HAZARD_REMOVE && strcmp(hazard->path, hazard->successor) != 0)
        finding->summary = g_strdup_printf("a crash can lose both %s and %s, which takes its place",
                                           path.text, step_quote(hazard->successor).text);
    else
        finding->summary = g_strdup_printf(
            "a crash can leave %s with neither its old contents nor its new", path.text);

    struct mark marks[2];
    size_t count = 0;
    const struct step *const earlier = MIN(hazard->contents, hazard->name);
    if (earlier)
        marks[count++] = (struct mark){earlier, "unsynced"};
    marks[count++] = (struct mark){MAX(hazard->contents, hazard->name), "unsynced"};
    finding_add_steps(finding, timeline, marks, count, hazard->step, NULL);

    if (!timeline->header.ordered)
        g_string_append(finding->text,
                        hazard->contents
                            ? "It also happens under crash=journal, which is like ext4.\n"
                            : "It does not happen under crash=journal, which keeps names in order "
                              "like ext4.\n");
    g_string_append(json_append_key(finding->json, "journal"), hazard->contents ? "true" : "false");
    g_autofree char *remedy = word_remedy(hazard, timeline);
    g_string_append_printf(finding->text, "Missing: %s.\n", remedy);
    json_append_text(json_append_key(finding->json, "missing"), remedy);
}
