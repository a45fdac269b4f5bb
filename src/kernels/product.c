#include "product.h"

const struct product *product_for(struct backend *backend, enum precision precision, size_t depth,
                                  struct error *err)
{
    pthread_mutex_lock(&backend->products_lock);

    struct product **slot = &backend->products;
    while (*slot && ((*slot)->precision != precision || (*slot)->depth != depth))
        slot = &(*slot)->next;
    if (!*slot) {
        *slot = backend_choices(backend, precision).products == PRODUCTS_OWN
                    ? own_product_new(precision, depth, err)
                    : onednn_product_new(precision, depth, backend->choices.threads, err);
    }
    const struct product *product = *slot;

    pthread_mutex_unlock(&backend->products_lock);
    return product;
}

void products_free(struct product *list)
{
    while (list) {
        struct product *next = list->next;

        list->methods->free(list);
        list = next;
    }
}
