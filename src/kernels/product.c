#include "product.h"

#include "onednn.h"

/* A sanitizer slows our products many times over, and oneDNN's not at all. */
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
enum { SANITIZED = true };
#else
enum { SANITIZED = false };
#endif

/* By bench/kernels, ours win clearly in int8 short of VNNI, and in f32 with AVX-512. */
enum product_source backend_products(const struct backend *backend, enum precision precision)
{
    enum kernel_set set = backend->choices.kernels;

    if (backend->choices.products != PRODUCTS_AUTO)
        return backend->choices.products;
    if (precision == PRECISION_F32)
        return set == KERNELS_AVX512 && !SANITIZED ? PRODUCTS_OWN : PRODUCTS_ONEDNN;
    return set == KERNELS_PORTABLE || onednn_has_vnni() ? PRODUCTS_ONEDNN : PRODUCTS_OWN;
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
