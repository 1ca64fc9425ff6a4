/* From a list of options to struct options. */
#include <errno.h>
#include <glib.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <unistd.h>

#include "base/host/host.h"
#include "fs/options/nearest.h"
#include "fs/options/options.h"

#define ID_MAX (UINT32_MAX - 1)

struct setting {
    const char *name;
    const char *value;
    struct error *error;
};

static int refuse(const struct setting *setting, const char *why)
{
    return error_set(setting->error, -EINVAL, "bad %s %s: %s", setting->name,
                     error_quote(setting->value).text, why);
}

/* Digits alone. One that overflows is UINT64_MAX. */
static bool scan_digits(const char *text, int base, uint64_t *out)
{
    char *end;
    *out = strtoull(text, &end, base);
    return g_ascii_isdigit(*text) && *end == '\0';
}

static int set_number(const struct setting *setting, unsigned least, unsigned most, unsigned *out)
{
    uint64_t number;
    if (!scan_digits(setting->value, 10, &number) || number < least || number > most) {
        char why[64];
        (void)snprintf(why, sizeof why, "expected a whole number from %u to %u", least, most);
        return refuse(setting, why);
    }
    *out = (unsigned)number;
    return 0;
}

static int set_id(struct options *options, const struct setting *setting)
{
    const bool user = !strcmp(setting->name, "uid");
    const char *const database = user ? "/etc/passwd" : "/etc/group";
    uint64_t id;
    if ((!scan_digits(setting->value, 10, &id) && !host_find_id(database, setting->value, &id)) ||
        id > ID_MAX) {
        char why[80];
        (void)snprintf(why, sizeof why, "expected a number up to %u, or a name in %s", ID_MAX,
                       database);
        return refuse(setting, why);
    }
    *(user ? &options->uid : &options->gid) = (uint32_t)id;
    *(user ? &options->has_uid : &options->has_gid) = true;
    return 0;
}

static int set_text(const struct setting *setting, char *out, size_t size)
{
    if (*setting->value == '\0')
        return refuse(setting, "it is empty");
    return g_strlcpy(out, setting->value, size) < size ? 0 : refuse(setting, "too long");
}

/* A shell leaves the tilde of "-o load=~/file" alone, at least after a comma. */
static int set_path(struct options *options, const struct setting *setting)
{
    char *const out = !strcmp(setting->name, "load")   ? options->load
                      : !strcmp(setting->name, "save") ? options->save
                                                       : options->spill;
    const char *const home = secure_getenv("HOME");
    const char *const value = setting->value;
    if (!home || *home != '/' || value[0] != '~' || (value[1] != '/' && value[1] != '\0'))
        return set_text(setting, out, PATH_MAX);
    return snprintf(out, PATH_MAX, "%s%s", home, value + 1) < PATH_MAX
               ? 0
               : refuse(setting, "too long");
}

/* As on tmpfs, 0 is no limit. */
static int set_limit(struct options *options, const struct setting *setting)
{
    const uint64_t unit = !strcmp(setting->name, "nr_blocks") ? (uint64_t)sysconf(_SC_PAGESIZE) : 1;
    uint64_t *const out =
        !strcmp(setting->name, "nr_inodes") ? &options->nr_inodes : &options->size;
    const int rc = !strcmp(setting->name, "size")
                       ? quantity_parse_size(setting->name, setting->value, out, setting->error)
                       : quantity_parse_count(setting->name, setting->value, out, setting->error);
    if (rc < 0)
        return rc;
    if (*out > QUANTITY_MAX / unit)
        return refuse(setting, "too large; the most is 1E bytes");
    *out = *out ? *out * unit : QUANTITY_MAX;
    return 0;
}

static int set_mem(struct options *options, const struct setting *setting)
{
    const int rc =
        quantity_parse_size(setting->name, setting->value, &options->mem, setting->error);
    return rc == 0 && options->mem < OPTIONS_MEM_MIN ? refuse(setting, "the least is 1m") : rc;
}

static int set_mode(struct options *options, const struct setting *setting)
{
    uint64_t mode;
    if (!scan_digits(setting->value, 8, &mode) || mode > 07777)
        return refuse(setting, "expected octal permissions such as 755 or 1777");
    options->mode = (mode_t)mode;
    options->has_mode = true;
    return 0;
}

static int set_threads(struct options *options, const struct setting *setting)
{
    return set_number(setting, 1, OPTIONS_THREADS_MAX, &options->threads);
}

static int set_spin(struct options *options, const struct setting *setting)
{
    return set_number(setting, 0, OPTIONS_SPIN_MAX, &options->spin);
}

static int set_crash(struct options *options, const struct setting *setting)
{
    const bool strict = strcmp(setting->value, "strict") == 0;
    if (!strict && strcmp(setting->value, "journal") != 0)
        return refuse(setting, "expected strict or journal");
    options->crash = strict ? CRASH_STRICT : CRASH_JOURNAL;
    return 0;
}

static int set_max_read(struct options *options, const struct setting *setting)
{
    uint64_t size;
    const int rc = quantity_parse_size(setting->name, setting->value, &size, setting->error);
    if (rc < 0)
        return rc;
    if (size < 4096 || size > INT_MAX)
        return refuse(setting, "expected at least 4k and less than 2g");
    options->max_read = (unsigned)size;
    return 0;
}

static int set_fsname(struct options *options, const struct setting *setting)
{
    return set_text(setting, options->source, sizeof options->source);
}

static int set_subtype(struct options *options, const struct setting *setting)
{
    (void)options;
    return strcmp(setting->value, "rcufs") == 0 ? 0 : refuse(setting, "it is always rcufs");
}

static int add_context(struct options *options, const struct setting *setting)
{
    if (*setting->value == '\0' || strchr(setting->value, '"'))
        return refuse(setting, "expected an SELinux context");
    const size_t used = strlen(options->contexts);
    const size_t room = sizeof options->contexts - used;
    const int length =
        snprintf(options->contexts + used, room, ",%s=\"%s\"", setting->name, setting->value);
    return (size_t)length < room ? 0 : refuse(setting, "too long");
}

static const struct {
    const char *name;
    int (*set)(struct options *options, const struct setting *setting);
} valued[] = {
    {"size", set_limit},
    {"nr_blocks", set_limit},
    {"nr_inodes", set_limit},
    {"mode", set_mode},
    {"uid", set_id},
    {"gid", set_id},
    {"mem", set_mem},
    {"spill", set_path},
    {"load", set_path},
    {"save", set_path},
    {"threads", set_threads},
    {"spin", set_spin},
    {"crash", set_crash},
    {"fsname", set_fsname},
    {"subtype", set_subtype},
    {"max_read", set_max_read},
    {"context", add_context},
    {"fscontext", add_context},
    {"defcontext", add_context},
    {"rootcontext", add_context},
};

static const struct {
    const char *name;
    size_t offset; /* of a bool */
} switches[] = {
    {"allow_other", offsetof(struct options, allow_other)},
    {"allow_root", offsetof(struct options, allow_root)},
    {"auto_unmount", offsetof(struct options, auto_unmount)},
    {"debug", offsetof(struct options, debug)},
    {"noxattr", offsetof(struct options, noxattr)},
    {"noprefetch", offsetof(struct options, noprefetch)},
    {"colocate", offsetof(struct options, colocate)},
    {"nocolocate", offsetof(struct options, nocolocate)},
};

/* Those that change no flag are meant for mount(8), or are how rcufs behaves in any case. */
static const struct {
    const char *name;
    unsigned long set, clear;
} generic[] = {
    {"ro", MS_RDONLY, 0},
    {"rw", 0, MS_RDONLY},
    {"nosuid", MS_NOSUID, 0},
    {"suid", 0, MS_NOSUID},
    {"nodev", MS_NODEV, 0},
    {"dev", 0, MS_NODEV},
    {"noexec", MS_NOEXEC, 0},
    {"exec", 0, MS_NOEXEC},
    {"sync", MS_SYNCHRONOUS, 0},
    {"async", 0, MS_SYNCHRONOUS},
    {"dirsync", MS_DIRSYNC, 0},
    {"nosymfollow", MS_NOSYMFOLLOW, 0},
    {"symfollow", 0, MS_NOSYMFOLLOW},
    {"noatime", 0, 0},
    {"atime", 0, 0},
    {"relatime", 0, 0},
    {"norelatime", 0, 0},
    {"nostrictatime", 0, 0},
    {"diratime", 0, 0},
    {"nodiratime", 0, 0},
    {"lazytime", 0, 0},
    {"nolazytime", 0, 0},
    {"iversion", 0, 0},
    {"noiversion", 0, 0},
    {"nomand", 0, 0},
    {"seclabel", 0, 0},
    {"inode64", 0, 0},
    {"silent", 0, 0},
    {"loud", 0, 0},
    {"defaults", 0, 0},
    {"auto", 0, 0},
    {"noauto", 0, 0},
    {"nofail", 0, 0},
    {"_netdev", 0, 0},
    {"user", 0, 0},
    {"users", 0, 0},
    {"nouser", 0, 0},
    {"owner", 0, 0},
    {"group", 0, 0},
    {"default_permissions", 0, 0},
    {"nonempty", 0, 0},
};

/* Options of tmpfs without which every file still holds what it would. */
static const struct {
    const char *name, *warning;
} ignored[OPTIONS_IGNORED] = {
    {"huge", "huge= is ignored: the daemon chooses its own page sizes"},
    {"inode32", "inode32 is ignored: inode numbers have 64 bits"},
    {"mpol", "mpol= is ignored: start rcufs under numactl to place its memory"},
    {"noswap", "noswap is ignored: files can be swapped out, unless the daemon's cgroup has "
               "memory.swap.max=0"},
    {"strictatime", "strictatime is ignored: reading never changes atime"},
};

static bool ignore(struct options *options, const char *name, struct nearest *nearest)
{
    for (size_t i = 0; i < G_N_ELEMENTS(ignored); i++) {
        nearest_offer(nearest, ignored[i].name);
        if (strcmp(name, ignored[i].name) == 0) {
            options->warnings[i] = ignored[i].warning;
            return true;
        }
    }
    return false;
}

/* Why an option that tmpfs or mount(8) has can be neither honoured nor ignored; or NULL. */
static const char *find_objection(const char *name)
{
    if (strcmp(name, "remount") == 0)
        return "`rcufs resize` changes the size, and as root `mount -o remount,bind,ro MOUNTPOINT` "
               "(or rw) changes a flag";
    if (strcmp(name, "quota") == 0 || g_str_has_prefix(name, "usrquota") ||
        g_str_has_prefix(name, "grpquota"))
        return "rcufs has no quotas; size and nr_inodes limit the whole mount";
    if (strcmp(name, "casefold") == 0 || strcmp(name, "strict_encoding") == 0)
        return "rcufs compares names byte by byte";
    return strcmp(name, "mand") == 0 ? "locks are advisory" : NULL;
}

/* Returns false if no option without a value has that name. */
static bool apply_word(struct options *options, const char *name, struct nearest *nearest)
{
    for (size_t i = 0; i < G_N_ELEMENTS(switches); i++) {
        nearest_offer(nearest, switches[i].name);
        if (strcmp(name, switches[i].name) == 0) {
            if (g_str_has_suffix(name, "colocate"))
                options->colocate = options->nocolocate = false;
            *(bool *)((char *)options + switches[i].offset) = true;
            return true;
        }
    }
    for (size_t i = 0; i < G_N_ELEMENTS(generic); i++) {
        nearest_offer(nearest, generic[i].name);
        if (strcmp(name, generic[i].name) == 0) {
            options->flags = (options->flags | generic[i].set) & ~generic[i].clear;
            return true;
        }
    }
    return false;
}

/* What fstab and mount(8) keep for themselves and other programs. */
static bool is_annotation(const char *name)
{
    return g_ascii_strncasecmp(name, "x-", 2) == 0 || strcmp(name, "comment") == 0 ||
           strcmp(name, "user") == 0;
}

static int apply(struct options *options, char *item, struct error *error)
{
    char *value = item;
    const char *const name = g_strstrip(strsep(&value, "="));
    if ((*name == '\0' && !value) || is_annotation(name))
        return 0;

    struct nearest nearest = {.typed = name};
    for (size_t i = 0; i < G_N_ELEMENTS(valued); i++) {
        nearest_offer(&nearest, valued[i].name);
        if (strcmp(name, valued[i].name) != 0)
            continue;
        if (!value)
            return error_set(error, -EINVAL, "option '%s' needs a value, as in %s=...", name, name);
        return valued[i].set(options, &(struct setting){name, value, error});
    }
    if (apply_word(options, name, &nearest))
        return value ? refuse(&(struct setting){name, value, error}, "it takes no value") : 0;

    if (ignore(options, name, &nearest))
        return 0;

    const char *const objection = find_objection(name);
    if (objection)
        return error_set(error, -EINVAL, "%s is not supported: %s", error_quote(name).text,
                         objection);
    if (g_ascii_isdigit(*name))
        return error_set(error, -EINVAL,
                         "unknown option %s: write a size as in size=1.5G, with no comma",
                         error_quote(name).text);
    return error_set(error, -EINVAL, "unknown option %s; did you mean '%s'?",
                     error_quote(name).text, nearest.best);
}

/* The nodes in "mpol=bind:0,2-3" have commas of their own. */
static bool ends_item(const char *item, const char *at)
{
    return *at == ',' &&
           !(g_ascii_isdigit(at[1]) && g_str_has_prefix(item + strspn(item, " "), "mpol="));
}

/* Copies the item that *list starts with, without its quoting, and steps over it. */
static int take_item(const char **list, char *item, size_t size, struct error *error)
{
    const char *at = *list;
    size_t length = 0;
    bool quoted = false;
    for (; *at && (quoted || !ends_item(*list, at)); at++) {
        if (*at == '"') {
            quoted = !quoted;
            continue;
        }
        if (at[0] == '\\' && at[1] && strchr(",\"\\", at[1]))
            at++;
        if (length + 1 == size)
            return error_set(error, -EINVAL, "option %s is too long", error_quote(*list).text);
        item[length++] = *at;
    }
    item[length] = '\0';
    if (quoted)
        return error_set(error, -EINVAL, "option %s has no closing quote", error_quote(*list).text);
    *list = *at ? at + 1 : at;
    return 0;
}

int options_parse(struct options *options, const char *list, struct error *error)
{
    int rc = 0;
    while (rc == 0 && list && *list) {
        char item[PATH_MAX + 64] = "";
        rc = take_item(&list, item, sizeof item, error);
        if (rc == 0)
            rc = apply(options, item, error);
    }
    return rc;
}

int options_set_source(struct options *options, const char *source, struct error *error)
{
    return set_fsname(options, &(struct setting){"source", source, error});
}

void options_init(struct options *options)
{
    const bool root = geteuid() == 0;
    *options = (struct options){
        .mode = root ? 01777 : 0755,
        .uid = geteuid(),
        .gid = getegid(),
        .spin = OPTIONS_SPIN_DEFAULT,
        .flags = MS_NOSUID | MS_NODEV | MS_NOATIME,
        .allow_other = root,
        .source = "rcufs",
    };
}
