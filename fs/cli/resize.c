/* rcufs resize */
#include <errno.h>

#include "fs/cli/command.h"
#include "fs/job/mounted.h"
#include "fs/mount/config.h"
#include "fs/options/quantity.h"

static int resize(struct control *control, uint64_t size, struct error *error)
{
    static const struct meaning meanings[] = {
        {-EBUSY, "more than that is in use"}, {-EINVAL, "the size is out of range"}, {0}};
    const struct control_request request = {
        COMMAND_RESIZE, {size}, .doing = "resize the mount", .meanings = meanings};
    const int rc = control_ask(control, &request, error);
    struct control_stats stats;
    if ((rc < 0 && rc != -EBUSY) || control_stats(control, &stats, NULL) < 0)
        return rc;
    if (rc < 0)
        return error_set(error, rc, "cannot resize to %s: %s is in use", quantity_format(size).text,
                         quantity_format(stats.usage.used).text);

    struct error warning;
    if (config_exceeds_memory(size, stats.usage.mem, &warning))
        message_warn(warning.text);
    return 0;
}

static int resize_main(struct arguments *arguments, struct error *error)
{
    uint64_t size;
    if (quantity_parse_size("size", arguments->operands[1], &size, error) < 0)
        return command_misused(arguments, "%s", error->text);
    if (size == 0)
        return command_misused(arguments, "bad size %s: it must be above zero",
                               error_quote(arguments->operands[1]).text);
    return mounted_open(arguments->operands[0], &arguments->control, error)
               ?: resize(arguments->control, size, error);
}

const struct command command_resize = {
    .name = "resize",
    .synopsis = "resize MOUNTPOINT SIZE",
    .purpose = "Change the size of a live mount, to no less than is in use",
    .least = 2,
    .most = 2,
    .main = resize_main,
};
