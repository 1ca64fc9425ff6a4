#include "fs/archive/archive.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "fs/archive/import.h"
#include "fs/archive/promise.h"
#include "fs/archive/unpack.h"

static int await_save(struct filler *filler)
{
    struct location location;
    if (location_open(filler->source, &location))
        return 0; /* nobody can be saving there, and open() will say what is wrong */
    const int rc = promise_await(&location, &filler->pace);
    location_close(&location);
    if (rc == -ETIMEDOUT)
        return filler_refuse(filler, rc, NULL, PROMISE_SILENT);
    return rc ? filler_fail(filler, rc, NULL) : 0;
}

static int load_source(struct filler *filler)
{
    const int fd = open(filler->source, O_RDONLY | O_NOCTTY | O_CLOEXEC);
    if (fd < 0)
        return filler_fail(filler, -errno, NULL);

    struct stat attributes;
    int rc;
    if (fstat(fd, &attributes))
        rc = filler_fail(filler, -errno, NULL);
    else if (S_ISDIR(attributes.st_mode))
        rc = import_directory(filler, fd);
    else
        rc = unpack_archive(filler, fd);
    (void)close(fd);
    return rc;
}

int load_path(struct fs *fs, const char *path, const struct meter *meter, struct error *error)
{
    struct filler filler = {.fs = fs, .pace.meter = meter, .source = path, .error = error};
    int rc = await_save(&filler);
    if (!rc)
        rc = filler_open(&filler);
    return rc ? rc : filler_close(&filler, load_source(&filler));
}
