/* crashtest: records one run of the command, and judges it with the check or without one. */
#pragma once

#include "fs/explore/explore.h"

struct recording {
    struct exploration search; /* the caller sets seeds, only and save */
    bool durable;              /* whatever is unsynced at the end is a finding */
    bool any_status;           /* the command may fail */
    bool unwatched;            /* the programs run without a seccomp filter */
};

/* Its plan is a struct recording. */
trial_function recording_test;
