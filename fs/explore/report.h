/* The findings of crashtest or faulttest, as text or as JSON. */
#pragma once

#include "fs/explore/timeline.h"

/* A line about one change. */
struct remark {
    const char *cause; /* a word of the JSON, or NULL */
    char *text;
    char *paths[2]; /* the file's path at that time and later, or a rename's two */
};

/* A GPtrArray of remarks. remarks_add() takes text over, and copies the paths. */
GPtrArray *remarks_new(void);
void remarks_add(GPtrArray *remarks, const char *cause, char *text, const char *path,
                 const char *later);

struct finding {
    const char *cause;
    char *summary;      /* completes "FAILED: " */
    GString *text;      /* the lines after that */
    GString *json;      /* more members of its object, each after a comma */
    GPtrArray *remarks; /* their paths are what --ignore matches */
    uint64_t count;     /* of the states or runs that have this cause */
    bool ignored;
};

struct report {
    /* Set by the caller. */
    const char *const *ignore; /* globs, and then NULL */
    bool all, json;

    GPtrArray *findings;
    GHashTable *by_key;
    unsigned failures; /* findings that are not ignored */
    GString *warnings; /* a JSON array without its closing bracket */
    GString *passed;   /* completes "passed: " */
    GString *closing;  /* the last lines */
    GString *members;  /* of the JSON object, each after a comma */
};

void report_begin(struct report *report);

/* Prints the report, and frees it. problem is NULL, or why the test has no verdict. */
void report_end(struct report *report, int status, const char *problem);

/* Says it on stderr at once, and keeps it for the JSON. */
void report_warn(struct report *report, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

void report_number(struct report *report, const char *key, uint64_t number);

/* Whether --ignore matches a path of the remark. */
bool report_ignores(const struct report *report, const struct remark *remark);

/*
 * Counts a failure, and takes a reference to remarks. Returns a new finding for the caller to fill
 * in, or NULL if an earlier one has the same kind and, but for their digits, the same last paths.
 * Without a kind, each failure is a finding of its own.
 */
struct finding *report_add(struct report *report, const char *kind, const char *cause,
                           GPtrArray *remarks);

/* Whether to look for more. */
static inline bool report_goes_on(const struct report *report)
{
    return report->all || !report->failures;
}

/* Appends the last lines of what a program wrote, indented and safe for a terminal. */
void report_quote(GString *text, GBytes *said, unsigned lines);

enum {
    QUOTED_LINES = 40,
    LISTED_LINES = 20,
};

/* Appends at most most remarks to text, indented, and all of them to json under key. */
void report_list(GString *text, GString *json, const char *key, const GPtrArray *remarks,
                 unsigned most);

/* Adds how a program ended. name is "check" or "command"; status is -ETIMEDOUT if it hung. */
void finding_add_outcome(struct finding *finding, const char *name, int status, unsigned timeout,
                         GBytes *said);

/* Adds the flag that tries this failure alone. */
void finding_add_rerun(struct finding *finding, const char *state);

struct mark {
    const struct step *step;
    const char *word;
};

/*
 * Adds the operations around the marks, which are in order, and around at, where it prints
 * divider unless that is NULL.
 */
void finding_add_steps(struct finding *finding, const struct timeline *timeline,
                       const struct mark *marks, size_t count, const struct step *at,
                       const char *divider);
