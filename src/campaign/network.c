#include "network.h"

#include "syzencoder/base/floats.h"
#include "syzencoder/base/macros.h"

#include <string.h>

enum { WEIGHTS = sizeof(struct network_weights) / sizeof(float), BATCH = 32, SAMPLES_PER_STEP = 4 };

static const float learning_rate = 0.002F, weight_decay = 0.03F, averaging = 0.003F;

/* A barren call is sampled at this many times its chance, as the hopeless teach little. */
static const float sampling = 30, least_sampling = 0.01F;

/* The inputs that are not 0, which are about half. */
struct activations {
    size_t count;
    uint16_t rows[CLUES + 1];
    float inputs[CLUES + 1];
    float hidden[NETWORK_WIDTH];
};

void network_init(struct network *network, struct random *random)
{
    struct network_weights *w = &network->floats.current;

    for (size_t k = 0; k < NETWORK_WIDTH; k++) {
        for (size_t i = 0; i < CLUES; i++)
            w->in[i][k] = 0.3F * (float)(random_unit(random) - 0.5);
        w->out[k] = 0.3F * (float)(random_unit(random) - 0.5);
    }
    *w->bias = -4;
    network->floats.average = *w;
}

/* With `dropout`, a quarter of the inputs are left out. */
static void take_inputs(struct activations *a, const struct clues *clues, struct random *dropout)
{
    float inputs[CLUES], scale = dropout ? 4.F / 3 : 1;
    uint64_t kept = UINT64_MAX;
    size_t count = 0;

    memcpy(inputs, clues, sizeof inputs);
    for (size_t i = 0; i < CLUES; i++) {
        if (dropout && i % 64 == 0) {
            kept = random_next(dropout);
            kept |= random_next(dropout);
        }
        a->rows[count] = (uint16_t)i;
        a->inputs[count] = inputs[i] * scale;
        count += (bits_of(inputs[i]) != 0) & kept >> i % 64;
    }
    a->rows[count] = CLUES;
    a->inputs[count] = 1;
    a->count = count + 1;
}

static float forward(struct activations *a, const struct network_weights *w)
{
    float sums[NETWORK_WIDTH] = {0}, logit = *w->bias;

    for (size_t i = 0; i < a->count; i++) {
#pragma GCC unroll 64
        for (size_t k = 0; k < NETWORK_WIDTH; k++)
            sums[k] += a->inputs[i] * w->in[a->rows[i]][k];
    }
    for (size_t k = 0; k < NETWORK_WIDTH; k++) {
        a->hidden[k] = at_least(sums[k], 0);
        logit += a->hidden[k] * w->out[k];
    }
    return logit;
}

static void backward(struct network_weights *gradient, const struct activations *a,
                     const struct network_weights *w, float error)
{
    float errors[NETWORK_WIDTH];

    *gradient->bias += error;
    for (size_t k = 0; k < NETWORK_WIDTH; k++) {
        gradient->out[k] += error * a->hidden[k];
        errors[k] = a->hidden[k] > 0 ? error * w->out[k] : 0;
    }
    for (size_t i = 0; i < a->count; i++) {
        float *row = gradient->in[a->rows[i]], input = a->inputs[i];

#pragma GCC unroll 64
        for (size_t k = 0; k < NETWORK_WIDTH; k++)
            row[k] += input * errors[k];
    }
}

float network_predict(const struct network *network, const struct clues *clues)
{
    struct activations a;

    take_inputs(&a, clues, NULL);
    return (float)sigmoid(forward(&a, &network->floats.average));
}

/* AdamW. The tiny terms keep what decays from becoming subnormal, which is slow. */
static void descend(struct network *network, const struct network_weights *gradient)
{
    const float *g = (const float *)gradient;
    float *w = (float *)&network->floats.current, *average = (float *)&network->floats.average;
    float *m = (float *)&network->floats.momentum, *v = (float *)&network->floats.variance;
    float steps = (float)++network->steps, correction = 1 / (1 - powf(0.99F, at_most(steps, 2000)));
    float pace = at_least(1 / steps, averaging);

#pragma omp simd
    for (size_t i = 0; i < WEIGHTS; i++) {
        m[i] = 0.9F * m[i] + 0.1F * g[i] + 1e-12F;
        v[i] = 0.99F * v[i] + 0.01F * g[i] * g[i] + 1e-12F;
        w[i] -= learning_rate * (m[i] / (sqrtf(v[i] * correction) + 1e-3F) + weight_decay * w[i]);
        average[i] += pace * (w[i] - average[i]);
    }
}

/* Newer samples are drawn more often, since finds dry up as a campaign goes on. */
static void step(struct network *network, struct random *random)
{
    struct network_weights gradient = {0};
    double held = (double)min_size(network->sampled, NETWORK_SAMPLES);

    for (size_t i = 0; i < BATCH; i++) {
        double unit = random_unit(random);
        uint64_t number = network->sampled - 1 - (uint64_t)(unit * sqrt(unit) * held);
        const struct network_sample *sample = &network->floats.samples[number % NETWORK_SAMPLES];
        struct activations a;

        take_inputs(&a, &sample->clues, random);

        float logit = forward(&a, &network->floats.current) + sample->offset;
        backward(&gradient, &a, &network->floats.current, (float)sigmoid(logit) - sample->found);
    }
    descend(network, &gradient);
}

void network_learn(struct network *network, const struct clues *clues, bool found,
                   struct random *random)
{
    float share = at_most(at_least(sampling * network_predict(network, clues), least_sampling), 1);

    if (!found && random_unit(random) >= share)
        return;
    network->floats.samples[network->sampled % NETWORK_SAMPLES] =
        (struct network_sample){*clues, found, -logf(share)};
    if (++network->sampled % SAMPLES_PER_STEP == 0)
        step(network, random);
}
