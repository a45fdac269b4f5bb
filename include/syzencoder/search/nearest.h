/* For each of a few vectors, the nearest by cosine among many that stream past. */
#pragma once

#include "syzencoder/base/json.h"

/* Set `width` and `top`, and zero the rest. */
struct nearest {
    size_t width;
    size_t top; /* how many to keep for each probe */
    struct probe *probes;
    size_t count, capacity;
};

/* An origin is an object with "id", "source" and perhaps "title". It is held, not copied. */
bool nearest_add_probe(struct nearest *nearest, json_t *origin, const float *vector,
                       struct error *err);

/* Of equals, the one that came first ranks first. */
void nearest_offer(struct nearest *nearest, json_t *origin, const float *vector);

/* One JSON line for each probe and rank. */
void nearest_write(const struct nearest *nearest, struct buffer *out);

void nearest_release(struct nearest *nearest);
