#include "base/host/mounts.h"

#include <errno.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "base/array.h"

/* The kernel writes a space, a tab, a newline and a backslash as \ and three octal digits. */
static const char *unescape(char *text)
{
    char *to = text;
    for (const char *from = text; *from;) {
        if (from[0] == '\\' && strspn(from + 1, "01234567") >= 3) {
            *to++ = (char)((from[1] - '0') << 6 | (from[2] - '0') << 3 | (from[3] - '0'));
            from += 4;
        } else {
            *to++ = *from++;
        }
    }
    *to = '\0';
    return text;
}

static bool parse_line(char *line, struct mounts_entry *out)
{
    const char *const id = strsep(&line, " ");
    const char *const parent = strsep(&line, " ");
    const char *const device = strsep(&line, " ");
    char *const root = strsep(&line, " ");
    char *const path = strsep(&line, " ");
    const char *const flags = strsep(&line, " ");
    line = line ? strstr(line, "- ") : NULL;
    if (!line)
        return false;

    line += strlen("- ");
    out->type = strsep(&line, " ");
    (void)strsep(&line, " "); /* the source */
    out->options = strsep(&line, "\n");

    char *rest;
    const unsigned high = (unsigned)strtoul(device, &rest, 10);
    if (*rest != ':' || !out->options)
        return false;
    out->device = makedev(high, (unsigned)strtoul(rest + 1, NULL, 10));
    out->id = (unsigned)strtoul(id, NULL, 10);
    out->parent = (unsigned)strtoul(parent, NULL, 10);
    out->read_only = !strncmp(flags, "ro", 2);
    out->root = unescape(root);
    out->path = unescape(path);
    return true;
}

/* Returns 1, 0 at the end, or an error. getline(3) would take a line of any length. */
static int read_line(FILE *file, struct array *line, size_t *total)
{
    array_cut(line, 0);
    for (char part[1024]; fgets(part, sizeof part, file);) {
        const size_t length = strlen(part);
        if ((*total += length) > MOUNTS_TABLE_MAX)
            return -EFBIG;
        if (array_append(line, part, length))
            return -ENOMEM;
        if (length && part[length - 1] == '\n')
            return 1;
    }
    return feof(file) ? line->count > 0 : -errno;
}

int mounts_read(const char *table, mounts_visitor *visit, void *context)
{
    FILE *const file = fopen(table, "re");
    if (!file)
        return -errno;

    AUTO(array_free) struct array line = {0};
    size_t total = 0;
    int rc;
    for (struct mounts_entry entry; (rc = read_line(file, &line, &total)) > 0;)
        if (parse_line(line.bytes, &entry) && visit(context, &entry))
            break;
    (void)fclose(file);
    return rc;
}

bool mounts_each(mounts_visitor *visit, void *context)
{
    return mounts_read("/proc/self/mountinfo", visit, context) > 0;
}

int mounts_locate(const char *path, struct mounts_place *out)
{
    /*
     * FUSE answers an empty mask by itself, and for anyone. The C library's statx() may fall back
     * to stat(2), which would wait for a daemon.
     */
    struct statx found = {0};
    if (syscall(SYS_statx, AT_FDCWD, path, AT_STATX_DONT_SYNC | AT_NO_AUTOMOUNT, 0, &found) < 0)
        return -errno;
    out->device = makedev(found.stx_dev_major, found.stx_dev_minor);
    out->is_root = found.stx_attributes & STATX_ATTR_MOUNT_ROOT;
    return 0;
}

static uint32_t read_id(const char *options, const char *key)
{
    const char *const found = strstr(options, key);
    return found ? (uint32_t)strtoul(found + strlen(key), NULL, 10) : 0;
}

static bool read_ownership(void *context, const struct mounts_entry *entry)
{
    struct mounts_owner *const out = context;
    if (entry->device != out->device || strcmp(entry->type, MOUNTS_RCUFS_TYPE) != 0)
        return false;
    out->uid = read_id(entry->options, ",user_id=");
    out->gid = read_id(entry->options, ",group_id=");
    return true;
}

bool mounts_find_owner(struct mounts_owner *owner)
{
    return mounts_each(read_ownership, owner);
}

bool mounts_is_rcufs(dev_t device)
{
    return mounts_find_owner(&(struct mounts_owner){.device = device});
}
