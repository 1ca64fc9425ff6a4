#include "fs/data/pieces.h"

#include <string.h>

#include "fs/data/budget.h"

static bool has_short_head(struct layout layout)
{
    return layout.mask & 1 && layout.head < PAGE_BYTES;
}

static unsigned whole_pages(struct layout layout)
{
    return has_short_head(layout) ? layout.mask & ~1U : layout.mask;
}

bool pieces_alloc(struct store *store, char **pieces, struct layout layout)
{
    const unsigned whole = whole_pages(layout);
    char *pages[BLOCK_PAGES];
    if (whole && !pages_alloc(&store->pages, pages, mask_count(whole)))
        return false;

    if (has_short_head(layout)) {
        char *const head = pool_alloc(store->pool, layout.head);
        if (!head) {
            pages_free(&store->pages, pages, mask_count(whole));
            return false;
        }
        pieces[0] = head;
        cold_count(store, COLD_HEADS, layout.head);
    }
    unsigned taken = 0;
    for (unsigned left = whole; left; left &= left - 1)
        pieces[__builtin_ctz(left)] = pages[taken++];
    return true;
}

void pieces_free(struct store *store, char *const *pieces, struct layout layout)
{
    if (has_short_head(layout)) {
        pool_free(store->pool, pieces[0], layout.head);
        cold_count(store, COLD_HEADS, -(int64_t)layout.head);
    }
    char *pages[BLOCK_PAGES];
    unsigned count = 0;
    for (unsigned left = whole_pages(layout); left; left &= left - 1)
        pages[count++] = pieces[__builtin_ctz(left)];
    if (count)
        pages_free(&store->pages, pages, count);
}

void pieces_gather(char *const *pieces, struct layout layout, char *out)
{
    for (unsigned left = layout.mask; left; left &= left - 1) {
        const unsigned piece = (unsigned)__builtin_ctz(left);
        out = mempcpy(out, pieces[piece], piece_size(layout, piece));
    }
}

void pieces_scatter(char *const *pieces, struct layout layout, const char *bytes)
{
    for (unsigned left = layout.mask; left; left &= left - 1) {
        const unsigned piece = (unsigned)__builtin_ctz(left);
        memcpy(pieces[piece], bytes, piece_size(layout, piece));
        bytes += piece_size(layout, piece);
    }
}
