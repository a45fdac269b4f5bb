#include "syzencoder/search/nearest.h"

#include "syzencoder/base/floats.h"
#include "syzencoder/base/memory.h"

#include <math.h>
#include <stdlib.h>

struct neighbour {
    json_t *origin;
    double similarity;
};

struct probe {
    json_t *origin;
    float *vector;                /* of unit length */
    struct neighbour *neighbours; /* the nearest first */
    size_t count;
};

bool nearest_add_probe(struct nearest *nearest, json_t *origin, const float *vector,
                       struct error *err)
{
    struct probe *probes =
        memory_grow(nearest->probes, &nearest->capacity, nearest->count + 1, sizeof *probes, err);

    if (!probes)
        return false;
    nearest->probes = probes;

    struct probe *probe = &probes[nearest->count++];
    *probe = (struct probe){
        .origin = json_incref(origin),
        .vector = memory_copy(vector, nearest->width * sizeof *vector, err),
        .neighbours = memory_new(nearest->top, sizeof *probe->neighbours, err),
    };
    if (probe->vector)
        floats_normalize(probe->vector, nearest->width);
    return probe->vector && probe->neighbours;
}

static void insert_neighbour(struct probe *probe, size_t top, json_t *origin, double similarity)
{
    struct neighbour *neighbours = probe->neighbours;

    if (probe->count == top) {
        if (similarity <= neighbours[top - 1].similarity)
            return;
        json_decref(neighbours[--probe->count].origin);
    }

    size_t at = probe->count++;
    for (; at > 0 && neighbours[at - 1].similarity < similarity; at--)
        neighbours[at] = neighbours[at - 1];
    neighbours[at] = (struct neighbour){json_incref(origin), similarity};
}

void nearest_offer(struct nearest *nearest, json_t *origin, const float *vector)
{
    double length = sqrt(floats_dot(vector, vector, nearest->width));

    for (size_t i = 0; i < nearest->count; i++) {
        struct probe *probe = &nearest->probes[i];
        double product = floats_dot(probe->vector, vector, nearest->width);

        insert_neighbour(probe, nearest->top, origin, length > 0 ? product / length : 0);
    }
}

void nearest_write(const struct nearest *nearest, struct buffer *out)
{
    for (size_t i = 0; i < nearest->count; i++) {
        const struct probe *probe = &nearest->probes[i];

        for (size_t k = 0; k < probe->count; k++) {
            const json_t *origin = probe->neighbours[k].origin;

            json_write(out, json_pack("{sO sO sI sO sO sO* sf}", "query",
                                      json_object_get(probe->origin, "id"), "query_source",
                                      json_object_get(probe->origin, "source"), "rank",
                                      (json_int_t)k + 1, "id", json_object_get(origin, "id"),
                                      "source", json_object_get(origin, "source"), "title",
                                      json_object_get(origin, "title"), "similarity",
                                      probe->neighbours[k].similarity));
            buffer_puts(out, "\n");
        }
    }
}

void nearest_release(struct nearest *nearest)
{
    for (size_t i = 0; i < nearest->count; i++) {
        struct probe *probe = &nearest->probes[i];

        while (probe->count > 0)
            json_decref(probe->neighbours[--probe->count].origin);
        free(probe->neighbours);
        free(probe->vector);
        json_decref(probe->origin);
    }
    free(nearest->probes);
    *nearest = (struct nearest){0};
}
