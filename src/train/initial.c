/*
 * A random BERT spends thousands of steps on finding out what lies next to what, which a small
 * budget cannot spare. So the first dimensions of the embeddings start as waves over the position,
 * and heads start as one of two kinds: those that look at a fixed neighbour, and those that look at
 * copies of their own token, as a use of r0 must look at where r0 was made. All of it goes on to
 * learn, and the model is an ordinary BERT.
 */
#include "initial.h"

#include "syzencoder/base/random.h"

#include <math.h>
#include <string.h>

static const double deviation = 0.02;

/* Attention's logits for the wanted token, over those for an unrelated one. */
static const double neighbour_logit = 12, copy_logit = 6;

static void fill_normal(float *values, size_t count, double spread, struct random *random)
{
    for (size_t i = 0; i < count; i++)
        values[i] = (float)(spread * random_normal(random));
}

void initialize_group(const struct group *group, uint64_t seed)
{
    struct random random = {seed};

    for (size_t i = 0; i < group->part.count; i++) {
        const struct part_tensor *tensor = &group->part.tensors[i];
        float *values = group_plane(group, PLANE_VALUES) + tensor->offset;

        if (tensor->shape.rank == 2) {
            fill_normal(values, shape_size(tensor->shape), deviation, &random);
        } else if (strstr(tensor->name, ".weight")) {
            for (size_t k = 0; k < tensor->shape.columns; k++)
                values[k] = 1;
        }
    }
}

struct layout {
    size_t hidden, head_size;
    size_t waves;   /* each takes two dimensions */
    double slowest; /* in radians for each position */
};

/* From just under half a turn down to the slowest, in equal ratios. */
static double frequency(const struct layout *layout, size_t wave)
{
    const double fastest = 2.8;

    return fastest * pow(layout->slowest / fastest, (double)wave / (double)layout->waves);
}

static void draw_positions(const struct network *network, const struct layout *layout)
{
    const struct model_config *config = network->config;
    struct embedding_weights tables = network_embeddings(network, PLANE_VALUES);
    size_t hidden = layout->hidden;

    for (size_t word = 0; word < config->vocabulary; word++)
        memset(tables.words + word * hidden, 0, 2 * layout->waves * sizeof(float));
    memset(tables.token_types, 0, config->token_types * hidden * sizeof(float));
    memset(tables.positions, 0, config->positions * hidden * sizeof(float));
    for (size_t position = 0; position < config->positions; position++) {
        for (size_t wave = 0; wave < layout->waves; wave++) {
            double angle = frequency(layout, wave) * (double)position;
            float *pair = tables.positions + position * hidden + 2 * wave;

            pair[0] = (float)(M_SQRT2 * deviation * cos(angle));
            pair[1] = (float)(M_SQRT2 * deviation * sin(angle));
        }
    }
}

/* The keys are the waves, and the queries are the waves turned on by `offset` positions. */
static void aim_at_neighbour(const struct layout *layout, float *queries, float *keys,
                             double offset)
{
    double gain =
        sqrt(neighbour_logit * sqrt((double)layout->head_size) / (double)(2 * layout->waves));

    for (size_t wave = 0; wave < layout->waves; wave++) {
        double angle = frequency(layout, wave) * offset;
        size_t upper = 2 * wave * layout->hidden + 2 * wave, lower = upper + layout->hidden;

        keys[upper] = keys[lower + 1] = (float)gain;
        queries[upper] = queries[lower + 1] = (float)(gain * cos(angle));
        queries[lower] = (float)(gain * sin(angle));
        queries[upper + 1] = -queries[lower];
    }
}

/* Queries and keys are the same random view of the word. */
static void aim_at_copies(const struct layout *layout, float *queries, float *keys,
                          struct random *random)
{
    size_t first = 2 * layout->waves, count = layout->hidden - first;
    double spread = sqrt(copy_logit / (sqrt((double)layout->head_size) * (double)count));

    for (size_t row = 0; row < layout->head_size; row++) {
        size_t at = row * layout->hidden + first;

        fill_normal(queries + at, count, spread, random);
        memcpy(keys + at, queries + at, count * sizeof *keys);
    }
}

/* Layers take turns: one gathers each token's surroundings, and the next carries them to its
 * copies. */
static void aim_heads(const struct network *network, const struct layout *layout, size_t layer,
                      struct random *random)
{
    static const double offsets[] = {-1, 1, 2, -2, 3, -3};
    struct plain_linear qkv = network_layer(network, layer, PLANE_VALUES).linears[LINEAR_QKV];
    size_t heads = network->config->heads;

    for (size_t head = 0; head < heads; head++) {
        float *queries = qkv.weights + head * layout->head_size * layout->hidden;
        float *keys = queries + layout->hidden * layout->hidden;

        if (layer % 2 == 0)
            aim_at_neighbour(layout, queries, keys, offsets[head % COUNT_OF(offsets)]);
        else if (head < divide_up(heads, 2))
            aim_at_copies(layout, queries, keys, random);
    }
}

void initialize_network(const struct network *network, uint64_t seed)
{
    const struct model_config *config = network->config;
    size_t head_size = config->hidden / config->heads;
    struct layout layout = {config->hidden, head_size, min_size(head_size, config->hidden / 4) / 2,
                            M_PI / (double)config->positions};
    struct random random = {seed};

    for (size_t level = 0; level <= config->layers; level++)
        initialize_group(network->levels[level], random_next(&random));
    if (layout.waves == 0)
        return;
    draw_positions(network, &layout);
    for (size_t layer = 0; layer < config->layers; layer++)
        aim_heads(network, &layout, layer, &random);
}
