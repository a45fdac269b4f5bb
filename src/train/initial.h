/* The weights that training from scratch starts with. */
#pragma once

#include "network.h"

/* BERT's own: small random matrices, norms that change nothing, and no biases. */
void initialize_group(const struct group *group, uint64_t seed);

/* That for every level, and then, if the model has room, a circuit that follows descriptors. */
void initialize_network(const struct network *network, uint64_t seed);
