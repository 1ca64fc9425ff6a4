/* Telling the client what a crash has lost. */
#include "fs/crash/choice.h"

#include <errno.h>
#include <sys/param.h>

static void find_loss(const struct choice *choice, const struct undo_record *record,
                      struct event_loss *loss)
{
    const enum fate fate = choice_fate(choice, record);
    loss->number = record->number;
    loss->offset = UINT64_MAX;
    loss->failed = fate == FATE_FAILED;
    loss->whole = true;
    for (uint64_t i = 0, count = record_body_units(record); i < count; i++) {
        const bool kept = choice_keeps(choice, record, i);
        loss->whole &= !kept;
        loss->body |= !kept;
        if (kept || !record_is_contents(record))
            continue;
        const uint64_t grain = record->kind == RECORD_WRITE ? record_grain(record) : DATA_SIZE_MAX;
        const uint64_t base = sector_below(record->contents.start) + i * grain;
        const uint64_t start = MAX(base, record->contents.start);
        loss->bytes += MIN(base + grain, record->contents.end) - start;
        loss->offset = MIN(loss->offset, start);
    }
    if (record_is_contents(record) && record->contents.sized && fate == FATE_PENDING) {
        loss->resize = !choice_keeps_size(choice, record);
        loss->whole &= loss->resize;
        loss->old_size = choice_size(choice, record);
        loss->whole &= loss->old_size == record->contents.old_size;
        loss->size = record->contents.new_size;
    }
}

int choice_describe(const struct choice *choice, struct array *bytes)
{
    for (uint64_t number = choice->log->oldest; number < choice->point; number++) {
        const struct undo_record *const record = log_at(choice->log, number);
        if (!record || record->kind == RECORD_POINT || choice_fate(choice, record) == FATE_DURABLE)
            continue;
        struct event_loss loss;
        memset(&loss, 0, sizeof loss); /* The padding goes to the client too. */
        find_loss(choice, record, &loss);
        if ((loss.body || loss.resize) && array_append(bytes, &loss, sizeof loss))
            return -ENOMEM;
    }
    return 0;
}
