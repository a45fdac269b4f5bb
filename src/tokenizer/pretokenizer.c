/* A pre-tokenizer is a chain of steps. Each hands on a segment as soon as it has found it. */
#include "fields.h"
#include "splitter.h"

#include "syzencoder/base/macros.h"
#include "syzencoder/base/memory.h"
#include "syzencoder/base/utf8.h"

#include <stdlib.h>
#include <string.h>

#define MAX_STEPS 32

#define GPT2_PATTERN                                                                               \
    "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+"

/* A pattern divides a segment into runs: its matches, and the gaps between them. */
enum run_kind { RUN_CONTENT, RUN_DELIMITER };

enum behavior { REMOVED, ISOLATED, MERGED_WITH_PREVIOUS, MERGED_WITH_NEXT, CONTIGUOUS };

static const char *const behavior_names[] = {
    [REMOVED] = "Removed",
    [ISOLATED] = "Isolated",
    [MERGED_WITH_PREVIOUS] = "MergedWithPrevious",
    [MERGED_WITH_NEXT] = "MergedWithNext",
    [CONTIGUOUS] = "Contiguous",
};

struct step;
typedef bool step_function(struct splitter *splitter, const struct step *step,
                           struct segment segment);

struct step {
    step_function *apply;
    pcre2_code *pattern; /* this and the rest are for split() */
    enum behavior behavior;
    bool invert; /* the gaps are the delimiters */
};

struct pretokenizer {
    struct step steps[MAX_STEPS];
    size_t step_count;
    enum { BYTES_NOT_YET, BYTES_PLAIN, BYTES_SPELLED } bytes; /* how far ByteLevel has come */
};

static bool pass_on(struct splitter *splitter, const struct step *step, struct segment segment)
{
    return segment.size == 0 || step[1].apply(splitter, &step[1], segment);
}

static bool deliver(struct splitter *splitter, const struct step *step, struct segment word)
{
    (void)step;
    return word.open || splitter->take_word(splitter->context, word, splitter->err);
}

/* Patterns run only on UTF-8, so other bytes skip the rest of the chain. */
static bool isolate_invalid(struct splitter *splitter, const struct step *step, struct segment text)
{
    for (size_t at = 0;;) {
        struct span valid = {at, at + utf8_valid_prefix(text.bytes + at, text.size - at)};
        uint32_t invalid;

        if (valid.end == text.size)
            return pass_on(splitter, step, segment_slice(text, valid, text.open));
        at = valid.end + utf8_decode(text.bytes + valid.end, text.size - valid.end, &invalid);
        if (!pass_on(splitter, step, segment_slice(text, valid, false)) ||
            !deliver(splitter, step, segment_slice(text, (struct span){valid.end, at}, false)))
            return false;
    }
}

static bool prefix_space(struct splitter *splitter, const struct step *step, struct segment segment)
{
    struct buffer *copy = &splitter->prefixed;

    if (segment.bytes[0] == ' ')
        return pass_on(splitter, step, segment);
    buffer_truncate(copy, 0);
    buffer_puts(copy, " ");
    buffer_append(copy, segment.bytes, segment.size);
    segment.bytes = copy->data;
    segment.size = copy->size;
    segment.prefixed = true;
    return buffer_check(copy, splitter->err) && pass_on(splitter, step, segment);
}

/* Steps after ByteLevel see the spelling, where the byte 0xb2 is a digit and a space a letter. */
static bool spell(struct splitter *splitter, const struct step *step, struct segment segment)
{
    struct buffer *spelled = &splitter->spelled;

    buffer_truncate(spelled, 0);
    alphabet_spell(spelled, segment.bytes, segment.size);
    splitter->unspelled = segment;
    splitter->spelled_read = 0;

    struct segment spelling = {.bytes = spelled->data, .size = spelled->size, .open = segment.open};
    return buffer_check(spelled, splitter->err) && pass_on(splitter, step, spelling);
}

/* Reads the spelling up to `end`, and returns the bytes that this much of it stands for. */
static struct segment read_spelling(struct splitter *splitter, size_t end, bool open)
{
    struct segment rest = splitter->unspelled;
    size_t letters = 0;

    for (; splitter->spelled_read < end; splitter->spelled_read++)
        letters += !utf8_is_continuation(splitter->spelled.data[splitter->spelled_read]);
    splitter->unspelled = segment_slice(rest, (struct span){letters, rest.size}, false);
    return segment_slice(rest, (struct span){0, letters}, open);
}

static bool unspell(struct splitter *splitter, const struct step *step, struct segment part)
{
    read_spelling(splitter, part.offset, false);
    return pass_on(splitter, step, read_spelling(splitter, part.offset + part.size, part.open));
}

/* The runs of one split() so far. The last part is held back, since the next run may join it. */
struct parts {
    struct splitter *splitter;
    const struct step *step;
    struct segment whole;
    struct span held;
    enum run_kind last;
};

static bool runs_join(enum behavior behavior, enum run_kind first, enum run_kind second)
{
    if (first == second)
        return behavior == CONTIGUOUS;
    return behavior == (second == RUN_DELIMITER ? MERGED_WITH_PREVIOUS : MERGED_WITH_NEXT);
}

static bool release_held(const struct parts *parts, bool open)
{
    if (parts->step->behavior == REMOVED && parts->last == RUN_DELIMITER)
        return true;
    return pass_on(parts->splitter, parts->step, segment_slice(parts->whole, parts->held, open));
}

static bool add_run(struct parts *parts, size_t end, bool is_match)
{
    enum run_kind kind = is_match != parts->step->invert ? RUN_DELIMITER : RUN_CONTENT;

    if (!runs_join(parts->step->behavior, parts->last, kind)) {
        if (!release_held(parts, false))
            return false;
        parts->held.start = parts->held.end;
    }
    parts->held.end = end;
    parts->last = kind;
    return true;
}

static bool add_gap(struct parts *parts, size_t end)
{
    return end == parts->held.end || add_run(parts, end, false);
}

static bool split(struct splitter *splitter, const struct step *step, struct segment whole)
{
    struct parts parts = {splitter, step, whole, .last = RUN_CONTENT};
    struct span match;
    bool matched = false;

    for (size_t from = 0; from < whole.size;) {
        enum pattern_result result =
            pattern_find(step->pattern, &splitter->match_data, whole, from, &match, splitter->err);
        uint32_t skipped;

        if (result == PATTERN_FAILED)
            return false;
        if (result == PATTERN_ABSENT)
            return add_gap(&parts, match.start) && release_held(&parts, whole.open);
        if (matched && match.end == parts.held.end) {
            /* An empty match does not count where the last match ended. */
            from += utf8_decode(whole.bytes + from, whole.size - from, &skipped);
            continue;
        }
        if (!add_gap(&parts, match.start) || !add_run(&parts, match.end, true))
            return false;
        matched = true;
        from = match.end;
    }
    return add_gap(&parts, whole.size) && release_held(&parts, whole.open);
}

bool splitter_cut_words(struct splitter *splitter, struct segment text)
{
    const struct step *first = splitter->pretokenizer->steps;

    return first->apply(splitter, first, text);
}

void splitter_release(struct splitter *splitter)
{
    pcre2_match_data_free(splitter->match_data);
    buffer_release(&splitter->prefixed);
    buffer_release(&splitter->spelled);
}

static bool add_step(struct pretokenizer *pretokenizer, struct step step, struct error *err)
{
    if (pretokenizer->step_count == MAX_STEPS) {
        pcre2_code_free(step.pattern);
        return error_set(err, ERROR_INVALID, "the Sequence is too long");
    }
    pretokenizer->steps[pretokenizer->step_count++] = step;
    return true;
}

static bool add_split(struct pretokenizer *pretokenizer, pcre2_code *pattern,
                      enum behavior behavior, bool invert, struct error *err)
{
    return pattern && add_step(pretokenizer, (struct step){split, pattern, behavior, invert}, err);
}

static bool parse_digits(struct pretokenizer *pretokenizer, json_t *json, struct error *err)
{
    int individual;

    return fields_unpack(json, err, "{s:b}", "individual_digits", &individual) &&
           add_split(pretokenizer, pattern_new(individual ? "\\p{N}" : "\\p{N}+", false, err),
                     ISOLATED, false, err);
}

static bool parse_split(struct pretokenizer *pretokenizer, json_t *json, struct error *err)
{
    const char *string = NULL, *regex = NULL, *behavior;
    int invert = false;

    if (!fields_unpack(json, err, "{s:{s?s, s?s}, s:s, s?b}", "pattern", "String", &string, "Regex",
                       &regex, "behavior", &behavior, "invert", &invert))
        return false;
    if (!string == !regex)
        return error_set(err, ERROR_INVALID, "a pattern is either a String or a Regex");
    for (size_t i = 0; i < COUNT_OF(behavior_names); i++) {
        if (strcmp(behavior, behavior_names[i]) == 0)
            return add_split(pretokenizer, pattern_new(string ? string : regex, !regex, err), i,
                             invert, err);
    }
    return error_set(err, ERROR_INVALID, "behavior '%.64s' is not supported", behavior);
}

static bool parse_byte_level(struct pretokenizer *pretokenizer, json_t *json, struct error *err)
{
    int prefix, use_regex = true;

    if (pretokenizer->bytes != BYTES_NOT_YET)
        return error_set(err, ERROR_INVALID, "a second ByteLevel is not supported");
    pretokenizer->bytes = BYTES_PLAIN;
    return fields_unpack(json, err, "{s:b, s?b}", "add_prefix_space", &prefix, "use_regex",
                         &use_regex) &&
           (!prefix || add_step(pretokenizer, (struct step){.apply = prefix_space}, err)) &&
           (!use_regex ||
            add_split(pretokenizer, pattern_new(GPT2_PATTERN, false, err), ISOLATED, false, err));
}

static bool parse_member(void *context, json_t *json, struct error *err)
{
    struct pretokenizer *pretokenizer = context;

    if (fields_has_type(json, "ByteLevel"))
        return parse_byte_level(pretokenizer, json, err);
    if (pretokenizer->bytes == BYTES_PLAIN) {
        pretokenizer->bytes = BYTES_SPELLED;
        if (!add_step(pretokenizer, (struct step){.apply = spell}, err))
            return false;
    }
    if (fields_has_type(json, "Digits"))
        return parse_digits(pretokenizer, json, err);
    if (fields_has_type(json, "Split"))
        return parse_split(pretokenizer, json, err);
    return fields_refuse_type(json, err);
}

static bool end_chain(struct pretokenizer *pretokenizer, struct error *err)
{
    if (pretokenizer->bytes == BYTES_NOT_YET)
        return error_set(err, ERROR_INVALID, "there is no ByteLevel: only byte-level BPE works");
    return (pretokenizer->bytes == BYTES_PLAIN ||
            add_step(pretokenizer, (struct step){.apply = unspell}, err)) &&
           add_step(pretokenizer, (struct step){.apply = deliver}, err);
}

struct pretokenizer *pretokenizer_new(json_t *json, struct error *err)
{
    struct pretokenizer *pretokenizer = memory_new(1, sizeof *pretokenizer, err);

    if (pretokenizer && add_step(pretokenizer, (struct step){.apply = isolate_invalid}, err) &&
        fields_flatten(json, "pretokenizers", parse_member, pretokenizer, err) &&
        end_chain(pretokenizer, err))
        return pretokenizer;
    pretokenizer_free(pretokenizer);
    return NULL;
}

void pretokenizer_free(struct pretokenizer *pretokenizer)
{
    for (size_t i = 0; pretokenizer && i < pretokenizer->step_count; i++)
        pcre2_code_free(pretokenizer->steps[i].pattern);
    free(pretokenizer);
}

bool pretokenizer_adds_prefix_space(const struct pretokenizer *pretokenizer)
{
    for (size_t i = 0; i < pretokenizer->step_count; i++) {
        if (pretokenizer->steps[i].apply == prefix_space)
            return true;
    }
    return false;
}
