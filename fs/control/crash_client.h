/* The client's end of the commands in crash_protocol.h. They act on the whole mount. */
#pragma once

#include "fs/control/client.h"
#include "fs/control/crash_protocol.h"

/* reply is what the step's comment names, a GString if its size varies, or NULL if the step has no
 * reply. */
int control_crash(struct control *control, struct crash_call call, void *reply,
                  struct error *error);

/* rules gets the reply of FAULT_STEP_LIST. It may be NULL for the other steps. */
int control_fault(struct control *control, const struct fault_call *call, GString *rules,
                  struct error *error);
