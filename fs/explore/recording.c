/*
 * The command's standard output is a file without a name on the mount itself. Its writes then reach
 * the daemon in order with the command's other requests, which a pipe's would not.
 */
#include "fs/explore/recording.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <unistd.h>

#include "fs/explore/hazards.h"
#include "fs/explore/manifest.h"
#include "fs/explore/unsynced.h"
#include "fs/job/message.h"
#include "fs/job/process.h"

static void warn_of_idle_rules(struct trial *trial, const GString *rules)
{
    const size_t count = rules->len / sizeof(struct fault_rule);
    for (size_t i = 0; i < count; i++) {
        const struct fault_rule *const rule = (const struct fault_rule *)rules->str + i;
        if (!rule->fired)
            report_warn(&trial->report,
                        "fault rule %zu of %zu never fired; %" PRIu64 " operation%s matched it",
                        i + 1, count, rule->matched, plural(rule->matched));
    }
}

/* Returns the command's status, or an error. Ctrl-C ends the command, and not the test. */
static int run_command(struct trial *trial, GBytes **output)
{
    const struct child_plan plan = {trial->command, trial->mask,
                                    .streams[STDOUT_FILENO] = trial->output,
                                    .watch = trial->watch.channel};
    struct keeper keeper = {0};
    int status = keeper_run(&keeper, &plan, trial->error);
    const bool interrupted = status == -EINTR && process_take(SIGINT, NULL);

    /* As after a real power cut, no process survives and no injected fault remains. */
    g_autoptr(GString) rules = g_string_new("");
    const int rc = trial_take_rules(trial, rules);
    keeper_end(&keeper);
    keeper_end(&trial->setup_keeper);
    const bool watched = watch_end(&trial->watch, trial->control);
    if (interrupted) {
        /* timeout(1) sends its signal twice: to this process, and to the whole job. */
        (void)process_take(SIGINT, NULL);
        message_print(
            "the command was interrupted; checking what it did, until the next interrupt");
        status = STATUS_SIGNALLED + SIGINT;
    }
    if (status < 0 || rc < 0)
        return status < 0 ? status : rc;
    if (!watched)
        return error_set(trial->error, -ECHILD, "the process that watches the command has died");
    warn_of_idle_rules(trial, rules);
    (void)posix_fadvise(trial->output, 0, 0, POSIX_FADV_DONTNEED);
    if (!(*output = trial_read(trial->output)))
        return error_system(trial->error, -errno, "cannot read the command's output");
    return status;
}

static bool has_change(const struct timeline *timeline)
{
    for (const struct step *step = timeline->steps; step < timeline_end(timeline); step++)
        if (step_is_change(step))
            return true;
    return timeline->header.dropped;
}

static void warn_of_late_output(struct trial *trial, const struct timeline *timeline)
{
    const struct step *const end = timeline_end(timeline) - 1;
    const struct step *last = NULL;
    for (const struct step *step = timeline->steps; step < end; step++)
        last = step_is_point(step) ? step : last;
    if (last && !last->event.output && end->event.output)
        report_warn(&trial->report,
                    "all of the command's output came after its last fsync or rename, so only the "
                    "last crash point has any in $RCUFS_OUTPUT; if the check reads that, make the "
                    "command flush its output");
}

/*
 * Clears the hazards of files that the command writes from scratch with the bytes that they had,
 * since running it again restores them. Context: the mount holds the tree that the command left.
 */
static int forgive_regenerated(struct trial *trial, GArray *hazards)
{
    g_autofree struct entry *last = g_new0(struct entry, hazards->len + 1);
    bool any = false;
    for (unsigned i = 0; i < hazards->len; i++) {
        const struct hazard *const hazard = &g_array_index(hazards, struct hazard, i);
        any |=
            hazard_may_regenerate(hazard) && entry_read(trial->directory, hazard->path, &last[i]);
    }
    struct replay_state state;
    const struct crash_call start = {CRASH_STEP_VISIT, .again = true, .number = REPLAY_START};
    const int rc = any ? control_crash(trial->control, start, &state, trial->error) : 0;
    for (unsigned i = 0; i < hazards->len && !rc; i++) {
        struct hazard *const hazard = &g_array_index(hazards, struct hazard, i);
        struct entry first;
        if (last[i].digest && entry_read(trial->directory, hazard->path, &first) &&
            entry_equals(&first, &last[i]))
            hazard->contents = NULL;
    }
    // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): the analyser does not know g_autofree
    return rc;
}

static int judge_without_check(struct trial *trial, const struct timeline *timeline)
{
    g_autoptr(GArray) hazards = hazards_find(timeline);
    const int rc = forgive_regenerated(trial, hazards);
    g_autoptr(GHashTable) paths = g_hash_table_new(g_str_hash, g_str_equal);
    g_autoptr(GHashTable) unsafe = g_hash_table_new(g_str_hash, g_str_equal);
    for (unsigned i = 0; i < hazards->len && !rc; i++) {
        const struct hazard *const hazard = &g_array_index(hazards, struct hazard, i);
        g_hash_table_add(paths, (void *)hazard->path);
        if (!hazard_is_safe(hazard) && g_hash_table_add(unsafe, (void *)hazard->path))
            hazard_report(hazard, timeline, &trial->report);
    }
    const unsigned count = g_hash_table_size(paths) - g_hash_table_size(unsafe);
    if (g_hash_table_size(paths))
        g_string_printf(trial->report.passed, "%u file%s replaced safely", count, plural(count));
    else
        g_string_assign(trial->report.passed,
                        "the command replaces no file; only --check can judge other changes");
    return rc;
}

static int judge(struct trial *trial, struct recording *recording, int status)
{
    AUTO(timeline_clear) struct timeline timeline = {0};
    struct exploration *const search = &recording->search;
    const struct crash_call begin = {.step = CRASH_STEP_BEGIN};
    int rc = control_crash(trial->control, begin, &search->summary, trial->error)
                 ?: timeline_fetch(&timeline, trial->control, trial->error);
    if (rc < 0)
        return rc;
    const struct quoted name = error_quote(trial->command[0]);
    if (!has_change(&timeline) && status)
        return error_set(trial->error, -ECANCELED,
                         "%s failed with status %d and changed nothing, so nothing was checked",
                         name.text, status);
    if (!has_change(&timeline))
        return error_set(
            trial->error, -ECANCELED,
            "%s changed nothing on the mount, so there is nothing to test; make it "
            "write under $RCUFS_DIR, or give --over DIR for the directory where it writes",
            name.text);
    if (timeline.header.dropped && (!trial->check || recording->durable))
        return error_set(
            trial->error, -ECANCELED,
            "only --check can judge a part of a run, and the start of this one is gone: "
            "the recording outgrew half of size=, or a rollback or remove came after it");

    search->trial = trial;
    search->timeline = &timeline;
    if (trial->check)
        warn_of_late_output(trial, &timeline);
    rc = trial->check ? explore(search) : judge_without_check(trial, &timeline);
    if (!rc && (!trial->check || recording->durable))
        unsynced_report(&timeline, &trial->report, recording->durable);
    return rc;
}

int recording_test(struct trial *trial, void *plan)
{
    struct recording *const recording = plan;
    int rc = recording->search.save ? trial_save(trial, recording->search.save, true) : 0;
    if (rc < 0)
        return rc;
    g_autoptr(GBytes) output = NULL;
    if (recording->unwatched)
        report_warn(&trial->report, "without seccomp, " WATCH_MISSED);
    const int status = watch_begin(&trial->watch, trial->control, !recording->unwatched, trial->error) ?: trial_set_up(trial) ?: trial_record(trial) ?: run_command(trial, &output);
    if (status < 0)
        return status;
    report_number(&trial->report, "command_status", (uint64_t)status);
    const bool failed = status && !recording->any_status;
    if (failed)
        trial_show(output);
    recording->search.output = output;
    rc = judge(trial, recording, status);
    if (rc < 0 || !failed)
        return rc;
    const struct quoted name = error_quote(trial->command[0]);
    if (trial->report.failures) {
        report_warn(&trial->report, "%s failed with status %d", name.text, status);
        return 0;
    }
    return error_set(
        trial->error, -ECANCELED,
        "%s failed with status %d, though what it did has passed; --any-status accepts "
        "that",
        name.text, status);
}
