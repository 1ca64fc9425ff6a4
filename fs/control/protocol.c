#include "fs/control/protocol.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

union ancillary {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(sizeof(int))];
};

socklen_t stream_address(const struct control_address *address, struct sockaddr_un *out)
{
    const size_t length = strnlen(address->name, sizeof address->name);
    *out = (struct sockaddr_un){.sun_family = AF_UNIX};
    memcpy(out->sun_path + 1, address->name, length);
    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + length);
}

/* Context: a transfer has just failed. Returns 0 when it is worth trying again. */
static int await(struct stream stream, short events)
{
    if (errno != EAGAIN && errno != EINTR)
        return errno == EPIPE ? -ECONNRESET : -errno;

    struct pollfd fds[] = {{stream.socket, events, 0}, {stream.stop, POLLIN, 0}};
    (void)poll(fds, 2, -1);
    return fds[1].revents ? -ECANCELED : 0;
}

static int send_bytes(struct stream stream, const char *bytes, size_t length, int fd)
{
    int rc = 0;
    while (length && !rc) {
        struct iovec part = {(char *)bytes, length};
        struct msghdr message = {.msg_iov = &part, .msg_iovlen = 1};
        union ancillary rights = {.bytes = {0}};
        if (fd >= 0) {
            rights.header = (struct cmsghdr){
                .cmsg_len = CMSG_LEN(sizeof fd), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
            memcpy(CMSG_DATA(&rights.header), &fd, sizeof fd);
            message.msg_control = &rights;
            message.msg_controllen = sizeof rights;
        }
        const ssize_t count = sendmsg(stream.socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL);
        if (count < 0) {
            rc = await(stream, POLLOUT);
        } else {
            bytes += count;
            length -= (size_t)count;
            fd = -1;
        }
    }
    return rc;
}

int stream_send(struct stream stream, const struct frame *frame, const void *body, int fd)
{
    const int rc = send_bytes(stream, (const char *)frame, sizeof *frame, fd);
    return rc ? rc : send_bytes(stream, body, frame->length, -1);
}

/* Keeps the first descriptor, if fd is not NULL. */
static void take_descriptors(const struct msghdr *message, int *fd)
{
    const struct cmsghdr *const header = CMSG_FIRSTHDR(message);
    if (!header || header->cmsg_level != SOL_SOCKET || header->cmsg_type != SCM_RIGHTS)
        return;
    for (size_t at = 0; CMSG_LEN(at) < header->cmsg_len; at += sizeof(int)) {
        int received;
        memcpy(&received, CMSG_DATA(header) + at, sizeof received);
        if (fd && *fd < 0)
            *fd = received;
        else
            close(received);
    }
}

static int receive_bytes(struct stream stream, void *bytes, size_t length, int *fd)
{
    int rc = 0;
    for (size_t done = 0; done < length && !rc;) {
        struct iovec part = {(char *)bytes + done, length - done};
        union ancillary rights;
        struct msghdr message = {.msg_iov = &part,
                                 .msg_iovlen = 1,
                                 .msg_control = &rights,
                                 .msg_controllen = sizeof rights};
        const ssize_t count = recvmsg(stream.socket, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
        if (count > 0) {
            take_descriptors(&message, fd);
            done += (size_t)count;
        } else {
            rc = count ? await(stream, POLLIN) : -ECONNRESET;
        }
    }
    return rc;
}

int stream_receive(struct stream stream, struct frame *frame, int *fd)
{
    if (fd)
        *fd = -1;
    return receive_bytes(stream, frame, sizeof *frame, fd);
}

int stream_receive_body(struct stream stream, void *body, size_t length)
{
    return receive_bytes(stream, body, length, NULL);
}
