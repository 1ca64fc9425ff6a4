/* Why a path cannot be applied. These tag an apply's report, beside a diff's 'A', 'M' and 'D'. */
#pragma once

enum obstacle {
    OBSTACLE_CONFLICT = 'c', /* it has changed on the disk too */
    OBSTACLE_UNPINNED = 'f', /* a snapshot or a copy needs it, and no descriptor is left for that */
    /* Force does not override the rest. */
    OBSTACLE_SOURCE = 's',   /* it needs bytes of the disk that have changed or cannot be read */
    OBSTACLE_OCCUPIED = 'o', /* it would replace a directory with files that the workspace lacks */
    OBSTACLE_ALIAS = 'a',    /* on the disk it is another name for a path that is to be removed */
    OBSTACLE_NEEDED = 'n',  /* a path that is not being applied needs it, and it cannot be pinned */
    OBSTACLE_ACL = 'u',     /* its ACL on the disk has an id that this user namespace lacks */
    OBSTACLE_DENIED = 'p',  /* this user may not change it on the disk */
    OBSTACLE_DAMAGED = 'l', /* see file_is_damaged() */
};
