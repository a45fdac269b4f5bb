/* Everything that differs between oneDNN 2 and 3. A `layout` is a memory descriptor on the heap. */
#pragma once

#include <dnnl.h>
#include <stdlib.h>

#if DNNL_VERSION_MAJOR >= 3

typedef dnnl_memory_desc_t layout;
typedef const_dnnl_memory_desc_t const_layout;

static inline dnnl_status_t layout_new(layout *out, const dnnl_dims_t dims, dnnl_data_type_t type,
                                       dnnl_format_tag_t tag)
{
    return dnnl_memory_desc_create_with_tag(out, 4, dims, type, tag);
}

static inline void layout_free(layout description)
{
    dnnl_memory_desc_destroy(description);
}

static inline dnnl_status_t describe_convolution(dnnl_primitive_desc_t *out, dnnl_engine_t engine,
                                                 const_layout source, const_layout weights,
                                                 const_layout destination,
                                                 const_dnnl_primitive_attr_t attributes)
{
    const dnnl_dims_t strides = {1, 1};
    const dnnl_dims_t none = {0, 0};

    return dnnl_convolution_forward_primitive_desc_create(
        out, engine, dnnl_forward_inference, dnnl_convolution_direct, source, weights, NULL,
        destination, strides, none, none, none, attributes);
}

#else

typedef dnnl_memory_desc_t *layout;
typedef const dnnl_memory_desc_t *const_layout;

static inline dnnl_status_t layout_new(layout *out, const dnnl_dims_t dims, dnnl_data_type_t type,
                                       dnnl_format_tag_t tag)
{
    *out = malloc(sizeof **out);
    return *out ? dnnl_memory_desc_init_by_tag(*out, 4, dims, type, tag) : dnnl_out_of_memory;
}

static inline void layout_free(layout description)
{
    free(description);
}

static inline dnnl_status_t describe_convolution(dnnl_primitive_desc_t *out, dnnl_engine_t engine,
                                                 const_layout source, const_layout weights,
                                                 const_layout destination,
                                                 const_dnnl_primitive_attr_t attributes)
{
    const dnnl_dims_t strides = {1, 1};
    const dnnl_dims_t none = {0, 0};
    dnnl_convolution_desc_t operation;
    dnnl_status_t status = dnnl_convolution_forward_desc_init(
        &operation, dnnl_forward_inference, dnnl_convolution_direct, source, weights, NULL,
        destination, strides, none, none);

    if (status != dnnl_success)
        return status;
    return dnnl_primitive_desc_create(out, &operation, attributes, engine, NULL);
}

#endif
