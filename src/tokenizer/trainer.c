/* Text is split by a tokenizer loaded from our own output, so training and use agree on words. */
#include "syzencoder/tokenizer/trainer.h"

#include "fields.h"
#include "merger.h"
#include "stages.h"

#include "syzencoder/base/digest.h"
#include "syzencoder/base/json.h"
#include "syzencoder/base/memory.h"

#include <assert.h>
#include <ctype.h>
#include <nettle/sha2.h>
#include <stdlib.h>
#include <string.h>

enum { FORMAT_VERSION = 2, LONGEST_REPEAT = 32, LONGEST_BARE_HEX = 8 };

static_assert(BPE_SMALLEST_VOCABULARY == LEXICON_FIRST_MERGED + LEXICON_EXTRA_TOKENS,
              "the smallest vocabulary has no merge");

const char *const bpe_split_names[] = {"calls", "digits", "arguments", NULL};

struct bpe_trainer {
    struct bpe_trainer_settings settings;
    char *flags; /* the settings, as a checkpoint records them */
    struct lexicon lexicon;
    struct tokenizer *tokenizer; /* until the start */
    struct buffer shortened;
    struct words words;           /* until the start */
    char inputs[DIGEST_HEX_SIZE]; /* their digest, from then on */
    struct merger *merger;
};

static bool load_tokenizer(struct bpe_trainer *trainer, struct error *err)
{
    struct buffer json = {0};

    tokenizer_free(trainer->tokenizer);
    trainer->tokenizer =
        bpe_trainer_write(trainer, &json, err) ? tokenizer_parse(json.data, json.size, err) : NULL;
    buffer_release(&json);
    return trainer->tokenizer != NULL;
}

struct bpe_trainer *bpe_trainer_new(const struct bpe_trainer_settings *settings, struct error *err)
{
    assert(settings->vocabulary >= BPE_SMALLEST_VOCABULARY &&
           settings->vocabulary <= BPE_LARGEST_VOCABULARY && settings->min_frequency > 0);

    struct bpe_trainer *trainer = memory_new(1, sizeof *trainer, err);
    if (!trainer)
        return NULL;
    trainer->settings = *settings;
    trainer->flags = memory_format(
        err, "--vocabulary %zu --min-frequency %zu --split %s%s%s", settings->vocabulary,
        settings->min_frequency, bpe_split_names[settings->split], settings->form ? " --form " : "",
        settings->form ? settings->form : "");
    if (trainer->flags &&
        lexicon_init(&trainer->lexicon, settings->vocabulary - LEXICON_EXTRA_TOKENS, err) &&
        load_tokenizer(trainer, err))
        return trainer;
    bpe_trainer_free(trainer);
    return NULL;
}

static void words_release(struct words *words)
{
    strings_release(&words->strings);
    free(words->counts);
    *words = (struct words){0};
}

void bpe_trainer_free(struct bpe_trainer *trainer)
{
    if (!trainer)
        return;
    merger_free(trainer->merger);
    words_release(&trainer->words);
    buffer_release(&trainer->shortened);
    tokenizer_free(trainer->tokenizer);
    lexicon_release(&trainer->lexicon);
    free(trainer->flags);
    free(trainer);
}

/* Cuts each run of one character to LONGEST_REPEAT. Returns the new size. */
static size_t cut_repeats(char *out, const char *text, size_t size)
{
    uint32_t previous = UTF8_INVALID;
    size_t kept = 0;

    for (size_t at = 0, run = 0, length; at < size; at += length) {
        uint32_t character;

        length = utf8_decode(text + at, size - at, &character);
        run = character == previous && character != UTF8_INVALID ? run + 1 : 1;
        previous = character;
        if (run <= LONGEST_REPEAT) {
            memcpy(out + kept, text + at, length);
            kept += length;
        }
    }
    return kept;
}

/* Cuts each run of hexadecimal digits that follows no x or X. Returns the new size. */
static size_t cut_bare_hex(char *text, size_t size)
{
    bool follows_x = false;
    size_t kept = 0;

    for (size_t at = 0, run = 0; at < size; at++) {
        run = isxdigit((unsigned char)text[at]) ? run + 1 : 0;
        if (run == 0)
            follows_x = text[at] == 'x' || text[at] == 'X';
        if (follows_x || run <= LONGEST_BARE_HEX)
            text[kept++] = text[at];
    }
    return kept;
}

/* Keeps dumps and padding in the training text from using up the vocabulary. */
static bool shorten_runs(struct buffer *out, const char *text, size_t size, struct error *err)
{
    buffer_truncate(out, 0);

    char *room = buffer_extend(out, size);
    if (room)
        buffer_truncate(out, cut_bare_hex(room, cut_repeats(room, text, size)));
    return buffer_check(out, err);
}

static bool count_word(void *context, struct segment word, struct error *err)
{
    struct words *words = context;
    size_t count = words->strings.index.count;
    uint32_t number;

    /* A single byte has no pair to count. */
    if (word.size == 1)
        return true;

    uint32_t *counts = memory_grow(words->counts, &words->capacity, count + 1, sizeof *counts, err);
    if (!counts)
        return false;
    words->counts = counts;
    counts[count] = 0;
    if (!strings_add(&words->strings, word.bytes, word.size, &number, err))
        return false;
    counts[number] += counts[number] < UINT32_MAX;
    return words->strings.text.size < UINT32_MAX ||
           error_set(err, ERROR_TOO_LARGE,
                     "the distinct words take over 4 GiB: train on a sample of the programs");
}

/* Its name is never encoded as text, and no merge may spell it a second time. */
static bool skip_special_token(void *context, uint32_t id, struct span offsets, struct error *err)
{
    (void)context, (void)id, (void)offsets, (void)err;
    return true;
}

bool bpe_trainer_add(struct bpe_trainer *trainer, const char *text, size_t size, struct error *err)
{
    struct buffer *shortened = &trainer->shortened;
    struct splitter splitter = {trainer->tokenizer->added,
                                trainer->tokenizer->pretokenizer,
                                count_word,
                                skip_special_token,
                                &trainer->words,
                                .err = err};
    bool ok = size == 0 || (shorten_runs(shortened, text, size, err) &&
                            splitter_run(&splitter, (struct segment){.bytes = shortened->data,
                                                                     .size = shortened->size}));

    splitter_release(&splitter);
    return ok;
}

/*
 * Of two digests: that of the words end to end, and that of their starts, sizes and counts.
 * Checkpoints store it, so it must not change.
 */
static void digest_inputs(struct bpe_trainer *trainer)
{
    const struct words *words = &trainer->words;
    struct sha256_ctx text, table;
    struct digest parts[2];

    sha256_init(&text);
    sha256_init(&table);
    for (size_t i = 0, start = 0, size; i < words->strings.index.count; i++, start += size) {
        const char *word = strings_get(&words->strings, i, &size);
        const uint32_t row[] = {start, size, words->counts[i]};

        sha256_update(&text, size, (const uint8_t *)word);
        sha256_update(&table, sizeof row, (const uint8_t *)row);
    }
    sha256_digest(&text, DIGEST_SIZE, parts[0].bytes);
    sha256_digest(&table, DIGEST_SIZE, parts[1].bytes);

    struct digest whole =
        words->strings.index.count > 0 ? digest_of(parts, sizeof parts) : parts[0];
    digest_to_hex(trainer->inputs, &whole);
}

bool bpe_trainer_start(struct bpe_trainer *trainer, struct error *err)
{
    digest_inputs(trainer);
    if (load_tokenizer(trainer, err))
        trainer->merger = merger_new(&trainer->lexicon, &trainer->words, &trainer->tokenizer->bpe,
                                     trainer->settings.min_frequency, err);
    words_release(&trainer->words);
    tokenizer_free(trainer->tokenizer);
    trainer->tokenizer = NULL;
    return trainer->merger != NULL;
}

bool bpe_trainer_is_finished(const struct bpe_trainer *trainer)
{
    return lexicon_is_full(&trainer->lexicon) || !merger_has_pair(trainer->merger);
}

bool bpe_trainer_merge(struct bpe_trainer *trainer, struct error *err)
{
    return merger_step(trainer->merger, err);
}

size_t bpe_trainer_size(const struct bpe_trainer *trainer)
{
    return lexicon_count(&trainer->lexicon) + LEXICON_EXTRA_TOKENS;
}

bool bpe_trainer_write(const struct bpe_trainer *trainer, struct buffer *out, struct error *err)
{
    return lexicon_write(out, &trainer->lexicon, &trainer->settings, err);
}

static void digest_merges(char hex[DIGEST_HEX_SIZE], const struct lexicon *lexicon)
{
    size_t count = lexicon_count(lexicon) - LEXICON_FIRST_MERGED;
    struct digest digest =
        digest_of(lexicon->parts + LEXICON_FIRST_MERGED, count * sizeof *lexicon->parts);

    digest_to_hex(hex, &digest);
}

/* A checkpoint is JSON: the merges so far, and the flags and inputs that they were learnt from. */
bool bpe_trainer_save(const struct bpe_trainer *trainer, struct buffer *out, struct error *err)
{
    const struct lexicon *lexicon = &trainer->lexicon;
    json_t *merges = json_array();
    char checksum[DIGEST_HEX_SIZE];

    digest_merges(checksum, lexicon);
    for (size_t id = LEXICON_FIRST_MERGED; id < lexicon_count(lexicon); id++) {
        struct pair pair = lexicon->parts[id];

        json_append(&merges, json_pack("[i, i]", (int)pair.left, (int)pair.right));
    }
    json_write(out, json_pack("{s:i, s:s, s:s, s:s, s:o}", "version", FORMAT_VERSION, "flags",
                              trainer->flags, "inputs", trainer->inputs, "checksum", checksum,
                              "merges", merges));
    buffer_puts(out, "\n");
    return buffer_check(out, err);
}

static bool check_origin(const struct bpe_trainer *trainer, json_t *checkpoint, struct error *err)
{
    json_int_t version;
    const char *flags, *inputs;

    if (!fields_unpack(checkpoint, err, "{s:I}", "version", &version))
        return false;
    if (version < 1 || version > FORMAT_VERSION)
        return error_set(err, ERROR_INVALID,
                         "its format is version %lld, and this release reads up to %d",
                         (long long)version, FORMAT_VERSION);
    if (!fields_unpack(checkpoint, err, "{s:s, s:s}", "flags", &flags, "inputs", &inputs))
        return false;
    if (strcmp(flags, trainer->flags) != 0)
        return error_set(err, ERROR_INVALID, "it is from a run with other flags (%.100s)", flags);
    if (strcmp(inputs, trainer->inputs) == 0)
        return true;
    error_set(err, ERROR_INVALID, "it is from a run with other inputs");
    return error_blame(err, "inputs");
}

static bool read_merges(struct lexicon *lexicon, json_t *merges, struct error *err)
{
    if (!json_is_array(merges))
        return error_set(err, ERROR_INVALID, "it has no list of merges");
    for (size_t i = 0; i < json_array_size(merges); i++) {
        int left, right;

        if (!fields_unpack(json_array_get(merges, i), err, "[i, i!]", &left, &right) ||
            !lexicon_merge(lexicon, (struct pair){left, right}, err))
            return error_prefix(err, "merge %zu", i);
    }
    return true;
}

/* Version 1 has no checksum. */
static bool verify_merges(const struct lexicon *lexicon, const json_t *checkpoint,
                          struct error *err)
{
    const char *recorded = json_string_value(json_object_get(checkpoint, "checksum"));
    bool is_first_version = json_integer_value(json_object_get(checkpoint, "version")) == 1;
    char actual[DIGEST_HEX_SIZE];

    digest_merges(actual, lexicon);
    return (recorded ? strcmp(recorded, actual) == 0 : is_first_version) ||
           error_set(err, ERROR_INVALID, "it is damaged: its merges do not match its checksum");
}

bool bpe_trainer_restore(struct bpe_trainer *trainer, const char *checkpoint, size_t size,
                         struct error *err)
{
    struct lexicon restored = {0};
    json_t *root = json_parse(checkpoint, size, &(struct json_limits){8, SIZE_MAX}, 0, err);

    digest_inputs(trainer);

    bool ok = root && check_origin(trainer, root, err) &&
              lexicon_init(&restored, trainer->lexicon.capacity, err) &&
              read_merges(&restored, json_object_get(root, "merges"), err) &&
              verify_merges(&restored, root, err);
    json_decref(root);
    lexicon_release(ok ? &trainer->lexicon : &restored);
    if (ok)
        trainer->lexicon = restored;
    return ok;
}
