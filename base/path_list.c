#include "base/path_list.h"

#include <errno.h>
#include <stdint.h>
#include <string.h>

/* Each path is stored as the number of shared bytes, the tag, and the rest with its NUL. */
#define HEADER_BYTES (sizeof(uint32_t) + 1)

int path_list_add(struct path_list *list, char tag, const char *path)
{
    uint32_t shared = 0;
    while (shared < list->last.count && shared < UINT32_MAX &&
           path[shared] == list->last.bytes[shared])
        shared++;
    array_cut(&list->last, shared);
    if (array_append_text(&list->last, path + shared))
        return -ENOMEM;
    array_append(&list->coded, &shared, sizeof shared);
    array_append(&list->coded, &tag, 1);
    return array_append(&list->coded, path + shared, list->last.count - shared + 1);
}

void path_list_free(struct path_list *list)
{
    array_free(&list->coded);
    array_free(&list->last);
}

int path_list_each(const char *coded, size_t size, path_visitor *visit, void *context)
{
    AUTO(array_free) struct array path = {0};
    int rc = 0;
    for (size_t at = 0; !rc && at < size;) {
        const size_t start = at + HEADER_BYTES;
        const char *const end = start < size ? memchr(coded + start, '\0', size - start) : NULL;
        uint32_t shared = 0;
        if (end)
            memcpy(&shared, coded + at, sizeof shared);
        if (!end || shared > path.count)
            return -EPROTO;
        array_cut(&path, shared);
        if (!(rc = array_append_text(&path, coded + start)))
            rc = visit(context, coded[start - 1], path.bytes);
        at = (size_t)(end - coded) + 1;
    }
    return rc;
}
