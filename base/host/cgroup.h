/* The tightest limits of the process's cgroup and its ancestors, under cgroup v1 or v2. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* The memory limit in bytes, or the size of RAM if that is less. */
uint64_t cgroup_memory(void);

/* The CPU quota, rounded up to whole CPUs; 0 if there is none. */
unsigned cgroup_cpus(void);

/* Whether the process is known to be in no CPU cgroup but the root. */
bool cgroup_is_cpu_root(void);
