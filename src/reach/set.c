#include "fitting.h"

#include "syzencoder/base/random.h"
#include "syzencoder/syz/features.h"

#include <stdlib.h>
#include <string.h>

static bool id_list_reserve(struct id_list *list, size_t more, struct error *err)
{
    uint32_t *ids = memory_grow(list->ids, &list->capacity, list->count + more, sizeof *ids, err);

    if (ids)
        list->ids = ids;
    return ids != NULL;
}

struct reach_set *reach_set_new(size_t width, struct error *err)
{
    struct reach_set *set = memory_new(1, sizeof *set, err);

    if (set)
        set->width = width;
    return set;
}

void reach_set_free(struct reach_set *set)
{
    if (!set)
        return;
    hash_index_release(&set->features);
    hash_index_release(&set->sequence_index);
    hash_index_release(&set->call_index);
    free(set->sequences);
    free(set->vectors);
    free(set->tokens.ids);
    free(set->calls);
    free(set->call_features.ids);
    free(set->examples);
    free(set->example_calls.ids);
    free(set->call_labels.ids);
    free(set);
}

static bool reserve_sequence(struct reach_set *set, size_t tokens, struct error *err)
{
    size_t needed = set->sequence_index.count + 1;
    struct reach_sequence *sequences =
        memory_grow(set->sequences, &set->sequence_capacity, needed, sizeof *sequences, err);

    if (!sequences)
        return false;
    set->sequences = sequences;

    float *vectors =
        memory_grow(set->vectors, &set->vector_capacity, needed, set->width * sizeof(float), err);
    if (!vectors)
        return false;
    set->vectors = vectors;
    return hash_index_reserve(&set->sequence_index, 1, err) &&
           id_list_reserve(&set->tokens, tokens, err);
}

static bool add_sequence(struct reach_set *set, const struct input_window *window, uint32_t *number,
                         struct error *err)
{
    uint64_t hash = window->count;

    if (!reserve_sequence(set, window->count, err))
        return false;
    for (size_t i = 0; i < window->count; i++)
        hash = random_branch(hash, window->ids[i]);
    if (hash_index_add(&set->sequence_index, hash, number)) {
        set->sequences[*number] = (struct reach_sequence){set->tokens.count, {0, window->count}};
        memcpy(set->tokens.ids + set->tokens.count, window->ids, window->count * sizeof(uint32_t));
        set->tokens.count += window->count;
    }
    return true;
}

static bool add_call(struct reach_set *set, const uint64_t *features, size_t count,
                     uint32_t sequence, uint32_t *number, struct error *err)
{
    struct id_list *ids = &set->call_features;
    struct reach_call *calls =
        memory_grow(set->calls, &set->call_capacity, set->call_index.count + 1, sizeof *calls, err);
    uint64_t hash = random_branch(sequence, count);

    if (!calls)
        return false;
    set->calls = calls;
    if (!hash_index_reserve(&set->call_index, 1, err) ||
        !hash_index_reserve(&set->features, count, err) || !id_list_reserve(ids, count, err))
        return false;
    for (size_t i = 0; i < count; i++)
        hash += features[i];
    if (hash_index_add(&set->call_index, hash, number)) {
        calls[*number] = (struct reach_call){{ids->count, ids->count + count}, sequence};
        for (size_t i = 0; i < count; i++)
            hash_index_add(&set->features, features[i], &ids->ids[ids->count++]);
    }
    return true;
}

static bool reserve_example(struct reach_set *set, size_t calls, struct error *err)
{
    struct reach_example *examples =
        memory_grow(set->examples, &set->capacity, set->count + 1, sizeof *examples, err);

    if (!examples)
        return false;
    set->examples = examples;
    return id_list_reserve(&set->example_calls, calls, err) &&
           id_list_reserve(&set->call_labels, calls, err);
}

void reach_set_weigh(struct reach_set *set, size_t example, double weight)
{
    set->examples[example].weight = (float)weight;
}

bool reach_set_add(struct reach_set *set, const struct input *input, size_t label,
                   const uint8_t *call_labels, struct error *err)
{
    struct span calls = {set->example_calls.count, set->example_calls.count + input->call_count};
    struct features features = {0};
    bool ok = reserve_example(set, input->call_count, err) &&
              features_extract(&features, &input->arguments, err);

    for (size_t i = 0; ok && i < input->call_count; i++) {
        struct span own = features.calls[i];
        uint32_t sequence = 0;

        ok = (set->width == 0 || add_sequence(set, &input->windows[i], &sequence, err)) &&
             add_call(set, features.hashes + own.start, span_length(own), sequence,
                      &set->example_calls.ids[calls.start + i], err);
    }
    features_release(&features);
    if (!ok)
        return false;
    set->example_calls.count = set->call_labels.count = calls.end;
    for (size_t i = 0; call_labels && i < input->call_count; i++)
        set->call_labels.ids[calls.start + i] = call_labels[i];
    set->examples[set->count++] = (struct reach_example){
        calls, .weight = 1, .label = (uint8_t)min_size(label, REACH_MOST_WAYPOINTS),
        .has_call_labels = call_labels != NULL, .misread = input->misread};
    return true;
}

static size_t hash_index_bytes(const struct hash_index *index, size_t bytes_each)
{
    return index->count * (sizeof *index->hashes + bytes_each) +
           index->slot_count * sizeof *index->slots;
}

size_t reach_set_bytes(const struct reach_set *set)
{
    size_t ids = set->tokens.count + set->call_features.count + 2 * set->example_calls.count;

    return hash_index_bytes(&set->features, 0) +
           hash_index_bytes(&set->sequence_index,
                            sizeof *set->sequences + set->width * sizeof(float)) +
           hash_index_bytes(&set->call_index, sizeof *set->calls) +
           set->count * sizeof *set->examples + ids * sizeof(uint32_t);
}

size_t reach_set_count(const struct reach_set *set)
{
    return set->count;
}

size_t reach_set_count_reaching(const struct reach_set *set, size_t count, size_t label)
{
    size_t reaching = 0;

    for (size_t i = 0; i < count; i++)
        reaching += set->examples[i].label >= label;
    return reaching;
}

size_t reach_set_unencoded_count(const struct reach_set *set)
{
    return set->sequence_index.count - set->encoded;
}

struct pooling reach_set_unencoded(struct reach_set *set, size_t index)
{
    size_t number = set->encoded + index;
    const struct reach_sequence *sequence = &set->sequences[number];

    return (struct pooling){set->vectors + number * set->width,
                            {set->tokens.ids + sequence->start, sequence->rows.end},
                            &sequence->rows,
                            1};
}

void reach_set_mark_encoded(struct reach_set *set, size_t count)
{
    set->encoded += count;
}

static void fill_batch(struct batch *batch, struct reach_set *set)
{
    batch_clear(batch);
    while (batch->count < reach_set_unencoded_count(set)) {
        struct pooling pooling = reach_set_unencoded(set, batch->count);

        if (batch->tokens + pooling.sequence.count > batch->capacity)
            break;
        batch_add_pooling(batch, &pooling);
    }
}

bool reach_set_encode(struct reach_set *set, const struct encoder *encoder,
                      struct pass_callback after_pass, struct error *err)
{
    size_t total = reach_set_unencoded_count(set);
    struct workspace *workspace =
        workspace_new(encoder->device, encoder->device->training_tokens, err);
    bool ok = workspace != NULL;

    while (ok && reach_set_unencoded_count(set) > 0) {
        fill_batch(&workspace->batch, set);
        ok = encoder_forward(encoder, workspace, (struct forward_args){0}, err);
        if (ok)
            reach_set_mark_encoded(set, workspace->batch.count);
        ok = ok && pass_report(after_pass, total - reach_set_unencoded_count(set), total, err);
    }
    workspace_free(workspace);
    return ok;
}

bool reach_set_check_vectors(const struct reach_set *set, size_t width, struct error *err)
{
    return width == 0 || (width == set->width && reach_set_unencoded_count(set) == 0) ||
           error_set(err, ERROR_INVALID, "some calls have not been encoded");
}
