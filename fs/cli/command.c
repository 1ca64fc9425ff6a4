#include "fs/cli/command.h"

#include <getopt.h>
#include <glib.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static const struct flag {
    unsigned bit;
    char letter;
    const char *name;
    const char *value;
    const char *purpose;
} flags[] = {
    {FLAG_FOREGROUND, 'f', "foreground", NULL, "serve in this process, and log to stderr"},
    {FLAG_OPTIONS, 'o', "options", "OPTIONS", "mount options, separated by commas"},
    {FLAG_AT, 0, "at", "DIR", "mount here, not on a temporary directory"},
    {FLAG_SUMMARY, 0, "summary", NULL, "print peak use at the end"},
    {FLAG_SAVE_ON_SUCCESS, 0, "save-on-success", NULL, "write save= only if the command exits 0"},
    {FLAG_JSON, 0, "json", NULL, "print one line of JSON"},
    {FLAG_WATCH, 0, "watch", NULL, "print again every second, until the mount is gone"},
    {FLAG_DELETE, 0, "delete", NULL, "delete the snapshot"},
    {FLAG_LIST, 0, "list", NULL, "list the snapshots, oldest first"},
    {FLAG_HELP, 'h', "help", NULL, "print this text"},
};

static bool takes(const struct command *command, const struct flag *flag)
{
    return (command->flags | FLAG_HELP) & flag->bit;
}

/* What getopt_long() returns for it. */
static int flag_code(const struct flag *flag)
{
    return flag->letter ? flag->letter : UCHAR_MAX + (int)flag->bit;
}

void command_print_options(void)
{
    (void)fputs("\nMount options:\n"
                "  size=SIZE         such as 512m, 1.5G or 25% (default: half of memory)\n"
                "  nr_inodes=COUNT   the most files, directories and links\n"
                "  mode=, uid=, gid= of the root directory\n"
                "  load=FILE         fill the mount from an archive or a directory\n"
                "  save=FILE         write an archive when it is unmounted\n"
                "  mem=SIZE          compress cold data to stay within this much memory\n"
                "  spill=DIR         and move the coldest to this disk\n"
                "  threads=, spin=   request workers, and microseconds before one sleeps\n"
                "  ro, noexec, allow_other and the other generic ones: see rcufs(1)\n",
                stdout);
}

static void print_help(const struct command *command)
{
    printf("Usage: rcufs %s\n%s.\n\n", command->synopsis, command->purpose);
    for (const struct flag *flag = flags; flag < flags + G_N_ELEMENTS(flags); flag++) {
        if (!takes(command, flag))
            continue;
        char form[32];
        (void)snprintf(form, sizeof form, "--%s %s", flag->name, flag->value ? flag->value : "");
        if (flag->letter)
            printf("  -%c, %-19s%s\n", flag->letter, form, flag->purpose);
        else
            printf("      %-19s%s\n", form, flag->purpose);
    }
    if (command->flags & FLAG_OPTIONS)
        command_print_options();
}

static int usage_status(const struct command *command)
{
    return command->wraps ? STATUS_RUN_FAILED : STATUS_USAGE;
}

int command_misused(const struct command *command, const char *format, ...)
{
    char complaint[sizeof(struct error)];
    va_list values;
    va_start(values, format);
    (void)vsnprintf(complaint, sizeof complaint, format, values);
    va_end(values);
    message_print("%s\nUsage: rcufs %s", complaint, command->synopsis);
    return usage_status(command);
}

struct grammar {
    char letters[2 * G_N_ELEMENTS(flags) + 3];
    struct option names[G_N_ELEMENTS(flags) + 1];
};

static struct grammar make_grammar(const struct command *command)
{
    struct grammar grammar = {0};
    char *letter = stpcpy(grammar.letters, command->wraps ? "+:" : ":");
    struct option *name = grammar.names;
    for (const struct flag *flag = flags; flag < flags + G_N_ELEMENTS(flags); flag++) {
        if (!takes(command, flag))
            continue;
        *name++ = (struct option){flag->name, flag->value ? required_argument : no_argument, NULL,
                                  flag_code(flag)};
        if (flag->letter)
            *letter++ = flag->letter;
        if (flag->letter && flag->value)
            *letter++ = ':';
    }
    return grammar;
}

/* Returns 0, or the exit status. */
static int parse_flags(const struct command *command, int argc, char **argv, struct arguments *out)
{
    const struct grammar grammar = make_grammar(command);
    for (int code; (code = getopt_long(argc, argv, grammar.letters, grammar.names, NULL)) != -1;) {
        if (code == ':')
            return command_misused(command, "%s needs a value", error_quote(argv[optind - 1]).text);
        if (code == '?') {
            const char letter[] = {'-', (char)optopt, '\0'};
            const bool is_letter = optopt != 0 && optopt <= UCHAR_MAX;
            return command_misused(command, "unknown flag %s",
                                   error_quote(is_letter ? letter : argv[optind - 1]).text);
        }

        const struct flag *flag = flags;
        while (flag_code(flag) != code)
            flag++;
        const unsigned bit = flag->bit;
        out->flags |= bit;
        if (bit == FLAG_AT)
            out->at = optarg;
        struct error error;
        if (bit == FLAG_OPTIONS && options_parse(&out->options, optarg, &error) < 0) {
            message_print("%s", error.text);
            return usage_status(command);
        }
    }
    return 0;
}

int command_main(const struct command *command, int argc, char **argv)
{
    /* While it is ignored, no child's status can be had. */
    struct arguments arguments = {.sigchld_ignored = signal(SIGCHLD, SIG_DFL) == SIG_IGN};
    options_init(&arguments.options);
    arguments.options.daemon = true;
    const int status = parse_flags(command, argc, argv, &arguments);
    if (status)
        return status;
    if (arguments.flags & FLAG_HELP) {
        print_help(command);
        return 0;
    }

    arguments.operands = argv + optind;
    arguments.count = argc - optind;
    if (arguments.count < command->least)
        return command_misused(command, "an argument is missing");
    if (arguments.count > command->most)
        return command_misused(command, "unexpected argument %s",
                               error_quote(arguments.operands[command->most]).text);
    return command->main(&arguments);
}
