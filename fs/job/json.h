/* Writing JSON. */
#pragma once

#include <glib.h>

/* Appends a string. A byte that is not UTF-8 becomes a lone surrogate, as in os.fsdecode(). */
void json_append_bytes(GString *json, const char *bytes, size_t length);

/* Likewise, or null for NULL. */
void json_append_text(GString *json, const char *text);

/* Appends a comma, unless an array or an object has just begun. */
void json_append_comma(GString *json);

/* Appends an object's next key, and returns json. */
GString *json_append_key(GString *json, const char *key);
