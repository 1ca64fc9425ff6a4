#include "fs/cli/command.h"

#include <inttypes.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "fs/options/nearest.h"

static const struct flag help = {"help", NULL, "print this text", .letter = 'h'};

/* Steps through the command's flags and then --help. Start with NULL. */
static const struct flag *next_flag(const struct command *command, const struct flag *flag)
{
    if (flag == &help)
        return NULL;
    flag = flag ? flag + 1 : command->flags;
    return flag && flag->name ? flag : &help;
}

static void print_row(const char *name, char separator, const char *value, const char *text)
{
    const int width = value ? printf("%s%c%s", name, separator, value) : printf("%s", name);
    printf("%*s%s\n", MAX(18 - width, 2), "", text);
}

void command_print_options(void)
{
    puts("\nMount options, besides the other generic ones of mount(8):");
    for (const struct option_row *row = options_table; row->name; row++) {
        if (row->help) {
            printf("  ");
            print_row(row->name, '=', row->value, row->help);
        }
    }
}

static void print_help(const struct arguments *arguments)
{
    const struct command *const command = arguments->command;
    printf("Usage: rcufs %s\n%s.\n%s\n", command->synopsis, command->purpose,
           command->details ?: "");
    for (const struct flag *flag = NULL; (flag = next_flag(command, flag));) {
        if (flag->letter)
            printf("  -%c, --", flag->letter);
        else
            printf("      --");
        print_row(flag->name, ' ', flag->value, flag->help);
    }
    if (g_hash_table_contains(arguments->values, "options"))
        command_print_options();
}

static int usage_status(const struct arguments *arguments)
{
    return arguments->command->wraps ? STATUS_RUN_FAILED : STATUS_USAGE;
}

int command_misused(const struct arguments *arguments, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    g_autofree char *complaint = g_strdup_vprintf(format, values);
    va_end(values);
    message_print("%s\nUsage: rcufs %s", complaint, arguments->command->synopsis);
    return usage_status(arguments);
}

const char *const *flag_values(const struct arguments *arguments, const char *name)
{
    const GPtrArray *const values = g_hash_table_lookup(arguments->values, name);
    g_assert(values);
    return (const char *const *)values->pdata;
}

uint64_t flag_number(const struct arguments *arguments, const char *name, uint64_t otherwise)
{
    const char *const text = flag_value(arguments, name);
    return text ? g_ascii_strtoull(text, NULL, 10) : otherwise;
}

/* typed is "--name" or "-n", and value is what follows it, or NULL. */
static int refuse_flag(const struct arguments *arguments, const char *typed, const char *value)
{
    const struct quoted quoted = error_quote(typed);
    g_autofree char *name = g_strdelimit(g_strdup(typed + 2), "-", '_');
    const struct option_row *const row = options_find(name);
    if (row && g_hash_table_contains(arguments->values, "options")) {
        g_autofree char *option =
            g_strjoin("=", name, value && row->value ? value : row->value, NULL);
        g_autofree char *advice = g_strconcat("-o ", option, NULL);
        return command_misused(arguments, "unknown flag %s; that is a mount option, so write %s",
                               quoted.text, error_quote(advice).text);
    }

    struct nearest nearest = {.typed = typed + 2};
    for (const struct flag *flag = NULL; (flag = next_flag(arguments->command, flag));)
        nearest_offer(&nearest, flag->name);
    if (nearest.distance > 1)
        return command_misused(arguments, "unknown flag %s", quoted.text);
    return command_misused(arguments, "unknown flag %s; did you mean --%s?", quoted.text,
                           nearest.best);
}

/* Names must match in full, so that a new flag never changes what a command line means. */
static const struct flag *find_flag(const struct command *command, const char *typed)
{
    const struct flag *flag = NULL;
    while ((flag = next_flag(command, flag)) &&
           (typed[1] == '-' ? strcmp(typed + 2, flag->name) != 0 : typed[1] != flag->letter))
        continue;
    return flag;
}

/*
 * Records a flag. Its value is attached, if that is not NULL, or else the next of the words, which
 * it then steps over. Returns 0 or the exit status, as do the other steps of parsing.
 */
static int take_flag(struct arguments *arguments, const char *typed, const char *attached,
                     char ***words)
{
    const struct flag *const flag = find_flag(arguments->command, typed);
    if (!flag)
        return refuse_flag(arguments, typed, attached ?: **words);
    if (flag->value ? !attached && !**words : attached != NULL)
        return command_misused(arguments, "%s %s", error_quote(typed).text,
                               flag->value ? "needs a value" : "takes no value");
    if (flag->value && !flag->repeats && flag_given(arguments, flag->name))
        return command_misused(arguments, "--%s is given twice", flag->name);

    const char *const value = !flag->value ? "" : attached ?: *(*words)++;
    if (flag->most && !g_ascii_string_to_unsigned(value, 10, flag->least, flag->most, NULL, NULL))
        return command_misused(arguments,
                               "--%s takes a whole number from %" PRIu64 " to %" PRIu64 ", not %s",
                               flag->name, flag->least, flag->most, error_quote(value).text);
    GPtrArray *const values = g_hash_table_lookup(arguments->values, flag->name);
    g_ptr_array_insert(values, (int)values->len - 1, (void *)value);

    struct error error;
    if (strcmp(flag->name, "options") != 0 || !options_parse(&arguments->options, value, &error))
        return 0;
    message_print("%s", error.text);
    return usage_status(arguments);
}

/* Takes "--name", "--name=value", or letters as in "-rf" and "-osize=1g". */
static int take_word(struct arguments *arguments, const char *word, char ***words)
{
    if (word[1] == '-') {
        const size_t length = strcspn(word, "=");
        g_autofree char *typed = g_strndup(word, length);
        return take_flag(arguments, typed, word[length] ? word + length + 1 : NULL, words);
    }
    int status = 0;
    for (const char *letter = word + 1; *letter && !status; letter++) {
        const char typed[] = {'-', *letter, '\0'};
        const struct flag *const flag = find_flag(arguments->command, typed);
        if (flag && flag->value && letter[1])
            return take_flag(arguments, typed, letter + 1, words);
        status = take_flag(arguments, typed, NULL, words);
    }
    return status;
}

static int parse_and_run(struct arguments *arguments, char **words)
{
    const struct command *const command = arguments->command;
    int status = 0;
    for (bool flags_over = false; *words && !status;) {
        char *const word = *words++;
        if (flags_over || word[0] != '-' || !word[1]) {
            arguments->operands[arguments->count++] = word;
            flags_over |= command->wraps;
        } else if (!(flags_over = !strcmp(word, "--"))) {
            status = take_word(arguments, word, &words);
        }
    }
    if (status)
        return status;
    if (flag_given(arguments, "help")) {
        print_help(arguments);
        return 0;
    }
    if (arguments->count < command->least)
        return command_misused(arguments, "an argument is missing");
    if (arguments->count > command->most)
        return command_misused(arguments, "unexpected argument %s",
                               error_quote(arguments->operands[command->most]).text);

    struct error error;
    status = command->main(arguments, &error);
    return status < 0 ? message_status(status, &error) : status;
}

int command_main(const struct command *command, char **words)
{
    g_autofree char **operands = g_new0(char *, g_strv_length(words) + 1);
    g_autoptr(GHashTable) values =
        g_hash_table_new_full(g_str_hash, g_str_equal, NULL, (GDestroyNotify)g_ptr_array_unref);
    for (const struct flag *flag = NULL; (flag = next_flag(command, flag));) {
        GPtrArray *const none = g_ptr_array_new();
        g_ptr_array_add(none, NULL);
        g_hash_table_insert(values, (void *)flag->name, none);
    }

    /* While SIGCHLD is ignored, waitpid() gives no child's status. */
    struct arguments arguments = {command, values, .operands = operands,
                                  .sigchld_ignored = signal(SIGCHLD, SIG_DFL) == SIG_IGN};
    options_init(&arguments.options);
    arguments.options.daemon = true;
    const int status = parse_and_run(&arguments, words);
    control_close(arguments.control);
    return status;
}
