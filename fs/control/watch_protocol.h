/* The body of COMMAND_WATCH, by which a client tells the daemon what FUSE does not. */
#pragma once

#include <stdint.h>

enum watch_step {
    WATCH_STEP_BEGIN,   /* from now on a crash point waits for a harvest: see fs/fuse/harvest.h */
    WATCH_STEP_HARVEST, /* makes the harvests, and returns after WATCH_STEP_END */
    WATCH_STEP_END,
    WATCH_STEP_ANNOUNCE, /* takes the arguments of crash_announce() */
};

struct watch_call {
    uint32_t step, thread;
    uint64_t ino, start, end;
};
