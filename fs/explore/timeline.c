#include "fs/explore/timeline.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "fs/control/crash_client.h"

static bool decode(struct timeline *timeline)
{
    const char *at = timeline->bytes->str;
    const char *const end = at + timeline->bytes->len;
    if (timeline->bytes->len < sizeof timeline->header)
        return false;
    memcpy(&timeline->header, at, sizeof timeline->header);
    at += sizeof timeline->header;

    if (timeline->header.events > timeline->bytes->len / sizeof(struct event))
        return false;
    timeline->steps = g_new0(struct step, timeline->header.events + 1);
    /* The daemon sends the newest first. */
    for (size_t i = timeline->header.events; i--;) {
        struct step step;
        if (at >= end || (size_t)(end - at) < sizeof step.event + 2)
            return false;
        memcpy(&step.event, at, sizeof step.event);
        step.path = at + sizeof step.event;
        step.target = strchr(step.path, '\0') + 1;
        if (step.target >= end || step.event.kind > EVENT_END)
            return false;
        at = strchr(step.target, '\0') + 1;
        timeline->steps[i] = step;
    }
    timeline->refused_path = at;
    timeline->count = timeline->header.events;
    return at < end;
}

static void add_naming(struct timeline *timeline, uint64_t *ino, struct step *step)
{
    GPtrArray *steps = g_hash_table_lookup(timeline->namings, ino);
    if (!steps)
        g_hash_table_insert(timeline->namings, ino, steps = g_ptr_array_new());
    g_ptr_array_add(steps, step);
}

int timeline_fetch(struct timeline *timeline, struct control *control, struct error *error)
{
    timeline_clear(timeline);
    timeline->bytes = g_string_new("");
    timeline->namings =
        g_hash_table_new_full(g_int64_hash, g_int64_equal, NULL, (GDestroyNotify)g_ptr_array_unref);
    const struct crash_call call = {.step = CRASH_STEP_TRACE};
    const int rc = control_crash(control, call, timeline->bytes, error);
    if (rc < 0)
        return rc;
    if (!decode(timeline))
        return error_system(error, -EPROTO, "cannot list the changes");
    for (struct step *step = timeline->steps; step < timeline_end(timeline); step++) {
        if (step_is_names(step) && step->event.kind != EVENT_REMOVE)
            add_naming(timeline, &step->event.subject.ino, step);
        if (step->event.kind == EVENT_EXCHANGE)
            add_naming(timeline, &step->event.victim.ino, step);
    }
    return 0;
}

void timeline_clear(struct timeline *timeline)
{
    g_clear_pointer(&timeline->namings, g_hash_table_unref);
    g_free(timeline->steps);
    if (timeline->bytes)
        g_string_free(timeline->bytes, true);
    *timeline = (struct timeline){0};
}

const struct step *timeline_find(const struct timeline *timeline, uint64_t number)
{
    size_t low = 0;
    for (size_t high = timeline->count; low < high;) {
        const size_t middle = low + (high - low) / 2;
        if (timeline->steps[middle].event.last < number)
            low = middle + 1;
        else
            high = middle;
    }
    return timeline->steps + low;
}

const struct step *timeline_naming(const struct timeline *timeline, uint64_t ino,
                                   const struct step *until)
{
    const GPtrArray *const steps = g_hash_table_lookup(timeline->namings, &ino);
    for (unsigned i = steps ? steps->len : 0; i--;)
        if ((const struct step *)steps->pdata[i] < until)
            return steps->pdata[i];
    return NULL;
}

const char *timeline_path(const struct timeline *timeline, const struct step *step,
                          const struct step *until)
{
    const uint64_t ino = step->event.subject.ino;
    const struct step *const naming = timeline_naming(timeline, ino, until);
    if (!naming || naming < step)
        return step->path;
    return *naming->target && naming->event.subject.ino == ino ? naming->target : naming->path;
}

struct quoted step_quote(const char *path)
{
    return *path ? error_quote(path) : (struct quoted){"a file without a name"};
}

char *step_noun(const struct step *step)
{
    const struct event *const event = &step->event;
    const struct quoted path = step_quote(step->path);
    const uint64_t length = event->end - event->start;
    switch (event->kind) {
    case EVENT_WRITE:
    case EVENT_ERASE:
        return g_strdup_printf("the %s of %" PRIu64 " byte%s %s %s at offset %" PRIu64,
                               event->kind == EVENT_WRITE ? "write" : "zeroing", length,
                               plural(length), event->kind == EVENT_WRITE ? "to" : "in", path.text,
                               event->start);
    case EVENT_RESIZE:
        return g_strdup_printf("the %s of %s to %" PRIu64 " byte%s",
                               event->size < event->old_size ? "truncation" : "growth", path.text,
                               event->size, plural(event->size));
    case EVENT_ATTRIBUTES:
        return g_strdup_printf("the mode, owner or times set on %s", path.text);
    case EVENT_XATTRS:
        return g_strdup_printf("the xattrs of %s", path.text);
    case EVENT_TIMES:
        return g_strdup_printf("the times of %s", path.text);
    case EVENT_CREATE:
        return g_strdup_printf("the creation of %s", path.text);
    case EVENT_LINK:
        return g_strdup_printf("the link %s", path.text);
    case EVENT_REMOVE:
        return g_strdup_printf("the removal of %s", path.text);
    case EVENT_RENAME:
        return g_strdup_printf("the rename of %s to %s", path.text, step_quote(step->target).text);
    case EVENT_EXCHANGE:
        return g_strdup_printf("the exchange of %s and %s", path.text,
                               step_quote(step->target).text);
    case EVENT_SYNC:
        return g_strdup("the sync of the whole filesystem");
    case EVENT_FSYNC:
    case EVENT_FDATASYNC:
        return g_strdup_printf("the %s of %s%s", event->kind == EVENT_FSYNC ? "fsync" : "fdatasync",
                               S_ISDIR(event->subject.mode) ? "the directory " : "", path.text);
    default:
        return g_strdup("the end of the command");
    }
}

char *step_sync_target(const struct step *step)
{
    if (!step_is_names(step))
        return g_strconcat(S_ISDIR(step->event.subject.mode) ? "the directory " : "",
                           step_quote(step->path).text, NULL);
    g_autofree char *directory = g_path_get_dirname(*step->target ? step->target : step->path);
    return g_strconcat("the directory ", error_quote(directory).text, NULL);
}

char *author_name(const struct author *author)
{
    if (!author->pid)
        return g_strdup("");
    g_autofree char *name = g_strndup(author->name, sizeof author->name);
    const struct quoted quoted = error_quote(name);
    return g_strdup_printf("%.*s[%" PRIu32 "]", (int)strlen(quoted.text) - 2, quoted.text + 1,
                           author->pid);
}
