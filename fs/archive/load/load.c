#include "fs/archive/load/load.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "fs/archive/load/import.h"
#include "fs/archive/load/tar.h"
#include "fs/archive/load/zip.h"

static int read_zip(struct reader *reader, struct input *input)
{
    const int fd =
        input_seekable(input, reader->limits.mem ? reader->limits.mem : reader->limits.size);
    if (fd == -EFBIG)
        return reader_refuse(reader, -ENOSPC,
                             "no space left: it is not a tar archive, and a zip archive from a "
                             "pipe must fit in memory");
    return fd < 0 ? fd : zip_read(reader, fd);
}

/* A zip archive can begin with anything, so it is tried whenever the input is no tar archive. */
static int read_archive(struct reader *reader, int fd)
{
    struct input *input;
    int rc = input_new(fd, reader->limits.size, &reader->progress, &input);
    if (rc)
        return rc;
    rc = tar_read(reader, input);
    if (rc == -ENOEXEC)
        rc = read_zip(reader, input);
    if (rc == -ENOEXEC)
        (void)reader_refuse(reader, rc, input_diagnosis(input));
    input_free(input);
    return rc;
}

static int read_source(struct reader *reader)
{
    const int fd = open(reader->source, O_RDONLY | O_NOCTTY | O_CLOEXEC);
    if (fd < 0)
        return reader_fail(reader, -errno);

    struct stat attributes;
    const int rc = fstat(fd, &attributes)        ? -errno
                   : S_ISDIR(attributes.st_mode) ? import_directory(reader, fd)
                                                 : read_archive(reader, fd);
    (void)close(fd);
    return reader_fail(reader, rc ? rc : reader_end(reader));
}

int load_path(const struct load *load, const char *path, struct error *error)
{
    struct reader reader = {.progress.meter = load->meter, .source = path, .error = error};
    if (load->remote) {
        reader.sink = load->remote->sink;
        reader.limits.size = load->remote->size;
        reader.limits.nr_inodes = load->remote->nr_inodes;
        return read_source(&reader);
    }

    struct extractor extractor = {.fs = load->fs, .top = load->top, .source = path, .error = error};
    reader.extractor = &extractor;
    fs_usage(load->fs, &reader.limits);
    const int rc = extractor_open(&extractor);
    return rc ? rc : extractor_close(&extractor, read_source(&reader));
}
