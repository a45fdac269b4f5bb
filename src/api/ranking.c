#include "syzencoder/api/ranking.h"

#include "syzencoder/base/memory.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

struct ranked {
    const char *name;
    double sum;
};

bool ranking_add(struct ranking *ranking, const char *name, size_t length, double score,
                 struct error *err)
{
    if (!ranking->sums)
        ranking->sums = json_object();

    double sum = json_real_value(json_object_getn(ranking->sums, name, length)) + score;
    return json_object_setn_new(ranking->sums, name, length, json_real(sum)) == 0 ||
           error_no_memory(err);
}

static int largest_first(const void *left, const void *right)
{
    const struct ranked *a = left;
    const struct ranked *b = right;

    return a->sum != b->sum ? (a->sum < b->sum) - (a->sum > b->sum) : strcmp(a->name, b->name);
}

json_t *ranking_table(const struct ranking *ranking)
{
    struct error err;
    struct ranked *rows = memory_new(json_object_size(ranking->sums), sizeof *rows, &err);
    size_t count = 0;
    double length = 0;
    const char *name;
    const json_t *sum;

    if (!rows)
        return NULL;
    json_object_foreach (ranking->sums, name, sum) {
        if (json_real_value(sum) > 0) {
            rows[count++] = (struct ranked){name, json_real_value(sum)};
            length = hypot(length, json_real_value(sum));
        }
    }
    qsort(rows, count, sizeof *rows, largest_first);

    json_t *table = json_array();
    for (size_t i = 0; table && i < count; i++) {
        json_t *row = json_pack("{s:s, s:f}", "name", rows[i].name, "weight", rows[i].sum / length);

        json_append(&table, row);
    }
    free(rows);
    return table;
}

void ranking_release(struct ranking *ranking)
{
    json_decref(ranking->sums);
    ranking->sums = NULL;
}
