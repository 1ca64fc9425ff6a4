/* Descriptors that only make a worker faster. */
#pragma once

#include <sys/resource.h>
#include <unistd.h>

/*
 * Returns fd, or closes it and returns -1 if half of the process's descriptors are taken.
 * The other half is for control clients, without which nobody could save or unmount.
 */
static inline int optional_descriptor(int fd)
{
    struct rlimit limit;
    if (fd < 0 || getrlimit(RLIMIT_NOFILE, &limit) || (rlim_t)fd < limit.rlim_cur / 2)
        return fd;
    close(fd);
    return -1;
}
