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
#include "initial.h"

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

void initialize_group(const struct group *group, uint64_t seed)
{
    struct random random = {seed};

    for (size_t i = 0; i < group->part.count; i++) {
        const struct group_tensor *tensor = &group->part.tensors[i];
        float *values = group_plane(group, PLANE_VALUES) + tensor->offset;

        if (tensor->shape.rank == 2) {
            fill_normal(values, shape_size(tensor->shape), deviation, &random);
        } else if (strstr(tensor->name, ".weight")) {
            for (size_t k = 0; k < tensor->shape.columns; k++)
                values[k] = 1;
        }
    }
}

/* The vector is cut into slots of one width, but for the word, which also gets what is left. */
enum slot { SLOT_POSITION, SLOT_ARGUMENT, SLOT_RESULT, SLOT_MAKER, SLOT_WORD };

struct circuit {
    const struct network *network;
    size_t hidden, head_size;
    size_t width; /* of a slot: even, and no more than a head has */
    struct random random;
};

/* One head's rows of each projection, and its columns of the mix. All have a stride of `hidden`. */
struct head_weights {
    float *queries, *keys, *values, *mix;
};

static struct head_weights head_of(const struct circuit *c, size_t layer, size_t head)
{
    struct layer_weights weights = network_layer(c->network, layer, PLANE_VALUES);
    float *queries = weights.linears[LINEAR_QKV].weights + head * c->head_size * c->hidden;
    size_t square = c->hidden * c->hidden;

    return (struct head_weights){queries, queries + square, queries + 2 * square,
                                 weights.linears[LINEAR_ATTENTION_OUTPUT].weights +
                                     head * c->head_size};
}

/* In radians for each position: from under half a turn down to half a turn in the whole text. */
static double frequency(const struct circuit *c, size_t dimension)
{
    double fastest = 2.8, slowest = M_PI / (double)c->network->config->positions;

    return fastest * pow(slowest / fastest, (double)dimension / (double)c->width);
}

/* Words are random and positions are waves, each in its own slot. The other slots start empty. */
static void draw_embeddings(struct circuit *c)
{
    const struct model_config *config = c->network->config;
    struct embedding_weights tables = network_embeddings(c->network, PLANE_VALUES);
    size_t first = SLOT_WORD * c->width;

    memset(tables.token_types, 0, config->token_types * c->hidden * sizeof(float));
    memset(tables.positions, 0, config->positions * c->hidden * sizeof(float));
    memset(tables.words, 0, config->vocabulary * c->hidden * sizeof(float));
    for (size_t id = 0; id < config->vocabulary; id++) {
        float *word = tables.words + id * c->hidden + first;

        fill_normal(word, c->hidden - first, embedding_deviation, &c->random);
        /* Of one length in the part that is matched, so that no word outshines another. */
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

/* Makes a projection read one slot as it is, times `gain`. */
static void read_slot(const struct circuit *c, float *rows, enum slot slot, double gain)
{
    memset(rows, 0, c->head_size * c->hidden * sizeof *rows);
    for (size_t k = 0; k < c->width; k++)
        rows[k * c->hidden + slot * c->width + k] = (float)gain;
}

static void write_slot(const struct circuit *c, float *mix, enum slot slot, double gain)
{
    for (size_t row = 0; row < c->hidden; row++)
        memset(mix + row * c->hidden, 0, c->head_size * sizeof *mix);
    for (size_t k = 0; k < c->width; k++)
        mix[(slot * c->width + k) * c->hidden + k] = (float)gain;
}

/* The gain of queries and of keys at which two equal slots of unit values get this logit. */
static double gain_for(const struct circuit *c, double logit)
{
    return sqrt(logit * sqrt((double)c->head_size) / (double)c->width);
}

/* The keys are the waves, and the queries are the waves turned on by `offset` positions. */
static void look_at_neighbour(const struct circuit *c, struct head_weights head, int offset,
                              double logit)
{
    double gain = gain_for(c, logit);

    read_slot(c, head.keys, SLOT_POSITION, gain);
    read_slot(c, head.queries, SLOT_POSITION, 0);
    for (size_t k = 0; k < c->width; k += 2) {
        float *upper = head.queries + k * c->hidden + k, *lower = upper + c->hidden;

        upper[0] = lower[1] = (float)(gain * cos(frequency(c, k) * offset));
        lower[0] = (float)(gain * sin(frequency(c, k) * offset));
        upper[1] = -lower[0];
    }
}

static void look_at_maker(const struct circuit *c, struct head_weights head)
{
    read_slot(c, head.queries, SLOT_ARGUMENT, gain_for(c, match_logit));
    read_slot(c, head.keys, SLOT_RESULT, gain_for(c, match_logit));
}

/* Heads beyond those that the circuit needs look somewhere useful, and learn what to fetch. */
static void wire_first_layer(const struct circuit *c)
{
    static const int offsets[] = {1, -2, -1, 2, 3, -3};
    /* The norm has made the slots that are in use larger, to make up for the empty ones. */
    double logit = neighbour_logit * (double)(c->hidden - 3 * c->width) / (double)c->hidden;

    for (size_t i = 0; i < min_size(c->network->config->heads, COUNT_OF(offsets)); i++) {
        struct head_weights head = head_of(c, 0, i);

        look_at_neighbour(c, head, offsets[i], logit);
        if (i < 2) {
            read_slot(c, head.values, SLOT_WORD, 1);
            write_slot(c, head.mix, i == 0 ? SLOT_ARGUMENT : SLOT_RESULT, 1);
        }
    }
}

/* Makers further up the chain share a slot with the first, each scrambled in a way of its own. */
static void wire_later_layer(struct circuit *c, size_t layer)
{
    struct head_weights first = head_of(c, layer, 0);

    look_at_maker(c, first);
    read_slot(c, first.values, SLOT_WORD, layer == 1);
    write_slot(c, first.mix, SLOT_MAKER, layer == 1 ? 1 : 0.5);
    for (size_t k = 0; layer > 1 && k < c->width; k++)
        fill_normal(first.values + k * c->hidden + SLOT_MAKER * c->width, c->width,
                    1 / sqrt((double)c->width), &c->random);

    for (size_t i = 1; i < min_size(c->network->config->heads, 4); i++) {
        if (i < 3)
            look_at_neighbour(c, head_of(c, layer, i), i == 1 ? -1 : 1, neighbour_logit);
        else
            look_at_maker(c, head_of(c, layer, i));
    }
}

void initialize_network(const struct network *network, uint64_t seed)
{
    enum { NARROWEST_SLOT = 8 };
    const struct model_config *config = network->config;
    size_t head_size = config->hidden / config->heads;
    struct circuit c = {network,
                        config->hidden,
                        head_size,
                        min_size(head_size, 3 * config->hidden / 16) / 2 * 2,
                        {seed}};

    for (size_t level = 0; level <= config->layers; level++)
        initialize_group(network->levels[level], random_next(&c.random));
    if (c.width < NARROWEST_SLOT || config->heads < 2)
        return;
    draw_embeddings(&c);
    wire_first_layer(&c);
    for (size_t layer = 1; layer < config->layers; layer++)
        wire_later_layer(&c, layer);
}
