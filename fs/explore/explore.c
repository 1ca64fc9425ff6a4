#include "fs/explore/explore.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/random.h"
#include "base/text.h"
#include "fs/job/keeper.h"
#include "fs/job/message.h"
#include "fs/job/process.h"
#include "fs/job/progress.h"
#include "fs/job/scratch.h"

enum {
    SHRINK_CHECKS = 100,
    BUILDS_PER_CHECK = 20, /* bounds the time that goes on states which turn out to be repeats */
    QUOTED_LINES = 40,
    QUOTED_BYTES = 16384,
};

struct explorer {
    const struct exploration *plan;
    struct error *error;
    struct replay_summary summary;
    int nothing, output; /* the check's standard input, and RCUFS_OUTPUT */
    uint64_t visited, built, checked;
    struct progress_line progress;

    /* Of the last check that failed. */
    uint64_t point, seed; /* seed is 0 for none */
    int status;
    GBytes *said;
};

GBytes *explore_read(int fd)
{
    struct stat attributes;
    if (fstat(fd, &attributes) < 0)
        return NULL;
    const size_t size = (size_t)attributes.st_size;
    g_autofree char *bytes = g_try_malloc(size + 1);
    size_t done = 0;
    for (ssize_t count = 1; bytes && count && done < size; done += (size_t)count)
        if ((count = pread(fd, bytes + done, size - done, (off_t)done)) < 0)
            return NULL;
    return bytes ? g_bytes_new_take(g_steal_pointer(&bytes), done) : NULL;
}

static void quote_lines(FILE *stream, const char *bytes, size_t length, unsigned lines)
{
    length -= length && bytes[length - 1] == '\n';
    size_t start = length;
    while (start && length - start < QUOTED_BYTES && (bytes[start - 1] != '\n' || --lines))
        start--;
    g_autoptr(GString) text = g_string_new_len(bytes + start, (gssize)(length - start));

    (void)fputs(start ? "    ...\n    " : "    ", stream);
    for (const char *at = text->str; at < text->str + text->len;) {
        const size_t width = *at == '\t' ? 1 : *at ? text_printable(at) : 0;
        if (width)
            (void)fwrite(at, 1, width, stream);
        else if (*at == '\n')
            (void)fputs("\n    ", stream);
        else
            (void)fprintf(stream, "\\x%02x", (unsigned char)*at);
        at += MAX(width, 1);
    }
    (void)fputc('\n', stream);
}

void explore_quote(FILE *stream, GBytes *text)
{
    if (g_bytes_get_size(text))
        quote_lines(stream, g_bytes_get_data(text, NULL), g_bytes_get_size(text), QUOTED_LINES);
}

static const char *plural(uint64_t count)
{
    return count == 1 ? "" : "s";
}

static int write_output(const struct explorer *explorer, uint64_t wanted)
{
    size_t size;
    const char *const bytes = g_bytes_get_data(explorer->plan->output, &size);
    size = MIN(size, wanted);
    ssize_t count = 0;
    for (size_t done = 0; done < size && count >= 0; done += (size_t)count)
        count = pwrite(explorer->output, bytes + done, size - done, (off_t)done);
    if (count < 0 || ftruncate(explorer->output, (off_t)size) < 0)
        return error_system(explorer->error, -errno, "cannot write the file for RCUFS_OUTPUT");
    return 0;
}

/* Returns 0 if it passes, 1 if it fails, or an error. */
static int check(struct explorer *explorer, const struct replay_state *state)
{
    int rc = write_output(explorer, state->output);
    if (rc < 0)
        return rc;
    const int said = memfd_create("check", MFD_CLOEXEC);
    if (said < 0)
        return error_system(explorer->error, -errno, "cannot run the check");
    (void)fcntl(said, F_SETFL, O_APPEND);

    const char *const argv[] = {"/bin/sh", "-c", explorer->plan->check, NULL};
    const struct child_plan plan = {(char *const *)argv, explorer->plan->mask,
                                    .streams = {explorer->nothing, said, said}};
    struct keeper keeper;
    rc = keeper_run(&keeper, &plan, explorer->error);
    keeper_end(&keeper);
    if (rc > 0) {
        explorer->status = rc;
        g_clear_pointer(&explorer->said, g_bytes_unref);
        explorer->said = explore_read(said) ?: g_bytes_new(NULL, 0);
    }
    close(said);
    return MIN(rc, 1);
}

static bool has_budget(const struct explorer *explorer)
{
    return explorer->checked < explorer->plan->states &&
           explorer->built < explorer->plan->states * BUILDS_PER_CHECK;
}

/* Returns as check() does. Counts the point as visited only if the budget lasts for every seed. */
static int visit(struct explorer *explorer, uint64_t point)
{
    explorer->point = point;
    for (explorer->seed = 0; explorer->seed <= explorer->plan->seeds; explorer->seed++) {
        if (!has_budget(explorer))
            return 0;
        struct replay_state state;
        const struct crash_call call = {CRASH_STEP_VISIT, .seeded = explorer->seed != 0,
                                        .seed = explorer->seed, .number = point};
        int rc = process_pending_end()
                     ? -EINTR
                     : control_crash(explorer->plan->control, call, &state, explorer->error);
        explorer->built++;
        if (!rc && state.outcome == REPLAY_PUBLISHED) {
            explorer->checked++;
            rc = check(explorer, &state);
        }
        if (rc)
            return rc;

        progress_show(&explorer->progress,
                      "Checked %" PRIu64 " state%s, at %" PRIu64 " of %" PRIu64 " crash points",
                      explorer->checked, plural(explorer->checked), explorer->visited + 1,
                      explorer->summary.points);
    }
    explorer->visited++;
    return 0;
}

/*
 * Each pass takes as many points as the budget is sure to last for, one from each stretch of those
 * that are left: a fixed stride would keep meeting the same step of a loop. Repeated states cost
 * nothing, which leaves budget for another pass. The first pass has the end of the run.
 */
static int visit_points(struct explorer *explorer)
{
    const uint64_t points = explorer->summary.points;
    uint64_t *const left = g_new(uint64_t, points);
    for (uint64_t point = 0; point < points; point++)
        left[point] = point;

    uint64_t random = 0;
    int rc = 0;
    for (uint64_t count = points; count && !rc && has_budget(explorer);) {
        const uint64_t affordable =
            (explorer->plan->states - explorer->checked) / (explorer->plan->seeds + 1);
        const uint64_t stretches = CLAMP(affordable, 1, count);
        uint64_t kept = 0;
        for (uint64_t stretch = 0; stretch < stretches && !rc; stretch++) {
            const uint64_t first = count * stretch / stretches;
            const uint64_t end = count * (stretch + 1) / stretches;
            const uint64_t chosen =
                end == points ? end - 1 : first + random_below(&random, end - first);
            rc = visit(explorer, left[chosen]);
            for (uint64_t i = first; i < end; i++)
                if (i != chosen)
                    left[kept++] = left[i];
        }
        count = kept;
    }
    g_free(left);
    return rc;
}

/* Returns whether it had to stop short, or an error. */
static int shrink(struct explorer *explorer, struct replay_state *state)
{
    int rc = 1;
    for (unsigned checks = 0; rc >= 0; checks++) {
        progress_show(&explorer->progress,
                      "A check has failed. Looking for the fewest lost changes");
        const struct crash_call call = {CRASH_STEP_SHRINK, .last = checks == SHRINK_CHECKS,
                                        .number = rc ? VERDICT_FAILED : VERDICT_PASSED};
        rc = control_crash(explorer->plan->control, call, state, explorer->error);
        if (!rc && state->outcome == REPLAY_SMALLEST)
            return checks == SHRINK_CHECKS;
        if (!rc)
            rc = check(explorer, state);
    }
    return rc;
}

static int report_failure(struct explorer *explorer)
{
    struct replay_state state;
    g_autoptr(GString) description = g_string_new("");
    const struct crash_call describe = {.step = CRASH_STEP_DESCRIBE};
    const int cut_short = shrink(explorer, &state);
    const int rc = cut_short < 0 ? cut_short
                                 : control_crash(explorer->plan->control, describe, description,
                                                 explorer->error);
    progress_end(&explorer->progress);
    if (rc < 0)
        return rc;

    g_auto(GStrv) lines = g_strsplit(g_strchomp(description->str), "\n", 0);
    const uint64_t dropped = explorer->summary.dropped;
    printf("FAILED: a crash %s (point %" PRIu64 " of %" PRIu64, lines[0],
           dropped + explorer->point + 1, dropped + explorer->summary.points);
    if (explorer->seed)
        printf(", seed %" PRIu64, explorer->seed);
    puts(")");

    const uint64_t written = MIN(state.output, g_bytes_get_size(explorer->plan->output));
    if (written) {
        puts("The command had printed:");
        quote_lines(stdout, g_bytes_get_data(explorer->plan->output, NULL), written, 3);
    }
    printf("The check exited with status %d%s\n", explorer->status,
           g_bytes_get_size(explorer->said) ? ":" : ".");
    explore_quote(stdout, explorer->said);

    if (!lines[1])
        puts("It fails even if no change is lost, as it would if the command were killed there.");
    else if (cut_short)
        printf("It fails if the crash loses the following; %d checks could narrow it no further:\n",
               SHRINK_CHECKS);
    else
        puts("It fails if the crash loses:");
    for (char **line = lines + 1; *line; line++)
        printf("    %s\n", *line);
    return 1;
}

static void report_success(const struct explorer *explorer)
{
    const struct replay_summary *const summary = &explorer->summary;
    const uint64_t points = summary->dropped + summary->points;
    printf("passed: %" PRIu64 " distinct state%s, from %" PRIu64 " crash point%s and %" PRIu64
           " seed%s\n",
           explorer->checked, plural(explorer->checked), points, plural(points),
           explorer->plan->seeds, plural(explorer->plan->seeds));
    if (explorer->checked == 1 && points == 1 && explorer->plan->seeds)
        message_print("warning: the command left nothing for a crash to lose; does it write under "
                      "$RCUFS_DIR?");
    if (explorer->visited < summary->points)
        printf("This was a sample: %" PRIu64 " of the points had every seed. Raise %s (now "
               "%" PRIu64 ") to check more.\n",
               explorer->visited, explorer->plan->states_name, explorer->plan->states);
    if (summary->dropped)
        printf("The first %" PRIu64 " of the points were not checked: the recording outgrew its "
               "room, the mount filled up, or a rollback or remove came after them.\n",
               summary->dropped);
}

static int run_checks(struct explorer *explorer)
{
    const struct crash_call begin = {.step = CRASH_STEP_BEGIN};
    int rc = control_crash(explorer->plan->control, begin, &explorer->summary, explorer->error);
    if (!rc)
        rc = visit_points(explorer);
    if (rc > 0)
        rc = report_failure(explorer);
    progress_end(&explorer->progress);
    if (!rc)
        report_success(explorer);
    return rc;
}

int explore(const struct exploration *plan, struct error *error)
{
    struct explorer explorer = {.plan = plan, .error = error};
    (void)progress_begin(&explorer.progress, NULL);
    struct scratch scratch;
    int rc = scratch_begin(&scratch, error);
    if (rc < 0)
        return rc;
    g_autofree char *path = g_build_filename(scratch.path, "output", NULL);
    /* As readable as a shell's redirection would make it, for a check that changes its user. */
    (void)chmod(scratch.path, 0711);
    explorer.output = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
    if (explorer.output < 0) {
        rc =
            error_system(error, -errno, "cannot make a file in %s", error_quote(scratch.path).text);
        scratch_end(&scratch);
        return rc;
    }

    explorer.nothing = open("/dev/null", O_RDONLY | O_CLOEXEC);
    rc = explorer.nothing < 0 || setenv("RCUFS_OUTPUT", path, 1) < 0
             ? error_system(error, -errno, "cannot run the check")
             : run_checks(&explorer);
    if (explorer.nothing >= 0)
        close(explorer.nothing);
    close(explorer.output);
    scratch_end(&scratch);
    g_clear_pointer(&explorer.said, g_bytes_unref);
    return rc;
}
