/* Sizes and counts as people write them. Every unit is a power of 1024, as for tmpfs. */
#pragma once

#include <stdint.h>

#include "base/error.h"
#include "base/text.h"

#define QUANTITY_MAX (UINT64_C(1) << 60)

/*
 * "4096", "512m", "512 MiB", "0.5G", or "25%" of cgroup_memory(), up to QUANTITY_MAX. name is what
 * the error calls it. Returns -EINVAL.
 */
int quantity_parse_size(const char *name, const char *text, uint64_t *out, struct error *error);

/* "1000", "64k" or "1.5M". */
int quantity_parse_count(const char *name, const char *text, uint64_t *out, struct error *error);

/* "12 B", "512 MiB" or "1.5 GiB". Use as quantity_format(size).text in an argument. */
struct formatted quantity_format(uint64_t bytes);
