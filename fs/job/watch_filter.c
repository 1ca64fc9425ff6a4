#include "fs/job/watch_filter.h"

#include <errno.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "fs/control/protocol.h"
#include "fs/job/message.h"

/* The machine's own calls, and those of its 32-bit programs. All are little-endian. */
static const struct abi {
    uint32_t arch;
    uint32_t numbers[WATCHED_CALLS];
} abis[] = {
#if defined(__x86_64__)
    {AUDIT_ARCH_X86_64, {SYS_sync, SYS_syncfs, SYS_msync}},
    {AUDIT_ARCH_I386, {36, 344, 144}},
#elif defined(__AARCH64EL__)
    {AUDIT_ARCH_AARCH64, {SYS_sync, SYS_syncfs, SYS_msync}},
    {AUDIT_ARCH_ARM, {36, 373, 144}},
#else
    {0},
#endif
};

#define ABIS (sizeof abis / sizeof *abis)
#define ABI_STEPS 12

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define IF_EQUAL(value, yes, no) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, yes, no)
#define RETURN(action) BPF_STMT(BPF_RET | BPF_K, action)

/* Returns the listener, or -1 with errno set. */
static int install(void)
{
    struct sock_filter steps[ABIS * ABI_STEPS + 1];
    for (size_t i = 0; i < ABIS; i++) {
        /* A jump's two numbers say how many steps it skips. */
        const struct sock_filter part[ABI_STEPS] = {
            LOAD(arch),
            IF_EQUAL(abis[i].arch, 0, 10),
            LOAD(nr),
            IF_EQUAL(abis[i].numbers[WATCHED_SYNC], 6, 0),
            IF_EQUAL(abis[i].numbers[WATCHED_SYNCFS], 0, 2),
            LOAD(args[1]),
            IF_EQUAL(CONTROL_MAGIC, 4, 3), /* rcufs's own commands only fetch mapped pages */
            IF_EQUAL(abis[i].numbers[WATCHED_MSYNC], 0, 3),
            LOAD(args[2]),
            BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, MS_SYNC, 0, 1),
            RETURN(SECCOMP_RET_USER_NOTIF),
            RETURN(SECCOMP_RET_ALLOW),
        };
        memcpy(steps + i * ABI_STEPS, part, sizeof part);
    }
    steps[ABIS * ABI_STEPS] = (struct sock_filter)RETURN(SECCOMP_RET_ALLOW);

    const struct sock_fprog program = {ABIS * ABI_STEPS + 1, steps};
    const unsigned long flags = SECCOMP_FILTER_FLAG_NEW_LISTENER | SECCOMP_FILTER_FLAG_SPEC_ALLOW;
    /* Before Linux 5.19 a signal can interrupt a call for as long as it is stopped. */
    const long listener = syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER,
                                  flags | SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV, &program);
    return (int)(listener < 0 && errno == EINVAL
                     ? syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &program)
                     : listener);
}

void watch_filter_install(int channel)
{
    errno = ENOSYS;
    int listener = abis[0].arch ? install() : -1;
    if (listener < 0 && errno == EACCES && !prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
        listener = install();

    union {
        struct cmsghdr header;
        char bytes[CMSG_SPACE(sizeof(int))];
    } space = {0};
    space.header = (struct cmsghdr){
        .cmsg_len = CMSG_LEN(sizeof listener), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(CMSG_DATA(&space.header), &listener, sizeof listener);
    const struct msghdr message = {.msg_iov = &(struct iovec){&(char){0}, 1},
                                   .msg_iovlen = 1,
                                   .msg_control = &space,
                                   .msg_controllen = sizeof space};
    if (listener < 0 || sendmsg(channel, &message, MSG_NOSIGNAL) < 0)
        message_print("warning: cannot watch system calls (seccomp: %s), so " WATCH_MISSED,
                      strerror(errno));
    if (listener >= 0)
        close(listener);
}

enum watched_call watch_filter_name(const struct seccomp_data *call)
{
    for (const struct abi *abi = abis; abi < abis + ABIS; abi++)
        for (enum watched_call name = 0; name < WATCHED_CALLS; name++)
            if (abi->arch == call->arch && abi->numbers[name] == (uint32_t)call->nr)
                return name;
    return WATCHED_CALLS;
}
