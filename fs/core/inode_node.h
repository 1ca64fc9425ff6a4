/* An inode as a node of the name tree, for code that needs no more of its insides. */
#pragma once

#include "dcache/dcache.h"
#include "fs/core/inode.h"
#include "fs/core/super.h"

/* An inode begins with its node. */
static inline struct inode *inode_of(const struct node *node)
{
    return (struct inode *)node;
}

static inline struct node *inode_node(const struct inode *inode)
{
    return (struct node *)inode;
}

static inline bool inode_is_dir(const struct inode *inode)
{
    return inode_node(inode)->kind == NODE_DIRECTORY;
}

/* Takes no lock: see node_attr_read(). */
static inline struct node_attr inode_attr(const struct inode *inode)
{
    struct node_attr attr;
    node_attr_read(inode_node(inode), &attr);
    return attr;
}

void attr_to_stat(uint64_t ino, const struct node_attr *attr, struct stat *out);
