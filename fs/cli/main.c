/* Choosing the subcommand. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "fs/cli/command.h"
#include "fs/fuse/guard.h"
#include "fs/fuse/transport/prefetch.h"
#include "fs/options/nearest.h"

/* meson.build defines COMMANDS as COMMAND(mount) COMMAND(unmount) and so on. */
#define COMMAND(name) extern const struct command command_##name;
COMMANDS
#undef COMMAND
#define COMMAND(name) &command_##name,
static const struct command *const commands[] = {COMMANDS};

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

/* For a line that starts with a flag: "rcufs -o size=1g run make" has the form of a mount. */
static int mount_unless_command(struct arguments *arguments, struct error *error)
{
    const char *const word = arguments->operands[0];
    if (!find_command(word))
        return command_mount.main(arguments, error);
    message_print("the command '%s' must come before the flags; for a mount, start with `rcufs "
                  "mount`",
                  word);
    return STATUS_USAGE;
}

/* Finds a mistyped command: "rcufs stat DIR" would otherwise be a mount with the source "stat". */
static const char *find_intended(int argc, char **argv)
{
    if (argv[1][0] == '-' || strchr(argv[1], '/') || (argc == 2 && access(argv[1], F_OK) == 0))
        return NULL;
    /* mount(8), which may pass any source, always passes -o as well. */
    if (argc == 5 && strcmp(argv[3], "-o") == 0)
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
    if (!strcmp(word, "--version") || !strcmp(word, "-V") || !strcmp(word, "version")) {
        puts("rcufs " RCUFS_VERSION);
        return 0;
    }
    if (!strcmp(word, "--help") || !strcmp(word, "-h") || !strcmp(word, "help")) {
        const struct command *const topic = argc > 2 ? find_command(argv[2]) : NULL;
        return topic ? command_main(topic, (char *[]){(char *)"--help", NULL}) : print_help();
    }

    const struct command *const command = find_command(word);
    if (command)
        return command_main(command, argv + 2);

    const char *const intended = find_intended(argc, argv);
    struct command mount = command_mount;
    if (word[0] == '-')
        mount.main = mount_unless_command;
    if (!intended)
        return command_main(&mount, argv + 1);
    message_print("unknown command %s; did you mean '%s'?", error_quote(word).text, intended);
    return STATUS_USAGE;
}

/* If a standard stream were closed, /dev/fuse could take its number and receive our messages. */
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
