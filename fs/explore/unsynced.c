#include "fs/explore/unsynced.h"

#include <limits.h>

/* A file that has come and gone without ever being durable holds nothing that anyone wants. */
static bool is_passing(const struct timeline *timeline, const struct step *step)
{
    const struct event_file *const file = &step->event.subject;
    if (file->links)
        return false;
    if (!step_is_names(step))
        return true;
    if (step->event.victim.ino)
        return false;
    const struct step *first = NULL;
    for (const struct step *at = timeline_end(timeline);
         (at = timeline_naming(timeline, file->ino, at));)
        first = at;
    return first && first->event.kind == EVENT_CREATE && !first->event.durable_at;
}

static bool is_unsynced(const struct timeline *timeline, const struct step *step)
{
    return step_is_change(step) && !step->event.durable_at && !is_passing(timeline, step);
}

GPtrArray *unsynced_list(const struct timeline *timeline)
{
    GPtrArray *const remarks = remarks_new();
    g_autoptr(GHashTable) contents = g_hash_table_new(g_int64_hash, g_int64_equal);
    g_autoptr(GHashTable) attributes = g_hash_table_new(g_int64_hash, g_int64_equal);
    const struct step *const end = timeline_end(timeline);
    for (struct step *step = timeline->steps; step < end; step++) {
        if (!is_unsynced(timeline, step) ||
            (!step_is_names(step) &&
             !g_hash_table_add(step_is_contents(step) ? contents : attributes,
                               &step->event.subject.ino)))
            continue;
        struct step now = *step;
        if (!step_is_names(step))
            now.path = timeline_path(timeline, step, end);
        g_autofree char *target = step_sync_target(&now);
        g_autofree char *noun =
            step_is_names(step)
                ? step_noun(step)
                : g_strdup_printf("the %s of %s",
                                  step_is_contents(step) ? "contents" : "attributes",
                                  step_quote(now.path).text);
        remarks_add(remarks, NULL, g_strdup_printf("%s, until an fsync of %s", noun, target),
                    step->path, *step->target ? step->target : timeline_path(timeline, step, end));
    }
    return remarks;
}

void unsynced_report(const struct timeline *timeline, struct report *report, bool must_be_empty)
{
    g_autoptr(GPtrArray) remarks = unsynced_list(timeline);
    for (unsigned i = remarks->len; i--;)
        if (report_ignores(report, remarks->pdata[i]))
            g_ptr_array_remove_index(remarks, i);

    GString *text = report->closing;
    if (remarks->len && must_be_empty) {
        struct finding *const finding = report_add(report, NULL, "unsynced", remarks);
        finding->summary = g_strdup("the command ends before its changes are durable");
        text = finding->text;
    }
    if (remarks->len)
        g_string_append(text, "A crash after the command can still lose:\n");
    report_list(text, report->members, "unsynced", remarks, report->all ? UINT_MAX : LISTED_LINES);
}
