/*
 * The functions of libarchive that loading calls.
 *
 * Linking libarchive, and the dozen libraries that it needs, takes longer than a whole clone or
 * rollback. So the command, built with LIBARCHIVE_DLOPEN, does that only when it reads an archive.
 */
#pragma once

#include <archive.h>
#include <archive_entry.h>

#define LIBARCHIVE_FUNCTIONS(X)                                                                    \
    X(archive_entry_atime)                                                                         \
    X(archive_entry_atime_is_set)                                                                  \
    X(archive_entry_atime_nsec)                                                                    \
    X(archive_entry_gid)                                                                           \
    X(archive_entry_hardlink)                                                                      \
    X(archive_entry_mode)                                                                          \
    X(archive_entry_mtime)                                                                         \
    X(archive_entry_mtime_is_set)                                                                  \
    X(archive_entry_mtime_nsec)                                                                    \
    X(archive_entry_pathname)                                                                      \
    X(archive_entry_rdev)                                                                          \
    X(archive_entry_size)                                                                          \
    X(archive_entry_sparse_count)                                                                  \
    X(archive_entry_symlink)                                                                       \
    X(archive_entry_uid)                                                                           \
    X(archive_entry_xattr_next)                                                                    \
    X(archive_entry_xattr_reset)                                                                   \
    X(archive_errno)                                                                               \
    X(archive_error_string)                                                                        \
    X(archive_filter_bytes)                                                                        \
    X(archive_read_data_block)                                                                     \
    X(archive_read_data_skip)                                                                      \
    X(archive_read_free)                                                                           \
    X(archive_read_new)                                                                            \
    X(archive_read_next_header)                                                                    \
    X(archive_read_open)                                                                           \
    X(archive_read_set_seek_callback)                                                              \
    X(archive_read_support_format_tar)                                                             \
    X(archive_read_support_format_zip_seekable)

/* Usable once libarchive_load() has succeeded. */
extern struct libarchive {
// NOLINTNEXTLINE(bugprone-macro-parentheses): it is a declarator
#define DECLARE(name) __typeof__(name) *name;
    LIBARCHIVE_FUNCTIONS(DECLARE)
#undef DECLARE
} libarchive;

/* Returns NULL, or what has failed. With LIBARCHIVE_DLOPEN, only one thread may call it. */
const char *libarchive_load(void);
