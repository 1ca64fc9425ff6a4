/* techniques [--seconds S] [--tmpfs DIR] [--group NAME]: prints a line of JSON a measurement. */
#include <errno.h>
#include <glib.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/thread.h"
#include "tests/bench/bench.h"

#define BATCH 256 /* operations between looks at the clock */

struct runner {
    struct worker worker;
    pthread_t thread;
    const struct settings *settings;
    pthread_barrier_t *start;
    bench_operation *operation;
    void *context;
    double rate;
};

void bench_check(long rc, const char *what)
{
    if (rc < 0) {
        fprintf(stderr, "techniques: %s: %s\n", what, g_strerror((int)-rc));
        exit(EXIT_FAILURE);
    }
}

static double repeat(struct runner *runner, double seconds)
{
    const uint64_t began = thread_clock();
    for (uint64_t done = BATCH;; done += BATCH) {
        for (unsigned i = 0; i < BATCH; i++)
            runner->operation(runner->context, &runner->worker);
        const double elapsed = (double)(thread_clock() - began) / 1e9;
        if (elapsed >= seconds)
            return (double)done / elapsed;
    }
}

static void *run(void *argument)
{
    struct runner *const runner = argument;
    cpu_set_t cpu;
    CPU_ZERO(&cpu);
    CPU_SET((size_t)runner->settings->cpu_numbers[runner->worker.number], &cpu);
    bench_check(-pthread_setaffinity_np(pthread_self(), sizeof cpu, &cpu), "cannot pin a thread");

    (void)repeat(runner, runner->settings->seconds / 10);
    pthread_barrier_wait(runner->start);
    runner->rate = repeat(runner, runner->settings->seconds);
    return NULL;
}

static double measure(const struct settings *settings, unsigned threads, bench_operation *operation,
                      void *context)
{
    struct runner *const runners = aligned_alloc(CPU_LINE, threads * sizeof *runners);
    pthread_barrier_t start;
    bench_check(runners ? -pthread_barrier_init(&start, NULL, threads) : -ENOMEM, "cannot start");
    for (unsigned i = 0; i < threads; i++) {
        runners[i] = (struct runner){.worker = {.number = i, .random = i + 1},
                                     .settings = settings,
                                     .start = &start,
                                     .operation = operation,
                                     .context = context};
        bench_check(thread_start(&runners[i].thread, "bench", run, &runners[i]), "cannot start");
    }

    double rate = 0;
    for (unsigned i = 0; i < threads; i++) {
        pthread_join(runners[i].thread, NULL);
        rate += runners[i].rate;
    }
    pthread_barrier_destroy(&start);
    free(runners);
    return rate;
}

void bench_measure(const struct settings *settings, const char *group, const char *variant,
                   bench_operation *operation, void *context)
{
    if (settings->only && strcmp(settings->only, group) != 0)
        return;
    for (unsigned threads = 1;; threads = MIN(2 * threads, settings->cpus)) {
        printf("{\"group\": \"%s\", \"variant\": \"%s\", \"threads\": %u, "
               "\"ops_per_second\": %.0f}\n",
               group, variant, threads, measure(settings, threads, operation, context));
        fflush(stdout);
        if (threads == settings->cpus)
            return;
    }
}

int main(int argc, char **argv)
{
    static int cpu_numbers[CPU_SETSIZE];
    struct settings settings = {.seconds = 0.25, .cpu_numbers = cpu_numbers};
    g_autofree char *tmpfs = NULL;
    g_autofree char *only = NULL;
    const GOptionEntry entries[] = {
        {"seconds", 0, 0, G_OPTION_ARG_DOUBLE, &settings.seconds, "Length of a measurement", "S"},
        {"tmpfs", 0, 0, G_OPTION_ARG_FILENAME, &tmpfs, "A directory on tmpfs (/dev/shm)", "DIR"},
        {"group", 0, 0, G_OPTION_ARG_STRING, &only, "Measure only this group", "NAME"},
        {0},
    };
    g_autoptr(GOptionContext) parser = g_option_context_new(NULL);
    g_autoptr(GError) error = NULL;
    g_option_context_add_main_entries(parser, entries, NULL);
    if (!g_option_context_parse(parser, &argc, &argv, &error) || argc > 1 ||
        !(settings.seconds > 0)) {
        fprintf(stderr, "techniques: %s\n", error ? error->message : "bad arguments; see --help");
        return 2;
    }
    settings.tmpfs = tmpfs ? tmpfs : "/dev/shm";
    settings.only = only;

    cpu_set_t allowed;
    bench_check(sched_getaffinity(0, sizeof allowed, &allowed) ? -errno : 0, "cannot list CPUs");
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET((size_t)cpu, &allowed))
            cpu_numbers[settings.cpus++] = cpu;

    bench_tree(&settings);
    bench_percpu(&settings);
    bench_library(&settings);
    return 0;
}
