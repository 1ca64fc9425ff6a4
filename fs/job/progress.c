#include "fs/job/progress.h"

#include <glib.h>
#include <stdio.h>
#include <unistd.h>

#include "fs/job/process.h"
#include "fs/options/quantity.h"

enum {
    QUIET_MICROSECONDS = 300000,
    WIDTH = 64, /* every line is padded to it, so that no escape sequence is needed */
};

void progress_show(struct progress_line *line, const char *format, ...)
{
    if (g_get_monotonic_time() - line->start < QUIET_MICROSECONDS || !isatty(STDERR_FILENO))
        return;
    char text[2 * WIDTH];
    va_list values;
    va_start(values, format);
    (void)vsnprintf(text, sizeof text, format, values);
    va_end(values);
    (void)fprintf(stderr, "\r%-*s", WIDTH, text);
    line->shown = true;
}

static bool report(void *context, uint64_t done, uint64_t total)
{
    struct progress_line *const line = context;
    if (total)
        progress_show(line, "%s %s of %s (%.0f%%)", line->verb, quantity_format(done).text,
                      quantity_format(total).text,
                      100.0 * (double)MIN(done, total) / (double)total);
    else
        progress_show(line, "%s %s", line->verb, quantity_format(done).text);
    return !line->cancellable || !process_pending_end();
}

const struct meter *progress_begin(struct progress_line *line, const char *verb)
{
    *line = (struct progress_line){
        .meter = {report, line},
        .verb = verb,
        .start = g_get_monotonic_time(),
    };
    return &line->meter;
}

void progress_end(struct progress_line *line)
{
    if (line->shown)
        (void)fprintf(stderr, "\r%*s\r", WIDTH, "");
    line->shown = false;
}
