#include "testing.h"

#include "syzencoder/base/file.h"
#include "syzencoder/base/macros.h"
#include "syzencoder/base/utf8.h"
#include "syzencoder/syz/program.h"

#include <glob.h>
#include <stdio.h>

#define SYZKALLER_TESTS SOURCE_DIR "/../shared/data/syzkaller-tests"

static struct error err;

static struct program parse(const char *source, size_t size, bool raw)
{
    struct program program = {0};

    assert_ok(program_parse(&program, source, size, raw, &err));
    return program;
}

/* Compares with each line's "NUMBER:NAME ". */
static void assert_names(const struct program *program, const char *expected)
{
    struct buffer names = {0};

    buffer_puts(&names, "");
    for (size_t i = 0; i < program->line_count; i++) {
        const struct program_line *line = &program->lines[i];

        buffer_printf(&names, "%zu:%.*s ", line->number, (int)span_length(line->name),
                      program->text.data + line->name.start);
    }
    ck_assert_str_eq(names.data, expected);
    buffer_release(&names);
}

static const struct {
    const char *source;
    const char *clean; /* NULL if it is the source */
    const char *names;
} cases[] = {
    {"", NULL, ""},
    {" \n# a()\n\r\n", "", ""},
    {"r0 = openat$kvm(0x0, &(0x7f00)={<r1=>0x1})\nclose(r0)\n", NULL, "1:openat$kvm 2:close "},
    {"a()", "a()\n", "1:a "},
    {"#\ra()\r\rb()", "a()\nb()\n", "2:a 4:b "},
    {UTF8_BYTE_ORDER_MARK "# {\"repeat\":true}\r\n\r\n\t a() \r\nb()\r", "a()\nb()\n", "3:a 4:b "},
    {"a()\n" UTF8_BYTE_ORDER_MARK "b()\n", "a()\nb()\n", "1:a 2:b "},
    {"a(0x1)\t# it's (not) b()\n", "a(0x1)\n", "1:a "},
    {"a('/dev/loop#\\x00', '=)(', \"$eJw=\")\n", NULL, "1:a "},
    {"a('\\'#', '\\\\')#'\n", "a('\\'#', '\\\\')\n", "1:a "},
    {"a('\"') # \"\n", "a('\"')\n", "1:a "},
    {"a() (fail_nth: 5, async) # EIO\n", "a() (fail_nth: 5, async)\n", "1:a "},
    {"r0=a (0x0)\n", NULL, "1:a "},
    {"sync() getpid()", "sync()\ngetpid()\n", "1:sync 1:getpid "},
    {"a()\nr0 = b(') c(') (async)r1=c(r0)d() # e()\n",
     "a()\nr0 = b(') c(') (async)\nr1=c(r0)\nd()\n", "1:a 2:b 2:c 2:d "},
    {"a() b() and so on\nif (a) b()\n", NULL, "1: 2: "},
    {" see bug #3 \n", "see bug #3\n", "1: "},
    {"a(0x0\na('x)\na(#)\na())\n= a()\nr0 = (1)\na() () ()\n", NULL, "1: 2: 3: 4: 5: 6: 7: "},
    {"int main(void)\nif (fd == -1)\nwhile (1)\nexit(1);\n", NULL, "1: 2: 3: 4: "},
};

START_TEST(programs_are_cleaned_and_their_calls_found)
{
    const char *source = cases[_i].source;
    struct program clean = parse(source, strlen(source), false);
    struct program raw = parse(source, strlen(source), true);

    ck_assert_str_eq(clean.text.data, cases[_i].clean ? cases[_i].clean : source);
    ck_assert_str_eq(raw.text.data, source);
    assert_names(&clean, cases[_i].names);
    assert_names(&raw, cases[_i].names);
    program_release(&clean);
    program_release(&raw);
}
END_TEST

/* Each pair is a range of the text, and where that lies in the source. */
static void assert_ranges(const struct program *program, const struct span (*pairs)[2],
                          size_t count)
{
    for (size_t i = 0; i < count; i++) {
        struct span span = program_source_span(program, pairs[i][0]);

        ck_assert_uint_eq(span.start, pairs[i][1].start);
        ck_assert_uint_eq(span.end, pairs[i][1].end);
    }
}

START_TEST(ranges_map_back_to_the_source)
{
    static const char source[] = "#\n  a() # c\r\n\nb()";
    static const struct span pairs[][2] = {
        {{0, 0}, {0, 0}},   {{0, 3}, {4, 7}},   {{3, 4}, {12, 13}}, {{2, 5}, {6, 15}},
        {{4, 8}, {14, 17}}, {{7, 8}, {17, 17}}, {{2, 2}, {6, 6}},
    };
    struct program program = parse(source, strlen(source), false);

    assert_ranges(&program, pairs, COUNT_OF(pairs));
    program_release(&program);
}
END_TEST

START_TEST(a_line_end_between_joined_calls_takes_no_bytes)
{
    static const char source[] = "a()b()  c()\n";
    static const struct span pairs[][2] = {
        {{2, 4}, {2, 3}},
        {{3, 4}, {3, 3}},
        {{4, 8}, {3, 6}},
        {{8, 12}, {8, 12}},
    };
    struct program program = parse(source, strlen(source), false);

    assert_ranges(&program, pairs, COUNT_OF(pairs));
    program_release(&program);
}
END_TEST

START_TEST(utf16_is_decoded_and_ranges_map_back)
{
    static const unsigned short source[] = u"\ufeff#\xd800\r\na('\u00e9\U0001f600')\r\nb()";
    static const struct span pairs[][2] = {
        {{0, 1}, {10, 12}},   {{3, 4}, {16, 18}},   {{4, 6}, {16, 22}},
        {{11, 12}, {28, 30}}, {{12, 16}, {30, 36}},
    };
    unsigned short units[COUNT_OF(source) - 1];

    for (size_t i = 0; i < COUNT_OF(units); i++)
        units[i] = _i ? __builtin_bswap16(source[i]) : source[i];

    struct program program = parse((const char *)units, sizeof units, false);
    ck_assert_str_eq(program.text.data, "a('\u00e9\U0001f600')\nb()\n");
    assert_ranges(&program, pairs, COUNT_OF(pairs));
    program_release(&program);
}
END_TEST

static const struct {
    const char *source;
    const char *words; /* NULL if it is a program */
} lookalikes[] = {
    {"#include <a.h>\nint x;\nBITMASK(1, 2)\nint main(void)\n", "a C reproducer"},
    {"WARN_ON(lock->magic != lock)\nCall Trace:\n dump_stack+0x1/0x2\n", "a kernel report"},
    {"r0\xc2\xa0= a()\n", "no-break spaces"},
    {"# https://syzkaller.appspot.com/bugsync()", "--data-binary"},
    {"<!DOCTYPE html>\n", "a web page"},
    {"\x1f\x8b\x08\na()\n", "gzip"},
    {"# BUG: in a()\n#include <a.h>\na('Call Trace:')\nstray\n", NULL},
};

START_TEST(what_is_no_program_is_named)
{
    const char *source = lookalikes[_i].source;
    struct program program = parse(source, strlen(source), false);

    if (lookalikes[_i].words)
        assert_fails(program_check(&program, source, &err), ERROR_INVALID, lookalikes[_i].words);
    else
        assert_ok(program_check(&program, source, &err));
    program_release(&program);
}
END_TEST

static bool bytes_come_from(const struct program *program, const char *source)
{
    for (size_t i = 0, last_end = 0; i < program->text.size; i++) {
        struct span span = program_source_span(program, (struct span){i, i + 1});

        if (span.start == program->source_size)
            return i + 1 == program->text.size && program->text.data[i] == '\n';
        if (program->first_joined && span_length(span) == 0 && program->text.data[i] == '\n')
            continue;

        char was = source[span.start], is = program->text.data[i];
        if (span.start < last_end || span_length(span) != 1 ||
            (was != is && (was != '\r' || is != '\n')))
            return false;
        last_end = span.end;
    }
    return true;
}

START_TEST(cleaning_only_removes_and_once_is_enough)
{
    static const char *const fragments[] = {
        "a(", "b$c()", ")",  "r0 = ", "'",  "\"", "\\",
        "#",  " ",     "\t", "\r",    "\n", "\n", UTF8_BYTE_ORDER_MARK};
    struct random chance = {1};

    for (int round = 0; round < 5000; round++) {
        struct buffer source = {0};

        for (int i = 0; i < 20; i++)
            buffer_puts(&source, fragments[random_below(&chance, COUNT_OF(fragments))]);
        source.data[random_below(&chance, source.size)] = (char)random_next(&chance);

        struct program once = parse(source.data, source.size, false);
        struct program twice = parse(once.text.data, once.text.size, false);
        ck_assert_msg(bytes_come_from(&once, source.data) && twice.call_count == once.call_count &&
                          twice.text.size == once.text.size &&
                          memcmp(twice.text.data, once.text.data, once.text.size) == 0,
                      "round %d", round);
        program_release(&once);
        program_release(&twice);
        buffer_release(&source);
    }
}
END_TEST

START_TEST(lines_are_bounded)
{
    struct buffer source = {0};
    struct program program = {0};

    for (int i = 0; i <= 1000000; i++)
        buffer_puts(&source, "x\n");
    assert_fails(program_parse(&program, source.data, source.size, false, &err), ERROR_TOO_LARGE,
                 "more than 1000000 lines");
    program_release(&program);
    buffer_release(&source);
}
END_TEST

START_TEST(every_line_of_syzkallers_own_tests_is_a_call)
{
    glob_t files;

    if (glob(SYZKALLER_TESTS "/*", 0, NULL, &files) != 0) {
        fputs("skipped: there is no " SYZKALLER_TESTS "\n", stderr);
        return;
    }
    for (size_t i = 0; i < files.gl_pathc; i++) {
        struct buffer source = {0};

        assert_ok(file_read(files.gl_pathv[i], 16 * MIB, &source, &err));

        struct program program = parse(source.data, source.size, false);
        ck_assert_msg(program.call_count > 0 && program.call_count == program.line_count, "%s",
                      files.gl_pathv[i]);
        program_release(&program);
        buffer_release(&source);
    }
    globfree(&files);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("syz");
    TCase *tcase = test_case(suite, "program");

    tcase_add_loop_test(tcase, programs_are_cleaned_and_their_calls_found, 0, COUNT_OF(cases));
    tcase_add_test(tcase, ranges_map_back_to_the_source);
    tcase_add_test(tcase, a_line_end_between_joined_calls_takes_no_bytes);
    tcase_add_loop_test(tcase, utf16_is_decoded_and_ranges_map_back, 0, 2);
    tcase_add_loop_test(tcase, what_is_no_program_is_named, 0, COUNT_OF(lookalikes));
    tcase_add_test(tcase, cleaning_only_removes_and_once_is_enough);
    tcase_add_test(tcase, lines_are_bounded);
    tcase_add_test(tcase, every_line_of_syzkallers_own_tests_is_a_call);
    return suite;
}
