#include "testing.h"

#include "syzencoder/base/macros.h"
#include "syzencoder/formats/coverage.h"

#include <stdlib.h>

static struct error err;
static struct function_table table;
static struct coverage coverage;

static void tear_down(void)
{
    coverage_release(&coverage);
    function_table_release(&table);
}

/* `text` is JSON with ' for ". */
static bool read_record(const char *text, size_t calls)
{
    char *json = strdup(text);

    for (char *quote = json; (quote = strchr(quote, '\''));)
        *quote = '"';

    json_t *record = json_loads(json, JSON_ALLOW_NUL, NULL);
    ck_assert_ptr_nonnull(record);

    bool ok = coverage_read(&coverage, &table, record, calls, &err);
    json_decref(record);
    free(json);
    return ok;
}

static void append_names(struct buffer *out, struct function_set set)
{
    for (size_t i = 0; i < set.count; i++)
        buffer_puts(out, table.list[set.ids[i]].name);
    buffer_puts(out, "|");
}

static const struct {
    const char *record;
    const char *sets; /* the program's, and then each call's */
} forms[] = {
    {"{'functions': ['a', ' b', 'a ', '']}", "ab|"},
    {"{'call_functions': [['a', 'a', 'b'], null, ['c', 'a']]}", "abc|ab||ca|"},
    {"{'functions': ['d'], 'call_functions': [[], ['a'], []]}", "da||a||"},
    {"{'functions': ['d'], 'call_functions': null}", "d|"},
    {"{'coverage': null}", "|"},
    {"{'coverage': [{'functions': ["
     "{'func_name': 'a', 'blocks': [{'hit_count': 0}, {'hit_count': 2}]},"
     "{'func_name': 'x', 'blocks': [{'hit_count': 0}]}, {'func_name': 'y', 'blocks': []}]},"
     "{'functions': [{'func_name': 'b', 'covered_blocks': [{'from_line': 1}]},"
     "{'func_name': 'z', 'covered_blocks': null}, {'func_name': 'c'}, {'func_name': 'a'}]}]}",
     "abc|"},
};

START_TEST(each_form_gives_its_sets)
{
    struct buffer sets = {0};

    assert_ok(read_record(forms[_i].record, 3) && read_record(forms[_i].record, 3));
    append_names(&sets, coverage_of_program(&coverage));
    for (size_t call = 0; call < coverage.call_count; call++)
        append_names(&sets, coverage_of_call(&coverage, call));
    ck_assert_str_eq(sets.data, forms[_i].sets);
    for (size_t id = 0; id < table.count; id++)
        ck_assert_uint_eq(table.list[id].programs, 2);
    buffer_release(&sets);
}
END_TEST

static const char *const faults[][2] = {
    {"{'label': 1}", "expected a JSON line with"},
    {"{'functions': 'a'}", "\"functions\": expected a list of names"},
    {"{'functions': ['a', 1]}", "must be a string"},
    {"{'functions': ['a\\u0000b']}", "a control character"},
    {"{'call_functions': ['a']}", "names for each call"},
    {"{'call_functions': [['a'], []]}", "has 2 lists, but the program has 1"},
    {"{'coverage': ['a']}", "\"functions\" in each file"},
    {"{'coverage': [{'functions': [{'name': 'a'}]}]}", "no \"func_name\""},
    {"{'coverage': [{'functions': [{'func_name': 'a', 'blocks': 0}]}]}", "must be a list"},
};

START_TEST(a_bad_record_counts_nothing)
{
    assert_fails(read_record(faults[_i][0], 1), ERROR_INVALID, faults[_i][1]);
    assert_fails(function_table_require(&table, "a", &err), ERROR_INVALID, "none of the 0");
}
END_TEST

static const char *const spellings[][2] = {
    {"tcp_sendmgs", "near spellings: tcp_sendmsg"},
    {"TCP_SENDMSG", "near spellings: tcp_sendmsg, udp_sendmsg, tcp_sendmsg_locked"},
    {"bind", "near spellings: __x64_sys_bind"},
    {"vfs_read+0x1f/0x80", "near spellings: vfs_read"},
    {"target", "lists the functions that were reached"},
};

START_TEST(an_unknown_function_gets_near_spellings)
{
    uint32_t id;

    assert_ok(function_table_add(&table, "target", &id, &err));
    assert_ok(read_record("{'functions': ['tcp_sendmsg_locked', 'udp_sendmsg', 'tcp_sendmsg', "
                          "'__x64_sys_bind', 'vfs_read']}",
                          1));
    ck_assert(!function_set_has(coverage_of_program(&coverage), id));
    assert_ok(function_table_require(&table, "vfs_read", &err));
    assert_fails(function_table_require(&table, spellings[_i][0], &err), ERROR_INVALID,
                 spellings[_i][1]);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("coverage");
    TCase *tcase = test_case(suite, "coverage");

    tcase_add_checked_fixture(tcase, NULL, tear_down);
    tcase_add_loop_test(tcase, each_form_gives_its_sets, 0, COUNT_OF(forms));
    tcase_add_loop_test(tcase, a_bad_record_counts_nothing, 0, COUNT_OF(faults));
    tcase_add_loop_test(tcase, an_unknown_function_gets_near_spellings, 0, COUNT_OF(spellings));
    return suite;
}
