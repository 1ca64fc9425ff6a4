#include "base/array.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

static bool reserve(struct array *array, size_t size, size_t count)
{
    if (array->items && count <= array->capacity - array->count)
        return true;
    const size_t capacity = 2 * array->capacity + count + 16;
    void *const items = realloc(array->items, capacity * size);
    if (!items)
        return false;
    array->items = items;
    array->capacity = capacity;
    return true;
}

void *array_grow(struct array *array, size_t size, size_t count)
{
    if (!reserve(array, size, count))
        return NULL;
    array->count += count;
    return memset(array->bytes + (array->count - count) * size, 0, count * size);
}

int array_push(struct array *array, const void *item, size_t size)
{
    if (!reserve(array, size, 1))
        return -ENOMEM;
    memcpy(array->bytes + array->count++ * size, item, size);
    return 0;
}

void array_free(struct array *array)
{
    free(array->items);
    *array = (struct array){0};
}

int array_append(struct array *array, const void *bytes, size_t length)
{
    array->failed = array->failed || !reserve(array, 1, length + 1);
    if (array->failed)
        return -ENOMEM;
    if (length)
        memcpy(array->bytes + array->count, bytes, length);
    array->count += length;
    array->bytes[array->count] = '\0';
    return 0;
}

int array_append_text(struct array *array, const char *text)
{
    return array_append(array, text, strlen(text));
}

void array_cut(struct array *array, size_t length)
{
    if (length < array->count) {
        array->count = length;
        array->bytes[length] = '\0';
    }
}
