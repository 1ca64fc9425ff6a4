/*
 * Rules that make requests fail, wait or go wrong.
 *
 * Lock order: the rules' lock > every lock of the core.
 */
#pragma once

#include <stdatomic.h>

#include "base/array.h"
#include "base/error.h"
#include "dcache/name.h"
#include "fs/core/fs.h"

struct invalidator;

#define FAULT_RULES_MAX 64
#define FAULT_DELAY_MAX_MS 60000 /* not even SIGKILL ends a caller's wait */
#define FAULT_ERRNO_MAX 511      /* the kernel takes no other reply */
#define FAULT_FOREVER UINT64_MAX

enum fault_op {
    FAULT_READ,
    FAULT_WRITE,
    FAULT_FSYNC,
    FAULT_CREATE,
    FAULT_MKDIR,
    FAULT_RENAME,
    FAULT_UNLINK,
    FAULT_TRUNCATE,
    FAULT_FALLOCATE,
    FAULT_CLOSE,
    FAULT_OPS,
};

/* What a rule does that has neither an error nor a delay. */
enum fault_effect {
    EFFECT_NONE,
    EFFECT_SHORT,   /* a write stores half of its bytes */
    EFFECT_CORRUPT, /* a read returns one bit flipped */
    EFFECT_CRASH,   /* the power fails: see struct faults */
    FAULT_EFFECTS,
};

/* Goes over the control channel as it is. */
struct fault_rule {
    uint32_t ops;   /* a bit for each enum fault_op */
    uint32_t error; /* an errno value; a rule has one of this and the next two */
    uint32_t delay_ms;
    uint32_t effect; /* enum fault_effect */
    uint64_t after;  /* matching operations that pass first */
    uint64_t times;  /* how often it fires, or FAULT_FOREVER */
    double chance;   /* the probability that it fires on a match */
    uint64_t seed;
    uint64_t matched, fired; /* so far */
    char glob[1024];         /* for fnmatch(3), where * matches a slash too; empty for any path */
};

/* All zero has no rules. */
struct faults {
    _Atomic(struct fault_table *) table;
    atomic_bool armed; /* there is a rule */
    /* A rule has cut the power. Operations fail with EIO until a crash decides what survives. */
    atomic_bool unpowered;
    /* A delayed request goes on at once when clears rises, and fails when crashes rises. */
    atomic_uint clears, crashes;
};

const char *fault_op_name(enum fault_op op);

static inline bool fault_has_op(const struct fault_rule *rule, enum fault_op op)
{
    return rule->ops >> op & 1;
}

/* The mount's options that decide whether a rule could ever fire. */
struct fault_setting {
    bool models_crashes, read_only;
};

/*
 * Refuses a rule that is malformed or could never fire with -EINVAL, and says why. Unless it is
 * NULL, the invalidator hears of the pages of each file that the rule matches.
 */
int faults_add(struct faults *faults, struct fs *fs, const struct fault_rule *rule,
               struct fault_setting setting, const struct invalidator *invalidator,
               struct error *error);

/* Appends the rules, oldest first, to an array of bytes. */
int faults_list(struct faults *faults, struct array *rules);

/* Also restores the power. Returns whether a rule may have left wrong bytes in the kernel's cache.
 */
bool faults_clear(struct faults *faults);

/* Call this after a crash. It fails the delayed requests, and restores the power. */
void faults_note_crash(struct faults *faults);

/* Context: no request is in progress. */
void faults_free(struct faults *faults);

/* What an operation acts on: the inode itself if name is empty, or else that name in it. */
struct fault_target {
    enum fault_op op;
    struct inode *inode;
    struct name name;
};

struct fault_request {
    struct fault_target targets[2]; /* a rename or a copy has two, the source first */
    unsigned count;
    uint64_t offset, length; /* of a read that fills the kernel's cache; otherwise 0 */
    bool copies;             /* it is a copy_file_range(2) */
    bool divisible;          /* it is a write that can be cut short */
};

struct fault_verdict {
    int error; /* a negative errno, or 0; it comes after the delay */
    uint64_t delay_ms;
    bool shortens, corrupts;
    uint64_t bit; /* picks the bit that is flipped */
};

/* Flips the verdict's bit in what a read is about to return. length is not 0. */
void faults_corrupt(const struct fault_verdict *verdict, void *bytes, size_t length);

static inline bool faults_are_armed(const struct faults *faults)
{
    return atomic_load_explicit(&faults->armed, memory_order_relaxed);
}

/* Context: faults_are_armed() is true, and no lock is held. Call this once for each request. */
struct fault_verdict faults_judge(struct faults *faults, struct fs *fs,
                                  const struct fault_request *request);
