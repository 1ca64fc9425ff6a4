/* aio_write FILE FLAGS TEXT: writes one page with io_submit(2), to FILE opened with O_DIRECT. */
#include <fcntl.h>
#include <linux/aio_abi.h>
#include <stdalign.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(int count, char **words)
{
    static alignas(4096) char page[4096];
    if (count != 4)
        return 2;
    (void)snprintf(page, sizeof page, "%s", words[3]);
    const int fd = open(words[1], O_WRONLY | O_DIRECT | (int)strtol(words[2], NULL, 10));
    struct iocb request = {.aio_lio_opcode = IOCB_CMD_PWRITE,
                           .aio_fildes = (uint32_t)fd,
                           .aio_buf = (uintptr_t)page,
                           .aio_nbytes = sizeof page};
    aio_context_t context = 0;
    struct io_event event = {0};
    return fd < 0 || syscall(SYS_io_setup, 1, &context) ||
           syscall(SYS_io_submit, context, 1, (struct iocb *[]){&request}) != 1 ||
           syscall(SYS_io_getevents, context, 1, 1, &event, NULL) != 1 || event.res != sizeof page;
}
