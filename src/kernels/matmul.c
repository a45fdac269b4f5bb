#include "matmul.h"

#include <assert.h>

const struct matmul *matmul_for(struct backend *backend, enum precision precision, size_t depth,
                                struct error *err)
{
    assert(backend_supports(precision));
    pthread_mutex_lock(&backend->products_lock);

    struct matmul **slot = &backend->products;
    while (*slot && ((*slot)->precision != precision || (*slot)->depth != depth))
        slot = &(*slot)->next;
    if (!*slot) {
        *slot = backend_choices(backend, precision).products == MATMUL_OWN
                    ? own_matmul_new(precision, depth, err)
                    : onednn_matmul_new(precision, depth, backend->choices.threads, err);
    }
    const struct matmul *product = *slot;

    pthread_mutex_unlock(&backend->products_lock);
    return product;
}

void products_free(struct matmul *list)
{
    while (list) {
        struct matmul *next = list->next;

        list->methods->free(list);
        list = next;
    }
}
