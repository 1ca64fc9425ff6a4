/* Tar archives, plain and compressed. */
#include <glib.h>
#include <string.h>

#include "fs/archive/ustar.h"
#include "tests/fuzz/fuzz.h"

/* Hardly any mutation would get past a header's checksum. One that ends in "!" stays as it is. */
static void mend_checksum(struct ustar *header)
{
    const size_t width = sizeof header->checksum;
    if (memcmp(header->magic, "ustar", 5) != 0 || header->checksum[width - 1] == '!')
        return;
    memset(header->checksum, ' ', width);
    uint64_t sum = 0;
    for (size_t i = 0; i < sizeof *header; i++)
        sum += ((const unsigned char *)header)[i];
    (void)ustar_put_number(header->checksum, width, sum);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct ustar *const blocks = memcpy(g_malloc(size + 1), data, size);
    for (size_t i = 0; i < size / PAX_BLOCK; i++)
        mend_checksum(&blocks[i]);
    fuzz_load(blocks, size);
    g_free(blocks);
    return 0;
}
