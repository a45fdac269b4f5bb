/*
 * The patterns in tokenizer.json are written for Oniguruma, and we run them on PCRE2. Syntax that
 * the two read differently is translated, or else refused.
 */
#include "pattern.h"

#include "syzencoder/base/buffer.h"
#include "syzencoder/base/macros.h"

#include <ctype.h>
#include <string.h>

#define HEX_DIGITS "0123456789abcdefABCDEF"

/* Unicode's White_Space, to go between brackets. PCRE2 knows that name only from 10.40. */
#define BLANKS "\\t-\\r\\x85\\p{Z}"

/* The members of Unicode's class of word characters, to go between brackets. */
#define WORD_CHARACTERS "\\p{Alphabetic}\\p{M}\\p{Nd}\\p{Pc}"

/* Outside brackets, Oniguruma also takes Latin-1's superscripts and fractions for letters. */
#define WORD_MEMBERS WORD_CHARACTERS "\\xb2\\xb3\\xb9\\xbc-\\xbe"
#define WORD         "[" WORD_MEMBERS "]"
#define BOUNDARY     "(?<=" WORD ")(?!" WORD ")|(?<!" WORD ")(?=" WORD ")"

/* The first rule whose `source` starts the rest of the pattern applies. NULL refuses. */
static const struct rule {
    const char *source;
    const char *outside; /* of brackets */
    const char *inside;
} rules[] = {
    /* PCRE2's own \s has U+180E, and its \w changes from version to version. */
    {"\\s", "[" BLANKS "]", BLANKS},
    {"\\S", "[^" BLANKS "]", "\\P{White_Space}"},
    {"\\w", WORD, WORD_CHARACTERS},
    {"\\W", "[^" WORD_MEMBERS "]", NULL},
    {"\\b", "(?:" BOUNDARY ")", "\\x08"},
    {"\\B", "(?!" BOUNDARY ")", NULL},
    {"\\d", "\\p{Nd}", "\\p{Nd}"},
    {"\\D", "\\P{Nd}", "\\P{Nd}"},
    {"\\h", "[0-9A-Fa-f]", "0-9A-Fa-f"},
    {"\\v", "\\x0b", "\\x0b"},
    {"[]", NULL, NULL},
    {"[^]", NULL, NULL},
    {"[", "[", NULL},
    {"&&", "&&", NULL},
    {"{,", NULL, "{,"},
    {"(?:", "(?:", "(?:"},
    {"(?i:", "(?i:", "(?i:"},
    {"(?=", "(?=", "(?="},
    {"(?!", "(?!", "(?!"},
    {"(?<", "(?<", "(?<"},
    {"(?>", "(?>", "(?>"},
    {"(?", NULL, "(?"},
    {"(*", NULL, "(*"},
};

/* Each translate_ function returns how many bytes of `source` it took, or 0 to refuse them. */

/* To Oniguruma \p{Han} is the script alone; PCRE2 would add what the script shares with others. */
static size_t translate_property(struct buffer *out, const char *source)
{
    const char *end = strchr(source, '}');

    if (source[2] != '{' || !end)
        return 0;

    const char *name = source + 3 + (source[3] == '^');
    bool is_category = end - name <= 2;
    buffer_append(out, source, name - source);
    buffer_puts(out, is_category ? "" : "sc:");
    buffer_append(out, name, end + 1 - name);
    return end + 1 - source;
}

/* The size of an escape that means the same to both, or 0. */
static size_t common_escape_size(const char *source)
{
    unsigned char letter = source[1];

    if (letter == 'x' && source[2] == '{') {
        size_t end = 3 + strspn(source + 3, HEX_DIGITS);

        return source[end] == '}' ? end + 1 : 0;
    }
    /* From \x80 up, Oniguruma means a byte and PCRE2 a character. */
    if (letter == 'x')
        return source[2] >= '0' && source[2] < '8' ? 3 : 0;
    return letter != '\0' && (!isalnum(letter) || strchr("aefnrtAzZ", letter)) ? 2 : 0;
}

static size_t translate_escape(struct buffer *out, const char *source)
{
    if (source[1] == 'p' || source[1] == 'P')
        return translate_property(out, source);
    if (source[1] == 'u' && strspn(source + 2, HEX_DIGITS) >= 4) {
        buffer_printf(out, "\\x{%.4s}", source + 2);
        return 6;
    }

    size_t size = common_escape_size(source);
    buffer_append(out, source, size);
    return size;
}

/* To Oniguruma, {1,3}+ repeats the repeat and {3}? is optional. */
static bool is_ambiguous_repeat(const char *source)
{
    const char *end = source + 1 + strspn(source + 1, "0123456789,");
    bool is_range = memchr(source, ',', end - source) != NULL;

    return end[0] == '}' && (end[1] == '+' || (end[1] == '?' && !is_range));
}

static size_t translate_next(struct buffer *out, const char *source, bool in_brackets)
{
    for (const struct rule *rule = rules; rule < rules + COUNT_OF(rules); rule++) {
        const char *translation = in_brackets ? rule->inside : rule->outside;

        if (strncmp(source, rule->source, strlen(rule->source)) != 0)
            continue;
        if (!translation)
            return 0;
        buffer_puts(out, translation);
        return strlen(rule->source);
    }
    if (*source == '\\')
        return translate_escape(out, source);
    if (*source == '{' && !in_brackets && is_ambiguous_repeat(source))
        return 0;
    buffer_append(out, source, 1);
    return 1;
}

/* Appends what means to PCRE2, in multi-line UTF mode, what `source` means to Oniguruma. */
static bool translate_pattern(struct buffer *out, const char *source, struct error *err)
{
    bool in_brackets = false;

    buffer_puts(out, "(*LF)");
    while (*source) {
        size_t taken = translate_next(out, source, in_brackets);

        if (taken == 0)
            return error_set(err, ERROR_INVALID, "the syntax at '%.12s' is not supported", source);
        if (*source == '[' || *source == ']')
            in_brackets = *source == '[';
        source += taken;
    }
    return buffer_check(out, err);
}

static bool fail_with_status(struct error *err, int status)
{
    PCRE2_UCHAR text[256];

    if (status == PCRE2_ERROR_NOMEMORY || status == PCRE2_ERROR_HEAP_FAILED)
        return error_no_memory(err);
    pcre2_get_error_message(status, text, sizeof text);
    return error_set(err, ERROR_INVALID, "%s", (const char *)text);
}

static pcre2_code *compile(const char *source, uint32_t options, struct error *err)
{
    int status;
    PCRE2_SIZE offset;
    pcre2_code *code = pcre2_compile((PCRE2_SPTR)source, PCRE2_ZERO_TERMINATED, PCRE2_UTF | options,
                                     &status, &offset, NULL);

    if (code) /* If the JIT is unavailable, pcre2_match() interprets the pattern. */
        pcre2_jit_compile(code, PCRE2_JIT_COMPLETE | PCRE2_JIT_PARTIAL_HARD);
    else
        fail_with_status(err, status);
    return code;
}

pcre2_code *pattern_new(const char *source, bool literal, struct error *err)
{
    struct buffer translation = {0};
    pcre2_code *code = NULL;

    if (literal)
        code = compile(source, PCRE2_LITERAL, err);
    else if (translate_pattern(&translation, source, err))
        code = compile(translation.data, PCRE2_MULTILINE, err);
    buffer_release(&translation);
    if (!code)
        error_prefix(err, "pattern '%.100s'", source);
    return code;
}

static int pattern_search(const pcre2_code *code, pcre2_match_data *data, struct segment subject,
                          size_t from)
{
    PCRE2_SPTR bytes = (PCRE2_SPTR)subject.bytes;
    /* PCRE2's own UTF check would read the whole rest of the subject for every match. */
    uint32_t options = PCRE2_NO_UTF_CHECK | (subject.open ? PCRE2_PARTIAL_HARD : 0);
    int status = pcre2_match(code, bytes, subject.size, from, options, data, NULL);

    /* JIT code backtracks on a small stack, and the interpreter on the heap. */
    if (status == PCRE2_ERROR_JIT_STACKLIMIT)
        status = pcre2_match(code, bytes, subject.size, from, options | PCRE2_NO_JIT, data, NULL);
    return status;
}

enum pattern_result pattern_find(const pcre2_code *pattern, pcre2_match_data **data,
                                 struct segment subject, size_t from, struct span *match,
                                 struct error *err)
{
    if (!*data)
        *data = pcre2_match_data_create(1, NULL);

    int status = *data ? pattern_search(pattern, *data, subject, from) : PCRE2_ERROR_NOMEMORY;
    if (status == PCRE2_ERROR_NOMATCH) {
        *match = (struct span){subject.size, subject.size};
        return PATTERN_ABSENT;
    }
    if (status < 0 && status != PCRE2_ERROR_PARTIAL) {
        fail_with_status(err, status);
        error_prefix(err, "the tokenizer's pattern fails at byte %zu",
                     segment_position(subject, from));
        return PATTERN_FAILED;
    }

    const PCRE2_SIZE *bounds = pcre2_get_ovector_pointer(*data);
    *match = (struct span){bounds[0], bounds[1]};
    return subject.open && match->end == subject.size ? PATTERN_ABSENT : PATTERN_FOUND;
}
