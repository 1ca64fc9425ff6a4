/* Lists of mount options. */
#include <errno.h>
#include <glib.h>
#include <string.h>

#include "fs/options/options.h"
#include "tests/fuzz/fuzz.h"

#define assert_terminated(text) g_assert_nonnull(memchr(text, '\0', sizeof(text)))

static void check_options(const struct options *options)
{
    g_assert_cmpuint(options->size, <=, QUANTITY_MAX);
    g_assert_cmpuint(options->nr_inodes, <=, QUANTITY_MAX);
    g_assert_true(!options->mem ||
                  (options->mem >= OPTIONS_MEM_MIN && options->mem <= QUANTITY_MAX));
    g_assert_cmpuint(options->mode, <=, 07777);
    g_assert_cmpuint(options->threads, <=, OPTIONS_THREADS_MAX);
    g_assert_cmpuint(options->spin, <=, OPTIONS_SPIN_MAX);
    g_assert_false(options->colocate && options->nocolocate);
    assert_terminated(options->source);
    assert_terminated(options->contexts);
    assert_terminated(options->load);
    assert_terminated(options->save);
    assert_terminated(options->spill);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *const list = g_strndup((const char *)data, strnlen((const char *)data, size));
    struct options options;
    struct error error = {""};
    options_init(&options);
    const int rc = options_parse(&options, list, &error);
    if (rc) {
        g_assert_cmpint(rc, ==, -EINVAL);
        fuzz_check_message(&error);
    } else {
        check_options(&options);
    }
    g_free(list);
    return 0;
}
