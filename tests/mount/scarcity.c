/*
 * For LD_PRELOAD: once a thread has cloned the connection, its allocation number FAIL_AT fails.
 * That creates the file FAILED_FLAG. While the file SCARCE_FLAG exists, all but small ones fail,
 * and those too if SCARCE_ALL is set.
 */
#include <errno.h>
#include <fcntl.h>
#include <linux/fuse.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define SMALL_BYTES 512

void *real_malloc(size_t size) __asm__("__libc_malloc");
void *real_calloc(size_t count, size_t size) __asm__("__libc_calloc");
void *real_realloc(void *old, size_t size) __asm__("__libc_realloc");

static _Thread_local __attribute__((tls_model("initial-exec"))) long countdown;

static bool is_scarce(size_t size)
{
    const char *const flag =
        size > SMALL_BYTES || getenv("SCARCE_ALL") ? getenv("SCARCE_FLAG") : NULL;
    if (!flag || access(flag, F_OK))
        return false;
    errno = ENOMEM;
    return true;
}

static bool fails(void)
{
    if (!countdown || --countdown)
        return false;
    const char *const flag = getenv("FAILED_FLAG");
    if (flag)
        close(creat(flag, 0644));
    errno = ENOMEM;
    return true;
}

void *malloc(size_t size)
{
    return fails() || is_scarce(size) ? NULL : real_malloc(size);
}

void *calloc(size_t nmemb, size_t size)
{
    return fails() || is_scarce(nmemb * size) ? NULL : real_calloc(nmemb, size);
}

void *realloc(void *ptr, size_t size)
{
    return is_scarce(size) ? NULL : real_realloc(ptr, size);
}

int ioctl(int fd, unsigned long request, ...)
{
    va_list rest;
    va_start(rest, request);
    void *const argument = va_arg(rest, void *);
    va_end(rest);

    static _Atomic bool armed;
    const char *const at = getenv("FAIL_AT");
    if (request == FUSE_DEV_IOC_CLONE && at && !armed) {
        armed = true;
        countdown = strtol(at, NULL, 10);
    }
    return (int)syscall(SYS_ioctl, fd, request, argument);
}
