/*
 * From options to a filesystem that is mounted and served, and back: the steps that the daemon and
 * the library share. Nothing here prints, exits or changes how signals are handled.
 *
 *     options_init(), options_parse()
 *     service_new_fs()
 *     service_start()
 *     service_unmount()     optional; may fail and leave the mount serving
 *     service_stop()
 *     fs_free()
 */
#pragma once

#include "fs/archive/save/target.h"
#include "fs/fuse/drain.h"
#include "fs/mount/rescue.h"
#include "fs/options/options.h"

struct service;

enum service_mode {
    SERVICE_PLAIN,
    /* After namespace_isolate(): the mount hides files from a job, so it stays when it is dead. */
    SERVICE_COVERING,
};

/* A new filesystem, filled from base= and then load=. meter may be NULL, here and below. */
int service_new_fs(const struct options *options, const struct meter *meter, struct fs **out,
                   struct error *error);

/*
 * The checks of service_start(), for a caller that would rather fail before a long load.
 * mountpoint is NULL if it has yet to be made.
 */
int service_check(const struct options *options, const char *mountpoint, enum service_mode mode,
                  struct error *error);

/*
 * Mounts fs by the first route that works, and returns once it is served. A mountpoint of the form
 * /dev/fd/N is a descriptor of /dev/fuse that is mounted already; it stays the caller's to close.
 * Returns -EPERM if no route works, with the causes and their fixes in error.
 */
int service_start(struct fs *fs, const struct options *options, const char *mountpoint,
                  enum service_mode mode, struct service **out, struct error *error);

/* Borrowed until service_stop(). */
struct session *service_session(const struct service *service);

/*
 * Writes save=, then unmounts. After a failure (-EBUSY while the mount is in use) it is still
 * served. Succeeds if somebody else has unmounted it.
 */
int service_unmount(struct service *service, const struct meter *meter, struct error *error);

/*
 * Detaches the mount if it is still there, busy or not, stops serving, and writes save= unless it
 * is up to date. If that fails, it makes a first attempt at a rescue, and error tells of both.
 * Frees service whatever it returns; fs stays whole.
 */
int service_stop(struct service *service, const struct meter *meter, struct rescue *rescue,
                 struct error *error);

/* As service_stop(), but leaves save= as it was. */
void service_discard(struct service *service);
