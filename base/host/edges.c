#include "base/host/edges.h"

#include <errno.h>
#include <string.h>

#include "base/array.h"
#include "base/host/mounts.h"
#include "base/map.h"

struct row {
    unsigned parent;
    size_t root, path; /* in the table's texts */
};

/* A mount can come before its parent, so the whole table is read first. */
struct table {
    dev_t device;
    struct array rows, texts;
    struct map ours; /* a mount of the device, by its id + 1 -> its row + 1 */
};

static size_t keep_text(struct table *table, const char *text)
{
    const size_t at = table->texts.count;
    array_append(&table->texts, text, strlen(text) + 1);
    return at;
}

/* The kernel marks the path of a mounted file that has lost its name. */
static bool is_deleted(const char *root)
{
    return strstr(root, "//deleted");
}

static bool keep_entry(void *context, const struct mounts_entry *entry)
{
    struct table *const table = context;
    struct row *const row = array_grow(&table->rows, sizeof *row, 1);
    if (!row)
        return true;
    *row = (struct row){.parent = entry->parent, .path = keep_text(table, entry->path)};
    if (entry->device == table->device && !is_deleted(entry->root)) {
        struct map_slot *const slot = map_at(&table->ours, entry->id + UINT64_C(1));
        if (!slot)
            return true;
        slot->number = table->rows.count;
        row->root = keep_text(table, entry->root);
    }
    return table->texts.failed;
}

static int visit_covered(const struct table *table, const struct row *row, edges_visitor *visit,
                         void *context)
{
    const uint64_t found = map_number(&table->ours, row->parent + UINT64_C(1));
    const struct row *const parent =
        (const struct row *)table->rows.items + (found ? found - 1 : 0);
    if (!found || parent == row)
        return 0;
    const char *const above = table->texts.bytes + parent->path;
    const char *const point = table->texts.bytes + row->path;
    if (strncmp(point, above, strlen(above)) != 0)
        return -EAGAIN; /* a directory has been renamed between the two lines */

    AUTO(array_free) struct array path = {0};
    array_append_text(&path, table->texts.bytes + parent->root);
    array_append_text(&path, point[strlen(above)] ? "/" : "");
    const int rc = array_append_text(&path, point + strlen(above));
    return rc ? rc : visit(context, path.bytes, true);
}

int edges_each(const char *table, dev_t device, edges_visitor *visit, void *context)
{
    struct table read = {.device = device};
    int rc = mounts_read(table, keep_entry, &read);
    rc = rc > 0 ? -ENOMEM : rc;
    const struct row *const rows = read.rows.items;
    for (size_t i = 0; i < read.rows.count && !rc; i++) {
        if (rows[i].root)
            rc = visit(context, read.texts.bytes + rows[i].root, false);
        if (!rc)
            rc = visit_covered(&read, &rows[i], visit, context);
    }
    array_free(&read.rows);
    array_free(&read.texts);
    map_free(&read.ours);
    return rc;
}
