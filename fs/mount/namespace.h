/* Namespaces of a process's own: as a route to a mount, and to keep a mount from everyone else. */
#pragma once

#include "base/error.h"

/*
 * Moves the caller, which has one thread, into a new user and a new mount namespace. It keeps its
 * ids, and may mount until it next executes a program. Returns -EPERM, with the diagnosis in error.
 */
int namespace_enter(struct error *error);

/*
 * Moves the caller, which has one thread, into a mount namespace in which it may mount, and from
 * which no mount propagates. That takes a user namespace too, unless the caller has the privilege.
 * Fails as namespace_enter().
 */
int namespace_isolate(struct error *error);

/*
 * Context: after namespace_isolate(). Hides path's contents under an empty, read-only mount, if a
 * program that the caller executes could remove the mount that is about to be made there.
 */
int namespace_shield(const char *path, struct error *error);
