#include "testing.h"

#include "syzencoder/base/macros.h"
#include "syzencoder/reach/labels.h"

#include <stdlib.h>

static struct error err;
static struct function_table table;
static struct coverage coverage;
static struct labeller labeller;

static void tear_down(void)
{
    coverage_release(&coverage);
    function_table_release(&table);
    labeller_release(&labeller);
    labeller = (struct labeller){0};
}

/* `text` is JSON with ' for ". */
static json_t *parse(const char *text)
{
    char *json = strdup(text);

    for (char *quote = json; (quote = strchr(quote, '\''));)
        *quote = '"';

    json_t *record = json_loads(json, JSON_ALLOW_NUL, NULL);
    ck_assert_ptr_nonnull(record);
    free(json);
    return record;
}

static bool read_record(const char *text, size_t calls)
{
    json_t *record = parse(text);
    struct raw_coverage raw = {0};
    bool ok = coverage_count(&coverage, &table, raw_coverage_of_json(&raw, record), calls, &err);

    raw_coverage_release(&raw);
    json_decref(record);
    return ok;
}

/* Of a program with two calls. */
static bool label(const char *text)
{
    json_t *record = parse(text);
    bool ok = labeller_read_json(&labeller, record, 2, &err);

    json_decref(record);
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
    {"{'functions': ['a.isra.0', 'a', 'b.part.1.constprop.12.cold', 'c.llvm.8812', 'd.cold.2']}",
     "abcd|"},
    {"{'functions': ['p.(*T).part1', 'q.func1.2', 'r::s', 'a.c:t.isra.0']}",
     "p.(*T).part1q.func1.2r::st|"},
    {"{'coverage': [{'x': [{'functions': 1}], 'functions': ["
     "{'blocks': [{'hit_count': '3'}], 'func_name': 'a', 'y': {'func_name': 'y'}},"
     "{'func_name': 'b', 'blocks': [{'hit_count': 0.5}]},"
     "{'func_name': 'z', 'blocks': [{'hit_count': '0'}, {'hit_count': 0.0}]}]}]}",
     "ab|"},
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
        ck_assert_uint_eq(table.list[id].programs, strchr("xyz", *table.list[id].name) ? 0 : 2);
    buffer_release(&sets);
}
END_TEST

static const char *const faults[][2] = {
    {"{'label': 1}", "expected a JSON line with"},
    {"{'functions': 'a'}", "\"functions\": expected a list of names"},
    {"{'coverage': [{'functions': [{'func_name': 'a', 'blocks': [{'hit_count': null}]}]}]}",
     "hit_count"},
    {"{'coverage': [{'functions': [{'func_name': 'a', 'blocks': [{'hit_count': '3x'}]}]}]}",
     "hit_count"},
    {"{'coverage': [{'functions': [{'func_name': 'a', 'blocks': [{'hit_count': -1}]}]}]}",
     "hit_count"},
    {"{'coverage': [{'file_path': 'a.c'}]}", "\"functions\" in each file"},
    {"{'functions': ['a', 1]}", "a string as a function's name"},
    {"{'functions': ['a\\u0000b']}", "a control character"},
    {"{'call_functions': ['a']}", "names for each call"},
    {"{'call_functions': [['a'], []]}", "has 2 lists, but the program has 1"},
    {"{'coverage': ['a']}", "\"functions\" in each file"},
    {"{'coverage': [{'functions': [{'name': 'a'}]}]}", "with a \"func_name\""},
    {"{'coverage': [{'functions': [{'func_name': 'a', 'blocks': 0}]}]}", "a list of blocks"},
};

START_TEST(a_bad_record_counts_nothing)
{
    assert_fails(read_record(faults[_i][0], 1), ERROR_INVALID, faults[_i][1]);
    ck_assert_uint_eq(table.programs, 0);
    for (size_t id = 0; id < table.count; id++)
        ck_assert_uint_eq(table.list[id].programs, 0);
}
END_TEST

START_TEST(a_block_is_a_point_of_its_own)
{
    json_t *record =
        parse("{'coverage': [{'functions': [{'func_name': 'f', 'blocks': ["
              "{'from_line': 1, 'to_column': -1}, {'from_line': '1', 'to_column': '-1'},"
              "{'from_line': 1}, {'to_line': 1}, {'to_line': 2, 'hit_count': 0}]}]}]}");
    struct function_ids ids = {0};
    struct hash_index points = {0};
    struct raw_coverage raw = {0};

    assert_ok(coverage_list_points(&ids, &points, raw_coverage_of_json(&raw, record), &err));
    ck_assert_uint_eq(points.count, 1 + 3);
    raw_coverage_release(&raw);
    json_decref(record);
    hash_index_release(&points);
    free(ids.ids);
}
END_TEST

static const char *const spellings[][2] = {
    {"tcp_sendmgs", "near spellings: tcp_sendmsg"},
    {"TCP_SENDMSG", "near spellings: tcp_sendmsg, udp_sendmsg, tcp_sendmsg_locked"},
    {"bind", "near spellings: __x64_sys_bind"},
    {"vfs_read_iter+0x1f/0x80", "near spellings: vfs_read"},
    {"target", "lists the functions that were reached"},
};

START_TEST(an_unknown_function_gets_near_spellings)
{
    assert_ok(targets_add(&labeller.targets, "vfs_read", &err));
    assert_ok(label("{'functions': ['tcp_sendmsg_locked', 'udp_sendmsg', 'tcp_sendmsg', "
                    "'__x64_sys_bind', 'vfs_read']}"));
    assert_ok(targets_check_reached(&labeller.targets, &err));
    assert_ok(targets_add(&labeller.targets, spellings[_i][0], &err));
    assert_fails(targets_check_reached(&labeller.targets, &err), ERROR_INVALID, spellings[_i][1]);
}
END_TEST

#define IN(file)    "{'functions': [{'func_name': 'f'}], 'file_path': '" file "'}"
#define EXPORT(...) "{'coverage': [" __VA_ARGS__ "]}"

static const char *const exported[] = {
    EXPORT(IN("net/four.c") "," IN("include/err.h")),
    EXPORT(IN("include/err.h")),
    EXPORT(IN("net/six.c")),
    EXPORT(IN("net/xfour.c") "," IN("include/own.h") "," IN("net/six.c")),
};

START_TEST(a_name_is_ambiguous_only_with_two_files_of_its_own)
{
    assert_ok(targets_add(&labeller.targets, "f.isra.0", &err));
    assert_ok(label(exported[0]) && label(exported[1]));
    assert_ok(targets_check_distinct(&labeller.targets, &err));
    assert_ok(label(exported[2]));
    assert_fails(targets_check_distinct(&labeller.targets, &err), ERROR_INVALID,
                 "names 2 functions, so choose: net/six.c:f, net/four.c:f");
}
END_TEST

START_TEST(a_file_picks_one_function)
{
    assert_ok(targets_add(&labeller.targets, "four.c:f", &err));
    for (size_t i = 0; i < COUNT_OF(exported); i++) {
        assert_ok(label(exported[i]));
        ck_assert_uint_eq(labeller.depth, i < 2);
    }
    assert_ok(targets_check_distinct(&labeller.targets, &err));
    assert_fails(label("{'functions': ['f']}"), ERROR_INVALID, "does not say which file");
}
END_TEST

static const struct {
    const char *record;
    const char *depths; /* the program's, and then each call's; or else the words of an error */
} labelled[] = {
    {"{'label': 'Reachable'}", "3"},
    {"{'label': true, 'call_labels': [false, true]}", "303"},
    {"{'label': ' Reach_Func2 ', 'call_labels': [2.0, '1']}", "221"},
    {"{'label': 1, 'call_labels': null}", "1"},
    {"{'label': 0, 'call_functions': [['c', 'a'], ['b']]}", "332"},
    {"{'label': 2, 'functions': null}", "2"},
    {"{'label': null, 'coverage': null}", "0"},
    {"{'label': 4}", "deeper than the target"},
    {"{'label': 'far'}", "does not say how far"},
    {"{'label': null}", "neither a \"label\" nor coverage"},
    {"{'label': 1, 'call_labels': [1]}", "each of the 2 calls"},
    {"{'label': 1, 'call_labels': [0, 2]}", "call_labels[1] is deeper"},
};

START_TEST(a_record_gives_its_depths)
{
    char waypoints[] = "a, b ,c", depths[4] = "";

    assert_ok(targets_split(&labeller.targets, waypoints, &err));
    if (strlen(labelled[_i].depths) > 3) {
        assert_fails(label(labelled[_i].record), ERROR_INVALID, labelled[_i].depths);
        return;
    }
    assert_ok(label(labelled[_i].record));
    depths[0] = (char)('0' + labeller.depth);
    for (size_t call = 0; labeller.call_depths && call < 2; call++)
        depths[1 + call] = (char)('0' + labeller.call_depths[call]);
    ck_assert_str_eq(depths, labelled[_i].depths);
}
END_TEST

START_TEST(reachable_needs_to_know_the_deepest_label)
{
    const char *const records[] = {"{'label': 'Reachable'}", "{'label': 2}"};

    assert_ok(label(records[_i]));
    assert_fails(label(records[1 - _i]), ERROR_INVALID, "nothing says which");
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
    tcase_add_test(tcase, a_name_is_ambiguous_only_with_two_files_of_its_own);
    tcase_add_test(tcase, a_block_is_a_point_of_its_own);
    tcase_add_test(tcase, a_file_picks_one_function);
    tcase_add_loop_test(tcase, a_record_gives_its_depths, 0, COUNT_OF(labelled));
    tcase_add_loop_test(tcase, reachable_needs_to_know_the_deepest_label, 0, 2);
    return suite;
}
