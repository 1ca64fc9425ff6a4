/* The receiving end of transfer.h. It trusts nothing that it reads. */
#pragma once

#include "fs/archive/load/extractor.h"

/* Reads exactly that many bytes, or fails. */
typedef int receiver_reader(void *context, void *bytes, size_t length);

/* Fills the open extractor's top, under the rules for its identity. Explains its failures. */
int receiver_run(struct extractor *extractor, receiver_reader *read, void *context);
