#include "fs/archive/load/reader.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>

static int send_step(struct reader *reader, struct step step, const char *name, const char *bytes)
{
    if (reader->extractor) {
        const int rc = extractor_apply(reader->extractor, &step, name, bytes);
        reader->explained |= rc != 0;
        return rc ? extractor_fail(reader->extractor, rc) : 0;
    }
    if (strlen(name) > STEP_PART_MAX || step.length > STEP_PART_MAX)
        return -ENAMETOOLONG;
    const struct sink *const sink = reader->sink;
    step.name_length = (uint32_t)strlen(name);
    int rc = sink->write(sink->context, &step, sizeof step);
    if (!rc)
        rc = sink->write(sink->context, name, step.name_length);
    return rc ? rc : sink->write(sink->context, bytes, (size_t)step.length);
}

int reader_begin(struct reader *reader, enum step_kind kind, const char *path, const char *target,
                 const struct member *member)
{
    reader->path = path;
    const struct step step = {kind, .length = target ? strlen(target) : 0, .member = *member};
    return send_step(reader, step, path, target ? target : "");
}

int reader_data(struct reader *reader, const char *bytes, size_t length, uint64_t offset)
{
    const struct step step = {STEP_DATA, .length = length, .offset = offset};
    return send_step(reader, step, "", bytes);
}

int reader_xattr(struct reader *reader, const char *name, const char *value, size_t size)
{
    return send_step(reader, (struct step){STEP_XATTR, .length = size}, name, value);
}

int reader_end(struct reader *reader)
{
    return send_step(reader, (struct step){.kind = STEP_END}, "", "");
}

int reader_refuse(struct reader *reader, int rc, const char *reason)
{
    if (!reader->explained)
        extractor_explain(reader->error, reader->source, reader->path, reason);
    reader->explained = true;
    return rc;
}

int reader_fail(struct reader *reader, int rc)
{
    char text[96];
    switch (rc) {
    case 0:
        return 0;
    case -ENODATA:
        return reader_refuse(reader, rc, "the archive is truncated");
    case -EILSEQ:
    case -EBADMSG:
        return reader_refuse(reader, rc, "the archive is damaged");
    case -ENOBUFS:
        return reader_refuse(reader, rc,
                             "its compression window is over 128 MiB and does not fit in size=");
    case -ENOSPC:
        (void)snprintf(text, sizeof text, "no space left: it does not fit in size=%" PRIu64,
                       reader->limits.size);
        return reader_refuse(reader, rc, text);
    default:
        return reader_refuse(reader, rc, strerror_r(-rc, text, sizeof text));
    }
}
