/* Who is loading, and which ids exist in their user namespace. Needs neither /proc nor NSS. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

enum id_kind {
    ID_USER,
    ID_GROUP,
};

struct identity {
    uid_t uid;
    gid_t gid;
    bool real_root; /* root, with every id mapped */
    int probe;      /* a pipe, on which identity_maps() tries fchown(2) */
};

int identity_open(struct identity *identity);
void identity_close(struct identity *identity);

bool identity_maps(const struct identity *identity, enum id_kind kind, int64_t id);
