/* The reports are made up, in the forms that Linux prints. */
#include "testing.h"

#include "syzencoder/base/buffer.h"
#include "syzencoder/base/macros.h"
#include "syzencoder/formats/sites.h"

static struct error err;
static struct sites sites;

static void tear_down(void)
{
    sites_release(&sites);
}

static bool read_report(const char *text)
{
    return sites_read_report(&sites, test_file("report", text, strlen(text)), &err);
}

/* A function is its name, lines are ?FIRST-LAST, and what lies outside is a dot. */
static void assert_sites(const char *expected)
{
    struct buffer out = {0};

    for (const struct site *s = sites.list; s < sites.list + sites.count; s++) {
        buffer_puts(&out, s > sites.list ? " " : "");
        if (s->kind == SITE_LINES)
            buffer_printf(&out, "?%u-%u", s->first_line, s->last_line);
        else
            buffer_puts(&out, s->function ? s->function : ".");
    }
    ck_assert_str_eq(out.data, expected);
    buffer_release(&out);
}

#define SYSCALL_END                                                                                \
    " do_syscall_x64 arch/x86/entry/common.c:52 [inline]\n"                                        \
    " do_syscall_64+0xf3/0x230 arch/x86/entry/common.c:83\n"                                       \
    " entry_SYSCALL_64_after_hwframe+0x77/0x7f\n"                                                  \
    "RIP: 0033:0x7f0a1c27dff9\n"
#define DUMP_STACK                                                                                 \
    "Call Trace:\n <TASK>\n __dump_stack lib/dump_stack.c:94 [inline]\n"                           \
    " dump_stack_lvl+0x241/0x360 lib/dump_stack.c:120\n"

static const char *const crashes[][2] = {
    {"BUG: KASAN: slab-use-after-free in bad+0x10/0x90 net/a.c:7\n\n" DUMP_STACK
     " print_report+0x169/0x550 mm/kasan/report.c:488\n"
     " kasan_report+0x143/0x180 mm/kasan/report.c:601\n"
     " instrument_atomic_read include/linux/instrumented.h:68 [inline]\n"
     " atomic_read include/linux/atomic/atomic-instrumented.h:32 [inline]\n"
     " inner net/a.c:3 [inline]\n bad+0x10/0x90 net/a.c:7\n"
     " __x64_sys_bind+0x7a/0x90 net/socket.c:1856\n" SYSCALL_END
     " </TASK>\n\nAllocated by task 5:\n maker+0x1/0x2 net/a.c:1\n",
     "inner bad __x64_sys_bind"},
    {"BUG: KMSAN: uninit-value in bad+0x10/0x90 net/a.c:7\n bad+0x10/0x90 net/a.c:7\n"
     " outer+0x1/0x2 net/a.c:9\nUninit was created at:\n maker+0x1/0x2\n" DUMP_STACK,
     "bad outer"},
    {"UBSAN: shift-out-of-bounds in net/a.c:7:9\n" DUMP_STACK
     " __ubsan_handle_shift_out_of_bounds+0x3c8/0x420 lib/ubsan.c:468\n"
     " bad.cold+0x10/0x90 net/a.c:7\n" SYSCALL_END,
     "bad"},
    {"[    8.1][ T50] FAULT_INJECTION: forcing a failure.\n[    8.1][ T50] Call Trace:\n"
     "[    8.1][ T50]  innocent+0x1/0x2\n"
     "[    9.5][ T51] WARNING: CPU: 0 PID: 51 at net/a.c:7 bad+0x10/0x90 [mod]\r\n"
     "[    9.5][ T51] Modules linked in:\r\n[    9.5][ T51] RIP: 0010:bad+0x10/0x90 [mod]\r\n"
     "[    9.5][ T51] Call Trace:\r\n[    9.5][ T51]  <TASK>\r\n"
     "[    9.5][ T51]  ? __warn+0x80/0x130\r\n[    9.5][ T51]  ? stale+0x1/0x2\r\n"
     "[    9.5][ T51]  outer.isra.0+0x1/0x2 [mod]\r\n[    9.6][  T7] eth0: link is up\r\n"
     "[    9.6][ T51]  work+0x1/0x2\r\n[    9.6][ T51]  process_one_work+0x1/0x2\r\n"
     "[    9.6][ T51]  kthread+0x1/0x2\r\n[    9.6][ T51]  ret_from_fork_asm+0x1/0x2\r\n",
     "bad outer work"},
    {"Oops: general protection fault, probably for non-canonical address 0xdffffc0000000001\n"
     "RIP: 0010:inner net/a.c:3 [inline]\nRIP: 0010:bad+0x10/0x90 net/a.c:7\nCode: 48 89\n"
     "Call Trace:\n <IRQ>\n timer+0x1/0x2 net/a.c:9\n call_timer_fn+0x1/0x2 kernel/time/timer.c:1\n"
     " instr_sysvec_apic_timer_interrupt arch/x86/kernel/apic/apic.c:1 [inline]\n"
     " sysvec_apic_timer_interrupt+0x1/0x2 arch/x86/kernel/apic/apic.c:1\n </IRQ>\n <TASK>\n"
     " asm_sysvec_apic_timer_interrupt+0x1/0x2\nRIP: 0010:innocent+0x1/0x2\n",
     "inner bad timer"},
    {"kernel BUG at net/core/skbuff.c:206!\nRIP: 0010:skb_panic+0x1/0x2 net/core/skbuff.c:206\n"
     "Call Trace:\n skb_push+0x1/0x2\n bad+0x1/0x2\n---[ end trace 0 ]---\n"
     "RIP: 0010:again+0x1/0x2\n",
     "skb_push bad"},
    {"INFO: task a:5 blocked for more than 143 seconds.\nCall Trace:\n"
     " context_switch kernel/sched/core.c:5 [inline]\n __schedule+0x1/0x2\n schedule+0x1/0x2\n"
     " __mutex_lock_common kernel/locking/mutex.c:6 [inline]\n __mutex_lock+0x1/0x2\n"
     " bad+0x1/0x2\n\nShowing all locks held in the system:\n #0: (a), at: other+0x1/0x2\n",
     "bad"},
    {"WARNING: possible circular locking dependency detected\n"
     "ffff (a){+.+.}-{3:3}, at: bad+0x1/0x2\n\n-> #1 (b){+.+.}-{3:3}:\n       past+0x1/0x2\n\n"
     "stack backtrace:\n" DUMP_STACK " check_noncircular+0x1/0x2\n __lock_acquire+0x1/0x2\n"
     " lock_acquire+0x1/0x2\n _raw_spin_lock_bh+0x1/0x2\n"
     " spin_lock_bh include/linux/spinlock.h:356 [inline]\n bad+0x1/0x2\n",
     "bad"},
    {"rcu: INFO: rcu_preempt self-detected stall on CPU\nCall Trace:\n <IRQ>\n"
     " dump_stack_lvl+0x1/0x2\n nmi_cpu_backtrace+0x1/0x2\n rcu_dump_cpu_stacks+0x1/0x2\n"
     " rcu_sched_clock_irq+0x1/0x2\n update_process_times+0x1/0x2\n hrtimer_interrupt+0x1/0x2\n"
     " </IRQ>\n <TASK>\n asm_sysvec_apic_timer_interrupt+0x1/0x2\nRIP: 0010:bad+0x1/0x2\n"
     " outer+0x1/0x2\n",
     "bad outer"},
    {"Unable to handle kernel paging request at virtual address dfff800000000001\n"
     "Mem abort info:\npc : bad+0x10/0x90 net/a.c:7\nlr : outer+0x1/0x2 net/a.c:9\nCall trace:\n"
     " bad+0x10/0x90 net/a.c:7 (P)\n outer+0x1/0x2 net/a.c:9\n"
     " __invoke_syscall arch/arm64/kernel/syscall.c:35 [inline]\n invoke_syscall+0x1/0x2\n"
     " el0_svc_common+0x1/0x2\n do_el0_svc+0x1/0x2\n el0t_64_sync+0x1/0x2\n",
     "bad outer"},
    {"Jan  2 10:00:00 host kernel: BUG: sleeping function called from invalid context\n"
     "Jan  2 10:00:00 host kernel: [<ffffffff81000000>] past+0x1/0x2\n"
     "Jan  2 10:00:00 host kernel: Call Trace:\n"
     "Jan  2 10:00:00 host kernel:  [<ffffffff81000000>] __might_resched+0x1/0x2\n"
     "Jan  2 10:00:00 host kernel:  [<ffffffff81000000>] bad+0x1/0x2\n",
     "bad"},
    {"I saw this:\n\n> bad (include/a.h:2 net/a.c:7)\n> outer (net/a.c:9) mod\n", "bad outer"},
    {"WARNING: CPU: 0 PID: 5 at net/a.c:7 bad+0x10/0x90\nRIP: 0010:bad+0x10/0x90\n", "bad"},
    {"WARNING: The mand mount option is deprecated\nFAULT_INJECTION: forcing a "
     "failure.\n" DUMP_STACK
     " should_fail_ex+0x1/0x2\n innocent+0x1/0x2\n </TASK>\nBUG: KASAN: x\n" DUMP_STACK
     " bad+0x1/0x2\n",
     "bad"},
};

START_TEST(a_crash_gives_its_faulting_stack)
{
    assert_ok(read_report(crashes[_i][0]));
    assert_sites(crashes[_i][1]);
    for (size_t i = 0; i < sites.count; i++) {
        ck_assert_uint_eq(sites.list[i].frame, i);
        if (strcmp(sites.list[i].function, "bad") == 0 && sites.list[i].file)
            ck_assert_str_eq(sites.list[i].file, "net/a.c");
    }
}
END_TEST

#define FILE_A "--- a/net/a.c\n+++ b/net/a.c\n"

static const char *const patches[][2] = {
    {FILE_A "@@ -9,2 +9,3 @@ int f(void)\n \ta;\n+\tb;\n }\n", "f"},
    {FILE_A "@@ -9,5 +9,4 @@ int before(void)\n }\n\n int f(void)\n {\n-\ta;\n", "f"},
    {FILE_A "@@ -9,2 +9,3 @@ int before(void)\n  * a\n+ * b\n  */\n", "."},
    {FILE_A "@@ -9,2 +9,3 @@ int f(void)\n \t * a\n+\t * b\n \t */\n", "f"},
    {FILE_A "@@ -9,2 +9,3 @@ int before(void)\n \ta; \\\n+\tb; \\\n \tc;\n", "."},
    {FILE_A "@@ -9,2 +9,3 @@ static DEFINE_PER_CPU(int, a) = {\n \t1,\n+\t2,\n };\n", "."},
    {FILE_A "@@ -9,2 +9,3 @@ out:\n \ta;\n+\tb;\n }\n", "?9-10"},
    {FILE_A "@@ -9,0 +10 @@ COMPAT_SYSCALL_DEFINE1(x, int, a)\n+\tb;\n", "__do_compat_sys_x"},
    {FILE_A "@@ -9 +9 @@ int f(void)\n--- a;\n\\ No newline at end of file\n+++ a;\n", "f f"},
    {"--- a/Kconfig\n+++ b/Kconfig\n@@ -1 +1 @@ f(x)\n-\ta\n+\tb\n", "."},
    {"WARNING: at\n quoted+0x1/0x2\n---\n" FILE_A "@@ -9,0 +10 @@ int f(void)\n+\tb;\n-- \n2.39\n",
     "f"},
};

START_TEST(a_hunk_gives_what_it_changes)
{
    assert_ok(read_report(patches[_i][0]));
    assert_sites(patches[_i][1]);
}
END_TEST

static const char *const faults[][2] = {
    {"", "neither a unified diff nor a stack"},
    {"r0 = socket(0x2, 0x1, 0x0)\n", "neither a unified diff nor a stack"},
    {FILE_A "@@ -9,3 +9,4 @@\n \ta;\n", "net/a.c is cut short or has wrapped lines: @@ -9,3"},
    {FILE_A "@@ -9,3 +9,3 @@\n \ta;\n", "cut short"},
    {FILE_A "@@ -9,2 +9,2 @@\n \ta =\nb;\n-\tc;\n+\td;\n", "wrapped lines"},
    {FILE_A "@@ -x +9 @@\n", "bad header"},
    {DUMP_STACK SYSCALL_END, "only the code that reports"},
};

START_TEST(a_bad_report_names_its_cause)
{
    assert_fails(read_report(faults[_i][0]), ERROR_INVALID, faults[_i][1]);
}
END_TEST

START_TEST(a_source_gives_its_definitions)
{
    static const char source[] = "int declared(void);\n#define M(x) \\\nint in_macro(void) { }\n"
                                 "/*\nint in_comment(void)\n{\n}\n*/\n"
                                 "static const char *names[] = {\n\t\"{\", \"b\"};\n"
                                 "static __printf(1, 2) int\nsplit(const char *a,\n\t...)\n"
                                 "__acquires(lock)\n{\nout:\n\treturn '}';\n}\n"
                                 "module_init(split)\nstatic inline void stub(void) { }\n"
                                 "struct ops {\n\tint (*member)(void);\n};\n"
                                 "SYSCALL_DEFINE1(sync, int, a)\n{\n}\n";

    assert_ok(sites_read_source(&sites, test_file("a.c", source, strlen(source)), "a.c", &err));
    assert_sites("split stub __do_sys_sync");
    ck_assert_uint_eq(sites.list[0].first_line, 11);
    ck_assert_uint_eq(sites.list[0].last_line, 18);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("sites");
    TCase *tcase = test_case(suite, "sites");

    tcase_add_checked_fixture(tcase, NULL, tear_down);
    tcase_add_loop_test(tcase, a_crash_gives_its_faulting_stack, 0, COUNT_OF(crashes));
    tcase_add_loop_test(tcase, a_hunk_gives_what_it_changes, 0, COUNT_OF(patches));
    tcase_add_loop_test(tcase, a_bad_report_names_its_cause, 0, COUNT_OF(faults));
    tcase_add_test(tcase, a_source_gives_its_definitions);
    return suite;
}
