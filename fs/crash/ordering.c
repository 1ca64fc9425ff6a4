#include "fs/crash/ordering.h"

static bool is_metadata(const struct undo_record *record)
{
    return record_is_names(record) || record_is_attributes(record);
}

/*
 * The number below which a journal would have committed every name and attribute. A sync commits if
 * it made a name, an attribute or a size durable, or if its file's creation was not yet committed.
 */
static uint64_t find_commit(const struct choice *choice)
{
    uint64_t committed = 0;
    uint64_t due = 0; /* the same, but with the syncs that the loop has yet to reach */
    for (uint64_t number = choice->log->oldest; number < choice->point; number++) {
        const struct undo_record *const record = log_at(choice->log, number);
        if (!record)
            continue;
        if (record->kind == RECORD_POINT) {
            if (record->subject && record->subject->made >= committed && record->subject->made)
                committed = number;
        } else if (choice_fate(choice, record) == FATE_DURABLE && record->durable_at > due &&
                   (is_metadata(record) || record->contents.sized)) {
            due = record->durable_at;
        }
        if (due == number + 1)
            committed = due;
    }
    return due > committed ? due : committed;
}

void ordering_impose(struct choice *choice, bool longest)
{
    const uint64_t committed = find_commit(choice);
    uint64_t end = longest ? 0 : UINT64_MAX;
    for (size_t i = 0; i < choice->pending.count; i++) {
        const struct undo_record *const record = choice_pending(choice, i);
        if (!is_metadata(record) || record->kind == RECORD_STAMP || record->number < committed)
            continue;
        const bool kept = choice_keeps(choice, record, 0);
        if (longest && kept)
            end = record->number + 1;
        else if (!longest && !kept && end == UINT64_MAX)
            end = record->number;
    }
    for (size_t i = 0; i < choice->pending.count; i++) {
        const struct undo_record *const record = choice_pending(choice, i);
        if (is_metadata(record))
            choice_set(choice, record->first_unit, record->first_unit + 1,
                       record->number >= committed && record->number >= end);
    }
}
