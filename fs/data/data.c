#include "fs/data/data.h"

#include <errno.h>
#include <sys/param.h>

#include "fs/data/origin.h"
#include "fs/data/view.h"

/* Copying, unlike sharing, keeps the file locked; copy_file_range(2) may stop early. */
#define COPY_MAX (UINT64_C(16) << 20)

/* Called before and after a change. Pairs with the two loads in view_try_pin(). */
static void step(struct data *data)
{
    lockdep_assert(lockdep_innermost() == LOCK_FILE);
    seqcount_step(&data->seq, memory_order_seq_cst);
}

static uint64_t overdraft_of(const struct store *store, const struct progress *progress)
{
    return progress->acknowledged ? COUNTER_FORCE : progress->urgent ? store->reserve : 0;
}

/* The part of [start, end) that lies in a block, as offsets within it. */
struct span {
    unsigned start, end;
};

static struct span span_in(uint64_t number, uint64_t start, uint64_t end)
{
    const uint64_t base = number * BLOCK_BYTES;
    return (struct span){start > base ? (unsigned)(start - base) : 0,
                         (unsigned)MIN(end - base, BLOCK_BYTES)};
}

/* How many bytes of that block the origin covers. They count only if the file lacks the block. */
static unsigned origin_bytes(const struct data *data, uint64_t number)
{
    const uint64_t base = number * BLOCK_BYTES;
    const uint64_t end = data->origin_end;
    return base < end ? (unsigned)MIN(end - base, BLOCK_BYTES) : 0;
}

static void lower_origin_end(struct store *store, struct data *data, uint64_t end)
{
    if (end < data->origin_end)
        data->origin_end = end;
    if (!end && data->origin) {
        origin_put(store->origins, data->origin);
        data->origin = NULL;
    }
}

/* Puts block, which may be NULL, in old's place. Takes over its owner, even if it fails. */
static int install(struct store *store, struct data *data, uint64_t number, struct block *old,
                   struct block *block, uint64_t overdraft)
{
    if (block) {
        const int rc = index_set(store, &data->index, number, block, overdraft);
        if (rc) {
            block_disown(store, block);
            return rc;
        }
        data->space += block_space(block);
        if (origin_bytes(data, number) && !origin_bytes(data, number + 1))
            lower_origin_end(store, data, number * BLOCK_BYTES);
    } else if (old) {
        index_remove(store, &data->index, number);
    }
    if (old) {
        data->space -= block_space(old);
        block_disown(store, old);
    }
    return 0;
}

static void drop(struct store *store, struct data *data, uint64_t number, struct block *block)
{
    (void)install(store, data, number, block, NULL, 0);
}

/* As index_find(), but bytes that only the origin has first get a block, which is not read yet. */
static int find_or_claim(struct store *store, struct data *data, uint64_t number,
                         const struct progress *progress, struct block **out)
{
    const unsigned length = origin_bytes(data, number);
    if ((*out = index_find(&data->index, number)) || !length)
        return 0;
    const int rc = block_new_in_base(store, data->origin, number * BLOCK_BYTES, length,
                                     overdraft_of(store, progress), out);
    return rc ? rc : install(store, data, number, NULL, *out, COUNTER_FORCE);
}

/* Makes a hole of the blocks from first to before end that the origin covers. */
static int mask_origin(struct store *store, struct data *data, uint64_t first, uint64_t end)
{
    if (first >= end || !origin_bytes(data, first))
        return 0;
    struct block *const empty = block_new(store);
    if (!empty)
        return -ENOMEM;
    int rc = 0;
    for (uint64_t number = first; !rc && number < end && origin_bytes(data, number); number++) {
        block_own(store, empty);
        rc = install(store, data, number, index_find(&data->index, number), empty, COUNTER_FORCE);
    }
    block_disown(store, empty);
    return rc;
}

/* Makes one block a hole, whether or not the file has it. */
static int make_hole(struct store *store, struct data *data, uint64_t number)
{
    if (origin_bytes(data, number))
        return mask_origin(store, data, number, number + 1);
    drop(store, data, number, index_find(&data->index, number));
    return 0;
}

static int make_private(struct store *store, struct data *data, uint64_t number,
                        struct block **block, struct progress *progress)
{
    if (!block_is_shared(*block))
        return 0;

    struct block *const shared = *block;
    const int rc = block_copy(store, shared, overdraft_of(store, progress), progress, block);
    return rc ? rc : install(store, data, number, shared, *block, 0);
}

/* Writes within one block, all or nothing. */
static int write_block(struct store *store, struct data *data, uint64_t offset, const char *bytes,
                       unsigned length, struct progress *progress)
{
    const uint64_t number = offset / BLOCK_BYTES;
    const unsigned start = offset % BLOCK_BYTES;
    uint64_t overdraft = overdraft_of(store, progress);
    struct block *old = index_find(&data->index, number);
    int rc;
    if (!old && (start || length < origin_bytes(data, number)) &&
        (rc = find_or_claim(store, data, number, progress, &old)))
        return rc;

    /* Bytes that are about to be replaced need not be copied or thawed first. */
    if (old && (length < BLOCK_BYTES || (!block_is_shared(old) && old->form == BLOCK_HOT))) {
        if ((rc = make_private(store, data, number, &old, progress)))
            return rc;
        data->space -= block_space(old);
        rc = block_write(store, old, start, bytes, length, overdraft, progress);
        data->space += block_space(old);
        return rc;
    }

    struct block *const block = block_new(store);
    if (!block)
        return -ENOMEM;
    if (old && !block_is_shared(old))
        overdraft += block_space(old);
    rc = block_write(store, block, start, bytes, length, overdraft, progress);
    if (rc)
        block_disown(store, block);
    return rc ? rc : install(store, data, number, old, block, COUNTER_FORCE);
}

void data_extend(struct data *data, uint64_t size)
{
    if (size > data->size)
        atomic_store_explicit(&data->size, size, memory_order_release);
}

int data_write(struct store *store, struct data *data, const char *bytes, uint64_t length,
               uint64_t offset, struct progress *progress)
{
    unsigned grain = BLOCK_BYTES;
    int rc = 0;

    step(data);
    while (!rc && progress->done < length) {
        const uint64_t at = offset + progress->done;
        const unsigned count = (unsigned)MIN(length - progress->done, grain - at % grain);
        rc = write_block(store, data, at, bytes + progress->done, count, progress);
        if (!rc) {
            progress->done += count;
            data_extend(data, at + count);
        } else if (rc == -ENOSPC && grain != PAGE_BYTES) {
            grain = PAGE_BYTES;
            rc = 0;
        }
    }
    step(data);
    return rc;
}

/* Whether erasing span changes the block, but does not empty it. */
static bool is_cut(const struct block *block, struct span span)
{
    return block_pages(span.start, span.end) & block->charged &&
           block->charged & ~block_pages_inside(span.start, span.end);
}

static int unshare_edge(struct store *store, struct data *data, uint64_t number, uint64_t start,
                        uint64_t end, struct progress *progress)
{
    const struct span span = span_in(number, start, end);
    struct block *block = index_find(&data->index, number);
    /* An erasure that reaches origin_end only has to lower it. */
    if (!block && end < data->origin_end && span.end - span.start < BLOCK_BYTES) {
        const int rc = find_or_claim(store, data, number, progress, &block);
        if (rc)
            return rc;
    }
    if (!block || !is_cut(block, span))
        return 0;
    return make_private(store, data, number, &block, progress);
}

static int erase_block(struct store *store, struct data *data, uint64_t number, struct span span,
                       bool keep_reserved, struct progress *progress)
{
    struct block *const block = index_find(&data->index, number);
    data->space -= block_space(block);
    const int rc = block_erase(store, block, span.start, span.end, keep_reserved, progress);
    data->space += block_space(block);
    return rc;
}

/* Only the two edge blocks can fail or wait, so they go first. */
static int erase(struct store *store, struct data *data, uint64_t start, uint64_t end,
                 bool keep_reserved, struct progress *progress)
{
    const uint64_t edges[] = {start / BLOCK_BYTES, (end - 1) / BLOCK_BYTES};
    int rc = unshare_edge(store, data, edges[0], start, end, progress);
    if (!rc)
        rc = unshare_edge(store, data, edges[1], start, end, progress);

    for (unsigned i = 0; i <= (edges[0] != edges[1]) && !rc; i++) {
        const struct block *const block = index_find(&data->index, edges[i]);
        const struct span span = span_in(edges[i], start, end);
        if (block && is_cut(block, span))
            rc = erase_block(store, data, edges[i], span, keep_reserved, progress);
    }

    if (!rc && end >= data->origin_end)
        lower_origin_end(store, data, start);
    if (!rc && !keep_reserved)
        rc = mask_origin(store, data, howmany(start, BLOCK_BYTES), end / BLOCK_BYTES);

    struct block *block;
    for (uint64_t number = edges[0];
         !rc && (block = index_next(&data->index, &number)) && number <= edges[1]; number++) {
        const struct span span = span_in(number, start, end);
        if (block->charged & ~block_pages_inside(span.start, span.end))
            continue;
        if (keep_reserved)
            rc = erase_block(store, data, number, span, true, progress);
        else if (block->charged || !origin_bytes(data, number))
            rc = make_hole(store, data, number);
    }
    return rc;
}

int data_erase(struct store *store, struct data *data, uint64_t start, uint64_t end,
               bool keep_reserved, struct progress *progress)
{
    step(data);
    const int rc = erase(store, data, start, end, keep_reserved, progress);
    step(data);
    return rc;
}

int data_truncate(struct store *store, struct data *data, uint64_t size, struct progress *progress)
{
    int rc = 0;

    step(data);
    if (size <= data->size) {
        const uint64_t start = size == data->size ? page_above(size) : size;
        rc = erase(store, data, start, DATA_SIZE_MAX + 1 + BLOCK_BYTES, false, progress);
    }
    if (!rc)
        atomic_store_explicit(&data->size, size, memory_order_release);
    step(data);
    return rc;
}

struct data_cost data_cost(const struct data *data, uint64_t start, uint64_t end)
{
    struct data_cost cost = {page_above(end) - page_below(start), 0};
    const struct block *block;
    for (uint64_t number = start / BLOCK_BYTES;
         (block = index_next(&data->index, &number)) && number * BLOCK_BYTES < end; number++) {
        const struct span span = span_in(number, start, end);
        cost.holes -=
            (uint64_t)mask_count(block_pages(span.start, span.end) & block->charged) * PAGE_BYTES;
        cost.copies += block_is_shared(block) ? block_space(block) : 0;
    }
    for (uint64_t number = start / BLOCK_BYTES;
         number * BLOCK_BYTES < end && origin_bytes(data, number); number++) {
        if (index_find(&data->index, number))
            continue;
        const struct span span = span_in(number, start, end);
        const uint16_t pages = block_pages(0, origin_bytes(data, number));
        cost.holes -= (uint64_t)mask_count(block_pages(span.start, span.end) & pages) * PAGE_BYTES;
        cost.copies += (uint64_t)mask_count(pages) * PAGE_BYTES;
    }
    return cost;
}

static uint64_t reserve_cost(const struct data *data, uint64_t start, uint64_t end)
{
    const struct data_cost cost = data_cost(data, start, end);
    return cost.holes + cost.copies;
}

static int unshare_range(struct store *store, struct data *data, uint64_t first, uint64_t end,
                         struct progress *progress)
{
    struct block *block;
    for (uint64_t number = first; number * BLOCK_BYTES < end && origin_bytes(data, number);
         number++) {
        const int rc = find_or_claim(store, data, number, progress, &block);
        if (rc)
            return rc;
    }
    for (uint64_t number = first;
         (block = index_next(&data->index, &number)) && number * BLOCK_BYTES < end; number++) {
        const int rc = make_private(store, data, number, &block, progress);
        if (rc)
            return rc;
    }
    return 0;
}

static int fill_with_blocks(struct store *store, struct data *data, uint64_t start, uint64_t end)
{
    for (uint64_t number = start / BLOCK_BYTES; number * BLOCK_BYTES < end; number++) {
        if (index_find(&data->index, number))
            continue;
        struct block *const block = block_new(store);
        const int rc = block ? install(store, data, number, NULL, block, COUNTER_FORCE) : -ENOMEM;
        if (rc)
            return rc;
    }
    return 0;
}

static int reserve(struct store *store, struct data *data, uint64_t start, uint64_t end,
                   struct progress *progress)
{
    const uint64_t first = start / BLOCK_BYTES;
    const struct counter_reading space = counter_read(&store->space);
    const uint64_t most = reserve_cost(data, start, end);
    if (most && most + space.used > space.limit)
        return -ENOSPC;
    int rc = unshare_range(store, data, first, end, progress);
    if (rc)
        return rc;

    const uint64_t cost = reserve_cost(data, start, end);
    if (!counter_charge(&store->space, cost, 0))
        return -ENOSPC;
    rc = fill_with_blocks(store, data, start, end);

    struct block *block;
    for (uint64_t number = first;
         (block = index_next(&data->index, &number)) && number * BLOCK_BYTES < end; number++) {
        const struct span span = span_in(number, start, end);
        if (!rc)
            block->charged |= block_pages(span.start, span.end);
        else if (!block->charged && !origin_bytes(data, number))
            drop(store, data, number, block);
    }
    if (rc)
        counter_release(&store->space, cost);
    else
        data->space += cost;
    return rc;
}

int data_reserve(struct store *store, struct data *data, uint64_t start, uint64_t end,
                 struct progress *progress)
{
    step(data);
    const int rc = reserve(store, data, start, end, progress);
    step(data);
    return rc;
}

static int share_block(struct store *store, struct block *block, struct data *to, uint64_t number,
                       uint64_t overdraft)
{
    if (!block)
        return make_hole(store, to, number);
    block_own(store, block);
    return install(store, to, number, index_find(&to->index, number), block, overdraft);
}

/* Whether copying count bytes may be done by sharing the source's block. */
static bool can_share(struct data_range from, struct data_range to, uint64_t count)
{
    if (from.offset % BLOCK_BYTES || to.offset % BLOCK_BYTES)
        return false;
    return count >= BLOCK_BYTES ||
           (from.offset + count == from.data->size && to.offset + count >= to.data->size);
}

/* Copies into one page, through a buffer, since source and destination may be one block. */
static int copy_page(struct store *store, struct data_range from, struct data_range to,
                     unsigned count, struct progress *progress)
{
    if (data_next_written(from.data, from.offset, from.offset + count) == from.offset + count &&
        data_next_written(to.data, to.offset, to.offset + 1) != to.offset)
        return 0;

    /* Unsharing first means that no step needs more than two blocks in memory: see EVICT_ROOM. */
    const uint64_t number = to.offset / BLOCK_BYTES;
    struct block *target = index_find(&to.data->index, number);
    int rc = target ? make_private(store, to.data, number, &target, progress) : 0;

    char bytes[PAGE_BYTES];
    struct data_view view;
    if (rc || (rc = view_pin(store, from.data, from.offset, count, &view, progress)))
        return rc;
    view_copy(&view, bytes);
    view_unpin(&view);
    return write_block(store, to.data, to.offset, bytes, count, progress);
}

int data_copy(struct store *store, struct data_range from, struct data_range to, uint64_t length,
              struct progress *progress)
{
    int rc = 0;

    step(to.data);
    for (uint64_t copied = 0; !rc && progress->done < length && copied < COPY_MAX;) {
        const struct data_range source = {from.data, from.offset + progress->done};
        const struct data_range target = {to.data, to.offset + progress->done};
        uint64_t count = MIN(length - progress->done, BLOCK_BYTES);

        struct block *block;
        if ((rc = find_or_claim(store, from.data, source.offset / BLOCK_BYTES, progress, &block)))
            break;

        /* Past the bound on indexes, bytes are copied: that is charged to size= instead. */
        if (!can_share(source, target, count) ||
            share_block(store, block, to.data, target.offset / BLOCK_BYTES, 0)) {
            count = MIN(count, PAGE_BYTES - target.offset % PAGE_BYTES);
            count = MIN(count, BLOCK_BYTES - source.offset % BLOCK_BYTES);
            rc = copy_page(store, source, target, (unsigned)count, progress);
            copied += count;
        }
        if (!rc) {
            progress->done += count;
            data_extend(to.data, target.offset + count);
        }
    }
    step(to.data);
    return rc;
}

int data_share(struct store *store, const struct data *from, struct data *to, uint64_t overdraft)
{
    struct block *block;
    for (uint64_t number = 0; (block = index_next(&from->index, &number)); number++) {
        const int rc = share_block(store, block, to, number, overdraft);
        if (rc)
            return rc;
    }
    data_extend(to, from->size);
    to->origin = origin_get(from->origin);
    to->origin_end = from->origin_end;
    return 0;
}

void data_enter_snapshot(struct store *store, struct data *data)
{
    struct block *block;
    for (uint64_t number = 0; (block = index_next(&data->index, &number)); number++)
        block_enter_snapshot(store, block);
    data->in_snapshot = true;
}

void data_clear(struct store *store, struct data *data)
{
    data_forget_origin(store, data);
    struct block *block;
    for (uint64_t number = 0; (block = index_next(&data->index, &number)); number++) {
        if (data->in_snapshot)
            block_leave_snapshot(store, block);
        drop(store, data, number, block);
    }
}

/* The first offset from offset on in a page of that block's mask, or UINT64_MAX. */
static uint64_t first_in(uint64_t number, unsigned pages, uint64_t offset)
{
    const uint64_t base = number * BLOCK_BYTES;
    if (offset > base)
        pages &= block_pages((unsigned)(offset - base), BLOCK_BYTES);
    if (!pages)
        return UINT64_MAX;
    return MAX(offset, base + (uint64_t)__builtin_ctz(pages) * PAGE_BYTES);
}

static unsigned written_pages(const struct data *data, uint64_t number)
{
    const struct block *const block = index_find(&data->index, number);
    const unsigned length = block ? 0 : origin_bytes(data, number);
    return block ? block->written.mask : length ? block_pages(0, length) : 0U;
}

uint64_t data_next_written(const struct data *data, uint64_t offset, uint64_t end)
{
    uint64_t found = UINT64_MAX;
    uint64_t number = offset / BLOCK_BYTES;
    for (; found == UINT64_MAX && number * BLOCK_BYTES < end && origin_bytes(data, number);
         number++)
        found = first_in(number, written_pages(data, number), offset);
    for (const struct block *block;
         found == UINT64_MAX && (block = index_next(&data->index, &number)) &&
         number * BLOCK_BYTES < end;
         number++)
        found = first_in(number, block->written.mask, offset);
    return MIN(found, end);
}

uint64_t data_next_hole(const struct data *data, uint64_t offset, uint64_t end)
{
    uint64_t found = UINT64_MAX;
    for (uint64_t number = offset / BLOCK_BYTES; found == UINT64_MAX && number * BLOCK_BYTES < end;
         number++)
        found = first_in(number, written_pages(data, number) ^ 0xffffU, offset);
    return MIN(found, end);
}

void data_set_origin(struct data *data, struct origin *origin)
{
    data->origin = origin;
    data->size = data->origin_end = (uint64_t)origin->version.size;
}

void data_forget_origin(struct store *store, struct data *data)
{
    lower_origin_end(store, data, 0);
}

size_t data_in_origin(const struct data *data, uint64_t offset, size_t length)
{
    uint64_t number = offset / BLOCK_BYTES;
    uint64_t end = data->origin_end;
    if (offset < end && index_next(&data->index, &number))
        end = MIN(end, number * BLOCK_BYTES);
    return offset < end ? (size_t)MIN(length, end - offset) : 0;
}

bool data_is_all_origin(const struct data *data)
{
    return data->origin && !index_next(&data->index, &(uint64_t){0}) &&
           data->origin_end == data->size && data->size == (uint64_t)data->origin->version.size;
}

bool data_needs_origin(const struct data *data)
{
    for (uint64_t number = 0; origin_bytes(data, number); number++) {
        const struct block *const block = index_find(&data->index, number);
        if (!block || block->form == BLOCK_BASE)
            return true;
    }
    return false;
}
