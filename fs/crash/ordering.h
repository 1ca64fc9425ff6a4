/* Whether a state of a strict recording has a counterpart under crash=journal. */
#pragma once

#include "fs/crash/choice.h"

/*
 * Context: the log's lock. Changes a choice into one that a journal allows: what an fsync has
 * committed survives, and so does a prefix of the other changes to names and attributes. That
 * prefix ends before the first change that was lost or, with longest, after the last that was kept.
 */
void ordering_impose(struct choice *choice, bool longest);
