#include "fs/fuse/transport/misses.h"
#include "tests/unit/rig.h"

#define TRIP_NS 25000
#define READS_IN_A_WINDOW 256 /* of 8 KiB */

/* Reads runs of so many pages, each in a random window. Returns how many windows were due. */
static unsigned count_due(unsigned windows, unsigned runs, unsigned run, uint64_t pause)
{
    g_autofree struct misses *misses = g_new0(struct misses, 1);
    g_autofree bool *cached = g_new0(bool, windows);
    g_autoptr(GRand) dice = g_rand_new_with_seed(1);
    unsigned due = 0;
    for (uint64_t now = 0; runs--;) {
        const int window = g_rand_int_range(dice, 0, (int)windows);
        for (unsigned i = 0; i < run && !cached[window]; i++, now += pause)
            due += cached[window] = misses_note(misses, 7, (uint64_t)window, now);
    }
    return due;
}

static void a_reader_that_roams_a_file_gets_all_of_it(void)
{
    g_assert_cmpuint(count_due(32, 32 * READS_IN_A_WINDOW / 8, 1, TRIP_NS), ==, 32);
    g_assert_cmpuint(count_due(256, 256 * READS_IN_A_WINDOW / 8, 1, TRIP_NS), ==, 256);
    g_assert_cmpuint(count_due(1, 2 * READS_IN_A_WINDOW, 1, TRIP_NS), ==, 1);
}

static void a_brief_or_a_slow_reader_gets_nothing(void)
{
    g_assert_cmpuint(count_due(32, 250, 1, TRIP_NS), ==, 0);
    g_assert_cmpuint(count_due(4, 10000, 1, 10000000), ==, 0);
}

static void a_reader_that_seldom_comes_back_gets_next_to_nothing(void)
{
    g_assert_cmpuint(count_due(25000, 100000, 1, TRIP_NS), <, 20);
    g_assert_cmpuint(count_due(25000, 3000, 32, TRIP_NS), <, 30);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    TEST("misses", a_reader_that_roams_a_file_gets_all_of_it);
    TEST("misses", a_brief_or_a_slow_reader_gets_nothing);
    TEST("misses", a_reader_that_seldom_comes_back_gets_next_to_nothing);
    return g_test_run();
}
