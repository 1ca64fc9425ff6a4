/*
 * Why a route to a mount is closed, and how to open it. Each function takes the failure that was
 * met, looks at the process and the machine, and writes a cause and then a line with its fix.
 * Those that take a code return -EPERM.
 */
#pragma once

#include <stdbool.h>

#include "base/error.h"

/* code is what opening /dev/fuse gave. */
int diagnosis_device(int code, struct error *out);

/* code is what mount(2) gave. */
int diagnosis_syscall(int code, struct error *out);

/* Whether said, the helper's complaint, is of a refusal by its own AppArmor profile. */
bool diagnosis_helper_is_confined(const struct error *said);

/* code and said are from helper_mount() or helper_unmount(). */
int diagnosis_helper(int code, const struct error *said, struct error *out);

/* code is what making a user namespace, or mapping ids in it, gave. */
int diagnosis_namespace(int code, struct error *out);

/* code is what changing the propagation of the root's mount gave, in a new mount namespace. */
int diagnosis_propagation(int code, struct error *out);

/* The way in that needs no privilege, for this kind of container. NULL outside a container. */
const char *diagnosis_container(void);
