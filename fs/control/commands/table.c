#include "fs/control/commands/commands.h"

#define READS_TREE (NEEDS_ACTOR | NEEDS_DIRECTORY | NEEDS_FLUSH)
#define CHANGES_TREE (READS_TREE | NEEDS_WRITABLE)

static const struct control_command commands[] = {
#define COMMAND(name, run, needs) [COMMAND_##name] = {run, needs},
#include "fs/control/commands/table.def"
};

const struct control_command *control_command_for(uint32_t type)
{
    return type < sizeof commands / sizeof *commands && commands[type].run ? &commands[type] : NULL;
}
