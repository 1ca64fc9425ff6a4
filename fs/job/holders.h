/* Who keeps a mount busy. */
#pragma once

#include <stddef.h>
#include <sys/types.h>

/* Names some of the visible processes that use the filesystem: "'vi' (pid 7), 'sh' (pid 9)". */
void holders_describe(dev_t device, char *out, size_t size);
