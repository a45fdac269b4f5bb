/* Everything that differs between oneDNN 2 and 3. A `layout` is a memory descriptor on the heap. */
#pragma once

#include <dnnl.h>
#include <stdlib.h>

#if DNNL_VERSION_MAJOR >= 3
typedef dnnl_memory_desc_t layout;
typedef const_dnnl_memory_desc_t const_layout;
#else
typedef dnnl_memory_desc_t *layout;
typedef const dnnl_memory_desc_t *const_layout;
#endif

/* What a matmul and a convolution are both planned from. */
struct primitive_args {
    dnnl_engine_t engine;
    const_layout source, weights, destination;
    const_dnnl_primitive_attr_t attributes;
};

static const dnnl_dims_t unit_strides = {1, 1}, no_padding = {0, 0};

#if DNNL_VERSION_MAJOR >= 3

static inline dnnl_status_t layout_new(layout *out, int rank, const dnnl_dim_t *dims,
                                       dnnl_data_type_t type, dnnl_format_tag_t tag)
{
    return dnnl_memory_desc_create_with_tag(out, rank, dims, type, tag);
}

static inline void layout_free(layout description)
{
    dnnl_memory_desc_destroy(description);
}

static inline dnnl_status_t describe_matmul(dnnl_primitive_desc_t *out, struct primitive_args p)
{
    return dnnl_matmul_primitive_desc_create(out, p.engine, p.source, p.weights, NULL,
                                             p.destination, p.attributes);
}

static inline dnnl_status_t describe_convolution(dnnl_primitive_desc_t *out,
                                                 struct primitive_args p)
{
    return dnnl_convolution_forward_primitive_desc_create(
        out, p.engine, dnnl_forward_inference, dnnl_convolution_direct, p.source, p.weights, NULL,
        p.destination, unit_strides, no_padding, no_padding, no_padding, p.attributes);
}

#else

static inline dnnl_status_t layout_new(layout *out, int rank, const dnnl_dim_t *dims,
                                       dnnl_data_type_t type, dnnl_format_tag_t tag)
{
    *out = malloc(sizeof **out);
    return *out ? dnnl_memory_desc_init_by_tag(*out, rank, dims, type, tag) : dnnl_out_of_memory;
}

static inline void layout_free(layout description)
{
    free(description);
}

static inline dnnl_status_t describe_matmul(dnnl_primitive_desc_t *out, struct primitive_args p)
{
    dnnl_matmul_desc_t operation;
    dnnl_status_t status =
        dnnl_matmul_desc_init(&operation, p.source, p.weights, NULL, p.destination);

    if (status != dnnl_success)
        return status;
    return dnnl_primitive_desc_create(out, &operation, p.attributes, p.engine, NULL);
}

static inline dnnl_status_t describe_convolution(dnnl_primitive_desc_t *out,
                                                 struct primitive_args p)
{
    dnnl_convolution_desc_t operation;
    dnnl_status_t status = dnnl_convolution_forward_desc_init(
        &operation, dnnl_forward_inference, dnnl_convolution_direct, p.source, p.weights, NULL,
        p.destination, unit_strides, no_padding, no_padding);

    if (status != dnnl_success)
        return status;
    return dnnl_primitive_desc_create(out, &operation, p.attributes, p.engine, NULL);
}

#endif
