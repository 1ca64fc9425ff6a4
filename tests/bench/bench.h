/* Each technique beside the naive form that it replaces. The naive forms live only here. */
#pragma once

#include <stdalign.h>
#include <stdint.h>

#include "base/cpu.h"

struct settings {
    double seconds;    /* for each measurement */
    const char *tmpfs; /* a directory to work in */
    const char *only;  /* a group, or NULL for all */
    unsigned cpus;
    int *cpu_numbers;
};

/* What one thread has to itself. */
struct worker {
    alignas(CPU_LINE) unsigned number;
    uint64_t random;
};

typedef void bench_operation(void *context, struct worker *worker);

/* Repeats an operation on 1, 2, 4... threads, each on a CPU of its own, and prints the rates. */
void bench_measure(const struct settings *settings, const char *group, const char *variant,
                   bench_operation *operation, void *context);

/* Ends the program if rc is a negative errno. */
void bench_check(long rc, const char *what);

void bench_tree(const struct settings *settings);
void bench_percpu(const struct settings *settings);
void bench_library(const struct settings *settings);
