/*
 * vectors.db: the encoder's vector of each call, so that neither a restart nor another classifier
 * computes it again. It is only a cache: without the file, learning goes on.
 */
#pragma once

#include "syzencoder/online/pacer.h"

#include "syzencoder/reach/fit.h"

struct vector_store;

/* Past `limit` bytes, the oldest go. */
struct vector_store *vector_store_open(const char *folder, size_t limit, struct error *err);
void vector_store_close(struct vector_store *store);

/* Gives the set every vector that it lacks. What was done before a failure is kept. */
bool vector_store_fill(struct vector_store *store, struct reach_set *set, struct pacer *pacer,
                       struct error *err);
