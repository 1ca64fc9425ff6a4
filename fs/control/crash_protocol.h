/* The bodies of COMMAND_CRASH and COMMAND_FAULT. "Publishes" means that it uses call_publish(). */
#pragma once

#include "fs/crash/replay.h"
#include "fs/fault/fault.h"

enum crash_step {
    CRASH_STEP_SYNC,     /* publishes */
    CRASH_STEP_CUT,      /* publishes; takes seed */
    CRASH_STEP_RECORD,   /* number is the inode of the output file, which the client holds open */
    CRASH_STEP_BEGIN,    /* publishes; the reply is a struct replay_summary */
    CRASH_STEP_VISIT,    /* publishes; number is the point; the reply is a struct replay_state */
    CRASH_STEP_SHRINK,   /* publishes; number is the verdict; the reply is as for a visit */
    CRASH_STEP_DESCRIBE, /* the reply is that of replay_describe() */
    CRASH_STEP_ORDER,    /* publishes; number is for replay_order(); the reply is as for a visit */
    CRASH_STEP_TRACE,    /* the reply is that of trace_export() */
};

struct crash_call {
    uint32_t step;
    uint8_t seeded, last, again, unused;
    uint64_t seed, number;
};

enum fault_step {
    FAULT_STEP_ADD,  /* publishes if the rule is about reads */
    FAULT_STEP_LIST, /* the reply is the rules */
    FAULT_STEP_CLEAR,
};

struct fault_call {
    uint64_t step;
    struct fault_rule rule;
};
