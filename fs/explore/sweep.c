/*
 * Each run starts with a rollback to a snapshot of the setup's tree. The recording stays on, and
 * that rollback empties it, so its timeline is always that of the last run.
 */
#include "fs/explore/sweep.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "fs/control/client_tree.h"
#include "fs/explore/damage.h"
#include "fs/explore/sample.h"
#include "fs/job/json.h"
#include "fs/job/message.h"
#include "fs/job/process.h"
#include "fs/job/progress.h"

#define SNAPSHOT "faulttest"

/* The number of an operation that no run reaches, so that a rule only counts. */
#define NO_FAULT INT64_MAX

struct run {
    int status; /* -ETIMEDOUT if it hung */
    GBytes *printed, *said;
    struct fault_rule rule; /* as the run left it */
    struct timeline timeline;
    GHashTable *tree; /* a manifest */
};

struct sweeper {
    struct trial *trial;
    const struct sweep *plan;
    struct baseline baseline;
    struct run run;
    uint64_t operations, tried, missed, flaky;
    struct progress_line progress;
};

/* Why a run has failed. */
struct verdict {
    const char *cause; /* NULL if it has not */
    const char *words; /* complete "the command ..." */
    GPtrArray *remarks;
};

static void run_clear(struct run *run)
{
    g_clear_pointer(&run->printed, g_bytes_unref);
    g_clear_pointer(&run->said, g_bytes_unref);
    g_clear_pointer(&run->tree, g_hash_table_unref);
    timeline_clear(&run->timeline);
}

static int ask_snapshot(struct trial *trial, enum packet_type type, const char *doing)
{
    return process_pending_end()
               ? -EINTR
               : control_snapshot(trial->control, (struct control_request){type, .doing = doing},
                                  SNAPSHOT, trial->error);
}

static int read_tree(struct sweeper *sweeper)
{
    struct run *const run = &sweeper->run;
    struct trial *const trial = sweeper->trial;
    const int rc = timeline_fetch(&run->timeline, trial->control, trial->error);
    if (rc < 0)
        return rc;
    g_autoptr(GHashTable) changed = g_hash_table_new(g_int64_hash, g_int64_equal);
    for (struct step *step = run->timeline.steps; step < timeline_end(&run->timeline); step++)
        g_hash_table_add(changed, &step->event.subject.ino);
    return manifest_read(trial->directory, sweeper->baseline.before, changed, &run->tree,
                         trial->error);
}

/* Runs the command from the setup's tree, and fails its operation with that number, from 1. */
static int run_once(struct sweeper *sweeper, uint64_t number)
{
    struct trial *const trial = sweeper->trial;
    struct run *const run = &sweeper->run;
    const struct fault_call add = {FAULT_STEP_ADD,
                                   {.ops = sweeper->plan->ops,
                                    .error = sweeper->plan->error,
                                    .after = number - 1,
                                    .times = 1,
                                    .chance = 1}};
    int rc = ask_snapshot(trial, COMMAND_ROLLBACK, "roll back to")
                 ?: control_fault(trial->control, &add, NULL, trial->error);
    if (rc < 0)
        return rc;
    run->status = trial_run(trial, trial->command, &run->printed, &run->said);
    if (run->status < 0 && run->status != -ETIMEDOUT)
        return run->status;
    g_autoptr(GString) rules = g_string_new("");
    if ((rc = trial_take_rules(trial, rules)) < 0)
        return rc;
    if (rules->len < sizeof run->rule)
        return error_set(trial->error, -ECANCELED, "the command has cleared the fault rules");
    memcpy(&run->rule, rules->str, sizeof run->rule);
    return read_tree(sweeper);
}

static int run_clean(struct sweeper *sweeper)
{
    struct trial *const trial = sweeper->trial;
    const int rc = run_once(sweeper, NO_FAULT);
    if (rc < 0 || !sweeper->run.status)
        return rc;
    progress_end(&sweeper->progress);
    trial_show(sweeper->run.said);
    const struct quoted name = error_quote(trial->command[0]);
    if (sweeper->run.status == -ETIMEDOUT)
        return error_set(trial->error, -ECANCELED,
                         "%s takes more than %u second%s without any fault; raise --timeout",
                         name.text, trial->timeout, plural(trial->timeout));
    return error_set(trial->error, -ECANCELED, "%s fails with status %d without any fault",
                     name.text, sweeper->run.status);
}

/* Statuses 128 and 129 are git's for its own errors, and a reader that gives up sends SIGPIPE. */
static bool is_death(int status)
{
    const int signal = status - STATUS_SIGNALLED;
    return signal > SIGHUP && signal <= SIGSYS && signal != SIGPIPE;
}

/* Runs the command with the fault, and judges what it leaves. */
static int try_fault(struct sweeper *sweeper, uint64_t number, struct verdict *verdict)
{
    const struct run *const run = &sweeper->run;
    GPtrArray *const remarks = verdict->remarks;
    g_ptr_array_set_size(remarks, 0);
    verdict->cause = NULL;
    int rc = run_once(sweeper, number);
    if (rc < 0 || !run->rule.fired)
        return rc;

    damage_find_losses(&sweeper->baseline, run->tree, &run->timeline, remarks);
    const bool destroyed = remarks->len;
    if (!destroyed && !run->status)
        damage_find_differences(&sweeper->baseline, run->tree, remarks);
    if (run->status == -ETIMEDOUT)
        *verdict = (struct verdict){"hang", "hangs", remarks};
    else if (is_death(run->status))
        *verdict = (struct verdict){"signal", "dies of a signal", remarks};
    else if (destroyed)
        *verdict = (struct verdict){"destroyed", "destroys earlier data", remarks};
    else if (remarks->len)
        *verdict =
            (struct verdict){"swallowed", "exits 0 with other files than a clean run's", remarks};
    else if (sweeper->trial->check &&
             (rc = trial_check(sweeper->trial, run->printed, UINT64_MAX)) > 0)
        *verdict = (struct verdict){"check", "leaves a tree that fails the check", remarks};
    return MIN(rc, 0);
}

static void fill_finding(const struct sweeper *sweeper, struct finding *finding, uint64_t number,
                         const struct verdict *verdict, bool has_damage)
{
    const struct run *const run = &sweeper->run;
    const struct trial *const trial = sweeper->trial;
    const struct trace_header *const header = &run->timeline.header;
    const char *const code = strerrorname_np((int)sweeper->plan->error);
    const char *const op = fault_op_name(header->refusal.op % FAULT_OPS);
    g_autofree char *what =
        g_strdup_printf("%s %s %s", op, header->refusal.op == FAULT_RENAME ? "to" : "of",
                        step_quote(run->timeline.refused_path).text);
    finding->summary = g_strdup_printf("after %s from the %s (operation %" PRIu64 " of %" PRIu64
                                       "), the command %s",
                                       code, what, number, sweeper->operations, verdict->words);
    finding_add_outcome(finding, "command", run->status, trial->timeout, run->said);
    if (!strcmp(verdict->cause, "check"))
        finding_add_outcome(finding, "check", trial->status, trial->timeout, trial->said);

    g_autofree char *author = author_name(&header->refusal.author);
    g_autofree char *divider =
        g_strdup_printf("%s%s%s fails with %s", author, *author ? ": " : "", what, code);
    finding_add_steps(finding, &run->timeline, NULL, 0,
                      timeline_find(&run->timeline, header->refusal.at), divider);
    g_autofree char *state = g_strdup_printf("%" PRIu64, number);
    finding_add_rerun(finding, state);
    json_append_text(json_append_key(finding->json, "op"), op);
    json_append_text(json_append_key(finding->json, "op_path"), run->timeline.refused_path);
    if (has_damage) {
        g_string_append(finding->text, "Afterwards:\n");
        report_list(finding->text, finding->json, "damage", verdict->remarks, LISTED_LINES);
    }
}

static int fail_one(struct sweeper *sweeper, uint64_t number)
{
    g_autoptr(GPtrArray) remarks = remarks_new();
    struct verdict verdict = {.remarks = remarks};
    struct report *const report = &sweeper->trial->report;
    progress_show(&sweeper->progress, "Failing operation %" PRIu64 " of %" PRIu64, number,
                  sweeper->operations);
    int rc = try_fault(sweeper, number, &verdict);
    sweeper->tried++;
    sweeper->missed += !sweeper->run.rule.fired;
    if (rc < 0 || !verdict.cause)
        return rc;

    /*
     * A fault is blamed only if it does harm again. A clean run in between shows what varies by
     * itself, such as a file with the time of day in it.
     */
    const unsigned known = g_hash_table_size(sweeper->baseline.unsteady);
    if (remarks->len && !(rc = run_clean(sweeper)))
        baseline_add(&sweeper->baseline, sweeper->run.tree);
    if (rc < 0 || (rc = try_fault(sweeper, number, &verdict)) < 0)
        return rc;
    if (!verdict.cause) {
        sweeper->flaky += g_hash_table_size(sweeper->baseline.unsteady) == known;
        return 0;
    }

    const bool has_damage = remarks->len;
    if (!has_damage)
        remarks_add(remarks, "", NULL, sweeper->run.timeline.refused_path, "");
    struct finding *const finding = report_add(report, verdict.cause, verdict.cause, remarks);
    if (finding)
        fill_finding(sweeper, finding, number, &verdict, has_damage);
    return 0;
}

/* Runs the setup, and then the command without a fault. */
static int prepare(struct sweeper *sweeper)
{
    struct trial *const trial = sweeper->trial;
    struct baseline *const baseline = &sweeper->baseline;
    int rc = trial_set_up(trial);
    keeper_end(&trial->setup_keeper);
    g_autoptr(GString) rules = g_string_new("");
    if (rc < 0 || (rc = trial_take_rules(trial, rules)) < 0)
        return rc;
    if (rules->len)
        return error_set(trial->error, -EINVAL,
                         "faulttest sets the fault rules, so --setup may not");
    rc = ask_snapshot(trial, COMMAND_SNAPSHOT, "take")
             ?: manifest_read(trial->directory, NULL, NULL, &baseline->before, trial->error)
             ?: trial_record(trial) ?: run_clean(sweeper);
    if (rc < 0)
        return rc;

    const struct run *const run = &sweeper->run;
    if (!(sweeper->operations = run->rule.matched))
        return error_set(trial->error, -ECANCELED,
                         "%s made none of those operations on the mount, so there is nothing to "
                         "test; make it work under $RCUFS_DIR, or give --over DIR for the "
                         "directory where it works",
                         error_quote(trial->command[0]).text);
    if (sweeper->plan->only > sweeper->operations)
        return error_set(trial->error, -EINVAL,
                         "--state names operation %" PRIu64 ", but the command makes %" PRIu64,
                         sweeper->plan->only, sweeper->operations);
    baseline->after = g_hash_table_ref(run->tree);
    baseline_begin(baseline, &run->timeline);
    if (!trial->check)
        return 0;
    if ((rc = trial_check(trial, run->printed, UINT64_MAX)))
        return rc < 0 ? rc : trial_refuse_check(trial, "the tree of a run without a fault");
    rc = ask_snapshot(trial, COMMAND_ROLLBACK, "roll back to")
             ?: trial_check(trial, run->printed, 0);
    return rc > 0 ? trial_refuse_check(trial, "the setup's own tree, before the command") : rc;
}

static void warn_of_unsteady(const struct sweeper *sweeper)
{
    g_autoptr(GList) paths =
        g_list_sort(g_hash_table_get_keys(sweeper->baseline.unsteady), (GCompareFunc)g_strcmp0);
    if (paths)
        report_warn(
            &sweeper->trial->report,
            "runs without a fault differ from each other in %s%s, so only --check can judge "
            "those contents",
            error_quote(paths->data).text, paths->next ? " and other paths" : "");
}

static int sum_up(const struct sweeper *sweeper)
{
    struct report *const report = &sweeper->trial->report;
    const uint64_t failed = sweeper->tried - sweeper->missed;
    if (!failed)
        return error_set(sweeper->trial->error, -ECANCELED,
                         "no fault fired: the command made fewer operations after its first run");
    report_number(report, "operations", sweeper->operations);
    report_number(report, "states", failed);
    warn_of_unsteady(sweeper);
    if (sweeper->missed)
        report_warn(report, "%" PRIu64 " fault%s never fired, since the command's runs differ",
                    sweeper->missed, plural(sweeper->missed));
    if (sweeper->flaky)
        report_warn(report, "%" PRIu64 " fault%s did harm once, and not when tried again",
                    sweeper->flaky, plural(sweeper->flaky));
    g_string_printf(report->passed, "%s at %" PRIu64 " of %" PRIu64 " operation%s, one at a time",
                    strerrorname_np((int)sweeper->plan->error), failed, sweeper->operations,
                    plural(sweeper->operations));
    if (!sweeper->plan->only && sweeper->tried < sweeper->operations && report_goes_on(report))
        g_string_append_printf(report->closing,
                               "This was a sample. Raise --states (now %" PRIu64 ") to try more.\n",
                               sweeper->trial->states);
    return 0;
}

static int fail_each(struct sweeper *sweeper)
{
    const uint64_t only = sweeper->plan->only;
    const uint64_t total = only ? 1 : sweeper->operations;
    const uint64_t count = MIN(total, sweeper->trial->states);
    g_autofree uint64_t *numbers = g_new(uint64_t, total);
    for (uint64_t i = 0; i < total; i++)
        numbers[i] = only ?: i + 1;
    sample_choose(numbers, total, count, &(uint64_t){0});
    int rc = 0;
    for (uint64_t i = 0; i < count && !rc && report_goes_on(&sweeper->trial->report); i++)
        if ((rc = fail_one(sweeper, numbers[i])) && process_pending_end()) {
            progress_end(&sweeper->progress);
            message_print("interrupted while failing operation %" PRIu64 " of %" PRIu64, numbers[i],
                          sweeper->operations);
        }
    return rc;
}

int sweep_test(struct trial *trial, void *plan)
{
    struct sweeper sweeper = {.trial = trial, .plan = plan};
    (void)progress_begin(&sweeper.progress, NULL);
    int rc = prepare(&sweeper) ?: fail_each(&sweeper);
    progress_end(&sweeper.progress);
    rc = rc ?: sum_up(&sweeper);
    baseline_clear(&sweeper.baseline);
    run_clear(&sweeper.run);
    return rc;
}
