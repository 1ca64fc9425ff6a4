#include "base/cpu.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define SLOTS_MAX 128

void *cpu_slots_new(size_t slot_size, unsigned *count)
{
    const long cpus = sysconf(_SC_NPROCESSORS_CONF);
    unsigned slots = 1;
    while (slots < cpus && slots < SLOTS_MAX)
        slots *= 2;

    void *const array = aligned_alloc(CPU_LINE, slots * slot_size);
    if (!array)
        return NULL;
    *count = slots;
    return memset(array, 0, slots * slot_size);
}
