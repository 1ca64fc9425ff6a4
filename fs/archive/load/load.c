#include "fs/archive/load/load.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "fs/archive/load/import.h"
#include "fs/archive/load/unpack.h"

static int load_source(struct extractor *extractor)
{
    const int fd = open(extractor->source, O_RDONLY | O_NOCTTY | O_CLOEXEC);
    if (fd < 0)
        return extractor_fail(extractor, -errno, NULL);

    struct stat attributes;
    int rc;
    if (fstat(fd, &attributes))
        rc = extractor_fail(extractor, -errno, NULL);
    else if (S_ISDIR(attributes.st_mode))
        rc = import_directory(extractor, fd);
    else
        rc = unpack_archive(extractor, fd);
    (void)close(fd);
    return rc;
}

int load_path(const struct load *load, const char *path, struct error *error)
{
    struct extractor extractor = {.fs = load->fs,
                                  .top = load->top,
                                  .sink = load->sink,
                                  .progress.meter = load->meter,
                                  .source = path,
                                  .error = error};
    const int rc = extractor_open(&extractor);
    return rc ? rc : extractor_close(&extractor, load_source(&extractor));
}
