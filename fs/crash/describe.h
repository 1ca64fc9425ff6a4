/* Telling the client what a crash has lost. */
#pragma once

#include "fs/crash/choice.h"

/* Context: the log's lock. Appends what replay_describe() does. */
int describe_choice(const struct choice *choice, struct array *bytes);
