#include "fs/explore/manifest.h"

#include <errno.h>
#include <fcntl.h>
#include <fts.h>
#include <string.h>
#include <unistd.h>
#include <xxhash.h>

#define CHUNK 65536

/* Zeros count for nothing, so a hole equals them and can be skipped. */
static uint64_t digest_file(const char *path)
{
    const int fd = open(path, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0)
        return 0;
    char bytes[CHUNK];
    uint64_t digest = 0;
    for (off_t at = 0; (at = lseek(fd, at, SEEK_DATA)) >= 0; at += CHUNK) {
        at -= at % CHUNK;
        ssize_t length = pread(fd, bytes, CHUNK, at);
        if (length <= 0)
            break;
        while (length && !bytes[length - 1])
            length--;
        digest += length ? XXH3_64bits_withSeed(bytes, (size_t)length, (uint64_t)at) : 0;
    }
    close(fd);
    return digest;
}

static uint64_t digest_of(const char *path, const struct stat *attributes)
{
    if (S_ISREG(attributes->st_mode))
        return digest_file(path);
    g_autofree char *target = S_ISLNK(attributes->st_mode) ? g_file_read_link(path, NULL) : NULL;
    return target ? XXH3_64bits(target, strlen(target)) : 0;
}

bool entry_read(const char *top, const char *path, struct entry *entry)
{
    g_autofree char *whole = g_build_filename(top, path, NULL);
    if (lstat(whole, &entry->attributes) < 0)
        return false;
    entry->digest = digest_of(whole, &entry->attributes);
    return true;
}

bool entry_equals(const struct entry *one, const struct entry *other)
{
    if (!one || !other)
        return one == other;
    const mode_t type = one->attributes.st_mode & S_IFMT;
    return type == (other->attributes.st_mode & S_IFMT) && one->digest == other->digest &&
           (type != S_IFREG || one->attributes.st_size == other->attributes.st_size);
}

static bool is_untouched(const struct stat *then, const struct stat *now, GHashTable *changed)
{
    return then->st_ino == now->st_ino && then->st_size == now->st_size &&
           then->st_ctim.tv_sec == now->st_ctim.tv_sec &&
           then->st_ctim.tv_nsec == now->st_ctim.tv_nsec &&
           !g_hash_table_contains(changed, &(uint64_t){now->st_ino});
}

int manifest_read(const char *top, GHashTable *earlier, GHashTable *changed, GHashTable **out,
                  struct error *error)
{
    g_clear_pointer(out, g_hash_table_unref);
    *out = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    FTS *const walk =
        fts_open((char *[]){(char *)top, NULL}, FTS_PHYSICAL | FTS_NOCHDIR | FTS_XDEV, NULL);
    if (!walk)
        return error_system(error, -errno, "cannot read %s", error_quote(top).text);
    for (const FTSENT *found; (found = fts_read(walk));) {
        if (!found->fts_level || found->fts_info == FTS_DP || found->fts_info == FTS_NS ||
            found->fts_info == FTS_ERR)
            continue;
        const char *const path = found->fts_path + strlen(top) + 1;
        const struct entry *const known = earlier ? g_hash_table_lookup(earlier, path) : NULL;
        struct entry *const entry = g_new(struct entry, 1);
        entry->attributes = *found->fts_statp;
        entry->digest = known && is_untouched(&known->attributes, &entry->attributes, changed)
                            ? known->digest
                            : digest_of(found->fts_path, &entry->attributes);
        g_hash_table_insert(*out, g_strdup(path), entry);
    }
    const int rc = -errno;
    (void)fts_close(walk);
    return rc ? error_system(error, rc, "cannot read %s", error_quote(top).text) : 0;
}
