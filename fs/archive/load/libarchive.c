#include "fs/archive/load/libarchive.h"

#ifdef LIBARCHIVE_DLOPEN

#include <dlfcn.h>

_Static_assert(ARCHIVE_VERSION_NUMBER < 4000000, "this is the name of libarchive 3");
#define SONAME "libarchive.so.13"

struct libarchive libarchive;

const char *libarchive_load(void)
{
    void *const library = dlopen(SONAME, RTLD_LAZY);
    if (!library)
        return dlerror();
#define FIND(name)                                                                                 \
    if (!(libarchive.name = (__typeof__(libarchive.name))dlsym(library, #name)))                   \
        return dlerror();
    LIBARCHIVE_FUNCTIONS(FIND)
    return NULL;
}

#else

#define POINT(name) name,
struct libarchive libarchive = {LIBARCHIVE_FUNCTIONS(POINT)};

const char *libarchive_load(void)
{
    return NULL;
}

#endif
