#include "testing.h"

#include "syzencoder/base/macros.h"
#include "syzencoder/base/memory.h"
#include "syzencoder/tokenizer/tokenizer.h"

#include <jansson.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#define FOLDER     TEST_DATA "/tokenizers/"
#define CASE_COUNT 40 /* the lines of cases.jsonl after its first */

#define BYTE_LEVEL "{'type': 'ByteLevel', 'add_prefix_space': false, 'use_regex': false}"
#define SPLIT(regex, behavior)                                                                     \
    "{'pre_tokenizer': {'type': 'Sequence', 'pretokenizers': [{'type': 'Split', 'pattern': "       \
    "{'Regex': '" regex "'}, 'behavior': '" behavior "'}, " BYTE_LEVEL "]}}"
#define ADDED(content)                                                                             \
    "{'content': '" content "', 'single_word': false, 'lstrip': false, 'rstrip': false, "          \
    "'normalized': false, 'special': false}"
#define TEMPLATE(items)                                                                            \
    "{'post_processor': {'type': 'TemplateProcessing', 'special_tokens': {}, 'single': [" items    \
    "]}}"
#define BERT(cls) "{'type': 'BertProcessing', 'cls': ['a', " #cls "], 'sep': ['b', 1]}"

static struct error err;

/* Changes replace whole sections, except that they update the model's fields. */
static struct tokenizer *load_changed(const char *base, json_t *changes)
{
    char path[sizeof FOLDER + 32];

    snprintf(path, sizeof path, FOLDER "%s.json", base);

    json_t *root = json_load_file(path, 0, NULL);
    json_t *model = json_incref(json_object_get(root, "model"));
    json_object_update(model, json_object_get(changes, "model"));
    ck_assert_int_eq(json_object_update(root, changes), 0);
    json_object_set_new(root, "model", model);

    char *text = json_dumps(root, 0);
    struct tokenizer *tokenizer = tokenizer_load(test_file("t.json", text, strlen(text)), &err);
    free(text);
    json_decref(root);
    return tokenizer;
}

/* `changes` is JSON with single quotes. */
static struct tokenizer *try_load(const char *base, const char *changes)
{
    char *text = memory_copy(changes, strlen(changes), &err);

    for (char *quote = text; (quote = strchr(quote, '\''));)
        *quote = '"';

    json_t *json = json_loads(text, 0, NULL);
    struct tokenizer *tokenizer = load_changed(base, json);
    json_decref(json);
    free(text);
    return tokenizer;
}

static struct tokenizer *load(const char *base, const char *changes)
{
    struct tokenizer *tokenizer = try_load(base, changes);

    assert_ok(tokenizer);
    return tokenizer;
}

static struct tokens encode(const struct tokenizer *tokenizer, const char *text, size_t size,
                            size_t limit)
{
    struct tokens tokens = {0};

    assert_ok(tokenizer_encode(tokenizer, &tokens, text, size, limit, &err));
    return tokens;
}

/* One line of cases.jsonl, which tests/reference/make_token_cases.py writes. */
struct reference {
    json_t *lines;
    const json_t *texts;
    const json_t *ids;
    const char *name;
    struct tokenizer *tokenizer;
};

static struct reference load_reference(size_t index)
{
    FILE *file = fopen(FOLDER "cases.jsonl", "re");
    json_t *lines = json_array(), *line;

    ck_assert_ptr_nonnull(file);
    while ((line = json_loadf(file, JSON_DISABLE_EOF_CHECK | JSON_ALLOW_NUL, NULL)))
        json_array_append_new(lines, line);
    fclose(file);
    ck_assert_uint_eq(json_array_size(lines), 1 + CASE_COUNT);

    line = json_array_get(lines, 1 + index);
    struct reference reference = {
        .lines = lines,
        .texts = json_array_get(lines, 0),
        .ids = json_object_get(line, "ids"),
        .name = json_string_value(json_object_get(line, "name")),
        .tokenizer = load_changed(json_string_value(json_object_get(line, "base")),
                                  json_object_get(line, "changes")),
    };
    assert_ok(reference.tokenizer);
    return reference;
}

static void release_reference(struct reference *reference)
{
    tokenizer_free(reference->tokenizer);
    json_decref(reference->lines);
}

/* Runs of the fragments that splitting is sensitive to, among bytes of any value. */
static struct buffer random_text(struct random *chance, size_t size)
{
    static const char *const fragments[] = {" ",      " ",   "\n",  ",",   "a",     "ff",  "0",
                                            "17",     "'s",  "'l",  "é",   "²",     "世",  "🙂",
                                            "_",      "c",   "cat", "abc", "bcd",   "<L>", "<R>",
                                            "<mask>", "<B>", "<s>", "<",   "\u3000"};
    struct buffer text = {0};

    while (text.size < size) {
        const char *fragment = fragments[random_below(chance, COUNT_OF(fragments))];
        size_t repeats = random_below(chance, 12) ? 1 : random_below(chance, 30);

        while (repeats--)
            buffer_puts(&text, fragment);
        if (random_below(chance, 20) == 0)
            buffer_append(&text, &(char){(char)random_next(chance)}, 1);
    }
    return text;
}

static struct buffer repeat(const char *fragment, size_t size)
{
    struct buffer text = {0};

    while (text.size < size)
        buffer_puts(&text, fragment);
    return text;
}

START_TEST(ids_equal_those_of_hugging_face)
{
    struct reference reference = load_reference(_i);
    struct tokens tokens = {0};

    for (size_t i = 0; i < json_array_size(reference.texts); i++) {
        const json_t *text = json_array_get(reference.texts, i);
        const json_t *ids = json_array_get(reference.ids, i);

        assert_ok(tokenizer_encode(reference.tokenizer, &tokens, json_string_value(text),
                                   json_string_length(text), SIZE_MAX, &err));

        bool same = tokens.count == json_array_size(ids) && !tokens.truncated;
        for (size_t k = 0; same && k < tokens.count; k++)
            same = tokens.ids[k] == json_integer_value(json_array_get(ids, k));
        ck_assert_msg(same, "%s: text %zu differs", reference.name, i);
    }
    tokens_release(&tokens);
    release_reference(&reference);
}
END_TEST

static bool is_cut_from(const struct tokens *cut, const struct tokens *whole, size_t limit)
{
    size_t kept = cut->count - cut->trailing;

    if (cut->count != min_size(limit, whole->count) || cut->truncated != (whole->count > limit))
        return false;
    for (size_t i = 0; i < cut->count; i++) {
        size_t k = i < kept ? i : i + whole->count - cut->count;

        if (cut->ids[i] != whole->ids[k] || cut->offsets[i].start != whole->offsets[k].start ||
            cut->offsets[i].end != whole->offsets[k].end)
            return false;
    }
    return true;
}

START_TEST(a_limit_gives_the_start_of_the_whole)
{
    struct reference reference = load_reference(_i);
    size_t overhead = tokenizer_overhead(reference.tokenizer);
    struct random chance = {_i};

    for (int round = 0; round < 150; round++) {
        struct buffer text = random_text(&chance, 1 + random_below(&chance, 300));
        struct tokens whole = encode(reference.tokenizer, text.data, text.size, SIZE_MAX);

        for (size_t limit = overhead + 1; limit < overhead + 16; limit++) {
            struct tokens cut = encode(reference.tokenizer, text.data, text.size, limit);

            if (!is_cut_from(&cut, &whole, limit))
                ck_abort_msg("%s: round %d, limit %zu", reference.name, round, limit);
            tokens_release(&cut);
        }
        tokens_release(&whole);
        buffer_release(&text);
    }
    release_reference(&reference);
}
END_TEST

static void assert_spells(const struct tokenizer *tokenizer, uint32_t id, const char *bytes,
                          size_t size)
{
    struct buffer decoded = {0};

    assert_ok(tokenizer_decode(tokenizer, &decoded, &id, 1, false, &err));
    ck_assert(decoded.size == size && memcmp(decoded.data, bytes, size) == 0);
    buffer_release(&decoded);
}

static const char *const lossless[] = {
    "{}",
    "{'added_tokens': [" ADDED("é ") ", " ADDED("cat") "]}",
    SPLIT("[ ,]", "MergedWithNext"),
    "{'pre_tokenizer': {'type': 'Sequence', 'pretokenizers': [" BYTE_LEVEL
    ", {'type': 'Digits', 'individual_digits': false}]}}",
};

START_TEST(tokens_tile_any_bytes_and_decode_to_them)
{
    struct tokenizer *tokenizer = load("unsplit", lossless[_i]);
    struct random chance = {_i};
    struct buffer text = random_text(&chance, 8 * KIB);

    for (int byte = 0; byte < 256; byte++)
        buffer_append(&text, &(char){(char)byte}, 1);

    struct tokens tokens = encode(tokenizer, text.data, text.size, SIZE_MAX);
    size_t at = 0;
    for (size_t i = 0; i < tokens.count; at = tokens.offsets[i++].end) {
        ck_assert_uint_eq(tokens.offsets[i].start, at);
        assert_spells(tokenizer, tokens.ids[i], text.data + at, span_length(tokens.offsets[i]));
    }
    ck_assert_uint_eq(at, text.size);
    ck_assert_uint_eq(tokens.dropped, 0);
    tokens_release(&tokens);
    buffer_release(&text);
    tokenizer_free(tokenizer);
}
END_TEST

#define AB_MODEL(more)                                                                             \
    "'model': {'vocab': {'a': 0, 'b': 1, 'ab': 2, 'Ġ': 3, 'u': 4}, 'merges': ['a b']" more "}"
#define UNSPLIT_AB(more) "{" AB_MODEL(more) "}"

static const struct {
    const char *changes;
    const char *text;
    size_t limit;
    const char *expected; /* piece[start,end) ..., then the bytes dropped and the first of them */
} offset_cases[] = {
    {UNSPLIT_AB(""), "?aéb?a", SIZE_MAX, "ab[1,5) a[6,7) 4@0"},
    {UNSPLIT_AB(""), "a?a?a?", 2, "a[0,1) a[2,3) 2@1"},
    {UNSPLIT_AB(""),
     "a\xff"
     "b",
     SIZE_MAX, "a[0,1) b[2,3) 1@1"},
    {UNSPLIT_AB(", 'unk_token': 'u', 'fuse_unk': true"), "aéb", SIZE_MAX,
     "a[0,1) u[1,3) b[3,4) 0@0"},
    {"{" AB_MODEL("") ", 'added_tokens': [" ADDED("<>") "], 'post_processor': " BERT(
         0) ","
            "'pre_tokenizer': {'type': 'ByteLevel', 'add_prefix_space': true}}",
     "ab<>x", SIZE_MAX, "a[0,0) Ġ[0,0) ab[0,2) <>[2,4) Ġ[4,4) b[0,0) 1@4"},
};

START_TEST(offsets_are_true_around_bytes_dropped_or_added)
{
    struct tokenizer *tokenizer = load("unsplit", offset_cases[_i].changes);
    const char *text = offset_cases[_i].text;
    struct tokens tokens = encode(tokenizer, text, strlen(text), offset_cases[_i].limit);
    struct buffer seen = {0};

    for (size_t i = 0; i < tokens.count; i++)
        buffer_printf(&seen, "%s[%zu,%zu) ", tokenizer_piece(tokenizer, tokens.ids[i]),
                      tokens.offsets[i].start, tokens.offsets[i].end);
    buffer_printf(&seen, "%zu@%zu", tokens.dropped, tokens.first_dropped);
    ck_assert_str_eq(seen.data, offset_cases[_i].expected);
    buffer_release(&seen);
    tokens_release(&tokens);
    tokenizer_free(tokenizer);
}
END_TEST

/* Without digits, or added tokens, an outer stage finds no boundary to stop at. */
static const char *const endless_lines[] = {"close(0x7f01)\n", "sync()\n", "<mask>", "\xff", "é "};

START_TEST(text_past_the_limit_is_never_read)
{
    const size_t size = 448 * KIB, readable = 64 * KIB;
    struct tokenizer *tokenizer = load(_i < 2 ? "syz" : "roberta", "{}");
    struct buffer text = repeat(endless_lines[_i], readable);
    struct pages pages;

    assert_ok(pages_map(&pages, size, 1, &err));
    memcpy(pages.start, text.data, readable);
    ck_assert_int_eq(mprotect((char *)pages.start + readable, size - readable, PROT_NONE), 0);

    struct tokens tokens = encode(tokenizer, pages.start, size, 1024);
    ck_assert_uint_eq(tokens.count, 1024);
    ck_assert(tokens.truncated);
    tokens_release(&tokens);
    pages_unmap(&pages);
    buffer_release(&text);
    tokenizer_free(tokenizer);
}
END_TEST

/* In quadratic time this would take hours. */
START_TEST(a_megabyte_long_word_is_merged)
{
    struct tokenizer *tokenizer = load("syz", "{'added_tokens': [], " AB_MODEL("") "}");
    struct buffer text = repeat("ab", MIB);
    struct tokens tokens = encode(tokenizer, text.data, text.size, SIZE_MAX);

    ck_assert_uint_eq(tokens.count, MIB / 2);
    ck_assert_uint_eq(tokens.offsets[tokens.count - 1].end, MIB);
    tokens_release(&tokens);
    buffer_release(&text);
    tokenizer_free(tokenizer);
}
END_TEST

/* Far more words than are kept, so that threads replace them under each other. */
static void *encode_many_words(void *tokenizer)
{
    struct tokens tokens = {0};
    struct buffer back = {0};
    struct error own;
    bool ok = true;

    for (unsigned i = 0; ok && i < 40000; i++) {
        char word[5] = "";

        for (unsigned at = 0, rest = i; at < 4; at++, rest /= 26)
            word[at] = (char)('a' + rest % 26);
        buffer_truncate(&back, 0);
        ok = tokenizer_encode(tokenizer, &tokens, word, 4, SIZE_MAX, &own) &&
             tokenizer_decode(tokenizer, &back, tokens.ids, tokens.count, true, &own) &&
             strcmp(back.data, word) == 0;
    }
    tokens_release(&tokens);
    buffer_release(&back);
    return ok ? tokenizer : NULL;
}

START_TEST(threads_never_get_the_tokens_of_another_word)
{
    struct tokenizer *tokenizer = load("syz", "{}");
    pthread_t thread;
    void *result;

    ck_assert_int_eq(pthread_create(&thread, NULL, encode_many_words, tokenizer), 0);
    ck_assert_ptr_nonnull(encode_many_words(tokenizer));
    pthread_join(thread, &result);
    ck_assert_ptr_nonnull(result);
    tokenizer_free(tokenizer);
}
END_TEST

START_TEST(a_match_too_deep_for_machine_code_is_interpreted)
{
    struct tokenizer *tokenizer = load("unsplit", SPLIT("(?:a|bc?)+!", "Removed"));
    struct buffer text = repeat("ab", 32 * KIB);

    buffer_puts(&text, "!?");

    struct tokens tokens = encode(tokenizer, text.data, text.size, SIZE_MAX);
    ck_assert_uint_eq(tokens.count, 1);
    ck_assert_str_eq(tokenizer_piece(tokenizer, tokens.ids[0]), "?");
    tokens_release(&tokens);
    buffer_release(&text);
    tokenizer_free(tokenizer);
}
END_TEST

START_TEST(a_pattern_that_explodes_is_an_error)
{
    struct tokenizer *tokenizer = load("unsplit", SPLIT("(?:a+a+)+[bc]", "Isolated"));
    struct buffer text = repeat("a", 100);
    struct tokens tokens = {0};

    assert_fails(tokenizer_encode(tokenizer, &tokens, text.data, text.size, SIZE_MAX, &err),
                 ERROR_INVALID, "pattern fails at byte 0");
    tokens_release(&tokens);
    buffer_release(&text);
    tokenizer_free(tokenizer);
}
END_TEST

START_TEST(special_tokens_frame_the_text_and_can_be_skipped)
{
    struct tokenizer *tokenizer = load("roberta", "{}");
    struct tokens tokens = encode(tokenizer, "a é<mask>", strlen("a é<mask>"), SIZE_MAX);
    struct buffer text = {0};

    ck_assert_uint_eq(tokenizer_size(tokenizer), 600);
    ck_assert(tokenizer_overhead(tokenizer) == 2 && tokens.leading == 1 && tokens.trailing == 1);
    assert_ok(tokenizer_decode(tokenizer, &text, tokens.ids, tokens.count, false, &err));
    assert_ok(tokenizer_decode(tokenizer, &text, tokens.ids, tokens.count, true, &err));
    ck_assert_str_eq(text.data, "<s>a é<mask></s>a é");
    assert_fails(tokenizer_encode(tokenizer, &tokens, "a", 1, 2, &err), ERROR_INVALID,
                 "at least 3 tokens");
    buffer_release(&text);
    tokens_release(&tokens);
    tokenizer_free(tokenizer);
}
END_TEST

START_TEST(ids_may_have_gaps)
{
    struct tokenizer *tokenizer =
        load("unsplit", "{'model': {'vocab': {'a': 0, 'b': 7}, 'merges': []}}");
    struct buffer text = {0};

    ck_assert_uint_eq(tokenizer_size(tokenizer), 8);
    ck_assert_str_eq(tokenizer_piece(tokenizer, 7), "b");
    ck_assert(!tokenizer_piece(tokenizer, 3) && !tokenizer_piece(tokenizer, 8));
    assert_fails(tokenizer_decode(tokenizer, &text, &(uint32_t){3}, 1, false, &err), ERROR_INVALID,
                 "id 3 is not");
    tokenizer_free(tokenizer);
}
END_TEST

static const struct {
    const char *changes;
    const char *words;
} refusals[] = {
    {"{'normalizer': {'type': 'NFC'}}", "t.json: normalizer: type 'NFC' is not supported"},
    {"{'model': {'type': 'WordPiece'}}", "model: type 'WordPiece'"},
    {"{'model': {'dropout': 0.1}}", "dropout"},
    {"{'model': {'byte_fallback': true}}", "byte_fallback"},
    {"{'model': {'continuing_subword_prefix': '##'}}", "continuing_subword_prefix"},
    {"{'model': {'end_of_word_suffix': '</w>'}}", "end_of_word_suffix"},
    {"{'model': {'unk_token': '[UNK]'}}", "unk_token: '[UNK]' is not in the vocabulary"},
    {"{'model': {'vocab': []}}", "vocab must"},
    {"{'model': {'vocab': {'a': 0, 'b': 0}}}", "token 'b': another token has its id"},
    {"{'model': {'vocab': {'a': 4000000000}}}", "token 'a': its id"},
    {"{'model': {'vocab': {'a': '0'}}}", "token 'a': its id"},
    {"{'model': {'merges': null}}", "merges must"},
    {"{'model': {'merges': ['f f', 'a b c']}}", "merges[1]: it is not two tokens"},
    {"{'model': {'merges': [['~', '~']]}}", "'~~' is not in the vocabulary"},
    {"{'added_tokens': 7}", "added_tokens: it must be a list"},
    {"{'added_tokens': [{'content': 'a'}]}", "single_word"},
    {"{'added_tokens': [" ADDED("<>") ", " ADDED("<>") "]}", "entry 1: '<>' is listed twice"},
    {"{'pre_tokenizer': null}", "no ByteLevel"},
    {"{'pre_tokenizer': {'type': 'Metaspace'}}", "pre_tokenizer: type 'Metaspace'"},
    {"{'pre_tokenizer': {'type': 'Sequence'}}", "a list of pretokenizers"},
    {"{'pre_tokenizer': {'type': 'Sequence', 'pretokenizers': [" BYTE_LEVEL "," BYTE_LEVEL "]}}",
     "a second ByteLevel"},
    {SPLIT("a", "Shuffled"), "behavior 'Shuffled'"},
    {SPLIT("(a", "Removed"), "pattern '(a': missing closing parenthesis"},
    {SPLIT("[a&&b]", "Removed"), "the syntax at '&&b]'"},
    {SPLIT("[[:alpha:]]", "Removed"), "the syntax at '[:alpha:]]'"},
    {SPLIT("a{1,3}+", "Removed"), "the syntax at '{1,3}+'"},
    {SPLIT("(?m).", "Removed"), "the syntax at '(?m).'"},
    {SPLIT("a\\\\Kb", "Removed"), "the syntax at '\\Kb'"},
    {"{'post_processor': {'type': 'Novel'}}", "post_processor: type 'Novel'"},
    {"{'post_processor': " BERT(9999) "}", "id 9999 is not in the vocabulary"},
    {"{'post_processor': {'type': 'Sequence', 'processors': [" BERT(0) "," BERT(0) "]}}", "twice"},
    {TEMPLATE(""), "leaves out the text"},
    {TEMPLATE("{'Sequence': {'id': 'B', 'type_id': 0}}"), "not 'B'"},
    {TEMPLATE("{'Sequence': {'id': 'A', 'type_id': 1}}"), "type_id"},
    {TEMPLATE("{'SpecialToken': {'id': '[CLS]', 'type_id': 0}}"), "no ids for '[CLS]'"},
};

START_TEST(what_is_unsupported_is_refused_by_name)
{
    assert_fails(try_load("syz", refusals[_i].changes), ERROR_INVALID, refusals[_i].words);
}
END_TEST

START_TEST(a_missing_or_damaged_file_is_named)
{
    assert_fails(tokenizer_load(FOLDER "absent.json", &err), ERROR_NOT_FOUND, "absent.json");
    assert_fails(tokenizer_load(test_file("cut.json", "{\n\"mod", 6), &err), ERROR_INVALID,
                 "cut.json: invalid JSON at line 2");
    assert_fails(tokenizer_load(test_file("empty.json", "", 0), &err), ERROR_INVALID,
                 "empty.json: invalid JSON");
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("tokenizer");
    TCase *tcase = test_case(suite, "tokenizer");

    tcase_add_loop_test(tcase, ids_equal_those_of_hugging_face, 0, CASE_COUNT);
    tcase_add_loop_test(tcase, a_limit_gives_the_start_of_the_whole, 0, CASE_COUNT);
    tcase_add_loop_test(tcase, tokens_tile_any_bytes_and_decode_to_them, 0, COUNT_OF(lossless));
    tcase_add_loop_test(tcase, offsets_are_true_around_bytes_dropped_or_added, 0,
                        COUNT_OF(offset_cases));
    tcase_add_loop_test(tcase, text_past_the_limit_is_never_read, 0, COUNT_OF(endless_lines));
    tcase_add_test(tcase, a_megabyte_long_word_is_merged);
    tcase_add_test(tcase, threads_never_get_the_tokens_of_another_word);
    tcase_add_test(tcase, a_match_too_deep_for_machine_code_is_interpreted);
    tcase_add_test(tcase, a_pattern_that_explodes_is_an_error);
    tcase_add_test(tcase, special_tokens_frame_the_text_and_can_be_skipped);
    tcase_add_test(tcase, ids_may_have_gaps);
    tcase_add_loop_test(tcase, what_is_unsupported_is_refused_by_name, 0, COUNT_OF(refusals));
    tcase_add_test(tcase, a_missing_or_damaged_file_is_named);
    return suite;
}
