#include "fs/control/client_mount.h"

#include <errno.h>
#include <glib.h>

#include "fs/archive/save/output.h"

int control_stats(struct control *control, struct control_stats *out, struct error *error)
{
    struct control_request request = {COMMAND_STATS, .doing = "get the statistics"};
    const int rc = control_ask(control, &request, error);
    *out = (struct control_stats){0};
    if (request.reply)
        memcpy(out, request.reply, MIN(request.reply_size, sizeof *out));
    g_free(request.reply);
    return rc;
}

int control_resize(struct control *control, uint64_t size, struct error *error)
{
    static const struct meaning meanings[] = {
        {-EBUSY, "more than that is in use"}, {-EINVAL, "the size is out of range"}, {0}};
    struct control_request request = {
        COMMAND_RESIZE, {size}, .doing = "resize the mount", .meanings = meanings};
    return control_ask(control, &request, error);
}

struct destination {
    int fd;
    struct progress_meter progress;
};

static int write_archive(void *context, const void *bytes, size_t length)
{
    struct destination *const destination = context;
    return output_emit(destination->fd, bytes, length, &destination->progress);
}

int control_save(struct control *control, int fd, enum compression compression,
                 const struct meter *meter, struct error *error)
{
    static const struct meaning meanings[] = {{-EBUSY, "a mount hides a part of it"}, {0}};
    struct destination destination = {.fd = fd};
    struct control_request request = {
        COMMAND_SAVE,         {compression},  .doing = "save the mount",
        .meanings = meanings, .meter = meter, .sink = &(struct sink){write_archive, &destination}};
    return control_ask(control, &request, error);
}

int control_save_target(struct control *control, const struct meter *meter, struct error *error)
{
    struct control_request request = {COMMAND_SAVE_TARGET, .doing = "save the mount",
                                      .meter = meter};
    return control_ask(control, &request, error);
}

int control_withhold(struct control *control, bool withheld, struct error *error)
{
    struct control_request request = {COMMAND_WITHHOLD, {withheld}, .doing = "call the save off"};
    return control_ask(control, &request, error);
}
