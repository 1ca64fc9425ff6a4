#include "fs/control/client_workspace.h"

#include "fs/archive/save/output.h"
#include "fs/control/client_tree.h"

int control_apply(struct control *control, const GString *paths, unsigned flags, GString *report,
                  struct error *error)
{
    static const struct meaning meanings[] = {
        {-ENOMEDIUM, "it was not mounted with -o base=DIR"},
        {-ENXIO, CONTROL_NO_SUCH_PATH},
        {0},
    };
    g_autofree char *doing = g_strdup_printf("apply %s", error_quote(control->path).text);
    struct control_request request = {
        COMMAND_APPLY, {flags}, .doing = doing, .meanings = meanings, .output = report};
    control_limit(&request, paths);
    return control_ask(control, &request, error);
}

static int write_archive(void *fd, const void *bytes, size_t length)
{
    return output_emit(*(const int *)fd, bytes, length, &(struct progress_meter){0});
}

int control_salvage(struct control *control, const GString *paths, int fd, struct error *error)
{
    struct control_request request = {COMMAND_SALVAGE, .doing = "save the changes",
                                      .sink = &(struct sink){write_archive, &fd}};
    control_limit(&request, paths);
    return control_ask(control, &request, error);
}
