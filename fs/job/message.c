#include "fs/job/message.h"

#include <stdarg.h>
#include <stdio.h>

void message_print(const char *format, ...)
{
    char text[2 * sizeof(struct error)];
    va_list values;
    va_start(values, format);
    (void)vsnprintf(text, sizeof text, format, values);
    va_end(values);
    (void)fprintf(stderr, "rcufs: %s\n", text);
}

void message_warn(const char *text)
{
    message_print("warning: %s", text);
}

int message_status(int rc, const struct error *error)
{
    if (rc >= 0)
        return 0;
    message_print("%s", error->text);
    return STATUS_FAILED;
}
