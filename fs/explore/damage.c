#include "fs/explore/damage.h"

#include <string.h>

#include "fs/explore/hazards.h"
#include "fs/fault/fault.h"

static const struct entry *entry_at(GHashTable *tree, const char *path)
{
    return g_hash_table_lookup(tree, path);
}

static bool has_bytes(const struct entry *entry)
{
    return entry && S_ISREG(entry->attributes.st_mode) && entry->attributes.st_size;
}

/* The paths of either tree, sorted. Free the list with g_list_free(). */
static GList *paths_of(GHashTable *one, GHashTable *other)
{
    GList *paths = g_hash_table_get_keys(one);
    GHashTableIter each;
    g_hash_table_iter_init(&each, other);
    for (void *path; g_hash_table_iter_next(&each, &path, NULL);)
        if (!g_hash_table_contains(one, path))
            paths = g_list_prepend(paths, path);
    return g_list_sort(paths, (GCompareFunc)g_strcmp0);
}

void baseline_begin(struct baseline *baseline, const struct timeline *timeline)
{
    baseline->unsteady = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    baseline->regenerated = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    baseline->successors = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    g_autoptr(GArray) hazards = hazards_find(timeline);
    for (unsigned i = 0; i < hazards->len; i++) {
        const struct hazard *const hazard = &g_array_index(hazards, struct hazard, i);
        if (hazard->kind == HAZARD_REMOVE)
            g_hash_table_insert(baseline->successors, g_strdup(hazard->path),
                                g_strdup(hazard->successor));
        if (hazard_may_regenerate(hazard) && entry_equals(entry_at(baseline->before, hazard->path),
                                                          entry_at(baseline->after, hazard->path)))
            g_hash_table_add(baseline->regenerated, g_strdup(hazard->path));
    }
}

void baseline_clear(struct baseline *baseline)
{
    g_clear_pointer(&baseline->before, g_hash_table_unref);
    g_clear_pointer(&baseline->after, g_hash_table_unref);
    g_clear_pointer(&baseline->unsteady, g_hash_table_unref);
    g_clear_pointer(&baseline->successors, g_hash_table_unref);
    g_clear_pointer(&baseline->regenerated, g_hash_table_unref);
}

void baseline_add(struct baseline *baseline, GHashTable *tree)
{
    g_autoptr(GList) paths = paths_of(baseline->after, tree);
    for (const GList *at = paths; at; at = at->next) {
        const struct entry *const first = entry_at(baseline->after, at->data);
        const struct entry *const again = entry_at(tree, at->data);
        if (entry_equals(first, again))
            continue;
        /* The value says whether every clean run has left some bytes there. */
        void *filled = NULL;
        const bool known =
            g_hash_table_lookup_extended(baseline->unsteady, at->data, NULL, &filled);
        g_hash_table_insert(
            baseline->unsteady, g_strdup(at->data),
            GINT_TO_POINTER((!known || filled) && has_bytes(first) && has_bytes(again)));
        baseline->names_vary |= !first || !again;
    }
}

/* Whether a clean run could have left this at the path. */
static bool is_as_clean(const struct baseline *baseline, GHashTable *tree, const char *path)
{
    const struct entry *const found = entry_at(tree, path);
    const struct entry *const clean = entry_at(baseline->after, path);
    void *filled;
    if (g_hash_table_lookup_extended(baseline->unsteady, path, NULL, &filled))
        return !filled || has_bytes(found);
    return entry_equals(found, clean) ||
           (baseline->names_vary && !clean && !entry_at(baseline->before, path));
}

/* Such as "is missing". For g_free(). */
static char *word_entry(const struct entry *found, const struct entry *expected)
{
    if (!found || !expected)
        return g_strdup(found ? "is left behind" : "is missing");
    if (found->attributes.st_size == expected->attributes.st_size ||
        !S_ISREG(found->attributes.st_mode))
        return g_strdup("has other contents");
    return g_strdup_printf("has %jd byte%s, not %jd", (intmax_t)found->attributes.st_size,
                           plural((uint64_t)found->attributes.st_size),
                           (intmax_t)expected->attributes.st_size);
}

void damage_find_differences(const struct baseline *baseline, GHashTable *tree, GPtrArray *remarks)
{
    g_autoptr(GList) paths = paths_of(baseline->after, tree);
    for (const GList *at = paths; at; at = at->next) {
        const char *const path = at->data;
        if (is_as_clean(baseline, tree, path))
            continue;
        g_autofree char *how = word_entry(entry_at(tree, path), entry_at(baseline->after, path));
        remarks_add(remarks, "", g_strdup_printf("%s %s", error_quote(path).text, how), path, path);
    }
}

/*
 * The paths that the run has replaced or emptied with the fault in play. A replacement that was
 * complete before the fault has left a whole version of the file, if not the last.
 */
static GHashTable *find_replaced(const struct timeline *timeline)
{
    GHashTable *const paths = g_hash_table_new(g_str_hash, g_str_equal);
    const bool in_contents = timeline->header.refusal.op != FAULT_RENAME;
    for (const struct step *step = timeline->steps; step < timeline_end(timeline); step++) {
        const struct event *const event = &step->event;
        const bool empties = (event->kind == EVENT_RESIZE && !event->size) ||
                             event->kind == EVENT_REMOVE || event->kind == EVENT_RENAME;
        const bool later = event->number >= timeline->header.refusal.at;
        if (empties && (later || (in_contents && !strcmp(step->path, timeline->refused_path))))
            g_hash_table_add(paths, (void *)step->path);
        if (event->victim.ino && later)
            g_hash_table_add(paths, (void *)step->target);
    }
    return paths;
}

static bool holds(GHashTable *tree, const struct entry *wanted)
{
    GHashTableIter each;
    g_hash_table_iter_init(&each, tree);
    for (void *entry; g_hash_table_iter_next(&each, NULL, &entry);)
        if (entry_equals(entry, wanted))
            return true;
    return false;
}

void damage_find_losses(const struct baseline *baseline, GHashTable *tree,
                        const struct timeline *timeline, GPtrArray *remarks)
{
    g_autoptr(GHashTable) replaced = find_replaced(timeline);
    g_autoptr(GList) paths =
        g_list_sort(g_hash_table_get_keys(baseline->before), (GCompareFunc)g_strcmp0);
    for (const GList *at = paths; at; at = at->next) {
        const char *const path = at->data;
        const struct entry *const old = entry_at(baseline->before, path);
        const struct entry *const found = entry_at(tree, path);
        if (!has_bytes(old) || entry_equals(old, found) ||
            (found && !g_hash_table_contains(replaced, path)) ||
            g_hash_table_contains(baseline->regenerated, path))
            continue;
        const char *const heir = entry_at(baseline->after, path)
                                     ? path
                                     : g_hash_table_lookup(baseline->successors, path);
        if (!heir || is_as_clean(baseline, tree, heir) || holds(tree, old))
            continue;
        g_autofree char *how = word_entry(entry_at(tree, heir), entry_at(baseline->after, heir));
        remarks_add(remarks, "",
                    heir == path
                        ? g_strdup_printf("%s has neither its old contents nor its new: it %s",
                                          error_quote(path).text, how)
                        : g_strdup_printf("%s is gone, and %s, which takes its place, %s",
                                          error_quote(path).text, error_quote(heir).text, how),
                    path, path);
    }
}
