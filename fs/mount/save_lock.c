#include "fs/mount/save_lock.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/text.h"
#include "base/thread.h"
#include "fs/mount/path.h"
#include "fs/mount/route.h"

enum {
    SLOTS = 32, /* mounts that may save to one file */
    RETRY_MS = 10,
    SILENCE_MS = 10000,
    ANSWER_SERVING = 's',
    ANSWER_WAIT = 'w',
};

/* A socket is named after the file's directory inode and name, or after its path. */
enum key_kind {
    KEY_INODE,
    KEY_PATH,
    KEY_KINDS,
};

struct save_lock {
    struct pollfd listeners[KEY_KINDS]; /* the one for the path may be -1 */
    atomic_bool closing;
    pthread_t thread;
    pthread_mutex_t lock; /* keeps connection open while it is polled */
    int connection;       /* -1 once departed */
};

static struct formatted key_of_inode(const struct stat *dir, const char *name)
{
    return text_format("%" PRIx64 "-%" PRIx64 "-%" PRIx64, (uint64_t)dir->st_dev,
                       (uint64_t)dir->st_ino, (uint64_t)XXH64(name, strlen(name), 0));
}

static struct formatted key_of_path(const char *path)
{
    return text_format("%u-%" PRIx64, geteuid(), (uint64_t)XXH64(path, strlen(path), 0));
}

/* All of sun_path counts in an abstract name, so the unused part is zero. */
static struct sockaddr_un address_of(struct formatted key, unsigned slot)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    (void)snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "rcufs-save-%.64s-%u",
                   key.text, slot);
    return address;
}

static bool is_serving(struct save_lock *save_lock)
{
    MUTEX_GUARD(&save_lock->lock);
    return route_is_mounted(save_lock->connection);
}

static void *answer_callers(void *context)
{
    struct save_lock *const save_lock = context;
    while (!atomic_load(&save_lock->closing)) {
        (void)poll(save_lock->listeners, KEY_KINDS, -1);
        const enum key_kind kind = save_lock->listeners[KEY_INODE].revents ? KEY_INODE : KEY_PATH;
        const int caller = accept4(save_lock->listeners[kind].fd, NULL, NULL, SOCK_CLOEXEC);
        if (caller >= 0) {
            const char answer = is_serving(save_lock) ? ANSWER_SERVING : ANSWER_WAIT;
            (void)send(caller, &answer, 1, MSG_NOSIGNAL | MSG_DONTWAIT);
            (void)close(caller);
        } else if (!atomic_load(&save_lock->closing)) {
            (void)poll(NULL, 0, RETRY_MS);
        }
    }
    return NULL;
}

/* Returns the listener. */
static int listen_at(struct formatted key)
{
    const int listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (listener < 0)
        return -errno;
    int rc = -EADDRINUSE;
    for (unsigned slot = 0; rc == -EADDRINUSE && slot < SLOTS; slot++) {
        const struct sockaddr_un address = address_of(key, slot);
        rc = bind(listener, (const struct sockaddr *)&address, sizeof address) ? -errno : 0;
    }
    if (!rc && listen(listener, SOMAXCONN))
        rc = -errno;
    if (rc)
        (void)close(listener);
    return rc ? rc : listener;
}

static void release(struct save_lock *save_lock)
{
    for (unsigned kind = 0; kind < KEY_KINDS; kind++)
        fd_close(&save_lock->listeners[kind].fd);
    free(save_lock);
}

int save_lock_take(const struct target *target, int connection, struct save_lock **out)
{
    const struct location *const location = target_location(target);
    struct stat dir;
    if (fstat(location->dir, &dir))
        return -errno;
    char path[PATH_MAX];
    target_path(target, path);

    struct save_lock *const save_lock = malloc(sizeof *save_lock);
    if (!save_lock)
        return -ENOMEM;
    /* Other containers may use the same path for other files, so the second socket may fail. */
    const int listener = listen_at(key_of_inode(&dir, location->name));
    *save_lock = (struct save_lock){
        .listeners = {[KEY_INODE] = {.fd = listener, .events = POLLIN},
                      [KEY_PATH] = {.fd = listen_at(key_of_path(path)), .events = POLLIN}},
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .connection = connection,
    };
    const int rc = listener < 0 ? listener
                                : thread_start(&save_lock->thread, "rcufs-save-lock",
                                               answer_callers, save_lock);
    if (rc)
        release(save_lock);
    else
        *out = save_lock;
    return rc;
}

void save_lock_depart(struct save_lock *save_lock)
{
    MUTEX_GUARD(&save_lock->lock);
    save_lock->connection = -1;
}

void save_lock_free(struct save_lock *save_lock)
{
    atomic_store(&save_lock->closing, true);
    (void)shutdown(save_lock->listeners[KEY_INODE].fd, SHUT_RDWR); /* wakes poll() */
    (void)pthread_join(save_lock->thread, NULL);
    release(save_lock);
}

/*
 * Anyone can listen on any name, so only those who could replace the file are heeded.
 * Without a location, that is root and this user.
 */
static bool could_save(int fd, const struct location *location, const struct stat *dir)
{
    struct ucred peer;
    socklen_t length = sizeof peer;
    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &length))
        return false;
    if (peer.uid == 0 || peer.uid == geteuid() || (location && peer.uid == dir->st_uid))
        return true;
    if (!location)
        return false;

    const bool shared = dir->st_mode & (S_IWGRP | S_IWOTH);
    struct stat file;
    if (fstatat(location->dir, location->name, &file, 0))
        return shared;
    return peer.uid == file.st_uid || (shared && !(dir->st_mode & S_ISVTX));
}

/* Returns ANSWER_WAIT or an error. Anything else means that nothing is owed. */
static int ask(struct sockaddr_un address, const struct location *location, const struct stat *dir)
{
    AUTO(fd_close) const int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0) /* where sockets are forbidden, nobody can hold the lock either */
        return errno == EMFILE || errno == ENFILE || errno == ENOMEM ? -errno : 0;

    if (connect(fd, (const struct sockaddr *)&address, sizeof address) ||
        !could_save(fd, location, dir))
        return 0;

    struct pollfd watched = {.fd = fd, .events = POLLIN};
    const int ready = poll(&watched, 1, SILENCE_MS);
    if (ready <= 0)
        return ready ? ANSWER_WAIT : -ETIMEDOUT;
    unsigned char answer;
    return recv(fd, &answer, 1, 0) == 1 ? answer : 0;
}

/* Returns -ETIMEDOUT if a daemon is silent. */
static int await_key(struct formatted key, const struct location *location, const struct stat *dir,
                     struct progress_meter *progress)
{
    int rc = 0;
    for (unsigned slot = 0; rc >= 0 && slot < SLOTS; slot++)
        while ((rc = ask(address_of(key, slot), location, dir)) == ANSWER_WAIT &&
               (rc = progress_step(progress, 0)) == 0)
            (void)poll(NULL, 0, RETRY_MS);
    return rc < 0 ? rc : 0;
}

static int await_path(const char *path, bool saving, const struct meter *meter, struct error *error)
{
    struct progress_meter progress = {.meter = meter};
    struct location location;
    const bool found = !location_open(path, &location); /* or else opening it will say why not */
    const bool stream = saving && location.descriptor >= 0;
    struct stat dir;
    int rc = 0;
    if (found && !stream)
        rc = fstat(location.dir, &dir)
                 ? -errno
                 : await_key(key_of_inode(&dir, location.name), &location, &dir, &progress);
    location_close(&location);
    char resolved[PATH_MAX];
    if (!rc && !stream && !path_resolve_missing(path, resolved))
        rc = await_key(key_of_path(resolved), NULL, NULL, &progress);

    const char *const verb = saving ? "save to" : "load";
    if (rc == -ETIMEDOUT)
        return error_set(error, rc,
                         "cannot %s %s: the daemon of a mount that saves to it does not answer",
                         verb, error_quote(path).text);
    return rc ? error_system(error, rc, "cannot %s %s", verb, error_quote(path).text) : 0;
}

int save_lock_load(const struct load *load, const char *path, struct error *error)
{
    const int rc = await_path(path, false, load->meter, error);
    return rc ? rc : load_path(load, path, error);
}

int save_lock_open_target(const char *path, const char *mountpoint, struct target **out,
                          struct error *error)
{
    const int rc = await_path(path, true, NULL, error);
    return rc ? rc : target_open(path, mountpoint, out, error);
}
