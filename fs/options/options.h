/* Mount options, for the command and the library alike. Nothing here prints. */
#pragma once

#include <limits.h>

#include "base/error.h"
#include "fs/core/fs.h"
#include "fs/fuse/session.h"

#define SESSION_SPIN_DEFAULT 50
#define SESSION_SPIN_MAX 10000

#define OPTIONS_IGNORED 5

/* What was asked for. It holds no resource, so copy and drop it freely. */
struct options {
    uint64_t size, nr_inodes, mem; /* 0 if not given */
    mode_t mode;
    uid_t uid;
    gid_t gid;
    unsigned root_fields; /* CHANGE_* for those of the three that were given */
    unsigned threads, spin;
    unsigned max_read;   /* 0 if not given */
    unsigned long flags; /* mount(2)'s MS_* */
    bool allow_other, allow_root, auto_unmount, debug;
    bool daemon;    /* as in struct session_config; no option sets it */
    bool transient; /* nor this: take no route that cannot unmount again */
    char source[256];
    char contexts[1024]; /* SELinux options as mount(2) takes them, each after a comma */
    char load[PATH_MAX], save[PATH_MAX], spill[PATH_MAX]; /* empty if not given */
    const char *warnings[OPTIONS_IGNORED]; /* for each option that is ignored; NULL if not given */
};

/* The defaults for the calling user. */
void options_init(struct options *options);

/*
 * Applies a comma-separated list, which may be NULL; a later value replaces an earlier one.
 * A comma within a value is written \, or inside double quotes. Returns -EINVAL.
 */
int options_parse(struct options *options, const char *list, struct error *error);

/* Names the mount's source, as fsname= does. */
int options_set_source(struct options *options, const char *source, struct error *error);

/* Fills in the defaults that depend on the machine. The caller closes out->spill_fd, unless -1. */
int options_fs_config(const struct options *options, struct fs_config *out, struct error *error);

void options_session_config(const struct options *options, struct session_config *out);

/*
 * Whether file data could outgrow the memory that this process may use, given a filesystem's size
 * and its budget (0 for none). If so, warning says it in words.
 */
bool options_exceed_memory(uint64_t size, uint64_t mem, struct error *warning);
