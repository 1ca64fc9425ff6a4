/* crashtest: records one run of the command, and judges it with the check or without one. */
#pragma once

#include "fs/explore/explore.h"

struct recording {
    struct exploration search; /* the caller sets seeds, only, keep_tree and context */
    bool durable;              /* whatever is unsynced at the end is a finding */
    bool any_status;           /* the command may fail */
    bool unwatched;            /* the programs run without a seccomp filter */
};

/* Adds to the trial's report. Returns 0 or an error. */
int recording_test(struct trial *trial, struct recording *recording);
