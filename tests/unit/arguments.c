#include "testing.h"

#include "syzencoder/base/macros.h"
#include "syzencoder/syz/arguments.h"

#include <inttypes.h>

static struct error err;
static struct program program;
static struct arguments arguments;

static void release(void)
{
    arguments_release(&arguments);
    program_release(&program);
}

static bool parse(const char *source)
{
    release();
    assert_ok(program_parse(&program, source, strlen(source), false, &err));
    return arguments_parse(&arguments, &program, &err);
}

static void assert_span(struct span span, const char *expected)
{
    ck_assert_msg(span_length(span) == strlen(expected) &&
                      !memcmp(arguments.text + span.start, expected, strlen(expected)),
                  "'%.*s' is not '%s'", (int)span_length(span), arguments.text + span.start,
                  expected);
}

/* Writes a tree as KIND:VALUES(CHILDREN). */
static void describe(struct buffer *out, const struct argument *node)
{
    static const char *const kinds[] = {"number",  "auto",   "nil",   "resource", "output",
                                        "pointer", "region", "data",  "image",    "struct",
                                        "array",   "union",  "opaque"};

    buffer_puts(out, kinds[node->kind]);
    if (node->kind == ARGUMENT_NUMBER || node->kind == ARGUMENT_DATA)
        buffer_printf(out, ":%" PRIu64, node->number);
    if (node->kind == ARGUMENT_RESOURCE)
        buffer_printf(out, ":%" PRIu64 ":%" PRIu64, node->resource.divisor, node->resource.addend);
    if (node->kind == ARGUMENT_POINTER || node->kind == ARGUMENT_REGION)
        buffer_printf(out, ":%" PRIx64 ":%" PRIx64 "%s", node->pointer.address, node->pointer.size,
                      node->pointer.squashed ? ":any" : "");
    if (node->kind == ARGUMENT_UNION)
        buffer_printf(out, ":%.*s", (int)span_length(node->name),
                      arguments.text + node->name.start);
    argument_for_each (child, node) {
        buffer_puts(out, child == node + 1 ? "(" : " ");
        describe(out, child);
    }
    buffer_puts(out, argument_child(node) ? ")" : "");
}

static const struct {
    const char *source, *tree;
} trees[] = {
    {"a()", "struct"},
    {"a(0x1F, 31, 037, 0, AUTO, nil)", "struct(number:31 number:31 number:31 number:0 auto nil)"},
    {"a(0xffffffffffffffff)", "struct(number:18446744073709551615)"},
    {"a(r3, r3/0x2, r10+10000000, r3/2+0x1)",
     "struct(resource:0:0 resource:2:0 resource:0:10000000 resource:2:1)"},
    {"a(&(0x7f40), &AUTO=1, &(0x7f00/0x3000)=nil, &(0x7f80)=ANY=[@ANYBLOB=\"00ff\"])",
     "struct(pointer:7f40:0 pointer:0:0(number:1) region:7f00:3000(nil) "
     "pointer:7f80:0:any(array(union:ANYBLOB(data:2))))"},
    {"a('a\\x00\\'),#', \"\"/16, 'ab'/9, \"$eJw=\", \"<<IMAGE>>\")",
     "struct(data:6 data:16 data:9 image image)"},
    {"a ( { <r1 => 1 , [ ] , } , @b , @c = { } )",
     "struct(struct(output(number:1) array) union:b union:c(struct))"},
    {"a(0x10000000000000000)", "struct(opaque)"},
    {"a(1, 08)", "struct(opaque)"},
    {"a(0x)", "struct(opaque)"},
    {"a(-1)", "struct(opaque)"},
    {"a(1 2)", "struct(opaque)"},
    {"a({1])", "struct(opaque)"},
    {"a(\"abc\")", "struct(opaque)"},
    {"a(\"text\")", "struct(opaque)"},
    {"a(&(1)=)", "struct(opaque)"},
};

START_TEST(each_kind_is_parsed)
{
    struct buffer tree = {0};

    assert_ok(parse(trees[_i].source));
    describe(&tree, arguments.calls[0].arguments);
    ck_assert_str_eq(tree.data, trees[_i].tree);
    buffer_release(&tree);
}
END_TEST

START_TEST(spans_hold_their_text)
{
    assert_ok(parse("junk\nr0 = a$b( &AUTO={1, 'x'/4 } , 2) (async) # c\nr1 = odd(<r2=>1, ?)"));
    ck_assert_uint_eq(arguments.call_count, 2);

    const struct call *call = &arguments.calls[0], *odd = &arguments.calls[1];
    assert_span(call->result, "r0");
    assert_span(call->name, "a$b");
    assert_span(call->properties, "(async)");
    assert_span(call->arguments[0].text, "( &AUTO={1, 'x'/4 } , 2)");
    assert_span(call->arguments[1].text, "&AUTO={1, 'x'/4 }");
    assert_span(call->arguments[4].text, "'x'/4");
    assert_span(odd->result, "r1");
    assert_span(odd->arguments[1].text, "<r2=>1, ?");
}
END_TEST

START_TEST(a_resource_comes_from_its_latest_maker)
{
    assert_ok(parse("r0 = a(r0)\n"
                    "r0 = b(r0, {<r1=>0, <r10=>0}, r1)\n"
                    "c(r0, r10, r2)\n"));

    const struct call *calls = arguments.calls;
    const struct argument *a = calls[0].arguments, *b = calls[1].arguments, *c = calls[2].arguments;
    ck_assert_ptr_null(a[1].resource.maker);
    ck_assert_ptr_eq(b[1].resource.maker, &calls[0]);
    ck_assert_ptr_null(b[7].resource.maker);
    ck_assert_ptr_eq(c[1].resource.maker, &calls[1]);
    ck_assert_ptr_null(c[1].resource.output);
    ck_assert_ptr_eq(c[2].resource.maker, &calls[1]);
    ck_assert_uint_eq(c[2].resource.output->ordinal, 2);
    ck_assert_ptr_null(c[3].resource.maker);
}
END_TEST

START_TEST(data_is_decoded)
{
    uint8_t bytes[8];

    assert_ok(parse("a('\\x41\\n\\r\\\\\\'z', \"00fF\"/4, \"000102030405060708\", 'abc'/2)"));

    const struct argument *data = arguments.calls[0].arguments + 1;
    ck_assert_uint_eq(arguments_decode(&arguments, &data[0], bytes, sizeof bytes), 6);
    ck_assert_mem_eq(bytes, "A\n\r\\'z", 6);
    ck_assert_uint_eq(arguments_decode(&arguments, &data[1], bytes, sizeof bytes), 4);
    ck_assert_mem_eq(bytes, "\0\xff\0\0", 4);
    ck_assert_uint_eq(arguments_decode(&arguments, &data[2], bytes, sizeof bytes), 8);
    ck_assert_mem_eq(bytes, "\0\1\2\3\4\5\6\7", 8);
    ck_assert_uint_eq(arguments_decode(&arguments, &data[3], bytes, sizeof bytes), 2);
}
END_TEST

/* Parses a call whose arguments are `count` times `before`, and then as often `after`. */
static bool parse_repeated(const char *before, const char *after, size_t count)
{
    struct buffer source = {0};

    buffer_puts(&source, "a(");
    for (size_t i = 0; i < 2 * count; i++)
        buffer_puts(&source, i < count ? before : after);
    buffer_puts(&source, ")");

    bool ok = parse(source.data);
    buffer_release(&source);
    return ok;
}

START_TEST(depth_and_size_are_bounded)
{
    assert_ok(parse_repeated("[", "]", ARGUMENT_MAX_DEPTH));
    ck_assert_uint_eq(arguments.node_count, ARGUMENT_MAX_DEPTH + 1);
    assert_ok(parse_repeated("[", "]", ARGUMENT_MAX_DEPTH + 1));
    ck_assert_int_eq(arguments.nodes[1].kind, ARGUMENT_OPAQUE);
    assert_fails(parse_repeated("1,", "", 1000000), ERROR_TOO_LARGE, "more than 1000000 arguments");
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("arguments");
    TCase *tcase = test_case(suite, "parser");

    tcase_add_checked_fixture(tcase, NULL, release);
    tcase_add_loop_test(tcase, each_kind_is_parsed, 0, COUNT_OF(trees));
    tcase_add_test(tcase, spans_hold_their_text);
    tcase_add_test(tcase, a_resource_comes_from_its_latest_maker);
    tcase_add_test(tcase, data_is_decoded);
    tcase_add_test(tcase, depth_and_size_are_bounded);
    return suite;
}
