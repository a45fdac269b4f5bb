#include "product.h"

#include "onednn.h"

/* By bench/kernels, ours win clearly only in int8. VNNI and AVX-512 are left to oneDNN. */
enum product_source backend_products(const struct backend *backend, enum precision precision)
{
    if (backend->choices.products != PRODUCTS_AUTO)
        return backend->choices.products;

    bool plain_avx2 = backend->choices.kernels == KERNELS_AVX2 && !onednn_goes_beyond_avx2();
    return plain_avx2 && precision == PRECISION_INT8 ? PRODUCTS_OWN : PRODUCTS_ONEDNN;
}

const struct product *product_for(struct backend *backend, enum precision precision, size_t depth,
                                  struct error *err)
{
    pthread_mutex_lock(&backend->products_lock);

    struct product **slot = &backend->products;
    while (*slot && ((*slot)->precision != precision || (*slot)->depth != depth))
        slot = &(*slot)->next;
    if (!*slot) {
        *slot = backend_products(backend, precision) == PRODUCTS_OWN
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
