/* The faulting stack of a kernel's report, symbolised or as the console has it. */
#include "site_readers.h"

#include "syzencoder/base/macros.h"
#include "syzencoder/formats/functions.h"
#include "syzencoder/syz/scanner.h"

#include <ctype.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>

enum { MOST_FRAMES = 4096 }; /* more than a kernel's stack can hold */

/* Each list has globs, with a blank after each. */

/* Code that finds or reports a fault, or puts a task to sleep. All above it in a stack is so too.
 */
static const char reporting[] =
    "dump_stack* __dump_stack dump_backtrace show_stack show_regs panic vpanic check_panic_on_warn "
    "__warn "
    "warn_slowpath_* report_bug handle_bug bug_handler die oops_end page_fault_oops no_context "
    "__do_kernel_fault die_kernel_fault *_invalid_op invalid_op *general_protection "
    "*kasan_* __asan_* __hwasan_* check_memory_region* kmsan_* __msan_* kcsan_* __tsan_* *ubsan_* "
    "kfence_* "
    "instrument_* __fortify_* fortify_panic usercopy_abort __check_object_size __stack_chk_fail "
    "refcount_warn_saturate __list_*_valid* debug_print_object debug_object_* *debug_check_no_* "
    "__lock_acquire lock_acquire lock_release lockdep_* __might_* ___might_sleep __schedule_bug "
    "__schedule schedule schedule_timeout* schedule_preempt_disabled io_schedule* "
    "nmi_cpu_backtrace nmi_trigger_cpumask_backtrace __sanitizer_cov_* ";

/* Common code that only suffers from its caller's fault. It is left out at a stack's top. */
static const char helpers[] =
    "memcpy* __memcpy memmove __memmove memset* __memset memcmp memchr bcmp strlen strnlen strcmp "
    "strncmp "
    "strcpy strncpy strscpy sized_strscpy kmemdup* kstrdup _copy_*_user copy_to_user "
    "copy_from_user "
    "kfree kvfree kmem_cache_free slab_free* atomic_* atomic64_* *test_bit refcount_* __refcount_* "
    "list_add* list_del* __list_add __list_del* spin_*lock* *raw_spin_* *raw_read_* *raw_write_* "
    "mutex_*lock* __mutex_* down_read* down_write* __down* rwsem_* wait_for_completion* "
    "*wait_for_common "
    "skb_panic skb_over_panic skb_under_panic ";

/* How the kernel came to run the code. It is left out anywhere. */
static const char entries[] =
    "entry_SYS* entry_INT80* do_syscall_* __do_fast_syscall_* do_fast_syscall_* do_SYSENTER_* "
    "do_int80_* "
    "x64_sys_call ia32_sys_call *invoke_syscall *el0_* el0t_* el1_* el1h_* do_mem_abort "
    "asm_* exc_* sysvec_* __sysvec_* *common_interrupt *exit_to_user_mode* irqentry_* "
    "ret_from_fork* kthread worker_thread process_one_work process_scheduled_works "
    "smpboot_thread_fn "
    "handle_softirqs *do_softirq* run_ksoftirqd *irq_exit* call_on_irq_stack do_interrupt_handler "
    "gic_handle_irq "
    "call_timer_fn expire_timers __run_timer* run_timer_* hrtimer_interrupt __hrtimer_run_queues "
    "tick_nohz_handler tick_sched_* update_process_times watchdog_timer_fn rcu_sched_clock_irq "
    "rcu_dump_cpu_stacks ";

/* What lies under an interrupt only happened to run, unless the interrupt found it stalled. */
static const char interrupts[] = "asm_sysvec_* asm_common_interrupt el1_interrupt el0_interrupt ";

/* A log may have stacks before its crash, as from injected faults, and warnings that are none. */
static const char *const headlines[] = {"BUG: ",
                                        "WARNING: CPU: ",
                                        "WARNING: possible ",
                                        "WARNING: suspicious ",
                                        "WARNING: inconsistent ",
                                        "WARNING: bad ",
                                        "[ cut here ]",
                                        "UBSAN: ",
                                        "INFO: task ",
                                        "INFO: rcu_",
                                        "kernel BUG at",
                                        "Oops: ",
                                        "general protection fault",
                                        "divide error: ",
                                        "Unable to handle kernel",
                                        "Internal error: ",
                                        "Kernel panic"};

static bool is_among(const char *globs, const char *name)
{
    char glob[64];

    for (size_t size; (size = strcspn(globs, " ")) > 0; globs += size + 1) {
        snprintf(glob, sizeof glob, "%.*s", (int)size, globs);
        if (fnmatch(glob, name, 0) == 0)
            return true;
    }
    return false;
}

/* Skips what a console, a log daemon or a reply puts first: times, callers, levels and addresses.
 */
static char *skip_prefix(char *line)
{
    char *tag = strstr(line, " kernel: ");

    for (line = tag ? tag + strlen(" kernel: ") : line;; line++) {
        line += strspn(line, " \t>");

        char *close = *line == '['                                      ? strchr(line, ']')
                      : *line == '<' && isdigit((unsigned char)line[1]) ? strchr(line, '>')
                                                                        : NULL;
        if (!close)
            return line;
        line = close;
    }
}

/* The path of the last PATH:LINE, which is the function's own. It ends that path. */
static char *cut_file(char *text)
{
    char *file = NULL;

    for (char *word; (word = strsep(&text, " \t()"));) {
        char *colon = strchr(word, ':');

        if (colon && isdigit((unsigned char)colon[1]) &&
            memchr(word, '.', (size_t)(colon - word))) {
            *colon = '\0';
            file = word;
        }
    }
    return file;
}

bool site_of_frame(struct site *site, char *line)
{
    char *name = skip_prefix(line), *rest = name;

    while (is_name_character(*rest) || (*rest == '.' && rest > name))
        rest++;
    if (rest == name || isdigit((unsigned char)*name))
        return false;

    bool has_offset = starts_with(rest, "+0x");
    /* The second form is that of the kernel's decode_stacktrace.sh. */
    if (!has_offset && !(*rest == ' ' && strstr(rest, " [inline]")) && !starts_with(rest, " ("))
        return false;

    char *file = cut_file(rest + 1);
    if (!has_offset && !file)
        return false;
    name[function_name_parse(name, (size_t)(rest - name)).function.end] = '\0';
    *site = (struct site){SITE_FUNCTION, name, .file = file};
    return true;
}

struct stack {
    struct sites *sites;
    size_t top;     /* its first site */
    size_t inlined; /* the first of those that were inlined into the frame to come */
    size_t seen;
    bool has_frames, has_ended;
};

static bool add_frame(struct stack *s, struct site site, bool is_inline, struct error *err)
{
    struct sites *sites = s->sites;

    if (++s->seen > MOST_FRAMES)
        return error_set(err, ERROR_TOO_LARGE, "its stack has over %d frames", MOST_FRAMES);
    if (is_among(reporting, site.function)) {
        sites_truncate(sites, s->inlined = s->top);
    } else if (is_among(entries, site.function) ||
               (s->inlined == s->top && is_among(helpers, site.function))) {
        sites_truncate(sites, s->inlined);
        s->has_ended = sites->count > s->top && is_among(interrupts, site.function);
    } else {
        site.frame = sites->count - s->top;
        if (!sites_add(sites, site, err))
            return false;
    }
    if (!is_inline)
        s->inlined = sites->count;
    return true;
}

/* What follows the label of the faulting instruction, or NULL. */
static char *skip_register(char *line)
{
    return starts_with(line, "RIP: 0010:") ? line + strlen("RIP: 0010:")
           : starts_with(line, "pc : ")    ? line + strlen("pc : ")
                                           : NULL;
}

/* Lockdep and others print stacks of the past first. KMSAN and KCSAN have no such label. */
static const char *find_trace(const char *text)
{
    const char *label = strcasestr(text, "Call Trace:"), *headline = strstr(text, "SAN: ");
    bool is_bare = headline && headline - text >= 2 &&
                   (starts_with(headline - 2, "KM") || starts_with(headline - 2, "KC"));

    return !label || (is_bare && headline < label) ? text : label;
}

static bool ends_stack(const char *line)
{
    size_t size = trim_blanks(line, (struct span){0, strlen(line)}).end;

    return !*line || line[size - 1] == ':' || starts_with(line, "</TASK>") ||
           starts_with(line, "---[") || starts_with(line, "RIP: 0033:");
}

static char *find_headline(char *text)
{
    char *first = NULL;

    for (size_t i = 0; i < COUNT_OF(headlines); i++) {
        char *found = strstr(text, headlines[i]);

        first = found && (!first || found < first) ? found : first;
    }
    return first ? first : text;
}

bool crash_stack_read(struct sites *sites, char *text, struct error *err)
{
    struct stack s = {sites, .top = sites->count, .inlined = sites->count};
    char *rest = find_headline(text);
    const char *trace = find_trace(rest);
    bool ok = true, has_pc = false;

    for (char *line; ok && !s.has_ended && (line = strsep(&rest, "\n"));) {
        char *frame = skip_register(line = skip_prefix(line));
        bool is_inline = strstr(line, " [inline]"), is_last = s.has_frames && ends_stack(line);
        struct site site;

        if ((frame || line >= trace) && site_of_frame(&site, frame ? frame : line)) {
            /* arm64's trace starts with the faulting instruction again. */
            if (!frame && !s.has_frames && has_pc)
                sites_truncate(sites, s.inlined = s.top);
            has_pc |= frame && *line == 'p';
            s.has_frames |= !frame;
            ok = add_frame(&s, site, is_inline, err);
        } else {
            s.has_ended = is_last;
        }
    }
    return ok &&
           (sites->count > s.top || !s.has_frames ||
            error_set(err, ERROR_INVALID,
                      "its stack has only the code that reports a crash or enters the kernel"));
}
