#include "fs/explore/report.h"

#include <errno.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <stdio.h>

#include "base/text.h"
#include "fs/job/json.h"
#include "fs/job/message.h"

enum {
    QUOTED_BYTES = 16384,
    MARKS_SHOWN = 6,
    STEPS_BEFORE = 3,
};

static void free_remark(void *pointer)
{
    struct remark *const remark = pointer;
    g_free(remark->text);
    g_free(remark->paths[0]);
    g_free(remark->paths[1]);
    g_free(remark);
}

GPtrArray *remarks_new(void)
{
    return g_ptr_array_new_with_free_func(free_remark);
}

void remarks_add(GPtrArray *remarks, const char *cause, char *text, const char *path,
                 const char *later)
{
    struct remark *const remark = g_new(struct remark, 1);
    *remark = (struct remark){cause, NULL, {g_strdup(path), g_strdup(*later ? later : path)}};
    remark->text = text;
    g_ptr_array_add(remarks, remark);
}

static void free_finding(void *pointer)
{
    struct finding *const finding = pointer;
    g_free(finding->summary);
    g_string_free(finding->text, true);
    g_string_free(finding->json, true);
    g_ptr_array_unref(finding->remarks);
    g_free(finding);
}

void report_begin(struct report *report)
{
    report->findings = g_ptr_array_new_with_free_func(free_finding);
    report->by_key = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    report->warnings = g_string_new("[");
    report->passed = g_string_new("");
    report->closing = g_string_new("");
    report->members = g_string_new("");
}

void report_warn(struct report *report, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    g_autofree char *text = g_strdup_vprintf(format, values);
    va_end(values);
    message_warn(text);
    json_append_comma(report->warnings);
    json_append_text(report->warnings, text);
}

void report_number(struct report *report, const char *key, uint64_t number)
{
    g_string_append_printf(json_append_key(report->members, key), "%" PRIu64, number);
}

bool report_ignores(const struct report *report, const struct remark *remark)
{
    for (const char *const *glob = report->ignore; *glob; glob++)
        if (!fnmatch(*glob, remark->paths[0], 0) || !fnmatch(*glob, remark->paths[1], 0))
            return true;
    return false;
}

/* Numbered files, such as a log's segments, share a key. So do a write's bytes and its size. */
static char *make_key(const char *kind, bool ignored, const GPtrArray *remarks)
{
    g_autoptr(GHashTable) parts = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    for (unsigned i = 0; i < remarks->len; i++) {
        const struct remark *const remark = remarks->pdata[i];
        GString *const part = g_string_new(remark->cause);
        for (const char *at = remark->paths[1]; *at; at++)
            if (!g_ascii_isdigit(*at))
                g_string_append_c(part, *at);
        g_hash_table_add(parts, g_string_free(part, false));
    }
    g_autoptr(GList) sorted = g_list_sort(g_hash_table_get_keys(parts), (GCompareFunc)g_strcmp0);
    GString *const key = g_string_new(kind);
    g_string_append_c(key, ignored ? '-' : '+');
    for (const GList *at = sorted; at; at = at->next)
        g_string_append_printf(key, "//%s", (const char *)at->data);
    return g_string_free(key, false);
}

struct finding *report_add(struct report *report, const char *kind, const char *cause,
                           GPtrArray *remarks)
{
    bool ignored = remarks->len;
    for (unsigned i = 0; i < remarks->len; i++)
        ignored &= report_ignores(report, remarks->pdata[i]);
    g_autofree char *key = kind ? make_key(kind, ignored, remarks) : NULL;
    struct finding *finding = key ? g_hash_table_lookup(report->by_key, key) : NULL;
    if (finding) {
        finding->count++;
        return NULL;
    }
    finding = g_new(struct finding, 1);
    *finding = (struct finding){
        cause, NULL, g_string_new(""), g_string_new(""), g_ptr_array_ref(remarks), 1, ignored};
    g_ptr_array_add(report->findings, finding);
    if (key)
        g_hash_table_insert(report->by_key, g_steal_pointer(&key), finding);
    report->failures += !ignored;
    return finding;
}

void report_quote(GString *text, GBytes *said, unsigned lines)
{
    size_t length;
    const char *const bytes = g_bytes_get_data(said, &length);
    if (!length)
        return;
    length -= bytes[length - 1] == '\n';
    size_t start = length;
    while (start && length - start < QUOTED_BYTES && (bytes[start - 1] != '\n' || --lines))
        start--;
    g_autoptr(GString) tail = g_string_new_len(bytes + start, (gssize)(length - start));

    g_string_append(text, start ? "    ...\n    " : "    ");
    for (const char *at = tail->str; at < tail->str + tail->len;) {
        const size_t width = *at == '\t' ? 1 : *at ? text_printable(at) : 0;
        if (width)
            g_string_append_len(text, at, (gssize)width);
        else if (*at == '\n')
            g_string_append(text, "\n    ");
        else
            g_string_append_printf(text, "\\x%02x", (unsigned char)*at);
        at += MAX(width, 1);
    }
    g_string_append_c(text, '\n');
}

void report_list(GString *text, GString *json, const char *key, const GPtrArray *remarks,
                 unsigned most)
{
    g_string_append_c(json_append_key(json, key), '[');
    for (unsigned i = 0; i < remarks->len; i++) {
        const struct remark *const remark = remarks->pdata[i];
        if (i < most)
            g_string_append_printf(text, "    %s\n", remark->text);
        json_append_comma(json);
        g_string_append_c(json, '{');
        json_append_text(json_append_key(json, "path"), remark->paths[1]);
        json_append_text(json_append_key(json, "text"), remark->text);
        g_string_append_c(json, '}');
    }
    g_string_append_c(json, ']');
    if (remarks->len > most)
        g_string_append_printf(text, "    and %u more\n", remarks->len - most);
}

void finding_add_outcome(struct finding *finding, const char *name, int status, unsigned timeout,
                         GBytes *said)
{
    size_t length;
    const char *const bytes = g_bytes_get_data(said, &length);
    GString *const json = json_append_key(finding->json, name);
    if (status == -ETIMEDOUT) {
        g_string_append_printf(finding->text, "The %s was still running after %u second%s", name,
                               timeout, plural(timeout));
        g_string_append(json, "{\"status\": null");
    } else {
        g_string_append_printf(finding->text, "The %s exited with status %d", name, status);
        g_string_append_printf(json, "{\"status\": %d", status);
    }
    g_string_append(finding->text, length ? ":\n" : ".\n");
    report_quote(finding->text, said, QUOTED_LINES);
    const size_t kept = MIN(length, QUOTED_BYTES);
    json_append_bytes(json_append_key(json, "output"), kept ? bytes + length - kept : "", kept);
    g_string_append_c(json, '}');
}

void finding_add_rerun(struct finding *finding, const char *state)
{
    g_string_append_printf(finding->text, "To try this one alone, add: --state %s\n", state);
    json_append_text(json_append_key(finding->json, "state"), state);
}

static bool is_shown(const struct step *step)
{
    return step->event.kind != EVENT_TIMES && step->event.kind < EVENT_BEFORE_RENAME;
}

/* Picks up to count operations from step on, in that direction. */
static void pick(GHashTable *picked, const struct timeline *timeline, const struct step *step,
                 int direction, unsigned count)
{
    for (ptrdiff_t i = step - timeline->steps - (direction < 0);
         count && i >= 0 && i < (ptrdiff_t)timeline->count; i += direction)
        if (is_shown(&timeline->steps[i])) {
            g_hash_table_add(picked, &timeline->steps[i]);
            count--;
        }
}

static void add_step(struct finding *finding, const struct step *step, const char *mark, bool after)
{
    g_autofree char *noun = step_noun(step);
    g_autofree char *author = author_name(&step->event.author);
    g_autofree char *name = g_strndup(step->event.author.name, sizeof step->event.author.name);
    const char *const words = noun + strlen("the ");
    g_string_append_printf(finding->text, "    %-8s  %s%s%s\n", mark ?: "", author,
                           *author ? ": " : "", words);
    GString *const json = finding->json;
    json_append_comma(json);
    g_string_append_printf(json, "{\"pid\": %" PRIu32, step->event.author.pid);
    json_append_text(json_append_key(json, "process"), name);
    json_append_text(json_append_key(json, "text"), words);
    json_append_text(json_append_key(json, "mark"), mark);
    g_string_append(json_append_key(json, "after"), after ? "true}" : "false}");
}

void finding_add_steps(struct finding *finding, const struct timeline *timeline,
                       const struct mark *marks, size_t count, const struct step *at,
                       const char *divider)
{
    g_autoptr(GHashTable) picked = g_hash_table_new(NULL, NULL);
    for (size_t i = 0; i < MIN(count, MARKS_SHOWN); i++) {
        pick(picked, timeline, marks[i].step, -1, 1);
        pick(picked, timeline, marks[i].step, 1, 2);
    }
    pick(picked, timeline, at, -1, STEPS_BEFORE);
    pick(picked, timeline, at, 1, 1);

    g_string_append(finding->text, "The operations around it:\n");
    g_string_append_c(json_append_key(finding->json, "operations"), '[');
    const struct step *previous = NULL; /* the last that was shown */
    bool gap = false;
    unsigned left = g_hash_table_size(picked);
    const struct step *step = at;
    GHashTableIter each;
    g_hash_table_iter_init(&each, picked);
    for (void *key; g_hash_table_iter_next(&each, &key, NULL);)
        step = MIN(step, (const struct step *)key);
    for (size_t next = 0; step <= at || left; step++) {
        const bool shown = g_hash_table_contains(picked, step);
        const bool divides = step == at && divider;
        if ((shown || divides) && previous && gap)
            g_string_append(finding->text, "              ...\n");
        else if ((shown || divides) && previous && step->event.output > previous->event.output)
            g_string_append(finding->text, "              (the command prints)\n");
        if (divides)
            g_string_append_printf(finding->text, "    -- %s --\n", divider);
        while (next < count && marks[next].step < step)
            next++;
        if (shown)
            add_step(finding, step,
                     next < count && marks[next].step == step ? marks[next].word : NULL,
                     step >= at);
        left -= shown;
        gap = !shown && !divides && (gap || is_shown(step));
        previous = shown || divides ? step : previous;
    }
    g_string_append_c(finding->json, ']');
}

static void print_text(const struct report *report, int status)
{
    unsigned shown = 0;
    for (unsigned i = 0; i < report->findings->len; i++) {
        const struct finding *const finding = report->findings->pdata[i];
        if (finding->ignored || (shown == LISTED_LINES && !report->all))
            continue;
        printf("%sFAILED: %s\n%s", shown++ ? "\n" : "", finding->summary, finding->text->str);
        if (finding->count > 1)
            printf("%" PRIu64 " failures in all have this cause.\n", finding->count);
    }
    if (shown < report->failures)
        printf("\nAdd --all to see the other %u.\n", report->failures - shown);
    if (!status)
        printf("passed: %s\n", report->passed->str);
    const unsigned ignored = report->findings->len - report->failures;
    if (ignored)
        printf("--ignore has set %u finding%s aside.\n", ignored, plural(ignored));
    (void)fputs(report->closing->str, stdout);
}

static void append_finding(GString *json, const struct finding *finding)
{
    json_append_comma(json);
    g_string_append_c(json, '{');
    json_append_text(json_append_key(json, "cause"), finding->cause);
    json_append_text(json_append_key(json, "summary"), finding->summary);
    g_string_append_printf(json, ", \"count\": %" PRIu64 ", \"ignored\": %s, \"paths\": [",
                           finding->count, finding->ignored ? "true" : "false");
    g_autoptr(GHashTable) seen = g_hash_table_new(g_str_hash, g_str_equal);
    for (unsigned i = 0; i < finding->remarks->len; i++) {
        char *const path = ((struct remark *)finding->remarks->pdata[i])->paths[1];
        if (*path && g_hash_table_add(seen, path)) {
            json_append_comma(json);
            json_append_text(json, path);
        }
    }
    g_string_append_printf(json, "]%s}", finding->json->str);
}

static void print_json(const struct report *report, int status, const char *problem)
{
    g_autoptr(GString) json = g_string_new("");
    g_string_printf(json, "{\"status\": %d", status);
    json_append_text(json_append_key(json, "error"), problem);
    g_string_append_printf(json, "%s, \"warnings\": %s], \"findings\": [", report->members->str,
                           report->warnings->str);
    for (unsigned i = 0; i < report->findings->len; i++)
        append_finding(json, report->findings->pdata[i]);
    printf("%s]}\n", json->str);
}

void report_end(struct report *report, int status, const char *problem)
{
    if (report->json)
        print_json(report, status, problem);
    else
        print_text(report, status);
    (void)fflush(stdout);
    g_hash_table_unref(report->by_key);
    g_ptr_array_unref(report->findings);
    g_string_free(report->warnings, true);
    g_string_free(report->passed, true);
    g_string_free(report->closing, true);
    g_string_free(report->members, true);
}
