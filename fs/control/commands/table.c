#include "fs/control/commands/commands.h"

#define READS_TREE (NEEDS_ACTOR | NEEDS_DIRECTORY | NEEDS_FLUSH)
#define CHANGES_TREE (READS_TREE | NEEDS_WRITABLE)

static const struct control_command commands[] = {
    [COMMAND_STATS] = {control_do_stats, 0},
    [COMMAND_RESIZE] = {control_do_resize, NEEDS_OWNER | NEEDS_WRITABLE | NEEDS_FLUSH},
    [COMMAND_SNAPSHOT] = {control_do_snapshot, CHANGES_TREE | NEEDS_TURN},
    [COMMAND_DELETE] = {control_do_delete, NEEDS_ACTOR | NEEDS_DIRECTORY | NEEDS_WRITABLE},
    [COMMAND_ROLLBACK] = {control_do_rollback, CHANGES_TREE},
    [COMMAND_DIFF] = {control_do_diff, READS_TREE | NEEDS_TURN},
    [COMMAND_LIST] = {control_do_list, NEEDS_ACTOR | NEEDS_DIRECTORY | NEEDS_TURN},
    [COMMAND_EMPTY] = {control_do_empty, CHANGES_TREE},
    [COMMAND_CLONE] = {control_do_clone, NEEDS_ACTOR | NEEDS_FLUSH},
    [COMMAND_LOAD] = {control_do_load, NEEDS_STREAM},
    [COMMAND_SAVE] = {control_do_save, NEEDS_OWNER | READS_TREE | NEEDS_STREAM},
    [COMMAND_SAVE_TARGET] = {control_do_save_target, NEEDS_OWNER | NEEDS_FLUSH | NEEDS_NO_THREAD},
    [COMMAND_WITHHOLD] = {control_do_withhold, NEEDS_OWNER | NEEDS_ROOT | NEEDS_NO_THREAD},
    [COMMAND_CRASH] = {control_do_crash, NEEDS_OWNER | NEEDS_ROOT | NEEDS_WRITABLE},
    [COMMAND_FAULT] = {control_do_fault, NEEDS_OWNER | NEEDS_ROOT | NEEDS_WRITABLE},
};

const struct control_command *control_command_for(uint32_t type)
{
    return type < sizeof commands / sizeof *commands && commands[type].run ? &commands[type] : NULL;
}
