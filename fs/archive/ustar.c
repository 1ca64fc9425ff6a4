#include "fs/archive/ustar.h"

#include <stdlib.h>
#include <string.h>
#include <tar.h>

bool ustar_put_number(char *field, size_t width, uint64_t value)
{
    const bool fits = !(value >> 3 * (width - 1));
    for (size_t i = width - 1; i--; value >>= 3)
        field[i] = (char)('0' + (fits ? value & 7 : 0));
    return fits;
}

uint64_t ustar_number(const char *field, size_t width)
{
    char text[16] = "";
    if (!(*field & 0x80))
        return strtoull(memcpy(text, field, width), NULL, 8);
    const uint64_t sign = *field & 0x40 ? UINT64_MAX : 0;
    uint64_t value = sign << 6 | (*field & 0x3f);
    for (size_t i = 1; i < width; i++) {
        if ((value ^ sign) >> 55)
            return sign ^ INT64_MAX;
        value = value << 8 | (unsigned char)field[i];
    }
    return value;
}

static int checksum(struct ustar header, bool is_signed)
{
    memset(header.checksum, ' ', sizeof header.checksum);
    const unsigned char *const bytes = (const unsigned char *)&header;
    int sum = 0;
    for (size_t i = 0; i < sizeof header; i++)
        sum += is_signed ? (signed char)bytes[i] : bytes[i];
    return sum;
}

void ustar_seal(struct ustar *header)
{
    memcpy(header->magic, TMAGIC, TMAGLEN);
    memcpy(header->version, TVERSION, TVERSLEN);
    (void)ustar_put_number(header->checksum, 7, (uint64_t)checksum(*header, false));
    memcpy(header->checksum + 6, (char[]){'\0', ' '}, 2);
}

/* Some old programs summed signed bytes. */
bool ustar_is_sealed(const struct ustar *header)
{
    const int64_t stated = (int64_t)ustar_number(header->checksum, sizeof header->checksum);
    return stated == checksum(*header, false) || stated == checksum(*header, true);
}
