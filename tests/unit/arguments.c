#include "testing.h"

#include "syzencoder/base/macros.h"
#include "syzencoder/syz/form.h"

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
/* NOLINTNEXTLINE(misc-no-recursion): ARGUMENT_MAX_DEPTH bounds it */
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

/* Forms are stored formats. These texts follow docs/internals/forms.md, and must never change. */
#define X40  "xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx"
#define X128 X40 X40 X40 "xxxxxxxx"

static const struct {
    const char *source, *canonical, *calls;
} forms[] = {
    {"r7 = socket$inet(2, 0x1, 0)\nr2 = accept(r7, &(0x7f0000000040), &AUTO=0x10)\n"
     "not a call\nbind(r2, &(0x7f0000000080)=@in={0x2, 0x4E20, @remote}, 020)(fail_nth:5,async)",
     "socket$inet(0x2, 0x1, 0x0)\naccept(socket$inet#1, &, &0x10)\n"
     "bind(accept#1, &@in={0x2, 0x4e20, @remote}, 0x10) (fail_nth: 5, async)\n",
     "socket$inet(0x2, 0x1, 0x0)\naccept(socket$inet(0x2, 0x1, 0x0), &, &0x10)\n"
     "bind(accept(socket$inet), &@in {0x2, 0x4e20, @remote}, 0x10)\n"},
    /* Resources */
    {"pipe(&AUTO)\npipe(&AUTO={<r0=>1, <r1=>nil})\na(r1/2+16, r9, {r0, r9})",
     "pipe(&)\npipe(&{<>0x1, <>})\na(pipe#2.2/0x2+0x10, nil, {pipe#2.1})\n",
     "pipe(&)\npipe(&{out, out})\na(pipe(), nil, {pipe(), nil})\n"},
    {"r0 = open(r5, &AUTO='./a\\x00', &AUTO=\"01\", AUTO, 'b', 1, 2)\nclose(r0)",
     "open(nil, &'./a\\x00', &\"01\", AUTO, 'b', 0x1, 0x2)\nclose(open#1)\n",
     "open(nil, &'./a', &\"01\", AUTO, 'b', 0x1, 0x2)\nclose(open(nil, &'./a', 'b', 0x1))\n"},
    {"r0 = a(AUTO, AUTO, AUTO, AUTO, AUTO, AUTO, AUTO, AUTO, 9, 10)\nb(r0)",
     "a(AUTO, AUTO, AUTO, AUTO, AUTO, AUTO, AUTO, AUTO, 0x9, 0xa)\nb(a#1)\n",
     "a(AUTO, AUTO, AUTO, AUTO, AUTO, AUTO, AUTO, AUTO, 0x9, 0xa)\nb(a(0x9))\n"},
    /* Data */
    {"a(\"612700\", 'a\\\\'/16, '\\x01b\\x00', \"\"/8, '\\x00', '', \"$eJw=\", \"<<IMAGE>>\")",
     "a('a\\'\\x00', 'a\\\\\\x00'/16, \"0162\"/3, \"\"/8, \"\"/1, \"\", image, image)\n",
     "a('a\\'', 'a\\\\', \"0162\", \"\", \"\", \"\", image, image)\n"},
    {"a(\"000102030405060708090a0b0c0d0e0f10\", '" X128 "y')",
     "a(\"000102030405060708090a0b0c0d0e0f\"/17, '" X128 "'/129)\n",
     "a(\"00010203\", '" X40 "')\n"},
    /* Pointers and defaults */
    {"a(&(0x7f0000ffc000/0x3000)=nil, &AUTO=ANY=[@ANYBLOB='b'], &AUTO={{}, []}, {nil, 0, {}}, "
     "@c={})",
     "a(&(0x7f0000ffc000/0x3000), &ANY=[@ANYBLOB='b'], &, {nil, 0x0}, @c)\n",
     "a(vma, &[@ANYBLOB 'b'], &{{}, []}, {nil, 0x0, {}}, @c {})\n"},
    /* Length and depth */
    {"a([1, 2, 3, 4, 5, 6, 7, 8, 9, 10], {1, {2, 3}, @b, &AUTO, 6, 7}, {&AUTO=[{[1], {2}, 3}]})",
     "a([0x1, 0x2, 0x3, 0x4, 0x5, 0x6, 0x7, 0x8, +2], {0x1, {0x2, 0x3}, @b, &, 0x6, 0x7}, "
     "{&[{[0x1], {0x2}, 0x3}]})\n",
     "a([0x1, 0x2], {0x1, {0x2, 0x3}, @b, &, 0x6}, {&[{[], {}, 0x3}]})\n"},
    {"r0 = a(" X40 "?)\nb(r0)", "a(" X40 "?)\nb(a#1)\n", "a(" X40 ")\nb(a())\n"},
};

static struct buffer form_of(enum form form, const char *source)
{
    struct buffer text = {0};

    assert_ok(form_append(&text, form, source, strlen(source), &err));
    return text;
}

START_TEST(the_text_of_each_form_is_pinned)
{
    struct buffer canonical = form_of(FORM_CANONICAL, forms[_i].source);
    struct buffer calls = form_of(FORM_CALLS, forms[_i].source);

    ck_assert_str_eq(canonical.data, forms[_i].canonical);
    ck_assert_str_eq(calls.data, forms[_i].calls);
    buffer_release(&canonical);
    buffer_release(&calls);
}
END_TEST

START_TEST(a_form_is_bounded)
{
    struct buffer source = {0}, text = {0};

    buffer_printf(&source, "r0 = a%0*d()\n", 1 << 20, 0);
    buffer_puts(&source, "b(r0, r0, r0, r0)\n");
    assert_fails(form_append(&text, _i, source.data, source.size, &err), ERROR_TOO_LARGE, "4 MiB");
    buffer_release(&source);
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
    tcase_add_loop_test(tcase, the_text_of_each_form_is_pinned, 0, COUNT_OF(forms));
    tcase_add_loop_test(tcase, a_form_is_bounded, FORM_CANONICAL, FORM_CALLS + 1);
    return suite;
}
