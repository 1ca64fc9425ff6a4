#include "fs/archive/zipname.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

enum {
    NAME_LENGTH_AT = 26,
    EXTRA_LENGTH_AT = 28,
    FIXED = 30, /* a local header, before its name and extra fields */
    USUAL = 1024,
    LONGEST = FIXED + 2 * UINT16_MAX,
    FIELD_HEADER = 4,
    UNICODE_PATH = 0x7075,
    UNICODE_PATH_PREFIX = 5, /* a version and a checksum */
};

static size_t number_at(const unsigned char *bytes)
{
    return bytes[0] | (size_t)bytes[1] << 8;
}

static void take_name(const unsigned char *header, struct buffer *name)
{
    const unsigned char *text = header + FIXED;
    size_t length = number_at(header + NAME_LENGTH_AT);

    const unsigned char *field = text + length;
    size_t left = number_at(header + EXTRA_LENGTH_AT);
    while (left >= FIELD_HEADER && number_at(field + 2) <= left - FIELD_HEADER) {
        const size_t size = number_at(field + 2);
        if (number_at(field) == UNICODE_PATH && size > UNICODE_PATH_PREFIX) {
            text = field + FIELD_HEADER + UNICODE_PATH_PREFIX;
            length = size - UNICODE_PATH_PREFIX;
        }
        field += FIELD_HEADER + size;
        left -= FIELD_HEADER + size;
    }
    buffer_cut(name, 0);
    buffer_add(name, text, length);

    /* Some Windows programs separate with backslashes; libarchive has the same rule. */
    if (!name->failed && !strchr(name->bytes, '/'))
        for (char *next = name->bytes; (next = strchr(next, '\\')) != NULL;)
            *next = '/';
}

static int search_back(int fd, uint64_t position, size_t reach, size_t slack, struct buffer *name)
{
    const size_t length = (size_t)MIN(position, reach + slack);
    unsigned char *const window = malloc(length + 1);
    if (!window)
        return -ENOMEM;

    int rc = -EBADMSG;
    if (pread(fd, window, length, (off_t)(position - length)) == (ssize_t)length) {
        for (size_t back = FIXED; back <= length && rc == -EBADMSG; back++) {
            const unsigned char *const header = window + length - back;
            const size_t size =
                FIXED + number_at(header + NAME_LENGTH_AT) + number_at(header + EXTRA_LENGTH_AT);
            if (!memcmp(header, "PK\3\4", 4) && size <= back && back - size <= slack) {
                take_name(header, name);
                rc = name->failed ? -ENOMEM : 0;
            }
        }
    }
    free(window);
    return rc;
}

int zipname_read(int fd, uint64_t position, size_t slack, struct buffer *name)
{
    const int rc = search_back(fd, position, USUAL, slack, name);
    return rc == -EBADMSG ? search_back(fd, position, LONGEST, slack, name) : rc;
}
