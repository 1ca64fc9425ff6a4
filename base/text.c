#include "base/text.h"

#include <glib.h>
#include <stdio.h>

size_t text_printable(const char *text)
{
    const gunichar character = g_utf8_get_char_validated(text, -1);
    if (!g_unichar_validate(character) || g_unichar_iscntrl(character))
        return 0;
    return (size_t)g_unichar_to_utf8(character, NULL);
}

struct formatted text_format(const char *format, ...)
{
    struct formatted out;
    va_list values;
    va_start(values, format);
    (void)vsnprintf(out.text, sizeof out.text, format, values);
    va_end(values);
    return out;
}
