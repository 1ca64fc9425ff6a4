/* When the governor takes the daemon out of its callers' session, which cannot be undone. */
#include "fs/fuse/transport/colocation.h"
#include "tests/unit/rig.h"

#define BUSY 1000 /* requests in a tick */
#define CALLER 4242

static unsigned isolations;

bool __wrap_autogroup_isolate(struct autogroup *autogroup);
bool __wrap_autogroup_isolate(struct autogroup *autogroup)
{
    (void)autogroup;
    isolations++;
    return false;
}

/* The machine has one running task. */
long __wrap_host_field(const char *path, unsigned index);
long __wrap_host_field(const char *path, unsigned index)
{
    (void)path;
    (void)index;
    return 1;
}

pid_t __wrap_getsid(pid_t pid);
pid_t __wrap_getsid(pid_t pid)
{
    (void)pid;
    return getpid() + 1;
}

/* Each digit is the number of callers in one tick. */
static bool leaves_session(const char *ticks)
{
    struct autogroup autogroup = {0};
    struct colocation colocation = {.has_idle_worker = true, .autogroup = &autogroup};
    isolations = 0;
    for (; *ticks; ticks++)
        (void)colocation_review(&colocation,
                                &(struct tick){BUSY, *ticks == '1' ? CALLER : 0, false});
    return isolations;
}

static void a_lone_caller_gets_a_daemon_with_its_own_session(void)
{
    g_assert_true(leaves_session("11111111"));
    g_assert_true(leaves_session("222211111111"));
}

static void callers_that_look_like_one_for_a_moment_keep_it_in_theirs(void)
{
    g_assert_false(leaves_session("112222222222"));
    g_assert_false(leaves_session("211211121211"));
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    TEST("colocation", a_lone_caller_gets_a_daemon_with_its_own_session);
    TEST("colocation", callers_that_look_like_one_for_a_moment_keep_it_in_theirs);
    return g_test_run();
}
