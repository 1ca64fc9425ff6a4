/*
 * librcufs: an in-memory filesystem inside your process.
 *
 * Every call returns 0 (or a byte count) on success and a negative errno on failure, and may be
 * made from any thread. Paths start at the filesystem's root, with or without a leading slash.
 * Calls act as the filesystem's owner: no permission is checked and no umask is applied.
 * While the filesystem is mounted, calls that would change it return -EBUSY.
 */
#ifndef RCUFS_H
#define RCUFS_H

#include <sched.h> /* for struct timespec, which <time.h> hides from strict C99 */
#include <stddef.h>
#include <stdint.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/types.h>
#include <time.h>

#ifdef __cplusplus
extern "C" {
#endif

struct rcufs;
struct rcufs_file;

/* options is a comma-separated list as for `rcufs -o`, or NULL. */
int rcufs_new(const char *options, struct rcufs **out);

/* Unmounts if need be. Every file must be closed, and no other call in progress. */
void rcufs_free(struct rcufs *fs);

/*
 * Why this thread's last rcufs_new(), rcufs_mount(), rcufs_unmount(), rcufs_load(),
 * rcufs_load_at() or rcufs_save() failed, in words. Valid until its next such call.
 */
const char *rcufs_error(void);

int rcufs_stat(struct rcufs *fs, const char *path, struct stat *out);
int rcufs_lstat(struct rcufs *fs, const char *path, struct stat *out);
int rcufs_statfs(struct rcufs *fs, struct statvfs *out);

int rcufs_mkdir(struct rcufs *fs, const char *path, mode_t mode);
int rcufs_rmdir(struct rcufs *fs, const char *path);
int rcufs_unlink(struct rcufs *fs, const char *path);
int rcufs_rename(struct rcufs *fs, const char *from, const char *to);
int rcufs_link(struct rcufs *fs, const char *from, const char *to);
int rcufs_symlink(struct rcufs *fs, const char *target, const char *path);

/* As readlink(2): returns the length stored, and adds no NUL. */
ssize_t rcufs_readlink(struct rcufs *fs, const char *path, char *buffer, size_t size);

int rcufs_chmod(struct rcufs *fs, const char *path, mode_t mode);
int rcufs_truncate(struct rcufs *fs, const char *path, int64_t size);

/* times is as for utimensat(2): access, then modification; UTIME_NOW, UTIME_OMIT or NULL. */
int rcufs_utimens(struct rcufs *fs, const char *path, const struct timespec times[2]);

/* May call the library. Returns 0 to go on; any other value ends the listing and is its result. */
typedef int rcufs_visitor(void *context, const char *name, const struct stat *attributes);

/* Visits a directory's entries, without "." and "..". */
int rcufs_readdir(struct rcufs *fs, const char *path, rcufs_visitor *visit, void *context);

/* Opens a regular file. flags: an access mode, O_CREAT, O_EXCL, O_TRUNC and O_NOFOLLOW. */
int rcufs_open(struct rcufs *fs, const char *path, int flags, mode_t mode, struct rcufs_file **out);
ssize_t rcufs_pread(struct rcufs_file *file, void *buffer, size_t length, int64_t offset);
ssize_t rcufs_pwrite(struct rcufs_file *file, const void *bytes, size_t length, int64_t offset);
int rcufs_close(struct rcufs_file *file);

/* Copies a file or a tree, sharing its data. to must not exist. */
int rcufs_clone(struct rcufs *fs, const char *from, const char *to);

/* Copies the entries of the directory from into to, an empty directory. */
int rcufs_clone_into(struct rcufs *fs, const char *from, const char *to);

/* Removes a file or a tree, as rm -rf does: it is no error if there is none. */
int rcufs_remove(struct rcufs *fs, const char *path);

/* Snapshots of the root directory. */
int rcufs_snapshot(struct rcufs *fs, const char *name);
int rcufs_snapshot_delete(struct rcufs *fs, const char *name);
int rcufs_rollback(struct rcufs *fs, const char *name);

/*
 * Visits the snapshots' names, oldest first. visit returns as an rcufs_visitor does. One that
 * another user took on a mount comes as "uid:NUMBER:NAME", by which it can only be deleted.
 */
int rcufs_snapshot_list(struct rcufs *fs, int (*visit)(void *context, const char *name),
                        void *context);

/* The same for any directory. Each has its own names. flags is 0 or RCUFS_REPLACE. */
#define RCUFS_REPLACE 1U
int rcufs_snapshot_at(struct rcufs *fs, const char *dir, const char *name, unsigned flags);
int rcufs_snapshot_delete_at(struct rcufs *fs, const char *dir, const char *name);
int rcufs_rollback_at(struct rcufs *fs, const char *dir, const char *name);
int rcufs_snapshot_list_at(struct rcufs *fs, const char *dir,
                           int (*visit)(void *context, const char *name), void *context);

/* Visits what has changed since a snapshot, sorted by path from dir. status is 'A', 'M' or 'D'. */
int rcufs_diff(struct rcufs *fs, const char *dir, const char *name,
               int (*visit)(void *context, char status, const char *path), void *context);

/* file is a path of the host. A failed load may leave part of the archive in the filesystem. */
int rcufs_load(struct rcufs *fs, const char *file);
int rcufs_save(struct rcufs *fs, const char *file);

/* Loads file as the new directory path, which appears whole or not at all. */
int rcufs_load_at(struct rcufs *fs, const char *file, const char *path);

/*
 * Serves the filesystem on threads of its own, and returns once the mount works.
 * The mount is for other processes: this one must not touch it.
 */
int rcufs_mount(struct rcufs *fs, const char *mountpoint);

/* Returns -EBUSY while the mount is in use. Afterwards the filesystem can be changed again. */
int rcufs_unmount(struct rcufs *fs);

#ifdef __cplusplus
}
#endif

#endif
