/* The helper process: an ordinary client of the mount, which borrows a reader's open file. */
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "base/host/host.h"
#include "base/text.h"
#include "base/thread.h"
#include "fs/fuse/caller_state.h"
#include "fs/fuse/transport/prefetch.h"

#define STEP_BYTES (UINT64_C(128) << 10) /* what one readahead(2) takes */
#define ORDER_NS 10000000                /* the reader is waiting, so the rest is left undone */
#define SYSCALL_CACHESTAT 451            /* Linux 6.5 */

/* Asks no filesystem's daemon or server. */
static bool is_ordered(int fd, const struct prefetch_order *order)
{
    struct statx file;
    return !statx(fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC | AT_NO_AUTOMOUNT,
                  STATX_TYPE | STATX_INO, &file) &&
           S_ISREG(file.stx_mode) && file.stx_ino == order->ino &&
           makedev(file.stx_dev_major, file.stx_dev_minor) == order->device;
}

/* Returns a copy of the descriptor that the thread is reading, or -1. */
static int borrow_file(const struct prefetch_order *order)
{
    uint64_t process;
    const struct formatted path = text_format("/proc/%" PRIu64 "/status", order->thread);
    const int number = caller_state_descriptor((pid_t)order->thread);
    if (number < 0 || !host_number(path.text, "Tgid:", 10, &process))
        return -1;

    AUTO(fd_close) const int handle = (int)syscall(SYS_pidfd_open, process, 0);
    if (handle < 0)
        return -1;
    const int fd = (int)syscall(SYS_pidfd_getfd, handle, number, 0);
    if (fd < 0 || is_ordered(fd, order))
        return fd;
    close(fd);
    return -1;
}

/* If memory was too short to keep these pages, more of them would only push others out. */
static bool was_evicted(int fd, const struct prefetch_order *order)
{
    const uint64_t range[] = {order->offset, order->length};
    struct {
        uint64_t cached, dirty, writeback, evicted, recently_evicted;
    } pages = {0};
    return !syscall(SYSCALL_CACHESTAT, fd, range, &pages, 0) && pages.evicted;
}

static bool obey(const struct prefetch_order *order)
{
    const uint64_t deadline = thread_clock() + ORDER_NS;
    AUTO(fd_close) const int fd = borrow_file(order);
    if (fd < 0)
        return false;

    uint64_t done = 0;
    if (!was_evicted(fd, order))
        while (done < order->length && thread_clock() < deadline &&
               !readahead(fd, (off_t)(order->offset + done), MIN(STEP_BYTES, order->length - done)))
            done += STEP_BYTES;
    return done >= order->length;
}

int prefetch_helper_main(void)
{
    (void)prctl(PR_SET_NAME, PREFETCH_HELPER_NAME, 0, 0, 0);
    struct prefetch_order order;
    for (bool done = true; send(STDIN_FILENO, &done, sizeof done, MSG_NOSIGNAL) > 0 &&
                           recv(STDIN_FILENO, &order, sizeof order, 0) == sizeof order;)
        done = obey(&order);
    return EXIT_SUCCESS;
}
