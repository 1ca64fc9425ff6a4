/*
 * Metadata workloads for scripts/bench, with little but the system call in each timed loop.
 * Each mode prints a line "NAME OPERATIONS-PER-SECOND" for what it timed; but hogs prints
 * its longest call, in milliseconds.
 */
#include <dirent.h>
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define BATCH 1000
#define NAME_SIZE 48
#define STRANGER 54321
#define HOG_SECONDS 0.25

enum phase {
    PHASE_CREATE,
    PHASE_STAT,
    PHASE_RENAME,
    PHASE_UNLINK,
    PHASE_COUNT
};

static const char *const phase_names[PHASE_COUNT] = {"create", "stat", "rename", "unlink"};

struct team {
    pthread_barrier_t barrier;
    struct worker *workers;
    unsigned size;
    double deadline;
    /* Written by worker 0 between two barriers. */
    double seconds[PHASE_COUNT];
    unsigned cycles;
    bool done;
};

struct worker {
    struct team *team;
    pthread_t thread;
    unsigned id;
    int directory;
    double began, ended;
    char before[BATCH][NAME_SIZE], after[BATCH][NAME_SIZE];
};

static double clock_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static double number_parse(const char *text)
{
    char *end;
    double value = strtod(text, &end);
    if (end == text || *end || !(value >= 0 && value <= 1e9))
        errx(2, "'%s' is not a number from 0 to 1e9", text);
    return value;
}

static int directory_open(int parent, const char *name)
{
    if (mkdirat(parent, name, 0755) && errno != EEXIST)
        err(1, "mkdir %s", name);
    int fd = openat(parent, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        err(1, "open %s", name);
    return fd;
}

static int file_create(int directory, const char *name)
{
    int fd = openat(directory, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
    return fd < 0 ? fd : close(fd);
}

static int worker_operate(const struct worker *worker, enum phase phase, unsigned file)
{
    struct stat attributes;
    switch (phase) {
    case PHASE_CREATE:
        return file_create(worker->directory, worker->before[file]);
    case PHASE_STAT:
        return fstatat(worker->directory, worker->before[file], &attributes, 0);
    case PHASE_RENAME:
        return renameat(worker->directory, worker->before[file], worker->directory,
                        worker->after[file]);
    default:
        return unlinkat(worker->directory, worker->after[file], 0);
    }
}

/* A phase lasts from its first worker's start to its last worker's end. */
static void team_account(struct team *team, enum phase phase)
{
    double began = team->workers[0].began;
    double ended = team->workers[0].ended;
    for (unsigned i = 1; i < team->size; i++) {
        if (team->workers[i].began < began)
            began = team->workers[i].began;
        if (team->workers[i].ended > ended)
            ended = team->workers[i].ended;
    }
    team->seconds[phase] += ended - began;
    if (phase == PHASE_UNLINK) {
        team->cycles++;
        team->done = ended >= team->deadline;
    }
}

static void *worker_run(void *argument)
{
    struct worker *worker = argument;
    struct team *team = worker->team;
    pthread_barrier_wait(&team->barrier);
    while (!team->done) {
        for (enum phase phase = PHASE_CREATE; phase < PHASE_COUNT; phase++) {
            worker->began = clock_now();
            for (unsigned file = 0; file < BATCH; file++)
                if (worker_operate(worker, phase, file))
                    err(1, "%s %s", phase_names[phase], worker->before[file]);
            worker->ended = clock_now();
            pthread_barrier_wait(&team->barrier);
            if (worker->id == 0)
                team_account(team, phase);
            pthread_barrier_wait(&team->barrier);
        }
    }
    return NULL;
}

static void mode_cycle(int root, bool shared, unsigned threads, double seconds)
{
    if (threads == 0)
        errx(2, "at least one thread is needed");
    struct team team = {.size = threads, .deadline = clock_now() + seconds};
    team.workers = calloc(threads, sizeof(*team.workers));
    if (!team.workers || pthread_barrier_init(&team.barrier, NULL, threads))
        errx(1, "out of memory");
    for (unsigned id = 0; id < threads; id++) {
        struct worker *worker = &team.workers[id];
        char name[NAME_SIZE];
        snprintf(name, sizeof(name), "worker-%u", id);
        worker->team = &team;
        worker->id = id;
        worker->directory = shared ? root : directory_open(root, name);
        for (unsigned file = 0; file < BATCH; file++) {
            snprintf(worker->before[file], NAME_SIZE, "old-%u-%u", id, file);
            snprintf(worker->after[file], NAME_SIZE, "new-%u-%u", id, file);
        }
        if (pthread_create(&worker->thread, NULL, worker_run, worker))
            errx(1, "cannot start a thread");
    }
    for (unsigned id = 0; id < threads; id++)
        pthread_join(team.workers[id].thread, NULL);
    for (enum phase phase = PHASE_CREATE; phase < PHASE_COUNT; phase++)
        printf("%s %f\n", phase_names[phase],
               (double)team.cycles * threads * BATCH / team.seconds[phase]);
    free(team.workers);
}

static void mode_fill(int root, unsigned first, unsigned end)
{
    double began = clock_now();
    for (unsigned file = first; file < end; file++) {
        char name[NAME_SIZE];
        snprintf(name, sizeof(name), "file-%07u", file);
        if (file_create(root, name))
            err(1, "create %s", name);
    }
    printf("create %f\n", (end - first) / (clock_now() - began));
}

static void mode_list(int root)
{
    DIR *listing = fdopendir(root);
    if (!listing)
        err(1, "opendir");
    double began = clock_now();
    unsigned entries = 0;
    for (errno = 0; readdir(listing); errno = 0)
        entries++;
    if (errno)
        err(1, "readdir");
    printf("list %f\n", entries / (clock_now() - began));
    closedir(listing);
}

static int file_reopen(int directory, const char *name)
{
    int fd = openat(directory, name, O_RDONLY | O_CLOEXEC);
    return fd < 0 ? fd : close(fd);
}

static void mode_stranger(int root, double seconds)
{
    umask(022);
    if (file_create(directory_open(root, "directory"), "file") || setgroups(0, NULL) ||
        setgid(STRANGER) || setuid(STRANGER))
        err(1, "cannot set up");
    for (int opening = 0; opening <= 1; opening++) {
        double began = clock_now();
        unsigned calls = 0;
        struct stat attributes;
        do {
            for (unsigned i = 0; i < BATCH; i++, calls++)
                if (opening ? file_reopen(root, "directory/file")
                            : fstatat(root, "directory/file", &attributes, 0))
                    err(1, "directory/file");
        } while (clock_now() < began + seconds);
        printf("%s %f\n", opening ? "open" : "stat", calls / (clock_now() - began));
    }
}

/* All hogs keep the same hours. Each arrival finds the daemon settled on an idle machine. */
static void *hog_run(void *argument)
{
    (void)argument;
    for (;;)
        if ((unsigned long long)(clock_now() / HOG_SECONDS) % 2)
            usleep(1000);
    return NULL;
}

static void hogs_start(void)
{
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof(allowed), &allowed))
        err(1, "sched_getaffinity");
    for (size_t cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        cpu_set_t one;
        CPU_ZERO(&one);
        CPU_SET(cpu, &one);
        pthread_t hog;
        if (CPU_ISSET(cpu, &allowed) && (pthread_create(&hog, NULL, hog_run, NULL) ||
                                         pthread_setaffinity_np(hog, sizeof(one), &one)))
            errx(1, "cannot start a hog");
    }
}

static void mode_hogs(int root, double seconds)
{
    static char bytes[64 << 10];
    int fd = openat(root, "file", O_WRONLY | O_CREAT | O_CLOEXEC, 0644);
    if (fd < 0)
        err(1, "create file");
    hogs_start();
    double longest = 0;
    double before = clock_now();
    for (const double deadline = before + seconds; before < deadline;) {
        if (pwrite(fd, bytes, sizeof(bytes), 0) < 0)
            err(1, "write");
        double now = clock_now();
        if (now - before > longest)
            longest = now - before;
        before = now;
    }
    printf("longest %f\n", longest * 1e3);
}

static void mode_log(int root, unsigned count)
{
    char line[100];
    memset(line, '.', sizeof(line));
    line[sizeof(line) - 1] = '\n';
    const double began = clock_now();
    const int fd = openat(root, "log", O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644);
    for (unsigned i = 0; i < count; i++)
        if (fd < 0 || write(fd, line, sizeof(line)) != sizeof(line))
            err(1, "log");
    if (fd >= 0 && close(fd))
        err(1, "log");
    printf("write %f\n", count / (clock_now() - began));
}

int main(int argc, char **argv)
{
    const char *mode = argc > 1 ? argv[1] : "";
    bool shared = strcmp(mode, "shared") == 0;
    if (argc == 5 && (shared || strcmp(mode, "private") == 0))
        mode_cycle(directory_open(AT_FDCWD, argv[2]), shared, (unsigned)number_parse(argv[3]),
                   number_parse(argv[4]));
    else if (argc == 5 && strcmp(mode, "fill") == 0)
        mode_fill(directory_open(AT_FDCWD, argv[2]), (unsigned)number_parse(argv[3]),
                  (unsigned)number_parse(argv[4]));
    else if (argc == 3 && strcmp(mode, "list") == 0)
        mode_list(directory_open(AT_FDCWD, argv[2]));
    else if (argc == 4 && strcmp(mode, "stranger") == 0)
        mode_stranger(directory_open(AT_FDCWD, argv[2]), number_parse(argv[3]));
    else if (argc == 4 && strcmp(mode, "hogs") == 0)
        mode_hogs(directory_open(AT_FDCWD, argv[2]), number_parse(argv[3]));
    else if (argc == 4 && strcmp(mode, "log") == 0)
        mode_log(directory_open(AT_FDCWD, argv[2]), (unsigned)number_parse(argv[3]));
    else
        errx(2, "usage: driver private|shared DIR THREADS SECONDS | fill DIR FIRST END | list DIR"
                " | stranger|hogs DIR SECONDS | log DIR WRITES");
    return 0;
}
