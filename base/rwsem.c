#include "dcache/percpu/gate.h"

#include <errno.h>
#include <stdalign.h>
#include <stdlib.h>
#include <time.h>

#include "dcache/percpu/cpu.h"

/* The low bits count who is inside, and the rest who has left, so that leaving is one atomic. */
#define PASSAGE (UINT64_C(1) << 20)

struct gate_slot {
    alignas(CPU_LINE) _Atomic uint64_t word;
};

int gate_init(struct gate *gate)
{
    *gate = (struct gate){0};
    gate->slots = cpu_slots_new(sizeof *gate->slots, &gate->count);
    return gate->slots ? 0 : -ENOMEM;
}

void gate_destroy(struct gate *gate)
{
    free(gate->slots);
}

bool gate_try_enter(struct gate *gate, unsigned *pass)
{
    *pass = cpu_slot(gate->count);

    /* Pairs with gate_close(): each stores and then loads, so one of them sees the other. */
    atomic_fetch_add(&gate->slots[*pass].word, 1);
    if (!atomic_load(&gate->closed))
        return true;
    atomic_fetch_sub(&gate->slots[*pass].word, 1);
    return false;
}

unsigned gate_enter(struct gate *gate)
{
    unsigned pass;
    if (!gate_try_enter(gate, &pass)) {
        /* Entering under the latch gets in even if the gate is closed again at once. */
        latch_share(&gate->closer);
        atomic_fetch_add(&gate->slots[pass].word, 1);
        latch_unshare(&gate->closer);
    }
    return pass;
}

void gate_leave(struct gate *gate, unsigned pass)
{
    atomic_fetch_add(&gate->slots[pass].word, PASSAGE - 1);
}

void gate_close(struct gate *gate)
{
    latch_lock(&gate->closer);
    atomic_store(&gate->closed, true);
    for (unsigned i = 0; i < gate->count; i++)
        while (atomic_load(&gate->slots[i].word) % PASSAGE)
            nanosleep(&(struct timespec){.tv_nsec = 20000}, NULL);
}

void gate_open(struct gate *gate)
{
    atomic_store(&gate->closed, false);
    latch_unlock(&gate->closer);
}

uint64_t gate_passages(const struct gate *gate)
{
    uint64_t passages = 0;
    for (unsigned i = 0; i < gate->count; i++)
        passages += atomic_load(&gate->slots[i].word) / PASSAGE;
    return passages;
}
