#include "fs/job/json.h"

#include <stdbool.h>
#include <string.h>

void json_append_bytes(GString *json, const char *bytes, size_t length)
{
    g_string_append_c(json, '"');
    for (const char *const end = bytes + length; bytes < end;) {
        const gunichar character = *bytes ? g_utf8_get_char_validated(bytes, end - bytes) : 0;
        const bool valid = g_unichar_validate(character);
        const int width = valid ? g_unichar_to_utf8(character, NULL) : 1;
        if (!valid)
            g_string_append_printf(json, "\\udc%02x", (unsigned char)*bytes);
        else if (g_unichar_iscntrl(character) || character == '"' || character == '\\')
            g_string_append_printf(json, "\\u%04x", character);
        else
            g_string_append_len(json, bytes, width);
        bytes += width;
    }
    g_string_append_c(json, '"');
}

void json_append_text(GString *json, const char *text)
{
    if (text)
        json_append_bytes(json, text, strlen(text));
    else
        g_string_append(json, "null");
}

void json_append_comma(GString *json)
{
    if (!json->len || !strchr("[{", json->str[json->len - 1]))
        g_string_append(json, ", ");
}

GString *json_append_key(GString *json, const char *key)
{
    json_append_comma(json);
    g_string_append_printf(json, "\"%s\": ", key);
    return json;
}
