/* What crash= and the fault rules do to a request before its handler sees it. */
#pragma once

#include "fs/fuse/request.h"

/* Context: faults_are_armed(), and the request's first attempt. Puts it to the rules. */
void intercept_judge(struct request *request);

/* Context: request->delayed_until is set. Returns false, and clears that, once the wait is over. */
bool intercept_is_delayed(struct request *request);

/*
 * Context: the request has its claims, and the mount has crash= or its verdict is an error.
 * Returns the negative errno that it gets instead of its handler's answer, or 0.
 */
int intercept_refusal(struct request *request);
