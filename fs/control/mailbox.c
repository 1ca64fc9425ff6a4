#include "fs/control/mailbox.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/thread.h"

#define DEEP_LETTERS 64
#define SHALLOW_LETTERS 8
#define LOOK_NS UINT64_C(50000000)       /* between checks that the client is still there */
#define SILENCE_NS UINT64_C(60000000000) /* a client without a pidfd is gone after this */

static void push(struct letters *letters, struct letter *letter)
{
    letter->next = NULL;
    *(letters->count++ ? &letters->last->next : &letters->first) = letter;
    letters->last = letter;
}

static struct letter *pop(struct letters *letters)
{
    struct letter *const letter = letters->first;
    if (letter) {
        letters->first = letter->next;
        letters->count--;
    }
    return letter;
}

static struct letter *new_letter(struct mailbox *mailbox)
{
    struct letter *const letter = malloc(sizeof *letter);
    return letter || atomic_exchange(&mailbox->spare_taken, true) ? letter : &mailbox->spare;
}

void mailbox_discard(struct mailbox *mailbox, struct letter *letter)
{
    if (letter == &mailbox->spare)
        mailbox->spare_taken = false;
    else
        free(letter);
}

void mailbox_init(struct mailbox *mailbox, struct session *session, pid_t pid, bool deep)
{
    mailbox->depth = deep ? DEEP_LETTERS : SHALLOW_LETTERS;
    mailbox->session = session;
    pthread_mutex_init(&mailbox->lock, NULL);
    pthread_cond_init(&mailbox->changed, NULL);
    mailbox->process = pid ? (int)syscall(SYS_pidfd_open, pid, 0) : -1;
    mailbox->heard = thread_clock();
}

void mailbox_destroy(struct mailbox *mailbox)
{
    for (struct letter *letter; (letter = pop(&mailbox->in)) || (letter = pop(&mailbox->out));)
        mailbox_discard(mailbox, letter);
    fd_close(&mailbox->process);
}

enum packet_type mailbox_post(struct mailbox *mailbox, const struct packet *packet)
{
    MUTEX_GUARD(&mailbox->lock);
    mailbox->heard = thread_clock();
    const bool closed = mailbox->closed;
    struct letter *const letter =
        !closed && mailbox->in.count < mailbox->depth ? new_letter(mailbox) : NULL;
    if (letter) {
        memcpy(&letter->packet, packet, packet_size(packet));
        push(&mailbox->in, letter);
        pthread_cond_signal(&mailbox->changed);
    }
    return closed ? PACKET_CLOSED : letter ? PACKET_NONE : PACKET_AGAIN;
}

bool mailbox_collect(struct mailbox *mailbox, struct packet *out)
{
    pthread_mutex_lock(&mailbox->lock);
    mailbox->heard = thread_clock();
    struct letter *const letter = pop(&mailbox->out);
    const bool last = !letter && mailbox->closed;
    if (last) {
        memcpy(out, &mailbox->result, packet_size(&mailbox->result));
        mailbox->collected = true;
    }
    /* If the call's thread waits for room, it is woken only once the queue is half empty. */
    if (last || (letter && mailbox->out.count == mailbox->depth / 2))
        pthread_cond_signal(&mailbox->changed);
    pthread_mutex_unlock(&mailbox->lock);
    if (letter)
        memcpy(out, &letter->packet, packet_size(&letter->packet));
    const bool found = letter || last;
    mailbox_discard(mailbox, letter);
    return found;
}

void mailbox_cancel(struct mailbox *mailbox)
{
    MUTEX_GUARD(&mailbox->lock);
    mailbox->cancelled = true;
    pthread_cond_signal(&mailbox->changed);
}

void mailbox_evict(struct mailbox *mailbox)
{
    MUTEX_GUARD(&mailbox->lock);
    mailbox->evicted = true;
    pthread_cond_signal(&mailbox->changed);
}

/* Context: the lock. */
static bool is_cancelled(struct mailbox *mailbox)
{
    if (mailbox->process >= 0 ? poll(&(struct pollfd){mailbox->process, POLLIN, 0}, 1, 0) > 0
                              : thread_clock() - mailbox->heard > SILENCE_NS)
        mailbox->cancelled = true;
    return mailbox->cancelled;
}

/* Context: the lock. Sleeps briefly, and returns 0 if the caller should check and wait again. */
static int await(struct mailbox *mailbox, uint64_t deadline)
{
    const uint64_t now = thread_clock();
    if (is_cancelled(mailbox))
        return -ECANCELED;
    if (mailbox->evicted && !mailbox->closed)
        return -ENOBUFS;
    if (now >= deadline)
        return -ETIMEDOUT;
    const struct timespec until = thread_timespec(MIN(deadline, now + LOOK_NS));
    pthread_cond_clockwait(&mailbox->changed, &mailbox->lock, CLOCK_MONOTONIC, &until);
    return 0;
}

static int send_letter(struct mailbox *mailbox, struct letter *letter)
{
    pthread_mutex_lock(&mailbox->lock);
    int rc = mailbox->cancelled ? -ECANCELED : 0;
    while (!rc && mailbox->out.count == mailbox->depth)
        rc = await(mailbox, MAILBOX_FOREVER);
    if (!rc)
        push(&mailbox->out, letter);
    pthread_mutex_unlock(&mailbox->lock);
    session_retry(mailbox->session);
    if (rc)
        mailbox_discard(mailbox, letter);
    return rc;
}

int mailbox_send(struct mailbox *mailbox, enum packet_type type, const uint64_t numbers[2],
                 const void *bytes, size_t length)
{
    size_t done = 0;
    int rc;
    do {
        struct letter *const letter = new_letter(mailbox);
        if (!letter)
            return -ENOMEM;
        struct packet *const packet = &letter->packet;
        memset(packet, 0, offsetof(struct packet, bytes));
        packet->type = type;
        if (numbers)
            memcpy(packet->numbers, numbers, sizeof packet->numbers);
        packet->length = (uint32_t)MIN(length - done, PACKET_BYTES);
        if (length)
            memcpy(packet->bytes, (const char *)bytes + done, packet->length);
        done += packet->length;
        rc = send_letter(mailbox, letter);
    } while (!rc && done < length);
    return rc;
}

int mailbox_receive(struct mailbox *mailbox, uint64_t deadline, struct letter **out)
{
    int rc = 0;
    MUTEX_GUARD(&mailbox->lock);
    while (!rc && !(*out = pop(&mailbox->in)))
        rc = await(mailbox, deadline);
    if (mailbox->in.count == mailbox->depth / 2)
        session_retry(mailbox->session);
    return rc;
}

void mailbox_close(struct mailbox *mailbox)
{
    MUTEX_GUARD(&mailbox->lock);
    mailbox->closed = true;
    session_retry(mailbox->session);
}

void mailbox_linger(struct mailbox *mailbox)
{
    MUTEX_GUARD(&mailbox->lock);
    while (!mailbox->collected && !await(mailbox, MAILBOX_FOREVER))
        continue;
}

bool mailbox_is_cancelled(struct mailbox *mailbox)
{
    MUTEX_GUARD(&mailbox->lock);
    return is_cancelled(mailbox);
}
