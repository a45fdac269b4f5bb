#include "syzencoder/base/cpu.h"

#include "../../src/base/cgroup.h"
#include "syzencoder/base/macros.h"
#include "testing.h"

#include <sched.h>

#define V2_MOUNT(top) "30 24 0:26 " top " /cg rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"
#define V1_MOUNTS(top)                                                                             \
    "24 1 8:1 / / rw - ext4 /dev/sda1 rw\n"                                                        \
    "31 24 0:27 " top " /cg/set rw - cgroup cgroup rw,cpuset\n"                                    \
    "32 24 0:28 " top " /cg/cpu rw master:9 - cgroup cgroup rw,cpuacct,cpu\n"
#define QUOTA(folder, quota) folder "/cpu.cfs_quota_us", quota "\n"
#define PERIOD(folder)       folder "/cpu.cfs_period_us", "100000\n"

static const struct {
    size_t expected;
    const char *groups;
    const char *mounts;
    const char *files[4][2];
} systems[] = {
    /* A container with a namespace of its own. Part of a processor counts as one. */
    {2, "0::/\n", V2_MOUNT("/"), {{"cg/cpu.max", "200000 100000\n"}}},
    {3, "0::/\n", V2_MOUNT("/"), {{"cg/cpu.max", "125000 50000\n"}}},
    {1, "0::/\n", V2_MOUNT("/"), {{"cg/cpu.max", "1000 100000\n"}}},
    {SIZE_MAX, "0::/\n", V2_MOUNT("/"), {{"cg/cpu.max", "max 100000\n"}}},
    /* The tightest quota wins, be it an ancestor's or our own. */
    {3,
     "0::/a/b/c\n",
     V2_MOUNT("/"),
     {{"cg/a/cpu.max", "300000 100000\n"}, {"cg/a/b/c/cpu.max", "800000 100000\n"}}},
    {2,
     "0::/a/b:c\n",
     V2_MOUNT("/"),
     {{"cg/a/cpu.max", "300000 100000\n"}, {"cg/a/b:c/cpu.max", "200000 100000\n"}}},
    /* Without a namespace, the mount shows only the end of the group's name. */
    {4, "0::/pod/a\n", V2_MOUNT("/pod"), {{"cg/a/cpu.max", "400000 100000\n"}}},
    {4, "0::/a\\x2d b\n", V2_MOUNT("/a\\134x2d\\040b"), {{"cg/cpu.max", "400000 100000\n"}}},
    {SIZE_MAX, "0::/pod2\n", V2_MOUNT("/pod"), {{"cg/cpu.max", "400000 100000\n"}}},
    /* Version 1, where cpuset is another controller. */
    {5,
     "4:cpuset:/x\n3:cpu,cpuacct:/a/b\n",
     V1_MOUNTS("/"),
     {{QUOTA("cg/cpu/a", "500000")},
      {PERIOD("cg/cpu/a")},
      {QUOTA("cg/set/a", "100000")},
      {PERIOD("cg/set/a")}}},
    {6,
     "3:cpuacct,cpu:/docker/1\n",
     V1_MOUNTS("/docker/1"),
     {{QUOTA("cg/cpu", "600000")}, {PERIOD("cg/cpu")}}},
    {SIZE_MAX, "3:cpu:/\n", V1_MOUNTS("/"), {{QUOTA("cg/cpu", "-1")}, {PERIOD("cg/cpu")}}},
    /* Both versions at once. */
    {7,
     "3:cpu:/a\n0::/b\n",
     V2_MOUNT("/") V1_MOUNTS("/"),
     {{QUOTA("cg/cpu/a", "700000")}, {PERIOD("cg/cpu/a")}}},
    /* Nonsense is no quota. */
    {SIZE_MAX, "0::/\n", V2_MOUNT("/"), {{"cg/cpu.max", "100000 0\n"}}},
    {SIZE_MAX, "0\n", V2_MOUNT("/") " - cgroup2 \n", {{"cg/cpu.max", "100000 100000\n"}}},
    {SIZE_MAX, "", "", {{NULL}}},
};

static void put(const char *name, const char *text)
{
    test_file(name, text, strlen(text));
}

START_TEST(quotas_are_found)
{
    put("proc/self/cgroup", systems[_i].groups);
    put("proc/self/mountinfo", systems[_i].mounts);
    for (size_t i = 0; i < COUNT_OF(systems[_i].files) && systems[_i].files[i][0]; i++)
        put(systems[_i].files[i][0], systems[_i].files[i][1]);
    ck_assert_uint_eq(cgroup_cpu_quota(test_folder()), systems[_i].expected);
}
END_TEST

START_TEST(a_system_without_proc_has_no_quota)
{
    ck_assert_uint_eq(cgroup_cpu_quota(test_folder()), SIZE_MAX);
}
END_TEST

START_TEST(the_budget_follows_affinity)
{
    cpu_set_t one;

    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    ck_assert_int_eq(sched_setaffinity(0, sizeof one, &one), 0);
    ck_assert_uint_eq(cpu_budget(), 1);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("cpu");
    TCase *tcase = test_case(suite, "cpu");

    tcase_add_loop_test(tcase, quotas_are_found, 0, COUNT_OF(systems));
    tcase_add_test(tcase, a_system_without_proc_has_no_quota);
    tcase_add_test(tcase, the_budget_follows_affinity);
    return suite;
}
