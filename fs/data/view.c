#include "fs/data/view.h"

#include <errno.h>
#include <string.h>
#include <sys/param.h>

#include "base/rcu.h"

/* Never written. Not const, so that it takes no room in the executable. */
static char zeros[BLOCK_BYTES];

static void add_part(struct data_view *view, void *bytes, size_t length)
{
    struct iovec *const last = view->count ? &view->parts[view->count - 1] : NULL;
    if (last && (char *)last->iov_base + last->iov_len == bytes)
        last->iov_len += length;
    else
        view->parts[view->count++] = (struct iovec){bytes, length};
}

/* Adds [start, end) of a pinned block, or of none. */
static void add_block(struct store *store, struct data_view *view, struct block *block,
                      unsigned start, unsigned end)
{
    if (!block) {
        view->holes = true;
        add_part(view, zeros + start, end - start);
        return;
    }

    view->pins[view->pinned++] = block;
    cold_touch(store, block, start, end, UINT16_MAX);
    for (unsigned at = start; at < end;) {
        const unsigned page = at / PAGE_BYTES;
        const unsigned base = page * PAGE_BYTES;
        const unsigned stored = base + piece_size(block->written, page);
        const unsigned stop = MIN(end, at < stored ? stored : base + PAGE_BYTES);
        add_part(view, at < stored ? block->pieces[page] + (at - base) : zeros + at, stop - at);
        view->holes |= stored == base;
        at = stop;
    }
}

int view_pin(struct store *store, const struct data *data, uint64_t offset, size_t length,
             struct data_view *view, struct progress *progress)
{
    const uint64_t size = atomic_load_explicit(&data->size, memory_order_acquire);
    view->length = offset < size ? MIN(length, size - offset) : 0;
    /* Loaded before the index: a writer lowers it only after it has put a block in its place. */
    const uint64_t origin_end = atomic_load_explicit(&data->origin_end, memory_order_acquire);
    view->holes = false;
    view->pinned = view->count = 0;

    for (size_t left = view->length; left;) {
        const unsigned start = offset % BLOCK_BYTES;
        const unsigned count = (unsigned)MIN(left, BLOCK_BYTES - start);
        struct block *const block = index_find(&data->index, offset / BLOCK_BYTES);
        const bool in_base = !block && offset < origin_end;
        if (in_base && progress)
            progress->on_base = true;
        const int rc = block ? block_pin(block, progress) : in_base ? -EWOULDWAIT : 0;
        if (rc) {
            view_unpin(view);
            return rc;
        }
        add_block(store, view, block, start, start + count);
        offset += count;
        left -= count;
    }
    return 0;
}

/*
 * If seq is unchanged afterwards, the pinned blocks are the file's, and no writer can alter them.
 */
bool view_try_pin(struct store *store, const struct data *data, uint64_t offset, size_t length,
                  struct data_view *view)
{
    const uint32_t seq = atomic_load(&data->seq);
    if (seq & 1)
        return false;

    rcu_section_begin();
    const int rc = view_pin(store, data, offset, length, view, NULL);
    rcu_section_end();
    if (rc)
        return false;
    if (seqcount_unchanged(&data->seq, seq, memory_order_seq_cst))
        return true;
    view_unpin(view);
    return false;
}

void view_unpin(struct data_view *view)
{
    while (view->pinned)
        rwlock_read_unlock(&view->pins[--view->pinned]->lock);
}

void view_copy(const struct data_view *view, char *out)
{
    for (unsigned i = 0; i < view->count; i++)
        out = mempcpy(out, view->parts[i].iov_base, view->parts[i].iov_len);
}
