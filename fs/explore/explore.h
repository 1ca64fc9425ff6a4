/* crashtest's search: running the check on the states of a recorded run. */
#pragma once

#include "fs/explore/trial.h"

/* Where the power fails, and what survives. */
struct state_name {
    uint64_t point; /* from 1, dropped ones included; 0 for no state */
    uint64_t seed;  /* 0 for none */
};

struct exploration {
    struct trial *trial;
    const struct timeline *timeline;
    struct replay_summary summary;
    GBytes *output;         /* all that the recorded command wrote to its standard output */
    uint64_t seeds;         /* to try at each crash point */
    struct state_name only; /* the one state to check, if its point is not 0 */
    const char *save;       /* the archive that gets the tree of the first finding, or NULL */
};

/* Context: the recording has ended. Adds to the trial's report. Returns 0 or an error. */
int explore(const struct exploration *plan);
