/* What a power cut would lose after the last step of a timeline. */
#pragma once

#include "fs/explore/report.h"

/* Returns remarks, oldest first. A file's contents get one, and so do its attributes. */
GPtrArray *unsynced_list(const struct timeline *timeline);

/* Adds that list to the report: as a finding if it must be empty, and otherwise as a note. */
void unsynced_report(const struct timeline *timeline, struct report *report, bool must_be_empty);
