/*
 * What a call does depends on the call that made its descriptor, and a random BERT needs far more
 * compute than a host can spare to find that out. So a new model starts with a circuit for it:
 *
 *   r1 = open(...)      The first layer tells each token what stands one after it and two before:
 *   read(r1, ...)       so "read(" learns of its argument and "open(" of its result. Each later
 *                       layer finds the token whose result is this token's argument, and fetches
 *                       its name, then its maker's name, and so on.
 *
 * The circuit knows no token, all its weights go on to learn, and the model is an ordinary BERT.
 */
#include "parameters.h"

#include "syzencoder/base/floats.h"
#include "syzencoder/base/random.h"

#include <math.h>
#include <string.h>

static const double deviation = 0.02, embedding_deviation = 0.05;

/* Attention's logit for the wanted token, where that of an unrelated one is about 0. */
static const double neighbour_logit = 24, match_logit = 12;

static void fill_normal(float *values, size_t count, double spread, struct random *random)
{
    for (size_t i = 0; i < count; i++)
        values[i] = (float)(spread * random_normal(random));
}

void initialize_group(const struct parameter_group *group, uint64_t seed)
{
    struct random random = {seed};

    for (size_t i = 0; i < group->layout.count; i++) {
        const struct group_tensor *tensor = &group->layout.tensors[i];
        float *values = group->values + tensor->offset;

        if (tensor->shape.rank == 2) {
            fill_normal(values, shape_size(tensor->shape), deviation, &random);
        } else if (strstr(tensor->name, ".weight")) {
            for (size_t k = 0; k < tensor->shape.columns; k++)
                values[k] = 1;
        }
    }
}

/* A hidden state is cut into fields of one width. The last, the word, takes all the rest. */
enum field { FIELD_POSITION, FIELD_ARGUMENT, FIELD_RESULT, FIELD_MAKER, FIELD_WORD };

struct circuit {
    const struct parameters *parameters;
    size_t hidden, head_size;
    size_t width; /* of a field: even, and no more than a head has */
    struct random random;
};

/* One attention head's weights. All have a stride of `hidden`. */
struct head_weights {
    float *queries, *keys, *values; /* [head_size][hidden] */
    float *output;                  /* [hidden][head_size] */
};

static struct head_weights head_of(const struct circuit *c, size_t layer, size_t head)
{
    const struct parameter_group *group = &c->parameters->groups[layer + 1];
    struct layer_weights weights = layer_at(&group->layout, group->values);
    float *queries = weights.linears[LINEAR_QKV].weights + head * c->head_size * c->hidden;
    size_t square = c->hidden * c->hidden;

    return (struct head_weights){queries, queries + square, queries + 2 * square,
                                 weights.linears[LINEAR_ATTENTION_OUTPUT].weights +
                                     head * c->head_size};
}

/* In radians for each position: from under half a turn down to half a turn in the whole text. */
static double frequency(const struct circuit *c, size_t dimension)
{
    double fastest = 2.8, slowest = M_PI / (double)c->parameters->config->positions;

    return fastest * pow(slowest / fastest, (double)dimension / (double)c->width);
}

/* Words are random and positions are waves, each in its own field. The other fields start empty. */
static void draw_embeddings(struct circuit *c)
{
    const struct model_config *config = c->parameters->config;
    const struct parameter_group *group = &c->parameters->groups[0];
    struct embedding_weights tables = embeddings_at(&group->layout, group->values);
    size_t first = FIELD_WORD * c->width;

    memset(tables.token_types, 0, config->token_types * c->hidden * sizeof(float));
    memset(tables.positions, 0, config->positions * c->hidden * sizeof(float));
    memset(tables.words, 0, config->vocabulary * c->hidden * sizeof(float));
    for (size_t id = 0; id < config->vocabulary; id++) {
        float *word = tables.words + id * c->hidden + first;

        fill_normal(word, c->hidden - first, embedding_deviation, &c->random);
        /* The part that is matched gets one norm, so that a word matches itself best. */
        floats_normalize(word, c->width);
        for (size_t k = 0; k < c->width; k++)
            word[k] *= (float)(embedding_deviation * sqrt((double)c->width));
    }
    for (size_t position = 0; position < config->positions; position++) {
        for (size_t k = 0; k < c->width; k += 2) {
            double angle = frequency(c, k) * (double)position;
            float *pair = tables.positions + position * c->hidden + k;

            pair[0] = (float)(M_SQRT2 * embedding_deviation * cos(angle));
            pair[1] = (float)(M_SQRT2 * embedding_deviation * sin(angle));
        }
    }
}

/* Makes a projection read one field as it is, times `gain`. */
static void read_field(const struct circuit *c, float *rows, enum field field, double gain)
{
    memset(rows, 0, c->head_size * c->hidden * sizeof *rows);
    for (size_t k = 0; k < c->width; k++)
        rows[k * c->hidden + field * c->width + k] = (float)gain;
}

static void write_field(const struct circuit *c, float *output, enum field field, double gain)
{
    for (size_t row = 0; row < c->hidden; row++)
        memset(output + row * c->hidden, 0, c->head_size * sizeof *output);
    for (size_t k = 0; k < c->width; k++)
        output[(field * c->width + k) * c->hidden + k] = (float)gain;
}

/* The gain of queries and of keys at which two equal fields of unit values get this logit. */
static double gain_for(const struct circuit *c, double logit)
{
    return sqrt(logit * sqrt((double)c->head_size) / (double)c->width);
}

/* The keys are the waves, and the queries are the waves turned on by `offset` positions. */
static void look_at_neighbour(const struct circuit *c, struct head_weights head, int offset,
                              double logit)
{
    double gain = gain_for(c, logit);

    read_field(c, head.keys, FIELD_POSITION, gain);
    read_field(c, head.queries, FIELD_POSITION, 0);
    for (size_t k = 0; k < c->width; k += 2) {
        float *upper = head.queries + k * c->hidden + k, *lower = upper + c->hidden;

        upper[0] = lower[1] = (float)(gain * cos(frequency(c, k) * offset));
        lower[0] = (float)(gain * sin(frequency(c, k) * offset));
        upper[1] = -lower[0];
    }
}

static void look_at_maker(const struct circuit *c, struct head_weights head)
{
    read_field(c, head.queries, FIELD_ARGUMENT, gain_for(c, match_logit));
    read_field(c, head.keys, FIELD_RESULT, gain_for(c, match_logit));
}

/* Heads beyond those that the circuit needs look somewhere useful, and learn what to fetch. */
static void wire_first_layer(const struct circuit *c)
{
    static const int offsets[] = {1, -2, -1, 2, 3, -3};
    /* The norm has made the fields that are in use larger, to make up for the empty ones. */
    double logit = neighbour_logit * (double)(c->hidden - 3 * c->width) / (double)c->hidden;

    for (size_t i = 0; i < min_size(c->parameters->config->heads, COUNT_OF(offsets)); i++) {
        struct head_weights head = head_of(c, 0, i);

        look_at_neighbour(c, head, offsets[i], logit);
        if (i < 2) {
            read_field(c, head.values, FIELD_WORD, 1);
            write_field(c, head.output, i == 0 ? FIELD_ARGUMENT : FIELD_RESULT, 1);
        }
    }
}

/* Makers further up the chain share a field with the first, each scrambled in a way of its own. */
static void wire_later_layer(struct circuit *c, size_t layer)
{
    struct head_weights first = head_of(c, layer, 0);

    look_at_maker(c, first);
    read_field(c, first.values, FIELD_WORD, layer == 1);
    write_field(c, first.output, FIELD_MAKER, layer == 1 ? 1 : 0.5);
    for (size_t k = 0; layer > 1 && k < c->width; k++)
        fill_normal(first.values + k * c->hidden + FIELD_MAKER * c->width, c->width,
                    1 / sqrt((double)c->width), &c->random);

    for (size_t i = 1; i < min_size(c->parameters->config->heads, 4); i++) {
        if (i < 3)
            look_at_neighbour(c, head_of(c, layer, i), i == 1 ? -1 : 1, neighbour_logit);
        else
            look_at_maker(c, head_of(c, layer, i));
    }
}

void initialize_encoder(const struct parameters *parameters, uint64_t seed)
{
    enum { NARROWEST_FIELD = 8 };
    const struct model_config *config = parameters->config;
    size_t head_size = config->hidden / config->heads;
    struct circuit c = {parameters,
                        config->hidden,
                        head_size,
                        min_size(head_size, 3 * config->hidden / 16) / 2 * 2,
                        {seed}};

    for (size_t i = 0; i <= config->layers; i++)
        initialize_group(&parameters->groups[i], random_next(&c.random));
    if (c.width < NARROWEST_FIELD || config->heads < 2)
        return;
    draw_embeddings(&c);
    wire_first_layer(&c);
    for (size_t layer = 1; layer < config->layers; layer++)
        wire_later_layer(&c, layer);
}
