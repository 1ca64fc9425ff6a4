/* What a failing state has lost, and what would have kept it. */
#pragma once

#include "fs/explore/report.h"

struct blame {
    const char *cause;  /* of the first remark, as the JSON has it */
    GPtrArray *remarks; /* one for each change; all the lost writes to one file share one */
    GArray *marks;      /* of struct mark */
};

/* losses is the reply of CRASH_STEP_DESCRIBE for a crash before point. */
void blame_find(struct blame *blame, const struct timeline *timeline, const struct step *point,
                const GString *losses);
void blame_clear(struct blame *blame);

/* Such as "before the fsync of 'a'". For g_free(). */
char *blame_point(const struct timeline *timeline, const struct step *point);
