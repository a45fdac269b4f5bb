#include "pattern.h"

#include "dialect.h"

#include "syzencoder/base/memory.h"

#include <stdlib.h>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

struct pattern {
    pcre2_code *code;
};

static bool fail_with_status(struct error *err, int status)
{
    PCRE2_UCHAR text[256];

    if (status == PCRE2_ERROR_NOMEMORY || status == PCRE2_ERROR_HEAP_FAILED)
        return error_no_memory(err);
    pcre2_get_error_message(status, text, sizeof text);
    return error_set(err, ERROR_INVALID, "%s", (const char *)text);
}

static bool compile(struct pattern *pattern, const char *source, uint32_t options,
                    struct error *err)
{
    int status;
    PCRE2_SIZE offset;

    pattern->code = pcre2_compile((PCRE2_SPTR)source, PCRE2_ZERO_TERMINATED, PCRE2_UTF | options,
                                  &status, &offset, NULL);
    if (!pattern->code)
        return fail_with_status(err, status);
    /* Where machine code cannot be made, pcre2_match() interprets the pattern. */
    pcre2_jit_compile(pattern->code, PCRE2_JIT_COMPLETE | PCRE2_JIT_PARTIAL_HARD);
    return true;
}

static bool compile_regex(struct pattern *pattern, const char *source, struct error *err)
{
    struct buffer translation = {0};
    bool ok = dialect_translate(&translation, source, err) &&
              compile(pattern, translation.data, PCRE2_MULTILINE, err);

    buffer_release(&translation);
    return ok;
}

struct pattern *pattern_new(const char *source, bool literal, struct error *err)
{
    struct pattern *pattern = memory_new(1, sizeof *pattern, err);

    if (!pattern)
        return NULL;
    if (literal ? compile(pattern, source, PCRE2_LITERAL, err)
                : compile_regex(pattern, source, err))
        return pattern;
    error_prefix(err, "pattern '%.100s'", source);
    pattern_free(pattern);
    return NULL;
}

void pattern_free(struct pattern *pattern)
{
    if (pattern)
        pcre2_code_free(pattern->code);
    free(pattern);
}

static int search(const pcre2_code *code, pcre2_match_data *data, struct segment subject,
                  size_t from)
{
    PCRE2_SPTR bytes = (PCRE2_SPTR)subject.bytes;
    /* PCRE2's own UTF check would read the whole rest of the subject for every match. */
    uint32_t options = PCRE2_NO_UTF_CHECK | (subject.open ? PCRE2_PARTIAL_HARD : 0);
    int status = pcre2_match(code, bytes, subject.size, from, options, data, NULL);

    /* The machine code backtracks on a small stack, the interpreter on the heap. */
    if (status == PCRE2_ERROR_JIT_STACKLIMIT)
        status = pcre2_match(code, bytes, subject.size, from, options | PCRE2_NO_JIT, data, NULL);
    return status;
}

enum pattern_result pattern_find(const struct pattern *pattern, struct matcher *matcher,
                                 struct segment subject, size_t from, struct span *match,
                                 struct error *err)
{
    if (!matcher->data)
        matcher->data = pcre2_match_data_create(1, NULL);

    int status =
        matcher->data ? search(pattern->code, matcher->data, subject, from) : PCRE2_ERROR_NOMEMORY;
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

    const PCRE2_SIZE *bounds = pcre2_get_ovector_pointer(matcher->data);
    *match = (struct span){bounds[0], bounds[1]};
    return subject.open && match->end == subject.size ? PATTERN_ABSENT : PATTERN_FOUND;
}

void matcher_release(struct matcher *matcher)
{
    pcre2_match_data_free(matcher->data);
    matcher->data = NULL;
}
