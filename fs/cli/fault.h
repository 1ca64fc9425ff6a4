/* What `fault` shares with `faulttest`. */
#pragma once

#include <stdint.h>

#include "base/error.h"

/* Adds a bit for each enum fault_op in the value of --op. */
int fault_parse_ops(const char *list, uint32_t *ops, struct error *error);

/* The value of --errno. */
int fault_parse_errno(const char *word, uint32_t *out, struct error *error);
