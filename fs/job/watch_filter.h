/* The seccomp filter that stops a program at sync(2), syncfs(2) and msync(2). */
#pragma once

#include <linux/seccomp.h>

/* What it means for a verdict that a program has no filter. */
#define WATCH_MISSED "sync and syncfs make nothing durable, and msync covers its whole file"

enum watched_call {
    WATCHED_SYNC,
    WATCHED_SYNCFS,
    WATCHED_MSYNC,
    WATCHED_CALLS,
};

/*
 * Context: a child that is about to execute a program.
 * Puts it and its descendants under the filter, and sends the listener down the channel. Prints a
 * warning if it cannot. Without CAP_SYS_ADMIN this sets no_new_privs, as seccomp demands.
 */
void watch_filter_install(int channel);

/* Which call the filter has stopped. */
enum watched_call watch_filter_name(const struct seccomp_data *call);
