/* rcufs stats */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "fs/cli/command.h"
#include "fs/fuse/dispatch.h"
#include "fs/options/quantity.h"

static double hit_rate(const struct fs_usage *usage)
{
    return (double)usage->hits / (double)(usage->hits + usage->misses);
}

static uint64_t mean_nanoseconds(const struct control_stats *stats, unsigned type)
{
    const uint64_t count = stats->requests[type].count;
    return count ? stats->requests[type].nanoseconds / count : 0;
}

static void print_json(const struct control_stats *stats)
{
    const struct fs_usage *const usage = &stats->usage;
    const struct {
        const char *key;
        uint64_t value;
    } fields[] = {
        {"size", usage->size},
        {"used", usage->used},
        {"peak", usage->peak},
        {"nr_inodes", usage->nr_inodes},
        {"inodes", usage->inodes},
        {"peak_inodes", usage->peak_inodes},
        {"snapshot_space", stats->snapshot_space},
        {"memory", stats->memory},
        {"peak_memory", stats->peak_memory},
        {"pid", stats->pid},
        {"threads", stats->threads},
        {"refusals", usage->refusals},
        {"lost", usage->lost},
        {"mem", usage->mem},
        {"hot", usage->hot},
        {"compressed", usage->compressed},
        {"spilled", usage->spilled},
        {"hits", usage->hits},
        {"misses", usage->misses},
    };
    putchar('{');
    for (size_t i = 0; i < G_N_ELEMENTS(fields); i++)
        printf("\"%s\": %" PRIu64 ", ", fields[i].key, fields[i].value);
    printf("\"writeback_would_help\": %s, ", stats->writeback_would_help ? "true" : "false");
    if (usage->spill_error)
        printf("\"spill_error\": \"%s\", ", strerror(-usage->spill_error));
    else
        printf("\"spill_error\": null, ");
    if (usage->hits + usage->misses)
        printf("\"hit_rate\": %.6f, \"requests\": {", hit_rate(usage));
    else
        printf("\"hit_rate\": null, \"requests\": {");

    const char *separator = "";
    for (unsigned type = 0; type < CONTROL_REQUEST_TYPES; type++) {
        const char *const name = dispatch_type_name(type);
        if (!name)
            continue;
        printf("%s\"%s\": {\"count\": %" PRIu64 ", \"mean_ns\": %" PRIu64 "}", separator, name,
               stats->requests[type].count, mean_nanoseconds(stats, type));
        separator = ", ";
    }
    puts("}}");
}

static void print_budget(const struct fs_usage *usage)
{
    printf("data      %s hot, %s compressed, %s spilled (mem is %s)\n",
           quantity_format(usage->hot).text, quantity_format(usage->compressed).text,
           quantity_format(usage->spilled).text, quantity_format(usage->mem).text);
    if (usage->hits + usage->misses)
        printf("hit rate  %.1f%% (%" PRIu64 " hits, %" PRIu64 " misses)\n", 100 * hit_rate(usage),
               usage->hits, usage->misses);
}

static void print_text(const struct control_stats *stats)
{
    const struct fs_usage *const usage = &stats->usage;
    printf("space     %s of %s (%.0f%%), peak %s\n", quantity_format(usage->used).text,
           quantity_format(usage->size).text, 100 * (double)usage->used / (double)usage->size,
           quantity_format(usage->peak).text);
    printf("inodes    %" PRIu64 " of %" PRIu64 ", peak %" PRIu64 "\n", usage->inodes,
           usage->nr_inodes, usage->peak_inodes);
    printf("memory    %s, peak %s (pid %" PRIu64 ", threads=%" PRIu64 ")\n",
           quantity_format(stats->memory).text, quantity_format(stats->peak_memory).text,
           stats->pid, stats->threads);
    if (stats->snapshot_space)
        printf("snapshots %s that only they hold\n", quantity_format(stats->snapshot_space).text);
    if (usage->mem)
        print_budget(usage);
    if (usage->spill_error)
        printf("spill     a write failed: %s\n", strerror(-usage->spill_error));
    if (usage->refusals)
        printf("refused   %" PRIu64 " for want of space\n", usage->refusals);
    if (usage->lost)
        printf("lost      %s written through mmap\n", quantity_format(usage->lost).text);
    if (stats->writeback_would_help)
        puts("advice    " CONTROL_WRITEBACK_ADVICE);

    printf("\n%-16s %12s %12s\n", "request", "count", "mean us");
    for (unsigned type = 0; type < CONTROL_REQUEST_TYPES; type++) {
        const char *const name = dispatch_type_name(type);
        if (name && stats->requests[type].count)
            printf("%-16s %12" PRIu64 " %12.1f\n", name, stats->requests[type].count,
                   (double)mean_nanoseconds(stats, type) / 1000);
    }
}

static void print_stats(const struct control_stats *stats, const struct arguments *arguments)
{
    if (flag_given(arguments, "json")) {
        print_json(stats);
        return;
    }
    const bool redraw = flag_given(arguments, "watch") && isatty(STDOUT_FILENO);
    if (redraw)
        (void)fputs("\033[H\033[J", stdout);
    print_text(stats);
    if (flag_given(arguments, "watch") && !redraw)
        putchar('\n');
}

/* Opens and closes the mount each time, so that --watch does not keep it busy. */
static int measure(const char *path, struct control_stats *out, dev_t *device, struct error *error)
{
    struct control *control;
    int rc = control_open(path, &control, error);
    if (rc < 0)
        return rc;
    rc = control_stats(control, out, error);
    *device = control->device;
    control_close(control);
    return rc;
}

static int stats_main(struct arguments *arguments, struct error *error)
{
    struct control_stats stats;
    dev_t device = 0;
    const int rc = measure(arguments->operands[0], &stats, &device, error);
    while (rc == 0) {
        print_stats(&stats, arguments);
        if (!flag_given(arguments, "watch") || fflush(stdout) != 0)
            break;
        sleep(1);
        const uint64_t pid = stats.pid;
        dev_t now = 0;
        if (measure(arguments->operands[0], &stats, &now, NULL) < 0 || now != device ||
            stats.pid != pid)
            break; /* the mount has ended */
    }
    return rc;
}

static const struct flag flags[] = {
    {"json", .help = "print one line of JSON"},
    {"watch", .help = "print again every second, until the mount is gone"},
    {0},
};

const struct command command_stats = {
    .name = "stats",
    .synopsis = "stats [--json] [--watch] MOUNTPOINT",
    .purpose = "Show the use of space, inodes and memory, and the requests served",
    .flags = flags,
    .least = 1,
    .most = 1,
    .main = stats_main,
};
