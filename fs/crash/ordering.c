/* Whether a state of a strict recording has a counterpart under crash=journal. */
#include "fs/crash/choice.h"

#include <sys/param.h>

/* The number below which a journal would have committed every name and attribute. */
static uint64_t find_commit(const struct choice *choice)
{
    const struct cds_list_head *const points = &choice->log->points;
    uint64_t committed = 0;
    for (const struct cds_list_head *at = points->next;
         at != points && record_of(at)->number < choice->point; at = at->next)
        committed = MAX(committed, record_of(at)->commits);
    return committed;
}

void choice_impose_order(struct choice *choice, bool longest)
{
    const uint64_t committed = find_commit(choice);
    uint64_t end = longest ? 0 : UINT64_MAX;
    for (size_t i = 0; i < choice->pending.count; i++) {
        const struct undo_record *const record = choice_pending(choice, i);
        if (!record_is_metadata(record) || record->kind == RECORD_STAMP ||
            record->number < committed)
            continue;
        const bool kept = choice_keeps(choice, record, 0);
        if (longest && kept)
            end = record->number + 1;
        else if (!longest && !kept && end == UINT64_MAX)
            end = record->number;
    }
    for (size_t i = 0; i < choice->pending.count; i++) {
        const struct undo_record *const record = choice_pending(choice, i);
        if (record_is_metadata(record))
            choice_set(choice, record->first_unit, record->first_unit + 1,
                       record->number >= committed && record->number >= end);
    }
}
