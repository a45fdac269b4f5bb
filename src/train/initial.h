/* The weights that training from scratch starts with. */
#pragma once

#include "network.h"

/* BERT's own: small random matrices, norms that change nothing, and no biases. */
void initialize_group(const struct group *group, uint64_t seed);

/* That for every level, and then attention that already looks where a program's structure is. */
void initialize_network(const struct network *network, uint64_t seed);
