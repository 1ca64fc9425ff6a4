/* The route for a process that may not mount: a user and a mount namespace of its own. */
#pragma once

#include "base/error.h"

/*
 * Moves the caller, which has one thread, into them. It keeps its ids, and may mount until it next
 * executes a program. Returns -EPERM, with the diagnosis in error.
 */
int namespace_enter(struct error *error);
