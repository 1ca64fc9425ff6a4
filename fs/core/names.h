/*
 * Operations on a directory's names. A name is one component: not empty, ".", "..", and without
 * a slash. The caller holds a reference to every inode it passes; *out gets a new one.
 */
#pragma once

#include "dcache/name.h"
#include "fs/core/fs.h"

/* Takes no lock unless it meets a rename, and allocates nothing. */
int names_lookup(struct fs *fs, struct inode *dir, struct name name, struct inode **out);

/* The root is its own parent. A directory that has been removed has none. */
int names_parent(struct inode *dir, struct inode **out);

int names_create(struct fs *fs, struct inode *dir, struct name name, const struct creation *what,
                 struct inode **out);

/* A regular file without a name, which names_link() may give one. */
int names_tmpfile(struct fs *fs, struct inode *dir, const struct creation *what,
                  struct inode **out);

int names_link(struct fs *fs, struct inode *dir, struct name name, struct inode *inode);
int names_unlink(struct fs *fs, struct inode *dir, struct name name);
int names_rmdir(struct fs *fs, struct inode *dir, struct name name);

struct renaming {
    struct inode *from_dir, *to_dir;
    struct name from, to;
    unsigned flags; /* RENAME_NOREPLACE, RENAME_EXCHANGE, RENAME_WHITEOUT */
    uid_t uid;      /* a whiteout's owner */
    gid_t gid;
    bool from_outside; /* from_dir is not in the tree, so an observer sees only a new name */
};

int names_rename(struct fs *fs, const struct renaming *how);

struct listed {
    struct name name;    /* NUL-terminated */
    struct inode *inode; /* borrowed for the call; NULL for "." and ".." */
    uint64_t ino;
    mode_t type;
    uint64_t next; /* the offset that resumes after this entry */
};

/* Context: the directory's lock, so no operation on fs but inode_get(). Returns false to stop. */
typedef bool names_visitor(void *context, const struct listed *entry);

/*
 * Lists ".", ".." and then the entries, newest first, from offset (0 at the start). Names made
 * after a listing's first entry are not in it, so it ends whatever happens meanwhile.
 */
int names_list(struct inode *dir, uint64_t offset, names_visitor *visit, void *context);
