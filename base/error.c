#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"

int error_format(struct error *error, int code, bool with_code, const char *format, ...)
{
    if (!error)
        return code;
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(error->text, sizeof error->text, format, arguments);
    va_end(arguments);

    char buffer[128];
    const size_t length = strlen(error->text);
    if (with_code)
        (void)snprintf(error->text + length, sizeof error->text - length, ": %s",
                       strerror_r(-code, buffer, sizeof buffer));
    return code;
}

struct quoted error_quote(const char *text)
{
    enum {
        HEAD = 200, /* bytes of output before the middle is dropped */
        TAIL = 40,  /* bytes of input kept after it; each may take four */
    };
    struct quoted out = {"'"};
    size_t length = 1;
    const char *const end = text + strlen(text);

    while (text < end) {
        if (length >= HEAD && end - text > TAIL) {
            length = (size_t)(stpcpy(out.text + length, "...") - out.text);
            text = end - TAIL;
        }
        const size_t width = text_printable(text);
        if (width) {
            memcpy(out.text + length, text, width);
            length += width;
            text += width;
        } else {
            length += (size_t)snprintf(out.text + length, 5, "\\x%02x", (unsigned char)*text++);
        }
    }
    out.text[length] = '\'';
    return out;
}
