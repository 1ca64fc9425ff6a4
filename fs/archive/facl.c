#include "fs/archive/facl.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/host/host.h"
#include "fs/core/acl.h"

static int append(struct array *acl, struct acl_entry entry)
{
    const size_t count = acl_count(acl->count);
    if (!array_grow(acl, 1, acl_size(count + 1) - acl->count))
        return -ENOMEM;
    acl_entry_put(acl->items, count, entry);
    return 0;
}

static int compare_entries(const void *left, const void *right)
{
    const struct acl_entry *const a = left, *const b = right;
    return a->tag != b->tag ? a->tag - b->tag : (a->id > b->id) - (a->id < b->id);
}

int facl_admit(const void *acl, size_t size, const struct identity *identity, struct array *out)
{
    struct acl_entry *const entries = calloc(acl_count(size) + 1, sizeof *entries);
    if (!entries)
        return -ENOMEM;
    struct acl_entry mask = {.tag = ACL_MASK, .id = UINT32_MAX};
    unsigned tags = 0;
    size_t count = 0;
    for (size_t i = 0; i < acl_count(size); i++) {
        struct acl_entry entry = acl_entry_at(acl, i);
        if (entry.tag != ACL_USER && entry.tag != ACL_GROUP)
            entry.id = UINT32_MAX;
        else if (!identity_maps(identity, entry.tag == ACL_USER ? ID_USER : ID_GROUP, entry.id))
            continue;
        tags |= entry.tag;
        if (entry.tag & (ACL_NAMED | ACL_GROUP_OBJ))
            mask.permissions |= entry.permissions;
        entries[count++] = entry;
    }
    if (tags & ACL_NAMED && !(tags & ACL_MASK))
        entries[count++] = mask;

    qsort(entries, count, sizeof *entries, compare_entries);
    int rc = acl_size(acl_count(size)) == size ? 0 : -EINVAL;
    for (size_t i = 0; !rc && i < count; i++)
        if (!i || compare_entries(&entries[i - 1], &entries[i]))
            rc = append(out, entries[i]);
    free(entries);
    return !rc && acl_check(out->items, out->count) < 0 ? -EINVAL : rc;
}

/* GNU tar writes a name or a number, and bsdtar writes both. Unknown ids give UINT32_MAX. */
static uint32_t qualifier(const char *database, const char *name, const char *number)
{
    if (!name[strspn(name, "0123456789")])
        number = name;
    uint64_t id = number ? strtoull(number, NULL, 10) : 0;
    return (number || host_find_id(database, name, &id)) && id < UINT32_MAX ? (uint32_t)id
                                                                            : UINT32_MAX;
}

int facl_parse(char *text, struct array *acl)
{
    for (char *line; (line = strsep(&text, ",\n")) != NULL;) {
        line += strspn(line, " \t");
        *strchrnul(line, '#') = '\0';
        if (!*line)
            continue;
        if (*line == 'd') /* "default:" */
            (void)strsep(&line, ":");
        const char *const tag = strsep(&line, ":"), *const name = strsep(&line, ":");
        const char *const rights = line ? strsep(&line, ":") : name;
        if (!name || !*tag || !strchr("ugmo", *tag))
            return -EINVAL;

        struct acl_entry entry = {
            .tag = *tag == 'm' ? ACL_MASK : ACL_OTHER,
            .permissions = (strchr(rights, 'r') ? ACL_READ : 0) |
                           (strchr(rights, 'w') ? ACL_WRITE : 0) |
                           (strchr(rights, 'x') ? ACL_EXECUTE : 0),
        };
        if (*tag == 'u')
            entry.tag = *name ? ACL_USER : ACL_USER_OBJ;
        if (*tag == 'g')
            entry.tag = *name ? ACL_GROUP : ACL_GROUP_OBJ;
        if (entry.tag & ACL_NAMED)
            entry.id = qualifier(*tag == 'u' ? "/etc/passwd" : "/etc/group", name, line);
        if (append(acl, entry))
            return -ENOMEM;
    }
    return 0;
}

static const char *tag_name(unsigned tag)
{
    if (tag & (ACL_USER_OBJ | ACL_USER))
        return "user";
    if (tag & (ACL_GROUP_OBJ | ACL_GROUP))
        return "group";
    return tag == ACL_MASK ? "mask" : "other";
}

void facl_format(const void *acl, size_t size, struct array *text)
{
    for (size_t i = 0; i < acl_count(size); i++) {
        const struct acl_entry entry = acl_entry_at(acl, i);
        char id[16] = "", line[32];
        if (entry.tag & ACL_NAMED)
            (void)snprintf(id, sizeof id, "%" PRIu32, entry.id);
        (void)snprintf(line, sizeof line, "%s%s:%s:%c%c%c", i ? "," : "", tag_name(entry.tag), id,
                       entry.permissions & ACL_READ ? 'r' : '-',
                       entry.permissions & ACL_WRITE ? 'w' : '-',
                       entry.permissions & ACL_EXECUTE ? 'x' : '-');
        array_append_text(text, line);
    }
}
