#include "fs/crash/replay.h"

#include <errno.h>
#include <stdlib.h>

#include "fs/core/export.h"
#include "fs/crash/digest.h"
#include "fs/crash/publish.h"
#include "fs/crash/rebuild.h"

/*
 * Shrinking looks for the fewest lost units that still fail the check. It keeps a span of units at
 * a time, and if the check then passes, tries each half of that span instead. The older half goes
 * first, so that of several causes the one nearest the crash remains.
 */
struct replay {
    struct inode *source;
    struct shelf shelf;
    struct array points; /* of record numbers */
    struct map blocks;   /* for digest_tree() */
    struct map verdicts; /* a state's digest -> its verdict + 1 */

    struct choice choice;
    bool at_start;   /* the choice is that of REPLAY_START */
    bool aside;      /* nobody will report the verdict, so the state does not count as checked */
    uint64_t digest; /* of the state that was published last */

    uint64_t *failing; /* the lost units of the least failing choice, before it was settled */
    struct span trial, untried[65];
    unsigned untried_count;
};

int replay_record(struct crash *crash, uint64_t output_ino)
{
    struct inode *const output = export_find(crash->fs, output_ino);
    if (!output)
        return -EINVAL;

    rwlock_lock(&crash->lock);
    int rc = output->node.kind != NODE_OTHER ? -EINVAL : crash->recording ? -EBUSY : 0;
    if (!rc && !(rc = log_reset(crash, true)))
        crash->output = output;
    rwlock_unlock(&crash->lock);
    if (rc)
        inode_put(crash->fs, output);
    return rc;
}

bool replay_is_output(struct crash *crash, const struct inode *inode)
{
    return crash && crash->output == inode;
}

static void free_replay(struct fs *fs, struct replay *replay)
{
    if (replay->source) {
        shelf_free(&replay->shelf);
        publish_retire(fs, replay->source);
    }
    array_free(&replay->points);
    map_free(&replay->blocks);
    map_free(&replay->verdicts);
    choice_free(&replay->choice);
    free(replay->failing);
    free(replay);
}

void replay_free(struct crash *crash)
{
    if (crash->replay)
        free_replay(crash->fs, crash->replay);
    if (crash->output)
        inode_put(crash->fs, crash->output);
    map_free(&crash->witness.reads);
}

struct inode *replay_source(const struct crash *crash)
{
    return crash->replay ? crash->replay->source : NULL;
}

static int list_points(const struct crash *log, struct array *points)
{
    int rc = 0;
    for (const struct cds_list_head *at = log->points.next; !rc && at != &log->points;
         at = at->next)
        rc = array_push(points, &record_of(at)->number, sizeof(uint64_t));
    return rc;
}

/* Makes the live tree the private source, and publishes a copy that shares no inode with it. */
static int take_source(struct crash *log, struct replay *replay,
                       const struct invalidator *invalidator)
{
    struct inode *root;
    int rc = choice_init(&replay->choice, log, log->next);
    if (rc)
        return rc;
    choice_set(&replay->choice, 0, replay->choice.units, false);
    if ((rc = rebuild_tree(&replay->choice, fs_root(log->fs), NULL, &root)))
        return rc;
    if (!(rc = publish_tree(log->fs, root, invalidator)))
        replay->shelf = (struct shelf){.log = log, .source = replay->source = root};
    choice_free(&replay->choice);
    return rc;
}

int replay_begin(struct crash *crash, const struct invalidator *invalidator,
                 struct replay_summary *out)
{
    AUTO(publish_end) struct crash *const log = crash;
    int rc = publish_begin(log);
    if (rc || !log->recording || log->replay)
        return rc ? rc : -EINVAL;
    struct replay *const replay = calloc(1, sizeof *replay);
    if (!replay)
        return -ENOMEM;
    struct undo_record *const end = log_point(log, EVENT_END, NULL);
    rc = end ? list_points(log, &replay->points) : -ENOMEM;
    if (rc || (rc = take_source(log, replay, invalidator))) {
        log_cancel(log, end);
        free_replay(log->fs, replay);
        return rc;
    }
    log->replay = replay;
    *out = (struct replay_summary){replay->points.count, log->points_dropped};
    return 0;
}

/*
 * Settles the choice and publishes its state. If known is not NULL and an equal state has been
 * checked, this only sets *known to that state's verdict.
 */
static int present(struct crash *log, const struct invalidator *invalidator,
                   enum replay_verdict *known, struct replay_state *out)
{
    struct replay *const replay = log->replay;
    struct inode *root;
    choice_settle(&replay->choice);
    int rc = shelf_review(&replay->shelf);
    if (rc || (rc = rebuild_tree(&replay->choice, replay->source, &replay->shelf, &root)))
        return rc;

    const struct undo_record *const next = log_at(log, replay->choice.point);
    uint64_t digest = out->output = replay->at_start ? 0 : next->output;
    struct map_slot *slot = NULL;
    if (!(rc = digest_tree(log, root, &replay->blocks, &digest)) &&
        !(slot = map_at(&replay->verdicts, digest)))
        rc = -ENOMEM;
    const bool seen = slot && slot->number && known;
    out->outcome = seen ? REPLAY_SEEN : REPLAY_PUBLISHED;
    if (seen)
        *known = (enum replay_verdict)(slot->number - 1);
    if (rc || seen) {
        inode_discard_tree(log->fs, root);
        return rc;
    }
    if ((rc = shelf_publish(&replay->shelf, root, invalidator)))
        return rc;
    replay->digest = digest;
    if (!slot->number && !replay->aside)
        slot->number = VERDICT_PASSED + 1;
    return 0;
}

int replay_visit(struct crash *crash, uint64_t point, const uint64_t *seed, bool again,
                 const struct invalidator *invalidator, struct replay_state *out)
{
    AUTO(publish_end) struct crash *const log = crash;
    int rc = publish_begin(log);
    struct replay *const replay = log->replay;
    if (rc || !replay || (point >= replay->points.count && point != REPLAY_START))
        return rc ? rc : -EINVAL;
    free(replay->failing);
    replay->failing = NULL;
    replay->untried_count = 0;
    replay->at_start = point == REPLAY_START;
    choice_free(&replay->choice);
    rc = choice_init(&replay->choice, log,
                     replay->at_start ? log->oldest
                                      : ((const uint64_t *)replay->points.items)[point]);
    if (!rc && seed)
        choice_seed(&replay->choice, *seed, point);
    enum replay_verdict known;
    if (rc || (rc = present(log, invalidator, again ? NULL : &known, out)))
        choice_free(&replay->choice);
    return rc;
}

static void load_failing(struct replay *replay)
{
    memcpy(replay->choice.lost, replay->failing, choice_bitmap_bytes(&replay->choice));
}

static void take_verdict(struct replay *replay, enum replay_verdict verdict)
{
    const struct span span = replay->trial;
    const uint64_t middle = span.first + (span.end - span.first) / 2;
    load_failing(replay);
    if (verdict == VERDICT_FAILED) {
        choice_set(&replay->choice, span.first, span.end, false);
        memcpy(replay->failing, replay->choice.lost, choice_bitmap_bytes(&replay->choice));
    } else if (middle > span.first) {
        replay->untried[replay->untried_count++] = (struct span){middle, span.end};
        replay->untried[replay->untried_count++] = (struct span){span.first, middle};
    }
}

int replay_shrink(struct crash *crash, enum replay_verdict verdict, bool last,
                  const struct invalidator *invalidator, struct replay_state *out)
{
    AUTO(publish_end) struct crash *const log = crash;
    int rc = publish_begin(log);
    struct replay *const replay = log->replay;
    if (rc || !replay || !replay->choice.lost || !replay->digest)
        return rc ? rc : -EINVAL;
    struct map_slot *const checked = map_at(&replay->verdicts, replay->digest);
    if (!checked)
        return -ENOMEM;
    checked->number = verdict + 1;
    if (replay->failing) {
        take_verdict(replay, verdict);
    } else if ((replay->failing = malloc(choice_bitmap_bytes(&replay->choice)))) {
        memcpy(replay->failing, replay->choice.lost, choice_bitmap_bytes(&replay->choice));
        replay->untried[replay->untried_count++] = (struct span){0, replay->choice.units};
    } else {
        return -ENOMEM;
    }

    while (replay->untried_count && !last) {
        const struct span span = replay->trial = replay->untried[--replay->untried_count];
        if (!choice_count_lost(&replay->choice, span.first, span.end))
            continue;
        choice_set(&replay->choice, span.first, span.end, false);
        if ((rc = present(log, invalidator, &verdict, out)) || out->outcome == REPLAY_PUBLISHED)
            return rc;
        take_verdict(replay, verdict);
    }
    replay->trial = (struct span){0, 0};
    rc = present(log, invalidator, NULL, out);
    out->outcome = REPLAY_SMALLEST;
    load_failing(replay);
    return rc;
}

int replay_order(struct crash *crash, bool longest, const struct invalidator *invalidator,
                 struct replay_state *out)
{
    AUTO(publish_end) struct crash *const log = crash;
    int rc = publish_begin(log);
    struct replay *const replay = log->replay;
    if (rc || !replay || !replay->failing)
        return rc ? rc : -EINVAL;
    const uint64_t smallest = replay->digest;
    load_failing(replay);
    choice_settle(&replay->choice);
    choice_impose_order(&replay->choice, longest);
    replay->aside = true;
    rc = present(log, invalidator, NULL, out);
    replay->aside = false;
    replay->digest = smallest;
    load_failing(replay);
    return rc;
}

int replay_describe(struct crash *crash, struct array *bytes)
{
    RWLOCK_GUARD(&crash->lock);
    struct replay *const replay = crash->replay;
    return replay && replay->choice.lost ? choice_describe(&replay->choice, bytes) : -EINVAL;
}
