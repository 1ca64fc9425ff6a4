/* From a list of options to struct options. */
#include <errno.h>
#include <glib.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <unistd.h>

#include "base/host/host.h"
#include "base/text.h"
#include "fs/options/nearest.h"
#include "fs/options/options.h"

#define ID_MAX (UINT32_MAX - 1)

/* One "name=value" that is being applied. */
struct setting {
    const char *name;
    const char *value;
    struct options *options;
    void *field; /* the member of options that the row names */
    const struct option_row *row;
    struct error *error;
};

static int refuse(const struct setting *setting, const char *why)
{
    return error_set(setting->error, -EINVAL, "bad %s %s: %s", setting->name,
                     error_quote(setting->value).text, why);
}

/* Accepts only digits. A number that overflows becomes UINT64_MAX. */
static bool scan_digits(const char *text, int base, uint64_t *out)
{
    char *end;
    *out = strtoull(text, &end, base);
    return g_ascii_isdigit(*text) && *end == '\0';
}

static int set_number(const struct setting *setting)
{
    const unsigned least = setting->row->least;
    const unsigned most = setting->row->most;
    uint64_t number;
    if (!scan_digits(setting->value, 10, &number) || number < least || number > most)
        return refuse(setting,
                      text_format("expected a whole number from %u to %u", least, most).text);
    *(unsigned *)setting->field = (unsigned)number;
    return 0;
}

static int set_id(const struct setting *setting)
{
    const bool user = !strcmp(setting->name, "uid");
    const char *const database = user ? "/etc/passwd" : "/etc/group";
    uint64_t id;
    if ((!scan_digits(setting->value, 10, &id) && !host_find_id(database, setting->value, &id)) ||
        id > ID_MAX)
        return refuse(
            setting,
            text_format("expected a number up to %u, or a name in %s", ID_MAX, database).text);
    *(uint32_t *)setting->field = (uint32_t)id;
    *(user ? &setting->options->has_uid : &setting->options->has_gid) = true;
    return 0;
}

static int set_text(const struct setting *setting, size_t size)
{
    if (*setting->value == '\0')
        return refuse(setting, "it is empty");
    return g_strlcpy(setting->field, setting->value, size) < size ? 0 : refuse(setting, "too long");
}

/* A shell leaves the tilde of "-o load=~/file" alone, at least after a comma. */
static int set_path(const struct setting *setting)
{
    const char *const home = secure_getenv("HOME");
    const char *const value = setting->value;
    if (!home || *home != '/' || value[0] != '~' || (value[1] != '/' && value[1] != '\0'))
        return set_text(setting, PATH_MAX);
    return snprintf(setting->field, PATH_MAX, "%s%s", home, value + 1) < PATH_MAX
               ? 0
               : refuse(setting, "too long");
}

/* As on tmpfs, 0 is no limit. */
static int set_limit(const struct setting *setting)
{
    const uint64_t unit = !strcmp(setting->name, "nr_blocks") ? (uint64_t)sysconf(_SC_PAGESIZE) : 1;
    uint64_t *const out = setting->field;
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

static int set_mem(const struct setting *setting)
{
    const int rc =
        quantity_parse_size(setting->name, setting->value, &setting->options->mem, setting->error);
    return rc == 0 && setting->options->mem < OPTIONS_MEM_MIN ? refuse(setting, "the least is 1m")
                                                              : rc;
}

static int set_mode(const struct setting *setting)
{
    uint64_t mode;
    if (!scan_digits(setting->value, 8, &mode) || mode > 07777)
        return refuse(setting, "expected octal permissions such as 755 or 1777");
    setting->options->mode = (mode_t)mode;
    setting->options->has_mode = true;
    return 0;
}

static int set_crash(const struct setting *setting)
{
    const bool strict = strcmp(setting->value, "strict") == 0;
    if (!strict && strcmp(setting->value, "journal") != 0)
        return refuse(setting, "expected strict or journal");
    setting->options->crash = strict ? CRASH_STRICT : CRASH_JOURNAL;
    return 0;
}

static int set_max_read(const struct setting *setting)
{
    uint64_t size;
    const int rc = quantity_parse_size(setting->name, setting->value, &size, setting->error);
    if (rc < 0)
        return rc;
    if (size < 4096 || size > INT_MAX)
        return refuse(setting, "expected at least 4k and less than 2g");
    setting->options->max_read = (unsigned)size;
    return 0;
}

static int set_fsname(const struct setting *setting)
{
    return set_text(setting, sizeof setting->options->source);
}

static int set_subtype(const struct setting *setting)
{
    return strcmp(setting->value, "rcufs") == 0 ? 0 : refuse(setting, "it is always rcufs");
}

static int add_context(const struct setting *setting)
{
    if (*setting->value == '\0' || strchr(setting->value, '"'))
        return refuse(setting, "expected an SELinux context");
    const size_t used = strlen(setting->options->contexts);
    const size_t room = sizeof setting->options->contexts - used;
    const int length = snprintf(setting->options->contexts + used, room, ",%s=\"%s\"",
                                setting->name, setting->value);
    return (size_t)length < room ? 0 : refuse(setting, "too long");
}

static int set_true(const struct setting *setting)
{
    *(bool *)setting->field = true;
    return 0;
}

static int set_colocation(const struct setting *setting)
{
    setting->options->colocate = setting->options->nocolocate = false;
    return set_true(setting);
}

static int set_bits(const struct setting *setting)
{
    setting->options->flags |= setting->row->bits;
    return 0;
}

static int clear_bits(const struct setting *setting)
{
    setting->options->flags &= ~setting->row->bits;
    return 0;
}

#define FIELD(member) .field = offsetof(struct options, member)

const struct option_row options_table[] = {
    {"size", "SIZE", "the most data, such as 512m, 1.5G or 25% (default: half of memory)",
     set_limit, FIELD(size)},
    {"nr_blocks", "COUNT", NULL, set_limit, FIELD(size)},
    {"nr_inodes", "COUNT", "the most files, directories and links", set_limit, FIELD(nr_inodes)},
    {"mode", "OCTAL", "the root directory's permissions", .set = set_mode},
    {"uid", "USER", "the root directory's owner", set_id, FIELD(uid)},
    {"gid", "GROUP", "the root directory's group", set_id, FIELD(gid)},
    {"base", "DIR", "show this directory's tree, and keep changes in memory", set_path,
     FIELD(base)},
    {"load", "FILE", "fill the mount from an archive or a directory", set_path, FIELD(load)},
    {"save", "FILE", "write an archive when the mount ends", set_path, FIELD(save)},
    {"mem", "SIZE", "compress cold data to stay within this much memory", .set = set_mem},
    {"spill", "DIR", "move the coldest data to this disk", set_path, FIELD(spill)},
    {"crash", "MODEL", "track what a power cut would lose, by a model: strict, journal",
     .set = set_crash},
    {"writeback", NULL, "let the kernel gather small writes", set_true, FIELD(writeback)},
    {"threads", "N", "workers that serve requests", set_number, FIELD(threads), .least = 1,
     .most = OPTIONS_THREADS_MAX},
    {"spin", "N", "microseconds that a worker polls before it sleeps", set_number, FIELD(spin),
     .most = OPTIONS_SPIN_MAX},
    {"colocate", NULL, "follow a lone caller even where a CPU hog could delay a request",
     set_colocation, FIELD(colocate)},
    {"nocolocate", NULL, "let no worker follow a caller", set_colocation, FIELD(nocolocate)},
    {"noprefetch", NULL, "do not read around random reads", set_true, FIELD(noprefetch)},
    {"noxattr", NULL, "no xattrs or ACLs, and so fewer requests", set_true, FIELD(noxattr)},
    {"allow_other", NULL, "admit every user", set_true, FIELD(allow_other)},
    {"allow_root", NULL, "admit root too", set_true, FIELD(allow_root)},
    {"delegate", NULL, "let the top directory's owner crash, sync and fault", set_true,
     FIELD(delegate)},
    {"auto_unmount", NULL, "clear the mount if the daemon dies", set_true, FIELD(auto_unmount)},
    {"debug", NULL, "stay in the foreground, and print every request", set_true, FIELD(debug)},
    {"fsname", "NAME", "the source that the mount table shows", set_fsname, FIELD(source)},
    {"subtype", "NAME", .set = set_subtype},
    {"max_read", "SIZE", .set = set_max_read},
    {"context", "CONTEXT", .set = add_context},
    {"fscontext", "CONTEXT", .set = add_context},
    {"defcontext", "CONTEXT", .set = add_context},
    {"rootcontext", "CONTEXT", .set = add_context},
    {"ro", NULL, "mount read-only", set_bits, .bits = MS_RDONLY},
    {"rw", .set = clear_bits, .bits = MS_RDONLY},
    {"nosuid", .set = set_bits, .bits = MS_NOSUID},
    {"suid", NULL, "honour set-user-id bits; for root only", clear_bits, .bits = MS_NOSUID},
    {"nodev", .set = set_bits, .bits = MS_NODEV},
    {"dev", NULL, "honour device files; for root only", clear_bits, .bits = MS_NODEV},
    {"noexec", NULL, "let no program run from the mount", set_bits, .bits = MS_NOEXEC},
    {"exec", .set = clear_bits, .bits = MS_NOEXEC},
    {"sync", .set = set_bits, .bits = MS_SYNCHRONOUS},
    {"async", .set = clear_bits, .bits = MS_SYNCHRONOUS},
    {"dirsync", .set = set_bits, .bits = MS_DIRSYNC},
    {"nosymfollow", .set = set_bits, .bits = MS_NOSYMFOLLOW},
    {"symfollow", .set = clear_bits, .bits = MS_NOSYMFOLLOW},
    {0},
};

const struct option_row *options_find(const char *name)
{
    const struct option_row *row = options_table;
    while (row->name && strcmp(name, row->name) != 0)
        row++;
    return row->name ? row : NULL;
}

/* These change nothing: they are meant for mount(8), or say what rcufs does in any case. */
static const char *const inert[] = {"noatime",       "atime",
                                    "relatime",      "norelatime",
                                    "nostrictatime", "diratime",
                                    "nodiratime",    "lazytime",
                                    "nolazytime",    "iversion",
                                    "noiversion",    "nomand",
                                    "seclabel",      "inode64",
                                    "silent",        "loud",
                                    "defaults",      "auto",
                                    "noauto",        "nofail",
                                    "_netdev",       "users",
                                    "nouser",        "owner",
                                    "group",         "default_permissions",
                                    "nonempty",      NULL};

/* Options of tmpfs that are safe to ignore, since they do not change what a file holds. */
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

    const struct option_row *const row = options_find(name);
    if (row && row->value && !value)
        return error_set(error, -EINVAL, "option '%s' needs a value, as in %s=...", name, name);
    if (value && (row ? !row->value : g_strv_contains(inert, name)))
        return refuse(&(struct setting){name, value, .error = error}, "it takes no value");
    if (row)
        return row->set(
            &(struct setting){name, value, options, (char *)options + row->field, row, error});
    if (g_strv_contains(inert, name))
        return 0;
    for (size_t i = 0; i < G_N_ELEMENTS(ignored); i++) {
        if (strcmp(name, ignored[i].name) == 0) {
            options->warnings[i] = ignored[i].warning;
            return 0;
        }
    }

    const char *const objection = find_objection(name);
    if (objection)
        return error_set(error, -EINVAL, "%s is not supported: %s", error_quote(name).text,
                         objection);
    if (g_ascii_isdigit(*name))
        return error_set(error, -EINVAL,
                         "unknown option %s: write a size as in size=1.5G, with no comma",
                         error_quote(name).text);
    struct nearest nearest = {.typed = name};
    for (const struct option_row *known = options_table; known->name; known++)
        nearest_offer(&nearest, known->name);
    for (const char *const *known = inert; *known; known++)
        nearest_offer(&nearest, *known);
    for (size_t i = 0; i < G_N_ELEMENTS(ignored); i++)
        nearest_offer(&nearest, ignored[i].name);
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
    char item[PATH_MAX + 64] = "";
    while (rc == 0 && list && *list)
        rc = take_item(&list, item, sizeof item, error) ?: apply(options, item, error);
    return rc;
}

int options_set_source(struct options *options, const char *source, struct error *error)
{
    return set_fsname(&(struct setting){"source", source, options, options->source, NULL, error});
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
