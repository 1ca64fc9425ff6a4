/* Mount options, for the command and the library alike. Nothing here prints. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <sys/types.h>

#include "fs/options/quantity.h"

#define OPTIONS_MEM_MIN (UINT64_C(1) << 20)
#define OPTIONS_THREADS_MAX 256
#define OPTIONS_SPIN_DEFAULT 50
#define OPTIONS_SPIN_MAX 10000
#define OPTIONS_IGNORED 5

enum crash_model {
    CRASH_OFF,
    CRASH_STRICT,
    CRASH_JOURNAL,
};

/* What was asked for. It holds no resource, so copy and drop it freely. */
struct options {
    uint64_t size, nr_inodes, mem; /* 0 if not given */
    mode_t mode;
    uid_t uid;
    gid_t gid;
    bool has_mode, has_uid, has_gid; /* given, as opposed to defaults */
    unsigned threads, spin;
    enum crash_model crash;
    unsigned max_read;   /* 0 if not given */
    unsigned long flags; /* mount(2)'s MS_* */
    bool allow_other, allow_root, delegate, auto_unmount, debug;
    bool noxattr, noprefetch, writeback;
    bool colocate, nocolocate; /* at most one */
    bool daemon;               /* set by the caller: the process exists for this mount alone */
    bool transient;            /* set by the caller: it will have to unmount again */
    char source[256];
    char contexts[1024]; /* SELinux options as mount(2) takes them, each after a comma */
    char base[PATH_MAX], load[PATH_MAX], save[PATH_MAX], spill[PATH_MAX]; /* empty if not given */
    const char *warnings[OPTIONS_IGNORED]; /* for each option that is ignored; NULL if not given */
};

struct setting;

/* One option. Parsing, --help, the man page and the completion all come from its row. */
struct option_row {
    const char *name;
    const char *value; /* its placeholder, or NULL if it takes none; as for a command's flag */
    const char *help;  /* NULL keeps it out of --help */
    int (*set)(const struct setting *setting);
    size_t field;         /* the offset in struct options of what set() changes */
    unsigned long bits;   /* the MS_* flag of a generic option */
    unsigned least, most; /* the range of a whole number */
};

/* Ends with a zeroed row. */
extern const struct option_row options_table[];

/* Returns NULL if no row has that name. */
const struct option_row *options_find(const char *name);

/* The defaults for the calling user. */
void options_init(struct options *options);

/*
 * Applies a comma-separated list, which may be NULL; a later value replaces an earlier one.
 * A comma within a value is written \, or inside double quotes. Returns -EINVAL.
 */
int options_parse(struct options *options, const char *list, struct error *error);

/* Names the mount's source, as fsname= does. */
int options_set_source(struct options *options, const char *source, struct error *error);
