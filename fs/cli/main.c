/* Choosing the subcommand. */
#include <errno.h>
#include <fcntl.h>
#include <glib.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "fs/cli/command.h"
#include "fs/fuse/guard.h"
#include "fs/fuse/transport/prefetch.h"
#include "fs/job/message.h"
#include "fs/options/nearest.h"

static const struct command *const commands[] = {
    &command_mount,     &command_unmount, &command_run,      &command_doctor,   &command_stats,
    &command_resize,    &command_clone,   &command_snapshot, &command_rollback, &command_save,
    &command_remove,    &command_diff,    &command_load,     &command_sync,     &command_crash,
    &command_crashtest, &command_fault,
};

static int print_help(void)
{
    puts("rcufs, an in-memory filesystem\n\nUsage:");
    for (size_t i = 0; i < G_N_ELEMENTS(commands); i++)
        printf("  rcufs %s\n      %s\n", commands[i]->synopsis, commands[i]->purpose);
    puts("  rcufs [COMMAND] --help\n  rcufs --version");
    command_print_options();
    return 0;
}

static const struct command *find_command(const char *word)
{
    if (strcmp(word, "umount") == 0)
        return &command_unmount;
    for (size_t i = 0; i < G_N_ELEMENTS(commands); i++) {
        if (strcmp(word, commands[i]->name) == 0)
            return commands[i];
    }
    return NULL;
}

/* mount(8), which may pass any source, always passes -o as well. */
static bool is_from_mount(int argc, char **argv)
{
    return argc == 5 && strcmp(argv[3], "-o") == 0;
}

/* The commands after "save" have names that an older fstab may use for a source. */
static bool is_mount_in_disguise(const struct command *command, int argc, char **argv)
{
    for (size_t i = 0; commands[i] != &command_save; i++)
        if (commands[i] == command)
            return false;
    return command != &command_save && is_from_mount(argc, argv) && argv[2][0] == '/';
}

/* For a line that starts with a flag: "rcufs -o size=1g run make" has the form of a mount. */
static int mount_unless_command(struct arguments *arguments)
{
    const char *const word = arguments->operands[0];
    if (!find_command(word))
        return command_mount.main(arguments);
    message_print("the command '%s' must come before the flags; for a mount, start with `rcufs "
                  "mount`",
                  word);
    return STATUS_USAGE;
}

/* "rcufs stat DIR" has the form of a mount whose source is "stat". */
static const char *find_intended(int argc, char **argv)
{
    if (argv[1][0] == '-' || strchr(argv[1], '/') || (argc == 2 && access(argv[1], F_OK) == 0))
        return NULL;
    if (is_from_mount(argc, argv))
        return NULL;
    static const char *const guesses[][2] = {
        {"copy", "clone"},         {"cp", "clone"},         {"delete", "snapshot --delete"},
        {"exec", "run"},           {"info", "stats"},       {"list", "snapshot --list"},
        {"ls", "snapshot --list"}, {"restore", "rollback"}, {"revert", "rollback"},
        {"rm", "remove"},          {"start", "mount"},      {"status", "stats"},
        {"stop", "unmount"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(guesses); i++)
        if (strcmp(argv[1], guesses[i][0]) == 0)
            return guesses[i][1];

    struct nearest nearest = {.typed = argv[1]};
    for (size_t i = 0; i < G_N_ELEMENTS(commands); i++)
        nearest_offer(&nearest, commands[i]->name);
    return nearest.distance <= (strlen(argv[1]) > 5 ? 2 : 1) ? nearest.best : NULL;
}

static int dispatch(int argc, char **argv)
{
    if (argc < 2) {
        message_print("a mount point or a command is missing; see rcufs --help");
        return STATUS_USAGE;
    }
    const char *const word = argv[1];
    if (strcmp(word, "--version") == 0 || strcmp(word, "-V") == 0) {
        puts("rcufs " RCUFS_VERSION);
        return 0;
    }
    if (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0 || strcmp(word, "help") == 0)
        return print_help();

    const struct command *const command = find_command(word);
    if (command && !is_mount_in_disguise(command, argc, argv))
        return command_main(command, argc - 1, argv + 1);

    const char *const intended = command ? NULL : find_intended(argc, argv);
    struct command mount = command_mount;
    if (word[0] == '-')
        mount.main = mount_unless_command;
    if (!intended)
        return command_main(&mount, argc, argv);
    message_print("unknown command %s; did you mean '%s'?", error_quote(word).text, intended);
    return STATUS_USAGE;
}

/* Otherwise the connection could take a closed stream's number, and get our messages. */
static void fill_standard_streams(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
        if (fcntl(fd, F_GETFD) < 0)
            (void)open("/", O_PATH | O_CLOEXEC);
    }
}

int main(int argc, char **argv)
{
    if (argc == 1 && strcmp(argv[0], PREFETCH_HELPER_NAME) == 0)
        return prefetch_helper_main();
    if (argc == 2 && strcmp(argv[0], GUARD_NAME) == 0)
        return guard_main(argv[1]);
    fill_standard_streams();
    const int status = dispatch(argc, argv);
    if (fflush(stdout) == 0 && !ferror(stdout))
        return status;
    message_print("cannot write the output: %s", strerror(errno));
    return STATUS_FAILED;
}
