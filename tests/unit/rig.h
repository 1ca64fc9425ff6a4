/* What the C tests share: a filesystem to work on, and calls that wait when the core says so. */
#pragma once

#include <fcntl.h>
#include <glib.h>
#include <stdio.h>

#include "fs/api/api.h"
#include "fs/core/file.h"
#include "fs/core/inode_impl.h"

#define KIB UINT64_C(1024)
#define MIB (KIB * KIB)
#define PAGE ((uint64_t)PAGE_BYTES)
#define BLOCK ((uint64_t)BLOCK_BYTES)

#define assert_ok(call) g_assert_cmpint((call), ==, 0)
#define assert_fails(call, number) g_assert_cmpint((call), ==, -(number))

/* Registers a test under the behaviour that its function is named for. */
#define TEST(group, function) g_test_add_func("/" group "/" #function, function)

struct rig_config {
    uint64_t size, nr_inodes; /* 0 for plenty */
    uint64_t mem;
    bool spill; /* to a file in memory, which a test can seal or damage */
};

/* Works with the library's calls, and its fs with the core's. */
struct rcufs *rig_new(struct rig_config config);

/* Context: idle. These fail the test if a count is wrong, or if anything leaks. */
void rig_check(struct rcufs *rig);
void rig_free(struct rcufs *rig);

struct fs_usage rig_usage(struct rcufs *rig);
struct stat rig_stat(struct rcufs *rig, const char *path);

/* Both return a reference. The second makes an empty file. */
struct inode *rig_find(struct rcufs *rig, const char *path);
struct inode *rig_create(struct rcufs *rig, const char *path);

/* Replaces a file's contents, and checks them. */
void rig_put(struct rcufs *rig, const char *path, const void *bytes, size_t length);
void rig_expect(struct rcufs *rig, const char *path, const void *bytes, size_t length);
void rig_put_text(struct rcufs *rig, const char *path, const char *text);
void rig_expect_text(struct rcufs *rig, const char *path, const char *text);

/* The core's operations, inside fs_enter(). *done, unless NULL, gets the bytes stored. */
int rig_write(struct fs *fs, struct inode *inode, const void *bytes, size_t length, uint64_t offset,
              uint64_t *done);
int rig_copy(struct fs *fs, struct file_range from, struct file_range to, uint64_t length,
             uint64_t *done);
int rig_allocate(struct fs *fs, struct inode *inode, int mode, uint64_t offset, uint64_t length);
int rig_truncate(struct fs *fs, struct inode *inode, uint64_t size);
int rig_rename(struct rcufs *rig, const char *from, const char *to, unsigned flags);
/* A NULL value removes it. */
int rig_set_xattr(struct rcufs *rig, const char *path, const char *name, const void *value,
                  size_t size);

enum {
    DESCRIBE_NUMBERS = 1 << 0, /* inode numbers */
    DESCRIBE_CTIME = 1 << 1,
    DESCRIBE_ALL = DESCRIBE_NUMBERS | DESCRIBE_CTIME,
};

/* A sorted line for each name from path down: attributes, xattrs and a hash. For g_free(). */
char *rig_describe(struct rcufs *rig, const char *path, unsigned details);
void rig_expect_tree(struct rcufs *rig, const char *path, unsigned details, const char *expected);

/* An ACL in the kernel's form, from entries such as "u6 U4 g4 m4 o0". U and G name an id. */
struct rig_acl {
    size_t size;
    char bytes[128];
};

struct rig_acl rig_acl(const char *entries);
int rig_set_acl(struct rcufs *rig, const char *path, const char *name, const char *entries);

/* Bytes that do not compress, and bytes that do. */
void rig_noise(void *bytes, size_t length, uint64_t seed);
void rig_prose(void *bytes, size_t length, uint64_t seed);

/* A number from 0 up to, but without, bound. */
unsigned rig_below(GRand *rand, uint64_t bound);

/* Runs work on count threads, numbered from 0, that start together. Waits for them all. */
typedef void rig_worker(void *context, unsigned number, GRand *rand);
void rig_threads(unsigned count, rig_worker *work, void *context);

/* Declares the stand-in that the linker's --wrap calls, and the function that it stands for. */
#define WRAPPED(function) __typeof__(function) __real_##function, __wrap_##function
