/* Variables that clean up after themselves when their block ends, as with GLib's g_auto(). */
#pragma once

#include <errno.h>
#include <unistd.h>

/* Goes before a declaration. function is called with the variable's address. */
#define AUTO(function) __attribute__((cleanup(function)))

/* Closes a descriptor unless it is negative. Keeps errno, which a caller may be about to read. */
static inline void fd_close(const int *fd)
{
    const int before = errno;
    if (*fd >= 0)
        (void)close(*fd);
    errno = before;
}
