/* rcufs fault */
#include "fs/cli/fault.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/subpath.h"
#include "fs/cli/command.h"
#include "fs/control/crash_client.h"
#include "fs/job/mounted.h"
#include "fs/mount/path.h"
#include "fs/options/nearest.h"

static const char *const effect_flags[FAULT_EFFECTS] = {
    [EFFECT_SHORT] = "short",
    [EFFECT_CORRUPT] = "corrupt",
    [EFFECT_CRASH] = "crash",
};

static char *name_ops(uint32_t ops, const char *separator)
{
    GString *const text = g_string_new("");
    for (unsigned op = 0; op < FAULT_OPS; op++)
        if (ops >> op & 1)
            g_string_append_printf(text, "%s%s", text->len ? separator : "", fault_op_name(op));
    return g_string_free(text, false);
}

int fault_parse_ops(const char *list, uint32_t *ops, struct error *error)
{
    g_auto(GStrv) words = g_strsplit(*list ? list : " ", ",", 0);
    for (char **word = words; *word; word++) {
        unsigned op = 0;
        g_strstrip(*word);
        while (op < FAULT_OPS && g_ascii_strcasecmp(*word, fault_op_name(op)) != 0)
            op++;
        if (op == FAULT_OPS) {
            g_autofree char *known = name_ops(UINT32_MAX, ", ");
            return error_set(error, -EINVAL, "unknown operation %s; --op takes %s",
                             error_quote(*word).text, known);
        }
        *ops |= 1U << op;
    }
    return 0;
}

int fault_parse_errno(const char *word, uint32_t *out, struct error *error)
{
    g_autofree char *name = g_ascii_strup(word, -1);
    *out = !strcmp(name, "EWOULDBLOCK") ? EAGAIN : !strcmp(name, "ENOTSUP") ? EOPNOTSUPP : 0;
    struct nearest nearest = {.typed = name};
    for (int number = 1; number <= FAULT_ERRNO_MAX && !*out; number++) {
        const char *const known = strerrorname_np(number);
        if (known && !strcmp(name, known))
            *out = (uint32_t)number;
        else if (known)
            nearest_offer(&nearest, known);
    }
    if (*out)
        return 0;
    if (nearest.distance == 1 && strlen(name) > 2)
        return error_set(error, -EINVAL, "unknown errno %s; did you mean %s?",
                         error_quote(word).text, nearest.best);
    return error_set(error, -EINVAL, "unknown errno %s; --errno takes a name such as EIO or ENOSPC",
                     error_quote(word).text);
}

static int parse_chance(const char *text, double *out, struct error *error)
{
    char *end;
    *out = g_ascii_strtod(text, &end);
    if (end != text && !strcmp(end, "%"))
        *out /= 100;
    else if (end == text || *end)
        *out = -1;
    if (*out >= 0 && *out <= 1)
        return 0;
    return error_set(error, -EINVAL, "--chance takes 0 to 1, or a percentage such as 5%%, not %s",
                     error_quote(text).text);
}

static int parse_rule(const struct arguments *arguments, struct fault_rule *rule,
                      struct error *error)
{
    const char *const code = flag_value(arguments, "errno");
    const char *const chance = flag_value(arguments, "chance");
    *rule = (struct fault_rule){
        .delay_ms = (uint32_t)flag_number(arguments, "delay", 0),
        .after = flag_number(arguments, "after", 0),
        .times =
            flag_number(arguments, "times", flag_given(arguments, "crash") ? 1 : FAULT_FOREVER),
        .chance = 1,
        .seed = flag_number(arguments, "seed", 0),
    };
    if (!flag_given(arguments, "op"))
        return error_set(error, -EINVAL, "--op is missing");
    int outcomes = !!code + flag_given(arguments, "delay");
    for (uint32_t effect = EFFECT_NONE + 1; effect < FAULT_EFFECTS; effect++) {
        if (flag_given(arguments, effect_flags[effect])) {
            rule->effect = effect;
            outcomes++;
        }
    }
    if (outcomes != 1)
        return error_set(error, -EINVAL,
                         "a rule takes one of --errno, --delay, --short, --corrupt and --crash");
    if (flag_given(arguments, "seed") && !chance && rule->effect != EFFECT_CORRUPT)
        return error_set(error, -EINVAL, "--seed needs --chance or --corrupt");

    int rc = fault_parse_ops(flag_value(arguments, "op"), &rule->ops, error);
    if (!rc && code)
        rc = fault_parse_errno(code, &rule->error, error);
    return rc || !chance ? rc : parse_chance(chance, &rule->chance, error);
}

/* Whether "db/a", with the mount point "db", probably means "a": the mount has no "db" inside. */
static bool repeats_mountpoint(const char *glob, const char *mountpoint, const char *resolved)
{
    g_autofree char *typed = g_canonicalize_filename(mountpoint, "/");
    const char *const rest = path_within(glob + (g_str_has_prefix(glob, "./") ? 2 : 0), typed + 1);
    g_autofree char *twin = g_build_filename(resolved, typed, NULL);
    return *mountpoint != '/' && typed[1] && rest && *rest && access(twin, F_OK) != 0;
}

/* Makes the glob relative to the mount's root: drops a leading mount point, slash or "./". */
static int set_glob(struct fault_rule *rule, const char *glob, const char *mountpoint,
                    struct error *error)
{
    char resolved[PATH_MAX];
    const int rc = mounted_resolve(mountpoint, resolved, error);
    if (rc < 0)
        return rc;
    if (!*glob)
        return error_set(error, -EINVAL, "the rule could never fire: its path is empty");
    if (repeats_mountpoint(glob, mountpoint, resolved))
        return error_set(error, -EINVAL,
                         "--path starts at the mount's root: leave the mount point out of %s, or "
                         "put a slash in front if the mount will have such a directory",
                         error_quote(glob).text);

    g_autofree char *typed = g_canonicalize_filename(mountpoint, NULL);
    const char *const inside = path_within(glob, resolved) ?: path_within(glob, typed);
    for (glob = inside ?: glob; *glob == '/' || g_str_has_prefix(glob, "./");)
        glob++;
    if (g_strlcpy(rule->glob, *glob ? glob : ".", sizeof rule->glob) >= sizeof rule->glob)
        return error_set(error, -EINVAL, "--path takes at most %zu bytes", sizeof rule->glob - 1);
    return 0;
}

static void print_rule(const struct fault_rule *rule)
{
    g_autofree char *ops = name_ops(rule->ops, ",");
    printf("--op %s", ops);
    if (*rule->glob)
        printf(" --path %s", error_quote(rule->glob).text);
    if (rule->error)
        printf(" --errno %s", strerrorname_np((int)rule->error) ?: "?");
    else if (rule->effect && rule->effect < FAULT_EFFECTS)
        printf(" --%s", effect_flags[rule->effect]);
    else
        printf(" --delay %" PRIu32, rule->delay_ms);
    if (rule->after)
        printf(" --after %" PRIu64, rule->after);
    if (rule->times != FAULT_FOREVER)
        printf(" --times %" PRIu64, rule->times);
    if (rule->chance < 1)
        printf(" --chance %g", rule->chance);
    if (rule->chance < 1 || rule->effect == EFFECT_CORRUPT)
        printf(" --seed %" PRIu64, rule->seed);
    printf(": fired %" PRIu64 " %s\n", rule->fired, rule->fired == 1 ? "time" : "times");
}

static int fault_main(struct arguments *arguments, struct error *error)
{
    const bool listing = flag_given(arguments, "list");
    struct fault_call call = {.step = listing ? FAULT_STEP_LIST : FAULT_STEP_CLEAR};
    unsigned given = 0;
    for (const struct flag *flag = arguments->command->flags; flag->name; flag++)
        given += flag_given(arguments, flag->name);
    if (!listing && !flag_given(arguments, "clear")) {
        call.step = FAULT_STEP_ADD;
        if (parse_rule(arguments, &call.rule, error) < 0)
            return command_misused(arguments, "%s", error->text);
    } else if (given > 1) {
        return command_misused(arguments, "--list and --clear take the mount point alone");
    }

    const char *const glob = flag_value(arguments, "path");
    int rc = glob ? set_glob(&call.rule, glob, arguments->operands[0], error) : 0;
    if (rc < 0 || (rc = mounted_open(arguments->operands[0], &arguments->control, error)) < 0)
        return rc;
    g_autoptr(GString) reply = g_string_new("");
    rc = control_fault(arguments->control, &call, reply, error);
    struct fault_rule *const rules = (struct fault_rule *)reply->str;
    for (size_t i = 0; !rc && i < reply->len / sizeof *rules; i++) {
        rules[i].glob[sizeof rules[i].glob - 1] = '\0';
        print_rule(&rules[i]);
    }
    return rc;
}

static const struct flag flags[] = {
    {"op", "OP[,OP...]",
     .help =
         "any of: read, write, fsync, create, mkdir, rename, unlink, truncate, fallocate, close"},
    {"path", "GLOB", .help = "only where the path from the mount's root matches"},
    {"errno", "NAME",
     .help = "fail with: EIO, ENOSPC, EDQUOT, EROFS, EACCES, EPERM, EINTR, ENOMEM, ..."},
    {"delay", "MS", "wait this many milliseconds first", .most = FAULT_DELAY_MAX_MS},
    {"short", .help = "make a write store only half of its bytes"},
    {"corrupt", .help = "make a read return one bit flipped"},
    {"crash", .help = "cut the power, until `rcufs crash` restores it"},
    {"after", "N", "let this many matching operations pass", .most = INT64_MAX},
    {"times", "N", "fire at most this often", .most = INT64_MAX},
    {"chance", "P", .help = "fire with this probability, from 0 to 1"},
    {"seed", "N", "vary what --chance and --corrupt choose", .most = UINT64_MAX},
    {"list", .help = "list the rules, and how often each has fired"},
    {"clear", .help = "remove every rule"},
    {0},
};

const struct command command_fault = {
    .name = "fault",
    .synopsis = "fault MOUNTPOINT --op OP[,OP...] [--path GLOB]\n"
                "        (--errno NAME | --delay MS | --short | --corrupt | --crash)\n"
                "        [--after N] [--times N] [--chance P] [--seed N] | (--list | --clear) "
                "MOUNTPOINT",
    .purpose = "Make operations on a mount fail, wait or go wrong; list or clear such rules",
    .flags = flags,
    .least = 1,
    .most = 1,
    .main = fault_main,
};
