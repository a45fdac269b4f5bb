#include "testing.h"

#include "syzencoder/input/input.h"

/* Tokens are single bytes, except for "\nb", and lie between a leading and a trailing '_'. */
static const char tokenizer_json[] =
    "{\"model\": {\"vocab\": {\"_\": 0, \"a\": 1, \"b\": 2, \"r\": 3, \"=\": 4, \"(\": 5, \")\": 6,"
    "                         \"Ċ\": 7, \"Ġ\": 8, \"#\": 9, \"Ċb\": 10},"
    "             \"merges\": [\"Ċ b\"]},"
    " \"pre_tokenizer\": {\"type\": \"ByteLevel\", \"add_prefix_space\": false,"
    "                     \"use_regex\": false},"
    " \"post_processor\": {\"type\": \"BertProcessing\", \"cls\": [\"_\", 0], \"sep\": [\"_\", "
    "0]}}";

static struct error err;
static struct tokenizer *tokenizer;
static struct input input;

/* The linker sends our own allocations here. Each counts down, and the one that reaches 0 fails. */
static size_t allocations_until_failure;

void *__real_malloc(size_t size);
void *__real_calloc(size_t count, size_t size);
void *__real_realloc(void *memory, size_t size);
void *__wrap_calloc(size_t count, size_t size);
void *__wrap_malloc(size_t size);
void *__wrap_realloc(void *memory, size_t size);

static bool allocation_fails(void)
{
    return allocations_until_failure > 0 && --allocations_until_failure == 0;
}

void *__wrap_malloc(size_t size)
{
    return allocation_fails() ? NULL : __real_malloc(size);
}

void *__wrap_calloc(size_t count, size_t size)
{
    return allocation_fails() ? NULL : __real_calloc(count, size);
}

void *__wrap_realloc(void *memory, size_t size)
{
    return allocation_fails() ? NULL : __real_realloc(memory, size);
}

static void set_up(void)
{
    tokenizer = tokenizer_parse(tokenizer_json, strlen(tokenizer_json), &err);
    assert_ok(tokenizer);
}

static void tear_down(void)
{
    input_release(&input);
    tokenizer_free(tokenizer);
}

static bool prepare(const char *source, struct input_options options)
{
    input_release(&input);
    return input_prepare(&input, tokenizer, source, strlen(source), &options, &err);
}

#define WHOLE       ((struct input_options){.max_tokens = SIZE_MAX})
#define WHOLE_RAW   ((struct input_options){.raw = true, .max_tokens = SIZE_MAX})
#define CUT_AT(max) ((struct input_options){.max_tokens = (max)})

/* Compares with each call's "INDEX:SOURCE,TOKENS,NAME_TOKENS ". */
static void assert_calls(const char *expected)
{
    struct buffer seen = {0};

    buffer_puts(&seen, "");
    for (const struct input_call *call = input.calls; call < input.calls + input.call_count; call++)
        buffer_printf(&seen, "%zu:%zu-%zu,%zu-%zu,%zu-%zu ", call->index, call->source.start,
                      call->source.end, call->tokens.start, call->tokens.end,
                      call->name_tokens.start, call->name_tokens.end);
    ck_assert_str_eq(seen.data, expected);
    buffer_release(&seen);
}

START_TEST(tokens_belong_to_the_call_they_start_in)
{
    assert_ok(prepare("#\n r=aa() #\nr\nba()", WHOLE));
    ck_assert_str_eq(input.program.text.data, "r=aa()\nr\nba()\n");
    assert_calls("0:3-9,1-8,3-5 1:14-18,10-14,9-11 ");
    ck_assert(!input.tokens.truncated);
}
END_TEST

START_TEST(raw_text_keeps_its_comments_outside_calls)
{
    assert_ok(prepare("#\n a() #\n#\na()", WHOLE_RAW));
    assert_calls("0:3-6,3-10,4-5 1:11-14,12-15,12-13 ");
    ck_assert_uint_eq(input.warning_count, 0);
    assert_ok(prepare("#", WHOLE_RAW));
    assert_calls("");
}
END_TEST

START_TEST(calls_past_the_limit_are_left_out)
{
    assert_ok(prepare("a()\nr=a()\na()\n", CUT_AT(7)));
    ck_assert(input.tokens.truncated);
    assert_calls("0:0-3,1-5,1-2 1:4-9,5-6,6-6 ");
}
END_TEST

START_TEST(unread_lines_are_warned_of_and_then_forgotten)
{
    assert_ok(prepare("a()\na\na()\na()\nr\n", CUT_AT(7)));
    ck_assert_uint_eq(input_bytes_read(&input), 5);
    ck_assert_uint_eq(input.program.line_count, 2);
    ck_assert_uint_eq(input.program.call_count, 1);
    ck_assert_str_eq(input.warnings[1], "line 5 is not a call: r");
}
END_TEST

START_TEST(overflow_can_be_an_error)
{
    struct input_options options = {.overflow = OVERFLOW_ERROR, .max_tokens = 6};

    assert_ok(prepare("a()", options));
    assert_fails(prepare("aa()", options), ERROR_INVALID, "more than 6 tokens");
}
END_TEST

#define WINDOWS(tokens, windows)                                                                   \
    ((struct input_options){                                                                       \
        .overflow = OVERFLOW_WINDOW, .max_tokens = (tokens), .max_windows = (windows)})

/* Compares with the text of the windows, in which '_' is a token of the post-processor. */
static void assert_windows(const char *expected)
{
    struct buffer seen = {0};
    size_t next = input.tokens.leading;

    for (size_t i = 0; i < input.window_count; i++) {
        const struct input_window *window = &input.windows[i];

        ck_assert_uint_eq(window->tokens.start, next);
        ck_assert_uint_eq(window->count, span_length(window->tokens) + 2);
        assert_ok(tokenizer_decode(tokenizer, &seen, window->ids, window->count, false, &err));
        next = window->tokens.end;
    }
    ck_assert_uint_eq(next + input.tokens.trailing, input.tokens.count);
    ck_assert_str_eq(seen.data, expected);
    buffer_release(&seen);
}

START_TEST(a_lone_window_is_the_tokens)
{
    assert_ok(prepare("a()\na()", WINDOWS(10, SIZE_MAX)));
    assert_windows("_a()\na()\n_");
    ck_assert_ptr_eq(input.windows[0].ids, input.tokens.ids);
    assert_ok(prepare("a()\na()", CUT_AT(8)));
    assert_windows("_a()\na(_");
}
END_TEST

START_TEST(windows_cut_only_a_call_that_is_too_long)
{
    assert_ok(prepare("a()\na()\naa()\nr=a(aaaaaaaaaaaaa)\na()\naa()", WINDOWS(10, 9)));
    assert_windows("_a()\na()\n__aa()\n__r=a(aaaa__aaaaaaaa__a)\na()\n__aa()\n_");
    ck_assert(!input.tokens.truncated);
    ck_assert_uint_eq(input.call_count, 6);
}
END_TEST

START_TEST(calls_past_the_last_window_are_left_out)
{
    assert_ok(prepare("a()\na()\naa()\naa(x)", WINDOWS(10, 2)));
    assert_windows("_a()\na()\n__aa()\n_");
    ck_assert(input.tokens.truncated);
    ck_assert_uint_eq(input.call_count, 3);
    assert_ok(prepare("a()\na()\na()\na()", WINDOWS(10, 2)));
    ck_assert(!input.tokens.truncated);
}
END_TEST

START_TEST(nothing_to_embed_is_an_error)
{
    assert_fails(prepare("", WHOLE), ERROR_INVALID, "no call: it is empty");
    assert_fails(prepare("# a()\n", WHOLE), ERROR_INVALID, "comments");
    assert_fails(prepare("\nhello\n", WHOLE), ERROR_INVALID, "no call: line 2");
    assert_fails(prepare("#include <a.h>\nint main(void)\n{\n  if (a())\n    b();\n}\n", WHOLE),
                 ERROR_INVALID, "a C reproducer");
    assert_fails(prepare("", WHOLE_RAW), ERROR_INVALID, "no token");
    assert_fails(prepare("xyz", WHOLE_RAW), ERROR_INVALID, "the vocabulary lacks its bytes");
}
END_TEST

START_TEST(warnings_are_few_and_printable)
{
    assert_ok(prepare("# c\n a()\n\x1b\xff\n"
                      "aééééééééééééééééééééé\n"
                      "a\na\na\na\n",
                      WHOLE));
    ck_assert_uint_eq(input.warning_count, 7);
    ck_assert_str_eq(input.warnings[0], "line 3 is not a call: ??");
    ck_assert_str_eq(input.warnings[1], "line 4 is not a call: aéééééééééééééééééééé...");
    ck_assert_str_eq(input.warnings[5], "6 lines in all are not calls");
    ck_assert_str_eq(input.warnings[6],
                     "dropped 44 bytes that the vocabulary lacks, starting with 0x1b at offset 9");
    assert_ok(prepare("#\na(r,\xc2\xa0r)", WHOLE));
    ck_assert_str_eq(input.warnings[0], "a no-break space at offset 6 is not read as a blank");
}
END_TEST

static bool load_and_prepare(enum form form)
{
    struct input_options options = WINDOWS(6, 2);

    options.form = form;
    tokenizer_free(tokenizer);
    tokenizer = tokenizer_load(TEST_DATA "/tokenizers/syz.json", &err);
    return tokenizer && prepare("r0 = socket(0x12345678, 'é')\n<mask>\nclose(r0)", options);
}

START_TEST(any_allocation_may_fail)
{
    json_set_alloc_funcs(__real_malloc, free); /* it can do without some of its own */
    for (size_t nth = 1;; nth++) {
        allocations_until_failure = nth;

        bool ok = load_and_prepare(_i), injected = allocations_until_failure == 0;
        allocations_until_failure = 0;
        if (!injected) {
            ck_assert(ok && nth > 20);
            break;
        }
        assert_fails(ok, ERROR_MEMORY, "out of memory");
    }
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("input");
    TCase *tcase = test_case(suite, "input");

    tcase_add_checked_fixture(tcase, set_up, tear_down);
    tcase_add_test(tcase, tokens_belong_to_the_call_they_start_in);
    tcase_add_test(tcase, raw_text_keeps_its_comments_outside_calls);
    tcase_add_test(tcase, calls_past_the_limit_are_left_out);
    tcase_add_test(tcase, unread_lines_are_warned_of_and_then_forgotten);
    tcase_add_test(tcase, overflow_can_be_an_error);
    tcase_add_test(tcase, a_lone_window_is_the_tokens);
    tcase_add_test(tcase, windows_cut_only_a_call_that_is_too_long);
    tcase_add_test(tcase, calls_past_the_last_window_are_left_out);
    tcase_add_test(tcase, nothing_to_embed_is_an_error);
    tcase_add_test(tcase, warnings_are_few_and_printable);
    tcase_add_loop_test(tcase, any_allocation_may_fail, FORM_TEXT, FORM_CALLS + 1);
    return suite;
}
