/*
 * An fsync protects a change only from what comes after it. So the advice for a lost change depends
 * on what has survived since: if nothing has, a crash just before any added fsync would leave the
 * same tree, and the program's recovery has to cope with it.
 */
#include "fs/explore/blame.h"

#include <inttypes.h>
#include <string.h>

struct blaming {
    const struct timeline *timeline;
    const struct step *point;
    GHashTable *gone; /* a step -> how many of its records are wholly lost */
};

/* The losses of one kind in one file, or the loss of one other change. */
struct line {
    const struct step *step; /* the oldest */
    struct event_loss loss;
    bool resize;
};

/* The operation that a crash at the point comes before: for a rename, not the point itself. */
static const struct step *find_next(const struct timeline *timeline, const struct step *point)
{
    const struct step *next = point;
    while (point->event.kind == EVENT_BEFORE_RENAME && next + 1 < timeline_end(timeline) &&
           !step_is_names(next))
        next++;
    return next;
}

char *blame_point(const struct timeline *timeline, const struct step *point)
{
    g_autofree char *noun = step_noun(find_next(timeline, point));
    return g_strconcat(point->event.kind == EVENT_END ? "at " : "before ", noun, NULL);
}

static bool is_gone(const struct blaming *blaming, const struct step *step)
{
    return GPOINTER_TO_SIZE(g_hash_table_lookup(blaming->gone, step)) >
           step->event.last - step->event.number;
}

static void word_change(GString *text, const struct line *line, const char *later)
{
    const struct step *const step = line->step;
    const struct event_loss *const loss = &line->loss;
    if (!step_is_contents(step)) {
        g_autofree char *noun = step_noun(step);
        g_string_append(text, noun);
        return;
    }
    g_autofree char *path =
        strcmp(step->path, later) != 0
            ? g_strdup_printf("%s (later %s)", step_quote(step->path).text, step_quote(later).text)
            : g_strdup(step_quote(later).text);
    if (line->resize && !loss->old_size)
        g_string_append_printf(text, "the growth of %s to %" PRIu64 " bytes, which leaves it empty",
                               path, loss->size);
    else if (line->resize)
        g_string_append_printf(text,
                               "the change in the size of %s from %" PRIu64 " to %" PRIu64 " bytes",
                               path, loss->old_size, loss->size);
    else
        g_string_append_printf(text, "%" PRIu64 " byte%s %s %s, from offset %" PRIu64, loss->bytes,
                               plural(loss->bytes),
                               step->event.kind == EVENT_WRITE ? "written to" : "zeroed in", path,
                               loss->offset);
}

/*
 * The first surviving change after the line's that is not to the same file's contents, or NULL.
 * Sets *overtaken if a later change to those contents survives.
 */
static const struct step *find_survivor(const struct blaming *blaming, const struct line *line,
                                        bool *overtaken)
{
    const struct step *const lost = line->step;
    *overtaken =
        line->loss.number < lost->event.last && !is_gone(blaming, lost) && line->loss.whole;
    for (const struct step *step = lost + 1; step < blaming->point; step++) {
        if (!step_is_change(step) || is_gone(blaming, step))
            continue;
        if (!step_is_contents(lost) || step_is_names(step) ||
            step->event.subject.ino != lost->event.subject.ino)
            return step;
        *overtaken |= step_is_contents(step);
    }
    return NULL;
}

/* Returns the cause. */
static const char *word_advice(GString *text, const struct blaming *blaming,
                               const struct line *line)
{
    const struct step *const step = line->step;
    const struct step *const point = blaming->point;
    if (line->loss.failed) {
        g_string_append(
            text, "; a failed fsync dropped them, and only writing them again would have helped");
        return "failed-fsync";
    }
    bool overtaken;
    const struct step *const survivor = find_survivor(blaming, line, &overtaken);
    const bool printed = point->event.output > step->event.output;
    const bool due = step->event.durable_at == point->event.number + 1;
    g_autofree char *target = step_sync_target(step);
    if (!survivor && !printed && overtaken) {
        g_string_append(text, "; later writes to the file reached the disk first, and only an "
                              "fsync between them keeps their order");
        return "reordered-writes";
    }
    if (!survivor && !printed) {
        g_string_append_printf(text, "; %s, so no fsync can help: recovery has to cope with it",
                               step_is_contents(step) ? "this is a torn write"
                                                      : "nothing that came later survives");
        if (step_is_contents(step))
            g_string_append(text, ", or the program can write a new file, sync it and rename it");
        return step_is_contents(step) ? "torn-write" : "unfinished";
    }
    if (due) {
        g_autofree char *call = step_noun(point);
        g_autofree char *noun = survivor ? step_noun(survivor) : g_strdup("the output");
        g_string_append_printf(text, "; %s comes too late, after %s", call, noun);
    } else if (blaming->timeline->header.ordered && !step_is_contents(step)) {
        g_string_append_printf(
            text, "; an fsync of %s, or of a file changed later, would have kept it", target);
    } else {
        g_string_append_printf(text, "; an fsync of %s would have kept it", target);
    }
    return "missing-fsync";
}

static void add_line(GArray *lines, const struct step *step, const struct event_loss *loss,
                     bool resize)
{
    for (unsigned i = 0; i < lines->len && step_is_contents(step); i++) {
        struct line *const line = &g_array_index(lines, struct line, i);
        if (step_is_contents(line->step) &&
            line->step->event.subject.ino == step->event.subject.ino && line->resize == resize &&
            (resize || line->step->event.kind == step->event.kind) &&
            line->loss.failed == loss->failed) {
            line->loss.bytes += loss->bytes;
            line->loss.offset = MIN(line->loss.offset, loss->offset);
            return;
        }
    }
    g_array_append_vals(lines, &(struct line){step, *loss, resize}, 1);
}

void blame_find(struct blame *blame, const struct timeline *timeline, const struct step *point,
                const GString *losses)
{
    *blame =
        (struct blame){"no-loss", remarks_new(), g_array_new(false, false, sizeof(struct mark))};
    g_autoptr(GHashTable) gone = g_hash_table_new(NULL, NULL);
    g_autoptr(GArray) lines = g_array_new(false, false, sizeof(struct line));
    const struct blaming blaming = {timeline, point, gone};
    const struct step *previous = point;
    for (size_t i = 0; i < losses->len / sizeof(struct event_loss); i++) {
        const struct event_loss *const loss = (const struct event_loss *)losses->str + i;
        const struct step *const step = timeline_find(timeline, loss->number);
        if (step >= point)
            break;
        const size_t count = GPOINTER_TO_SIZE(g_hash_table_lookup(gone, step)) + loss->whole;
        g_hash_table_insert(gone, (void *)step, GSIZE_TO_POINTER(count));
        if (loss->body)
            add_line(lines, step, loss, false);
        if (loss->resize)
            add_line(lines, step, loss, true);
        if (step != previous)
            g_array_append_vals(blame->marks, &(struct mark){previous = step, "lost"}, 1);
        /* Without its size, nothing shows of a write that appends. */
        const bool hidden = loss->resize && step->event.start >= loss->old_size;
        g_array_index(blame->marks, struct mark, blame->marks->len - 1).word =
            hidden || is_gone(&blaming, step) ? "lost" : "torn";
    }

    for (unsigned i = 0; i < lines->len; i++) {
        const struct line *const line = &g_array_index(lines, struct line, i);
        GString *const text = g_string_new("");
        word_change(text, line, timeline_path(timeline, line->step, point));
        const char *const cause = word_advice(text, &blaming, line);
        remarks_add(blame->remarks, cause, g_string_free(text, false), line->step->path,
                    *line->step->target
                        ? line->step->target
                        : timeline_path(timeline, line->step, timeline_end(timeline)));
        blame->cause = i ? blame->cause : cause;
    }
}

void blame_clear(struct blame *blame)
{
    g_clear_pointer(&blame->remarks, g_ptr_array_unref);
    g_clear_pointer(&blame->marks, g_array_unref);
}
