/* Text passes through a tokenizer loaded from our own output, so training cuts it as use will. */
#include "syzencoder/tokenizer/trainer.h"

#include "merge_log.h"
#include "merger.h"
#include "recipe.h"
#include "shorten.h"
#include "stages.h"

#include "syzencoder/base/memory.h"

#include <assert.h>
#include <stdlib.h>

static_assert(TRAINER_SMALLEST_VOCABULARY == LEXICON_FIRST_MERGED + RECIPE_EXTRA_TOKENS,
              "the smallest vocabulary has no merge");

const char *const trainer_split_names[] = {"calls", "digits", NULL};

struct trainer {
    struct trainer_settings settings;
    struct lexicon lexicon;
    struct tokenizer *tokenizer; /* with the merges that were there at the start */
    struct buffer shortened;
    struct words words;           /* until the start */
    char inputs[DIGEST_HEX_SIZE]; /* their digest, from then on */
    struct merger merger;
};

static bool load_tokenizer(struct trainer *trainer, struct error *err)
{
    struct buffer json = {0};

    tokenizer_free(trainer->tokenizer);
    trainer->tokenizer =
        trainer_write(trainer, &json, err) ? tokenizer_parse(json.data, json.size, err) : NULL;
    buffer_release(&json);
    return trainer->tokenizer != NULL;
}

struct trainer *trainer_new(const struct trainer_settings *settings, struct error *err)
{
    assert(settings->vocabulary >= TRAINER_SMALLEST_VOCABULARY &&
           settings->vocabulary <= TRAINER_LARGEST_VOCABULARY && settings->min_frequency > 0);

    struct trainer *trainer = memory_new(1, sizeof *trainer, err);
    if (!trainer)
        return NULL;
    trainer->settings = *settings;
    trainer->merger.lexicon = &trainer->lexicon;
    trainer->merger.pairs.min_frequency = settings->min_frequency;
    if (lexicon_init(&trainer->lexicon, settings->vocabulary - RECIPE_EXTRA_TOKENS, err) &&
        load_tokenizer(trainer, err))
        return trainer;
    trainer_free(trainer);
    return NULL;
}

void trainer_free(struct trainer *trainer)
{
    if (!trainer)
        return;
    merger_release(&trainer->merger);
    words_release(&trainer->words);
    buffer_release(&trainer->shortened);
    tokenizer_free(trainer->tokenizer);
    lexicon_release(&trainer->lexicon);
    free(trainer);
}

struct counter {
    struct words *words;
    struct word_splitter splitter;
};

/* A single byte has no pair to count. */
static bool count_word(void *context, struct segment word)
{
    struct counter *counter = context;

    return word.size == 1 ||
           words_add(counter->words, word.bytes, word.size, counter->splitter.err);
}

static bool split_text(void *context, struct segment text)
{
    struct counter *counter = context;

    return word_splitter_run(&counter->splitter, text);
}

/* Its name is never encoded as text, and no merge may spell it a second time. */
static bool skip_special_token(void *context, uint32_t id, struct span offsets)
{
    (void)context;
    (void)id;
    (void)offsets;
    return true;
}

bool trainer_add(struct trainer *trainer, const char *text, size_t size, struct error *err)
{
    struct buffer *shortened = &trainer->shortened;
    struct counter counter = {
        .words = &trainer->words,
        .splitter = {trainer->tokenizer->pretokenizer, count_word, &counter, .err = err},
    };
    struct added_search search = {trainer->tokenizer->added, split_text, skip_special_token,
                                  &counter, .err = err};
    bool ok = size == 0 || (shorten_runs(shortened, text, size, err) &&
                            added_search_run(&search, (struct segment){.bytes = shortened->data,
                                                                       .size = shortened->size}));

    added_search_release(&search);
    word_splitter_release(&counter.splitter);
    return ok;
}

static void digest_inputs(struct trainer *trainer)
{
    struct digest digest = words_digest(&trainer->words);

    digest_to_hex(trainer->inputs, &digest);
}

bool trainer_start(struct trainer *trainer, struct error *err)
{
    digest_inputs(trainer);

    bool ok = load_tokenizer(trainer, err) &&
              merger_start(&trainer->merger, &trainer->words, &trainer->tokenizer->bpe, err);
    words_release(&trainer->words);
    return ok;
}

bool trainer_is_finished(const struct trainer *trainer)
{
    return lexicon_is_full(&trainer->lexicon) || pairs_are_spent(&trainer->merger.pairs);
}

bool trainer_merge(struct trainer *trainer, struct error *err)
{
    return merger_step(&trainer->merger, err);
}

size_t trainer_size(const struct trainer *trainer)
{
    return lexicon_count(&trainer->lexicon) + RECIPE_EXTRA_TOKENS;
}

bool trainer_write(const struct trainer *trainer, struct buffer *out, struct error *err)
{
    return recipe_write(out, &trainer->lexicon, trainer->settings.split, err);
}

static struct merge_log_origin origin_of(const struct trainer *trainer)
{
    return (struct merge_log_origin){trainer->settings, trainer->inputs};
}

bool trainer_save(const struct trainer *trainer, struct buffer *out, struct error *err)
{
    return merge_log_write(out, origin_of(trainer), &trainer->lexicon, err);
}

bool trainer_restore(struct trainer *trainer, const char *checkpoint, size_t size,
                     struct error *err)
{
    struct lexicon restored = {0};

    digest_inputs(trainer);
    if (!lexicon_init(&restored, trainer->lexicon.capacity, err) ||
        !merge_log_read(&restored, origin_of(trainer), checkpoint, size, err)) {
        lexicon_release(&restored);
        return false;
    }
    lexicon_release(&trainer->lexicon);
    trainer->lexicon = restored;
    return true;
}
