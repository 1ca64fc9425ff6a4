/* Reading the small text files in which the system describes itself. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

/* Copies what follows prefix on the first line that starts with it. False if none does. */
bool host_line(const char *path, const char *prefix, char *out, size_t size);

/* As host_line(), for a number in the given base. */
bool host_number(const char *path, const char *prefix, int base, uint64_t *out);

/* The number that follows so many spaces after the last ')', or the start, of a file; or -1. */
long host_field(const char *path, unsigned spaces);

/* Returns 1 if the thread sleeps uninterruptibly, 0 if not, or -1 if /proc does not show it. */
int host_is_blocked(pid_t thread);

/* Whether /proc is mounted, and numbers processes as this process's own PID namespace does. */
bool host_proc_is_ours(void);

/* The inode number that identifies this process's PID namespace, or 0 without /proc. */
uint32_t host_pid_namespace(void);

/* The process's umask, or 022 without /proc. umask(2) would change it under other threads. */
uint32_t host_umask(void);

/* A number that is hard to guess, or the clock's while the kernel has no entropy yet. */
uint64_t host_random(void);

/* Whether this thread has CAP_SYS_ADMIN in its own user namespace. */
bool host_may_administer(void);

/* Whether the kernel is gVisor's, which imitates Linux for a sandbox. */
bool host_is_gvisor(void);

/* Looks name up in "/etc/passwd" or "/etc/group". NSS would not work in a static binary. */
bool host_find_id(const char *database, const char *name, uint64_t *out);
