#include "fs/crash/choice.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>

#include "base/random.h"

/* Enough for each sector of the largest WRITE. Only copy_file_range(2) needs larger units. */
#define BODY_UNITS_MAX 2049
#define FEW_CHANGES 6

static uint64_t span_of(const struct undo_record *record)
{
    return sector_above(record->contents.end) - sector_below(record->contents.start);
}

uint64_t record_grain(const struct undo_record *record)
{
    uint64_t grain = SECTOR_BYTES;
    while (span_of(record) / grain > BODY_UNITS_MAX)
        grain *= 2;
    return grain;
}

uint64_t record_body_units(const struct undo_record *record)
{
    if (record->kind == RECORD_WRITE)
        return (span_of(record) - 1) / record_grain(record) + 1;
    return record->kind != RECORD_RESIZE;
}

static bool is_sized(const struct undo_record *record)
{
    return record_is_contents(record) && record->contents.sized;
}

/* The sizes short of its own that a write can leave are the multiples of this. */
static uint64_t step_bytes(const struct undo_record *record)
{
    return MAX(record_grain(record), PAGE_BYTES);
}

static uint64_t first_step(const struct undo_record *record)
{
    return MAX(record->contents.old_size, record->contents.start) / step_bytes(record) + 1;
}

static uint64_t count_steps(const struct undo_record *record)
{
    if (record->kind != RECORD_WRITE || record->contents.new_size <= record->contents.old_size)
        return 0;
    const uint64_t end = (record->contents.new_size - 1) / step_bytes(record) + 1;
    return end - MIN(end, first_step(record));
}

/* The first of the record's sizes. */
static uint64_t size_unit(const struct undo_record *record)
{
    return record->first_unit + record_body_units(record);
}

static uint64_t end_unit(const struct undo_record *record)
{
    return size_unit(record) + (is_sized(record) ? count_steps(record) + 1 : 0);
}

enum fate choice_fate(const struct choice *choice, const struct undo_record *record)
{
    if (record->number >= choice->point)
        return FATE_FUTURE;
    if (record->durable_at && record->durable_at <= choice->point)
        return FATE_DURABLE;
    return record->failed_at && record->failed_at <= choice->point ? FATE_FAILED : FATE_PENDING;
}

static bool is_lost(const struct choice *choice, uint64_t unit)
{
    return choice->lost[unit / 64] >> unit % 64 & 1;
}

static void set_unit(struct choice *choice, uint64_t unit, bool lost)
{
    const uint64_t bit = UINT64_C(1) << unit % 64;
    choice->lost[unit / 64] = lost ? choice->lost[unit / 64] | bit : choice->lost[unit / 64] & ~bit;
}

void choice_set(struct choice *choice, uint64_t first, uint64_t end, bool lost)
{
    for (uint64_t unit = first; unit < end; unit++)
        set_unit(choice, unit, lost);
}

uint64_t choice_count_lost(const struct choice *choice, uint64_t first, uint64_t end)
{
    uint64_t count = 0;
    for (uint64_t unit = first; unit < end; unit++)
        count += is_lost(choice, unit);
    return count;
}

bool choice_keeps(const struct choice *choice, const struct undo_record *record, uint64_t index)
{
    const enum fate fate = choice_fate(choice, record);
    return fate == FATE_PENDING ? !is_lost(choice, record->first_unit + index)
                                : fate == FATE_DURABLE;
}

static bool size_is_synced(const struct choice *choice, const struct undo_record *record)
{
    return record->contents.sized_at && record->contents.sized_at <= choice->point;
}

bool choice_keeps_size(const struct choice *choice, const struct undo_record *record)
{
    return size_is_synced(choice, record) ||
           choice_keeps(choice, record, record_body_units(record) + count_steps(record));
}

uint64_t choice_size(const struct choice *choice, const struct undo_record *record)
{
    if (choice_keeps_size(choice, record))
        return record->contents.new_size;
    const uint64_t body = record_body_units(record);
    uint64_t kept = 0;
    for (const uint64_t steps = count_steps(record);
         kept < steps && choice_keeps(choice, record, body + kept);)
        kept++;
    return kept ? (first_step(record) + kept - 1) * step_bytes(record) : record->contents.old_size;
}

int choice_init(struct choice *choice, struct crash *log, uint64_t point)
{
    *choice = (struct choice){.log = log, .point = point};
    for (uint64_t number = log->oldest; number < point; number++) {
        struct undo_record *const record = log_at(log, number);
        if (!record || record->kind == RECORD_POINT || choice_fate(choice, record) != FATE_PENDING)
            continue;
        if (array_push(&choice->pending, &record, sizeof(struct undo_record *)))
            return -ENOMEM;
        record->first_unit = choice->units;
        choice->units = end_unit(record);
    }
    if (!(choice->lost = malloc(choice_bitmap_bytes(choice))))
        return -ENOMEM;
    memset(choice->lost, 0xff, choice_bitmap_bytes(choice));
    return 0;
}

void choice_free(struct choice *choice)
{
    array_free(&choice->pending);
    free(choice->lost);
    *choice = (struct choice){0};
}

static void clear_marks(const struct choice *choice)
{
    for (size_t i = 0; i < choice->pending.count; i++) {
        struct history *const subject = choice_pending(choice, i)->subject;
        subject->size_mark = subject->attribute_mark = false;
    }
}

/* The record's need at index, or NULL if that is not pending. */
static const struct undo_record *pending_need(const struct choice *choice,
                                              const struct undo_record *record, size_t index)
{
    const struct undo_record *const need = log_at(choice->log, record->names.needs[index]);
    return need && choice_fate(choice, need) == FATE_PENDING ? need : NULL;
}

/* Once one unit of a sequence is lost, every later unit is. *mark remembers the first loss. */
static void follow_lost(struct choice *choice, uint64_t unit, bool *mark)
{
    *mark |= is_lost(choice, unit);
    set_unit(choice, unit, *mark);
}

/*
 * An inode reaches the disk whole, so losing one of its sizes loses the later sizes, and likewise
 * for its attributes. Losing a RECORD_STAMP loses nothing else, since later attributes include the
 * times.
 */
void choice_settle(struct choice *choice)
{
    bool journal_mark = false;
    clear_marks(choice);
    for (size_t i = 0; i < choice->pending.count; i++) {
        const struct undo_record *const record = choice_pending(choice, i);
        const uint64_t unit = record->first_unit;
        if (record_is_contents(record)) {
            if (size_is_synced(choice, record))
                choice_set(choice, size_unit(record), end_unit(record), false);
            for (uint64_t size = size_unit(record), end = end_unit(record); size < end; size++)
                follow_lost(choice, size, &record->subject->size_mark);
        } else if (choice->log->model == CRASH_JOURNAL) {
            follow_lost(choice, unit, &journal_mark);
        } else if (record_is_attributes(record)) {
            bool mark = record->subject->attribute_mark;
            follow_lost(choice, unit, &mark);
            record->subject->attribute_mark |= mark && record->kind != RECORD_STAMP;
        } else {
            for (size_t n = 0; n < record->names.need_count; n++) {
                const struct undo_record *const need = pending_need(choice, record, n);
                if (need && is_lost(choice, need->first_unit))
                    set_unit(choice, unit, true);
            }
        }
    }
}

static void follow_kept(struct choice *choice, uint64_t unit, bool *mark)
{
    *mark |= !is_lost(choice, unit);
    set_unit(choice, unit, !*mark);
}

/* The opposite of choice_settle(): makes a choice valid by keeping all that a kept unit needs. */
static void support(struct choice *choice)
{
    bool journal_mark = false;
    clear_marks(choice);
    for (size_t i = choice->pending.count; i--;) {
        const struct undo_record *const record = choice_pending(choice, i);
        const uint64_t unit = record->first_unit;
        if (record_is_contents(record)) {
            for (uint64_t size = end_unit(record), first = size_unit(record); size-- > first;)
                follow_kept(choice, size, &record->subject->size_mark);
        } else if (choice->log->model == CRASH_JOURNAL) {
            follow_kept(choice, unit, &journal_mark);
        } else if (record_is_attributes(record)) {
            follow_kept(choice, unit, &record->subject->attribute_mark);
        } else if (!is_lost(choice, unit)) {
            for (size_t n = 0; n < record->names.need_count; n++) {
                const struct undo_record *const need = pending_need(choice, record, n);
                if (need)
                    set_unit(choice, need->first_unit, false);
            }
        }
    }
}

/*
 * The strategies pick among changes: a record's body, or its size. A RECORD_STAMP does not count,
 * since few programs would notice its loss. Returns the number of changes, and sets *out to the
 * units of the change at index wanted, if there is one.
 */
static uint64_t find_change(const struct choice *choice, uint64_t wanted, struct span *out)
{
    uint64_t count = 0;
    for (size_t i = 0; i < choice->pending.count; i++) {
        const struct undo_record *const record = choice_pending(choice, i);
        if (record->kind != RECORD_STAMP && record_body_units(record) && count++ == wanted)
            *out = (struct span){record->first_unit, size_unit(record)};
        if (is_sized(record) && count++ == wanted)
            *out = (struct span){size_unit(record), end_unit(record)};
    }
    return count;
}

/* Successive turns pick every change once before any is picked again. */
static struct span pick_change(const struct choice *choice, uint64_t turn, uint64_t salt)
{
    const uint64_t large_prime = 2147483647;
    struct span span = {0, 0};
    const uint64_t count = find_change(choice, UINT64_MAX, &span);
    if (count)
        (void)find_change(choice, (turn % count * large_prime + random_below(&salt, count)) % count,
                          &span);
    return span;
}

enum {
    KEEP_METADATA = 1 << 0,
    KEEP_SIZES = 1 << 1,
    KEEP_BYTES = 1 << 2,
    KEEP_ALL = KEEP_METADATA | KEEP_SIZES | KEEP_BYTES,
};

static void keep_kinds(struct choice *choice, unsigned kinds)
{
    for (size_t i = 0; i < choice->pending.count; i++) {
        const struct undo_record *const record = choice_pending(choice, i);
        const unsigned body = record_is_contents(record) ? KEEP_BYTES : KEEP_METADATA;
        choice_set(choice, record->first_unit, size_unit(record), !(kinds & body));
        choice_set(choice, size_unit(record), end_unit(record), !(kinds & KEEP_SIZES));
    }
}

/* If there are few changes, successive turns lose each subset of them. Else returns false. */
static bool lose_subset(struct choice *choice, uint64_t turn, uint64_t salt)
{
    const uint64_t odd = 21;
    const uint64_t subset = turn * odd + random_next(&salt);
    struct span span = {0, 0};
    const uint64_t count = find_change(choice, UINT64_MAX, &span);
    if (count > FEW_CHANGES)
        return false;
    keep_kinds(choice, KEEP_ALL);
    for (uint64_t i = 0; i < count; i++) {
        (void)find_change(choice, i, &span);
        choice_set(choice, span.first, span.end, subset >> i & 1);
    }
    return true;
}

/* Each file that has unsynced contents is as likely as another, however many writes it had. */
static void lose_one_file(struct choice *choice, uint64_t *random)
{
    const struct history *victim = NULL;
    uint64_t files = 0;
    clear_marks(choice);
    for (size_t i = 0; i < choice->pending.count; i++) {
        const struct undo_record *const record = choice_pending(choice, i);
        if (record_is_contents(record) && !record->subject->size_mark) {
            record->subject->size_mark = true;
            victim = random_below(random, ++files) ? victim : record->subject;
        }
    }
    for (size_t i = 0; i < choice->pending.count; i++) {
        const struct undo_record *const record = choice_pending(choice, i);
        choice_set(choice, record->first_unit, end_unit(record),
                   record_is_contents(record) && record->subject == victim);
    }
}

/* Loses changes at random. With torn, each sector of a write is lost or kept by itself, and
 * a write that extends its file may stop at any page. */
static void scatter(struct choice *choice, uint64_t *random, bool torn)
{
    static const uint64_t losses_in_16[] = {8, 8, 2, 14};
    const uint64_t odds = losses_in_16[random_below(random, 4)];
    const uint64_t journal_end = random_below(random, choice->pending.count + 1);
    for (size_t i = 0; i < choice->pending.count; i++) {
        const struct undo_record *const record = choice_pending(choice, i);
        const uint64_t body_end = size_unit(record);
        bool lost = false;
        for (uint64_t unit = record->first_unit, end = end_unit(record); unit < end; unit++) {
            if (torn || unit == record->first_unit || unit == body_end)
                lost = random_below(random, 16) < odds;
            set_unit(choice, unit, lost);
        }
        if (torn && count_steps(record)) {
            const uint64_t cut = body_end + random_below(random, count_steps(record) + 2);
            choice_set(choice, body_end, cut, false);
            choice_set(choice, cut, end_unit(record), true);
        }
        if (choice->log->model == CRASH_JOURNAL && !record_is_contents(record))
            set_unit(choice, record->first_unit, i >= journal_end);
    }
    if (random_below(random, 2))
        support(choice);
}

void choice_seed(struct choice *choice, uint64_t seed, uint64_t salt)
{
    static const unsigned sweeping[] = {KEEP_METADATA | KEEP_SIZES, KEEP_ALL,
                                        KEEP_SIZES | KEEP_BYTES, KEEP_METADATA | KEEP_BYTES};
    const uint64_t turn = seed / 8;
    uint64_t mixer = salt;
    uint64_t random = seed ^ random_next(&mixer);
    struct span span;

    switch (seed % 8) {
    case 1:
        keep_kinds(choice, KEEP_METADATA);
        break;
    case 2:
        span = pick_change(choice, turn, salt);
        keep_kinds(choice, KEEP_ALL);
        choice_set(choice, span.first, span.end, true);
        break;
    case 3:
        span = pick_change(choice, turn, salt);
        choice_set(choice, span.first, span.end, false);
        support(choice);
        break;
    case 4:
        scatter(choice, &random, true);
        break;
    case 5:
        lose_one_file(choice, &random);
        break;
    case 6:
        choice_set(choice, 0, random_below(&random, choice->units + 1), false);
        break;
    case 7:
        keep_kinds(choice, sweeping[turn % 4]);
        break;
    default:
        if (!lose_subset(choice, turn, salt))
            scatter(choice, &random, false);
    }
}
