/* For an observer: carrying out the operation that it has been told of. */
#pragma once

#include "fs/core/observer.h"

int operation_perform(struct fs *fs, const struct operation *operation);
