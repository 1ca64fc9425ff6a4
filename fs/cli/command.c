#include "fs/cli/command.h"

#include <errno.h>
#include <getopt.h>
#include <glib.h>
#include <inttypes.h>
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
    {FLAG_SEED, 0, "seed", "N", "choose by this number, the same way each time"},
    {FLAG_SEEDS, 0, "seeds", "N", "seeds to try at each crash point (default: 16)"},
    {FLAG_STATES, 0, "states", "N", "sample the run if it has more states (default: 1000)"},
    {FLAG_SETUP, 0, "setup", "CMD", "shell command to run first; its result is durable"},
    {FLAG_CHECK, 0, "check", "CMD", "shell command that judges each crashed tree"},
    {FLAG_SAVE, 0, "save", "FILE", "write the tree that fails to an archive"},
    {FLAG_OP, 0, "op", "OP[,OP...]",
     "read, write, fsync, create, mkdir, rename, unlink, truncate, fallocate"},
    {FLAG_PATH, 0, "path", "GLOB", "only where the path from the mount's root matches"},
    {FLAG_ERRNO, 0, "errno", "NAME", "fail with this error, such as EIO"},
    {FLAG_DELAY, 0, "delay", "MS", "wait this many milliseconds first"},
    {FLAG_AFTER, 0, "after", "N", "let this many matching operations pass"},
    {FLAG_TIMES, 0, "times", "N", "fire at most this often"},
    {FLAG_CHANCE, 0, "chance", "P", "fire with this probability, from 0 to 1"},
    {FLAG_RULES, 0, "list", NULL, "list the rules, and how often each has fired"},
    {FLAG_CLEAR, 0, "clear", NULL, "remove every rule"},
    {FLAG_INTO, 0, "into", NULL, "fill DEST, an empty directory, with the entries of SOURCE"},
    {FLAG_REPLACE, 0, "replace", NULL, "take the place of a snapshot of that name"},
    {FLAG_EXIT_CODE, 0, "exit-code", NULL, "exit 1 if anything differs, and 2 on failure"},
    {FLAG_LAZY, 0, "lazy", NULL, "detach it even if busy; the daemon ends with its last user"},
    {FLAG_NO_SAVE, 0, "no-save", NULL, "leave the save= file as it is"},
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
                "  crash=MODEL       strict or journal: know what a power cut would lose\n"
                "  threads=, spin=   request workers, and microseconds before one sleeps\n"
                "  noxattr           no extended attributes or ACLs, and so fewer requests\n"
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

/* The flags of version 0.1, whose every abbreviation keeps its meaning. */
#define FLAGS_ABBREVIATED (2 * FLAG_HELP - 1)
#define FLAG_NAME_BYTES 16

struct grammar {
    char letters[2 * G_N_ELEMENTS(flags) + 3];
    struct option names[FLAG_NAME_BYTES * G_N_ELEMENTS(flags)];
    char abbreviations[G_N_ELEMENTS(flags)][FLAG_NAME_BYTES][FLAG_NAME_BYTES];
};

/* getopt_long() prefers an exact name, so a later flag cannot make these ambiguous. */
static void add_abbreviations(const struct command *command, struct grammar *grammar,
                              struct option *name)
{
    for (size_t i = 0; i < G_N_ELEMENTS(flags); i++) {
        const struct flag *const flag = &flags[i];
        if (!takes(command, flag) || !(flag->bit & FLAGS_ABBREVIATED))
            continue;
        for (size_t length = 1; flag->name[length]; length++)
            *name++ = (struct option){memcpy(grammar->abbreviations[i][length], flag->name, length),
                                      flag->value ? required_argument : no_argument, NULL,
                                      flag_code(flag)};
    }
}

/* grammar is zeroed. */
static void make_grammar(const struct command *command, struct grammar *grammar)
{
    char *letter = stpcpy(grammar->letters, command->wraps ? "+:" : ":");
    struct option *name = grammar->names;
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
    add_abbreviations(command, grammar, name);
}

static const char *flag_name(unsigned bit)
{
    const struct flag *flag = flags;
    while (flag->bit != bit)
        flag++;
    return flag->name;
}

const char *command_value(const struct arguments *arguments, unsigned flag)
{
    return arguments->values[g_bit_nth_lsf(flag, -1)];
}

int command_number(const struct arguments *arguments, unsigned flag, uint64_t least, uint64_t most,
                   uint64_t *out, struct error *error)
{
    const char *const text = command_value(arguments, flag);
    if (!text || g_ascii_string_to_unsigned(text, 10, least, most, out, NULL))
        return 0;
    return error_set(error, -EINVAL,
                     "--%s takes a whole number from %" PRIu64 " to %" PRIu64 ", not %s",
                     flag_name(flag), least, most, error_quote(text).text);
}

/* Returns 0, or the exit status. */
static int parse_flags(const struct command *command, int argc, char **argv, struct arguments *out)
{
    struct grammar grammar = {0};
    make_grammar(command, &grammar);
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
        if (command_value(out, bit) && bit != FLAG_OPTIONS)
            return command_misused(command, "--%s is given twice", flag->name);
        out->values[g_bit_nth_lsf(bit, -1)] = optarg;
        out->flags |= bit;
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
