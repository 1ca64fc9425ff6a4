/*
 * Finding a notifier that has outlived both its daemon and its guard, as after a kill of their
 * whole cgroup. It keeps the connection open, and nobody answers there: see notifier.h.
 */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

/* Whether /proc shows such a process for the mount on that device. Sends the mount no request. */
bool stranded_notifier_exists(dev_t device);
