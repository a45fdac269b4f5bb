/*
 * From a call's clues to its chance of finding new coverage. The network has one hidden layer, and
 * learns from a ring of recent calls: all that found something, and a sample of the rest.
 */
#pragma once

#include "clues.h"
#include "syzencoder/base/random.h"

enum { NETWORK_WIDTH = 64, NETWORK_SAMPLES = 8192 };

/* Only floats, like the other structs here, so that each can be read as an array. */
struct network_weights {
    float in[CLUES + 1][NETWORK_WIDTH]; /* the last row is the bias */
    float out[NETWORK_WIDTH];
    float bias[4]; /* only the first is used; the rest fill a vector */
};

struct network_sample {
    struct clues clues;
    float found;  /* 0 or 1 */
    float offset; /* of its logit, which makes up for the calls like it that were left out */
};

struct network {
    struct {
        struct network_weights current, momentum, variance;
        struct network_weights average; /* which answers, as it is steadier */
        struct network_sample samples[NETWORK_SAMPLES];
    } floats;
    uint64_t sampled, steps;
};

/* For a zeroed one. */
void network_init(struct network *network, struct random *random);

float network_predict(const struct network *network, const struct clues *clues);

void network_learn(struct network *network, const struct clues *clues, bool found,
                   struct random *random);
