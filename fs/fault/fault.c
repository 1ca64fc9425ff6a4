#include "fs/fault/fault.h"

#include <errno.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/random.h"
#include "fs/core/inode_node.h"
#include "fs/core/known.h"
#include "fs/core/paths.h"
#include "fs/snapshot/invalidator.h"

#define ECHOES 16

/*
 * A read that has failed. If it was readahead, the kernel says nothing and asks again for the one
 * folio that a caller needs. That is the same operation, so it fails likewise, and is not counted.
 * A folio is a page, or from Linux 7.4 on up to all that the readahead asked for.
 */
struct echo {
    uint64_t ino, start, end;
    int error;
};

struct fault_table {
    struct rwlock lock;
    unsigned count;
    struct fault_rule rules[FAULT_RULES_MAX];
    uint64_t dice[FAULT_RULES_MAX];
    struct paths paths;
    struct echo echoes[ECHOES];
    unsigned next_echo;
};

const char *fault_op_name(enum fault_op op)
{
    static const char *const names[FAULT_OPS] = {
        "read",   "write",  "fsync",    "create",    "mkdir",
        "rename", "unlink", "truncate", "fallocate", "close",
    };
    return names[op];
}

/* Returns the reason why no path can match the glob, or NULL. */
static const char *check_glob(const char *glob)
{
    if (!*glob || !strcmp(glob, "."))
        return NULL;
    for (const char *part = glob;; part++) {
        const size_t length = strcspn(part, "/");
        if (!length && !*part)
            return "no path ends in a slash; add * for what is in that directory";
        if (length <= 2 && strspn(part, ".") >= length)
            return "paths run from the mount's root, without '.', '..' or a spare slash";
        part += length;
        if (!*part)
            return NULL;
    }
}

/* Returns why the rule could never fire, or NULL. */
static const char *check_rule(const struct fault_rule *rule, struct fault_setting setting)
{
    if (!rule->times)
        return "it may fire 0 times";
    if (!(rule->chance > 0))
        return "its chance is 0";
    if (!rule->error && !rule->delay_ms && !rule->effect)
        return "its delay is 0";
    if (fault_has_op(rule, FAULT_FSYNC) && !setting.models_crashes)
        return "fsync reaches only a mount that has crash=strict or crash=journal";
    if (fault_has_op(rule, FAULT_CLOSE) && !setting.models_crashes)
        return "close reaches only a mount that has crash=strict or crash=journal";
    if (rule->effect == EFFECT_CRASH && !setting.models_crashes)
        return "only a mount that has crash=strict or crash=journal can lose its power";
    if (rule->effect == EFFECT_SHORT && rule->ops != 1U << FAULT_WRITE)
        return "only a write can be short";
    if (rule->effect == EFFECT_CORRUPT && rule->ops != 1U << FAULT_READ)
        return "only a read can be corrupted";
    if (setting.read_only &&
        rule->ops & ~(1U << FAULT_READ | 1U << FAULT_FSYNC | 1U << FAULT_CLOSE))
        return "the mount is read-only";
    if (!strcmp(rule->glob, ".") && !fault_has_op(rule, FAULT_FSYNC))
        return "only fsync applies to the root directory itself; leave the path out to match all";
    return check_glob(rule->glob);
}

static bool is_shadowed(const struct fault_table *table, const struct fault_rule *rule)
{
    uint32_t ops = rule->ops;
    for (const struct fault_rule *older = table->rules; older < table->rules + table->count;
         older++)
        if (older->error && older->times == FAULT_FOREVER && older->chance >= 1 &&
            older->matched >= older->after && (!*older->glob || !strcmp(older->glob, rule->glob)))
            ops &= ~older->ops;
    return !ops;
}

static struct fault_table *make_table(struct faults *faults)
{
    struct fault_table *table = faults->table;
    struct fault_table *const fresh = table ? NULL : calloc(1, sizeof *fresh);
    if (!fresh || atomic_compare_exchange_strong(&faults->table, &table, fresh))
        return fresh ? fresh : table;
    free(fresh);
    return table;
}

struct exposing {
    struct fault_table *table;
    struct fs *fs;
    const char *glob;
    const struct invalidator *invalidator;
    bool matches;
};

static void expose_path(void *context, const char *path)
{
    struct exposing *const exposing = context;
    exposing->matches |= !fnmatch(exposing->glob, path, 0);
}

static int expose_file(void *context, struct inode *inode)
{
    struct exposing *const exposing = context;
    exposing->matches = !*exposing->glob;
    const int rc = exposing->matches ? 0
                                     : paths_visit(&exposing->table->paths, exposing->fs, inode,
                                                   name_of(""), expose_path, exposing);
    return rc || !exposing->matches
               ? rc
               : exposing->invalidator->stale_pages(exposing->invalidator->context, inode);
}

int faults_add(struct faults *faults, struct fs *fs, const struct fault_rule *rule,
               struct fault_setting setting, const struct invalidator *invalidator,
               struct error *error)
{
    if (!rule->ops || rule->ops >> FAULT_OPS || rule->error > FAULT_ERRNO_MAX || rule->chance > 1 ||
        !!rule->error + !!rule->delay_ms + !!rule->effect > 1 || rule->effect >= FAULT_EFFECTS ||
        rule->delay_ms > FAULT_DELAY_MAX_MS || !memchr(rule->glob, '\0', sizeof rule->glob))
        return error_set(error, -EINVAL, "the rule is malformed");
    if (rule->error == ENOSYS)
        return error_set(error, -EINVAL,
                         "ENOSYS cannot be injected: the kernel would stop sending the operation");
    const char *const reason = check_rule(rule, setting);
    if (reason)
        return error_set(error, -EINVAL, "the rule could never fire: %s", reason);
    struct fault_table *const table = make_table(faults);
    if (!table)
        return error_system(error, -ENOMEM, "cannot add the rule");

    RWLOCK_GUARD(&table->lock);
    if (table->count == FAULT_RULES_MAX)
        return error_set(error, -EINVAL, "a mount takes at most %d rules", FAULT_RULES_MAX);
    if (is_shadowed(table, rule))
        return error_set(error, -EINVAL,
                         "the rule could never fire: an earlier one fails all that it matches");
    struct exposing exposing = {table, fs, rule->glob, invalidator, false};
    const int rc = invalidator ? known_visit_files(fs, expose_file, &exposing) : 0;
    if (rc)
        return rc;
    struct fault_rule *const added = &table->rules[table->count];
    *added = *rule;
    added->matched = added->fired = 0;
    table->dice[table->count++] = rule->seed;
    faults->armed = true;
    return 0;
}

int faults_list(struct faults *faults, struct array *rules)
{
    struct fault_table *const table = faults->table;
    if (!table)
        return 0;
    RWLOCK_GUARD(&table->lock);
    return array_append(rules, table->rules, table->count * sizeof *table->rules);
}

bool faults_clear(struct faults *faults)
{
    struct fault_table *const table = faults->table;
    if (!table)
        return false;
    bool misled = false;
    RWLOCK_GUARD(&table->lock);
    for (const struct fault_rule *rule = table->rules; rule < table->rules + table->count; rule++)
        misled |= rule->fired && (rule->effect || (rule->error && fault_has_op(rule, FAULT_WRITE)));
    faults->armed = faults->unpowered = false;
    faults->clears++;
    table->count = 0;
    memset(table->echoes, 0, sizeof table->echoes);
    paths_clear(&table->paths);
    return misled;
}

void faults_note_crash(struct faults *faults)
{
    faults->crashes++;
    faults->unpowered = false;
}

void faults_free(struct faults *faults)
{
    (void)faults_clear(faults);
    free(faults->table);
}

/* candidates and matches have a bit for each rule. */
struct matching {
    const struct fault_table *table;
    uint64_t candidates, matches;
};

static void match_path(void *context, const char *path)
{
    struct matching *const matching = context;
    for (unsigned i = 0; i < matching->table->count; i++)
        if (matching->candidates >> i & 1 && !fnmatch(matching->table->rules[i].glob, path, 0))
            matching->matches |= UINT64_C(1) << i;
}

/* Without memory for the paths, only the rules that have no glob match. */
static uint64_t match(struct fault_table *table, struct fs *fs, const struct fault_target *target)
{
    struct matching matching = {.table = table};
    for (unsigned i = 0; i < table->count; i++) {
        const struct fault_rule *const rule = &table->rules[i];
        if (fault_has_op(rule, target->op) && rule->fired < rule->times)
            *(*rule->glob ? &matching.candidates : &matching.matches) |= UINT64_C(1) << i;
    }
    if (matching.candidates)
        (void)paths_visit(&table->paths, fs, target->inode, target->name, match_path, &matching);
    return matching.matches;
}

static int take_echo(struct fault_table *table, const struct fault_request *request)
{
    for (struct echo *echo = table->echoes; echo < table->echoes + ECHOES; echo++) {
        if (echo->ino == inode_node(request->targets[0].inode)->ino &&
            request->offset >= echo->start && request->offset < echo->end) {
            /* The failed read may have stopped at the end of the file, inside a page. */
            const uint64_t end = roundup(echo->end, (uint64_t)getpagesize());
            echo->ino = 0;
            return request->length <= end - request->offset ? echo->error : 0;
        }
    }
    return 0;
}

static bool fires(struct fault_rule *rule, uint64_t *dice)
{
    const bool fired = rule->matched++ >= rule->after &&
                       (double)(random_next(dice) >> 11) * 0x1p-53 < rule->chance;
    rule->fired += fired;
    return fired;
}

/* The rules that change an operation's bytes, a bit for each. */
static uint64_t find_garbling(const struct fault_table *table)
{
    uint64_t rules = 0;
    for (unsigned i = 0; i < table->count; i++)
        if (table->rules[i].effect == EFFECT_SHORT || table->rules[i].effect == EFFECT_CORRUPT)
            rules |= UINT64_C(1) << i;
    return rules;
}

static void apply(struct faults *faults, const struct fault_rule *rule, uint64_t *dice,
                  struct fault_verdict *verdict)
{
    verdict->error = rule->effect == EFFECT_CRASH ? -EIO : -(int)rule->error;
    verdict->delay_ms = MIN(verdict->delay_ms + rule->delay_ms, FAULT_DELAY_MAX_MS);
    verdict->shortens |= rule->effect == EFFECT_SHORT;
    if (rule->effect == EFFECT_CORRUPT) {
        verdict->corrupts = true;
        verdict->bit = random_next(dice);
    }
    if (rule->effect == EFFECT_CRASH)
        faults->unpowered = true;
}

void faults_corrupt(const struct fault_verdict *verdict, void *bytes, size_t length)
{
    ((unsigned char *)bytes)[verdict->bit / 8 % length] ^= (unsigned char)(1U << verdict->bit % 8);
}

struct fault_verdict faults_judge(struct faults *faults, struct fs *fs,
                                  const struct fault_request *request)
{
    struct fault_table *const table = faults->table;
    RWLOCK_GUARD(&table->lock);
    if (faults->unpowered)
        return (struct fault_verdict){0};
    struct fault_verdict verdict = {.error = request->length ? take_echo(table, request) : 0};
    if (verdict.error)
        return verdict;

    uint64_t matches = 0;
    for (unsigned i = 0; i < request->count; i++)
        matches |= match(table, fs, &request->targets[i]);
    /* The kernel then copies by reads and writes, which those rules can act on. */
    if (request->copies && matches & find_garbling(table))
        return (struct fault_verdict){.error = -EOPNOTSUPP};
    for (unsigned i = 0; i < table->count && !verdict.error; i++) {
        struct fault_rule *const rule = &table->rules[i];
        if (matches >> i & 1 && (rule->effect != EFFECT_SHORT || request->divisible) &&
            fires(rule, &table->dice[i]))
            apply(faults, rule, &table->dice[i], &verdict);
    }

    const struct fault_target *const last = &request->targets[request->count - 1];
    if (verdict.error && request->length)
        table->echoes[table->next_echo++ % ECHOES] =
            (struct echo){inode_node(last->inode)->ino, request->offset,
                          request->offset + request->length, verdict.error};
    if (!verdict.error && last->name.length && last->op != FAULT_UNLINK)
        paths_hint(&table->paths, last->inode, last->name);
    return verdict;
}
