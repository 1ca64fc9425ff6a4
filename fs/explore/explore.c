#include "fs/explore/explore.h"

#include <errno.h>
#include <inttypes.h>

#include "fs/explore/blame.h"
#include "fs/explore/sample.h"
#include "fs/job/json.h"
#include "fs/job/message.h"
#include "fs/job/process.h"
#include "fs/job/progress.h"

enum {
    EARLIER_CHECKS = 200,
    SHRINK_CHECKS = 100,
    SHRINK_HANGS = 3,      /* each of them takes the whole timeout */
    BUILDS_PER_CHECK = 20, /* bounds the time that goes on states which turn out to be repeats */
};

struct explorer {
    const struct exploration *plan;
    struct trial *trial;
    GPtrArray *points; /* their steps */
    uint64_t *tries;   /* for each point, how many of its states have been built */
    uint64_t built, checked, reached, flaky;
    bool rotates; /* the budget may not last, so neighbouring points start with different seeds */
    struct progress_line progress;

    /* The state in hand. */
    uint64_t point, seed; /* point counts from 0, or is REPLAY_START; seed is 0 for none */
    struct replay_state state;
};

static int ask(struct explorer *explorer, struct crash_call call)
{
    const struct trial *const trial = explorer->trial;
    return process_pending_end()
               ? -EINTR
               : control_crash(trial->control, call, &explorer->state, trial->error);
}

static int publish(struct explorer *explorer, bool again)
{
    return ask(explorer,
               (struct crash_call){CRASH_STEP_VISIT, .seeded = explorer->seed != 0, .again = again,
                                   .seed = explorer->seed, .number = explorer->point});
}

static int publish_smallest(struct explorer *explorer)
{
    return ask(explorer,
               (struct crash_call){CRASH_STEP_SHRINK, .last = true, .number = VERDICT_FAILED});
}

/* Returns 0 if it passes, 1 if it fails, or an error. */
static int check(struct explorer *explorer)
{
    return trial_check(explorer->trial, explorer->plan->output, explorer->state.output);
}

/* Such as "at the end of the command (point 2 of 2, seed 1)". For g_free(). */
static char *word_state(const struct explorer *explorer)
{
    const struct replay_summary *const summary = &explorer->plan->summary;
    if (explorer->point == REPLAY_START)
        return g_strdup("before the command (the setup's own tree)");
    g_autofree char *where =
        blame_point(explorer->plan->timeline, explorer->points->pdata[explorer->point]);
    g_autofree char *seed = g_strdup_printf(", seed %" PRIu64, explorer->seed);
    return g_strdup_printf("%s (point %" PRIu64 " of %" PRIu64 "%s)", where,
                           summary->dropped + explorer->point + 1,
                           summary->dropped + summary->points, explorer->seed ? seed : "");
}

/* Checks the published state, and once more if it fails. Returns as check() does. */
static int check_twice(struct explorer *explorer)
{
    explorer->checked++;
    int rc = check(explorer);
    if (rc <= 0 || (rc = publish(explorer, true) ?: check(explorer)))
        return rc;
    if (!explorer->flaky++) {
        g_autofree char *state = word_state(explorer);
        progress_end(&explorer->progress);
        report_warn(
            &explorer->trial->report,
            "the check is flaky: it failed and then passed on the same tree, from a crash %s",
            state);
        trial_show(explorer->trial->said);
    }
    return 0;
}

/* Returns 1 if it had to stop short, 0, or an error. */
static int shrink(struct explorer *explorer)
{
    int rc = 1;
    for (unsigned checks = 0, hangs = 0; rc >= 0; checks++) {
        progress_show(&explorer->progress,
                      "A check has failed. Looking for the fewest lost changes");
        hangs += checks && rc && explorer->trial->status == -ETIMEDOUT;
        const bool last = checks == SHRINK_CHECKS || hangs == SHRINK_HANGS;
        rc = ask(explorer, (struct crash_call){CRASH_STEP_SHRINK, .last = last,
                                               .number = rc ? VERDICT_FAILED : VERDICT_PASSED});
        if (!rc && explorer->state.outcome == REPLAY_SMALLEST)
            return last;
        if (!rc)
            rc = check(explorer);
    }
    return rc;
}

/*
 * Leaves in losses the fewest lost changes with which the check still fails. Returns 1 if there may
 * be fewer, 0, or an error.
 */
static int narrow(struct explorer *explorer, GString *losses)
{
    struct trial *const trial = explorer->trial;
    const struct crash_call describe = {.step = CRASH_STEP_DESCRIBE};
    const int cut_short = shrink(explorer);
    /* A check that failed by chance on the way has led to a state that passes. */
    int rc = cut_short < 0 ? cut_short : trial->status == -ETIMEDOUT ? 1 : check(explorer);
    const bool narrowed = rc > 0;
    if (!rc)
        rc = publish(explorer, true) ?: publish_smallest(explorer);
    if (rc < 0 || (rc = control_crash(trial->control, describe, losses, trial->error)) < 0)
        return rc;
    return cut_short || !narrowed;
}

/* Returns 1 if a like state fails under crash=journal, 0, or an error. */
static int fails_in_order(struct explorer *explorer)
{
    int rc = explorer->plan->timeline->header.ordered != 0;
    for (unsigned longest = 0; longest < 2 && !rc; longest++)
        rc = ask(explorer, (struct crash_call){CRASH_STEP_ORDER, .number = longest})
                 ?: check(explorer);
    return rc;
}

static int fill_finding(struct explorer *explorer, struct finding *finding,
                        const struct blame *blame, bool cut_short)
{
    const struct exploration *const plan = explorer->plan;
    const struct trial *const trial = explorer->trial;
    g_autofree char *state = word_state(explorer);
    finding->summary = g_strconcat("a crash ", state, NULL);
    g_autoptr(GBytes) printed = g_bytes_new_from_bytes(
        plan->output, 0, MIN(explorer->state.output, g_bytes_get_size(plan->output)));
    if (g_bytes_get_size(printed))
        g_string_append(finding->text, "The command had printed:\n");
    report_quote(finding->text, printed, 3);
    finding_add_outcome(finding, "check", trial->status, trial->timeout, trial->said);
    finding_add_steps(finding, plan->timeline, (const struct mark *)blame->marks->data,
                      blame->marks->len, explorer->points->pdata[explorer->point],
                      "the power fails");
    g_autofree char *name = g_strdup_printf(
        "%" PRIu64 ":%" PRIu64, plan->summary.dropped + explorer->point + 1, explorer->seed);
    finding_add_rerun(finding, name);

    const int in_order = blame->marks->len ? fails_in_order(explorer) : 1;
    if (in_order >= 0 && !plan->timeline->header.ordered)
        g_string_append(finding->text,
                        in_order ? "It also happens under crash=journal, which is like ext4.\n"
                                 : "It does not happen here under crash=journal, which keeps "
                                   "names in order like ext4.\n");
    g_string_append(json_append_key(finding->json, "journal"), in_order < 0 ? "null"
                                                               : in_order   ? "true"
                                                                            : "false");

    g_autoptr(GPtrArray) none = remarks_new();
    g_string_append(finding->text,
                    !blame->marks->len ? "It fails even if no change is lost, as it would if the "
                                         "command were killed there.\n"
                    : cut_short
                        ? "It fails if the crash loses the following, and maybe with less:\n"
                        : "It fails if the crash loses:\n");
    report_list(finding->text, finding->json, "losses", blame->marks->len ? blame->remarks : none,
                LISTED_LINES);
    return MIN(in_order, 0);
}

static int report_failure(struct explorer *explorer)
{
    const struct exploration *const plan = explorer->plan;
    struct trial *const trial = explorer->trial;
    g_autoptr(GString) losses = g_string_new("");
    const int cut_short = narrow(explorer, losses);
    if (cut_short < 0)
        return cut_short;

    struct blame blame;
    const struct step *const point = explorer->points->pdata[explorer->point];
    blame_find(&blame, plan->timeline, point, losses);
    if (!blame.marks->len) {
        /* The failure is filed under the last change that the command had made. */
        const struct step *last = point;
        while (last > plan->timeline->steps && !step_is_change(last))
            last--;
        remarks_add(blame.remarks, blame.cause, NULL, last->path, last->target);
    }
    struct finding *const finding = report_add(
        &trial->report, trial->status == -ETIMEDOUT ? "hang" : "exit", blame.cause, blame.remarks);
    int rc = finding ? fill_finding(explorer, finding, &blame, cut_short) : 0;
    blame_clear(&blame);
    if (rc || !finding || finding->ignored || trial->report.failures != 1 || !plan->save)
        return rc;
    progress_end(&explorer->progress);
    if (!(rc = publish_smallest(explorer) ?: trial_save(trial, plan->save, false)))
        g_string_append_printf(trial->report.closing, "%s tree is saved in %s.\n",
                               trial->report.all ? "The first finding's" : "That",
                               error_quote(plan->save).text);
    return rc;
}

/* Returns 1 for a failure that has yet to be reported, 0, or an error. */
static int visit(struct explorer *explorer, uint64_t point, uint64_t seed, bool again)
{
    explorer->point = point;
    explorer->seed = seed;
    explorer->built++;
    explorer->reached += !explorer->tries[point]++;
    int rc = publish(explorer, again);
    if (!rc && explorer->state.outcome == REPLAY_PUBLISHED)
        rc = check_twice(explorer);
    const int status = explorer->trial->status;
    if (rc > 0 && explorer->plan->timeline->header.dropped &&
        (status == STATUS_NOT_FOUND || status == STATUS_CANNOT_EXECUTE))
        return trial_refuse_check(explorer->trial, "a crashed tree");
    /* Only the lost changes tell whether a failure is ignored, or like an earlier one. */
    if (rc > 0 && (explorer->trial->report.all || *explorer->trial->report.ignore))
        rc = report_failure(explorer);
    progress_show(&explorer->progress,
                  "Checked %" PRIu64 " state%s, at %" PRIu64 " of %" PRIu64 " crash points",
                  explorer->checked, plural(explorer->checked), explorer->reached,
                  explorer->plan->summary.points);
    return rc;
}

/* The setup's tree may be gone if the recording has dropped anything. */
static int check_setup(struct explorer *explorer)
{
    if (explorer->plan->timeline->header.dropped)
        return 0;
    explorer->point = REPLAY_START;
    const int rc = publish(explorer, true) ?: check_twice(explorer);
    return rc > 0 ? trial_refuse_check(explorer->trial, "the setup's own tree, before the command")
                  : rc;
}

/* The check of the setup's tree is not counted against the budget. */
static uint64_t budget_left(const struct explorer *explorer)
{
    const uint64_t states = explorer->trial->states;
    const uint64_t used = explorer->checked - !explorer->plan->timeline->header.dropped;
    return explorer->built < states * BUILDS_PER_CHECK && report_goes_on(&explorer->trial->report)
               ? states - used
               : 0;
}

/*
 * A point's first state loses all that is unsynced, which shows an early acknowledgement. If not
 * even those fit in the budget, every other point starts with a seed, so that writes get torn too.
 */
static uint64_t seed_for(const struct explorer *explorer, uint64_t point, uint64_t round)
{
    const struct exploration *const plan = explorer->plan;
    if (plan->seeds && round < 2 && point % 2 && plan->summary.points > explorer->trial->states)
        round = !round;
    return round && explorer->rotates ? 1 + (round - 1 + point / 2) % plan->seeds : round;
}

/* Tries one more state at each point. Repeats cost nothing, which leaves budget for more points. */
static int visit_round(struct explorer *explorer, uint64_t round, uint64_t *random)
{
    const uint64_t points = explorer->plan->summary.points;
    g_autofree uint64_t *order = g_new(uint64_t, points);
    for (uint64_t point = 0; point < points; point++)
        order[point] = point;
    int rc = 0;
    for (uint64_t done = 0; done < points && !rc && budget_left(explorer);) {
        const uint64_t end = done + MIN(budget_left(explorer), points - done);
        sample_choose(order + done, points - done, end - done, random);
        for (; done < end && !rc && budget_left(explorer); done++)
            rc = visit(explorer, order[done], seed_for(explorer, order[done], round), false);
    }
    return rc;
}

/*
 * Context: the state in hand has failed. Later failures often follow from an earlier one that needs
 * a seed, so this tries the rest of the earlier points' states, and reports the first that fails.
 */
static int report_earliest(struct explorer *explorer)
{
    const struct exploration *const plan = explorer->plan;
    const uint64_t failed = explorer->point;
    const uint64_t seed = explorer->seed;
    const uint64_t most = explorer->checked + EARLIER_CHECKS;
    int rc = 0;
    for (uint64_t point = 0; point < failed && !plan->only.point; point++)
        while (!rc && explorer->tries[point] <= plan->seeds && explorer->checked < most &&
               budget_left(explorer))
            rc = visit(explorer, point, seed_for(explorer, point, explorer->tries[point]), false);
    if (rc < 0)
        report_warn(&explorer->trial->report,
                    "a check had failed; --state %" PRIu64 ":%" PRIu64 " shows it",
                    plan->summary.dropped + failed + 1, seed);
    if (!rc) {
        explorer->point = failed;
        explorer->seed = seed;
    }
    return rc < 0 ? rc : publish(explorer, true) ?: report_failure(explorer);
}

static int visit_all(struct explorer *explorer)
{
    const struct exploration *const plan = explorer->plan;
    const struct state_name only = plan->only;
    if (only.point)
        return visit(explorer, only.point - 1 - plan->summary.dropped, only.seed, true);
    explorer->rotates = plan->summary.points * (plan->seeds + 1) > explorer->trial->states;
    uint64_t random = 0;
    int rc = 0;
    for (uint64_t round = 0; round <= plan->seeds && !rc && budget_left(explorer); round++)
        rc = visit_round(explorer, round, &random);
    return rc;
}

static void sum_up(const struct explorer *explorer)
{
    const struct exploration *const plan = explorer->plan;
    struct report *const report = &explorer->trial->report;
    const uint64_t points = plan->summary.dropped + plan->summary.points;
    uint64_t exhausted = 0;
    for (uint64_t point = 0; point < plan->summary.points; point++)
        exhausted += explorer->tries[point] > plan->seeds;
    report_number(report, "states", explorer->checked);
    report_number(report, "points", points);
    report_number(report, "points_checked", explorer->reached);
    report_number(report, "points_with_every_seed", exhausted);
    if (explorer->flaky > 1)
        report_warn(report, "the check was flaky on %" PRIu64 " trees in all", explorer->flaky);
    if (plan->only.point) {
        g_autofree char *state = word_state(explorer);
        g_string_printf(report->passed, "a crash %s", state);
        return;
    }

    g_string_printf(report->passed,
                    "%" PRIu64 " distinct state%s, from %" PRIu64 " crash point%s and %" PRIu64
                    " seed%s",
                    explorer->checked, plural(explorer->checked), points, plural(points),
                    plan->seeds, plural(plan->seeds));
    if (exhausted < plan->summary.points && report_goes_on(report))
        g_string_append_printf(report->closing,
                               "This was a sample: %" PRIu64
                               " of the points were checked, and %" PRIu64
                               " had every seed. Raise --states (now %" PRIu64 ") to check more.\n",
                               explorer->reached, exhausted, explorer->trial->states);
    if (plan->summary.dropped && report_goes_on(report))
        g_string_append_printf(
            report->closing,
            "The first %" PRIu64 " of the points were not checked: the recording "
            "outgrew its room, the mount filled up, or a rollback or remove came "
            "after them.\n",
            plan->summary.dropped);
}

int explore(const struct exploration *plan)
{
    const struct replay_summary *const summary = &plan->summary;
    struct trial *const trial = plan->trial;
    if (plan->only.point && plan->only.point - 1 - summary->dropped >= summary->points)
        return error_set(
            trial->error, -EINVAL,
            "--state names point %" PRIu64 ", but this run has points %" PRIu64 " to %" PRIu64,
            plan->only.point, summary->dropped + 1, summary->dropped + summary->points);
    g_autoptr(GPtrArray) points = g_ptr_array_new();
    for (struct step *step = plan->timeline->steps; step < timeline_end(plan->timeline); step++)
        if (step_is_point(step))
            g_ptr_array_add(points, step);
    if (points->len != summary->points)
        return error_system(trial->error, -EPROTO, "cannot list the crash points");

    g_autofree uint64_t *tries = g_new0(uint64_t, summary->points);
    struct explorer explorer = {plan, trial, points, tries, .point = REPLAY_START};
    (void)progress_begin(&explorer.progress, NULL);
    int rc = check_setup(&explorer) ?: visit_all(&explorer);
    if (rc > 0)
        rc = report_earliest(&explorer);
    progress_end(&explorer.progress);
    if (!rc)
        sum_up(&explorer);
    if (process_pending_end()) {
        g_autofree char *state = word_state(&explorer);
        message_print("interrupted while checking a crash %s", state);
    }
    return rc;
}
