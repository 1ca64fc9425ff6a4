#include "fs/options/quantity.h"

#include <errno.h>
#include <glib.h>
#include <inttypes.h>
#include <stdbool.h>
#include <string.h>

#include "base/host/cgroup.h"

static const char prefixes[] = "KMGTPE";

/* Not a double, which would round large sizes, and whose parser follows the locale. */
struct decimal {
    uint64_t whole; /* saturates */
    const char *fraction;
    size_t fraction_digits;
};

/* Returns the text after the number and any spaces, or NULL if there is no number. */
static const char *scan_decimal(const char *text, struct decimal *out)
{
    *out = (struct decimal){0};
    text += strspn(text, " ");
    const char *const start = text;
    for (; g_ascii_isdigit(*text); text++)
        out->whole = MIN(out->whole * 10 + (uint64_t)(*text - '0'), QUANTITY_MAX + 1);
    if (text[0] == '.' && g_ascii_isdigit(text[1])) {
        out->fraction = text + 1;
        out->fraction_digits = strspn(out->fraction, "0123456789");
        text = out->fraction + out->fraction_digits;
    }
    return text == start ? NULL : text + strspn(text, " ");
}

/* Rounds up, so that only zero gives zero. Saturates. unit is at most QUANTITY_MAX. */
static uint64_t multiply(const struct decimal *number, uint64_t unit)
{
    uint64_t part = 0;
    for (size_t i = number->fraction_digits; i-- > 0;)
        part = (part + (uint64_t)(number->fraction[i] - '0') * unit + 9) / 10;

    uint64_t product;
    if (__builtin_mul_overflow(number->whole, unit, &product) || product > QUANTITY_MAX)
        return UINT64_MAX;
    return product + part;
}

static bool scan(const char *text, bool is_size, uint64_t *out)
{
    struct decimal number;
    text = scan_decimal(text, &number);
    if (!text)
        return false;

    if (is_size && *text == '%') {
        const uint64_t hundredfold = multiply(&number, cgroup_memory());
        *out = hundredfold == UINT64_MAX ? UINT64_MAX : (hundredfold + 99) / 100;
        text++;
    } else {
        const char *const prefix = *text ? strchr(prefixes, g_ascii_toupper(*text)) : NULL;
        if (!prefix && number.fraction)
            return false; /* "1.5" has lost its unit */
        if (prefix)
            text += g_ascii_tolower(text[1]) == 'i' ? 2 : 1;
        if (is_size && g_ascii_tolower(*text) == 'b')
            text++;
        *out = multiply(&number, prefix ? UINT64_C(1) << (10 * (prefix - prefixes + 1)) : 1);
    }
    return text[strspn(text, " ")] == '\0';
}

static int parse(const char *name, const char *text, bool is_size, uint64_t *out,
                 struct error *error)
{
    uint64_t value;
    if (!scan(text, is_size, &value))
        return error_set(error, -EINVAL, "bad %s %s: expected %s", name, error_quote(text).text,
                         is_size ? "a size such as 512m, 1.5G or 25%"
                                 : "a number such as 50000 or 64k");
    if (value > QUANTITY_MAX)
        return error_set(error, -EINVAL, "bad %s %s: too large; the most is 1E", name,
                         error_quote(text).text);
    *out = value;
    return 0;
}

int quantity_parse_size(const char *name, const char *text, uint64_t *out, struct error *error)
{
    return parse(name, text, true, out, error);
}

int quantity_parse_count(const char *name, const char *text, uint64_t *out, struct error *error)
{
    return parse(name, text, false, out, error);
}

struct formatted quantity_format(uint64_t bytes)
{
    if (bytes < 1024)
        return text_format("%" PRIu64 " B", bytes);

    size_t prefix = 0;
    for (; bytes >= UINT64_C(1024) * 1024; bytes /= 1024)
        prefix++;
    const unsigned tenths = ((unsigned)bytes * 10 + 512) / 1024;
    return tenths % 10 ? text_format("%u.%u %ciB", tenths / 10, tenths % 10, prefixes[prefix])
                       : text_format("%u %ciB", tenths / 10, prefixes[prefix]);
}
