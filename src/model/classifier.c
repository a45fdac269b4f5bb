/* docs/internals/formats.md gives the format. */
#include "syzencoder/model/classifier.h"

#include "syzencoder/base/json.h"
#include "syzencoder/base/macros.h"

#include <stdlib.h>
#include <string.h>

#define FORMAT      "syzencoder-classifier"
#define HEAD_WEIGHT "classifier.weight"
#define HEAD_BIAS   "classifier.bias"

const char *const classifier_kind_names[] = {"pooled", "reach", NULL};

static const char *metadata(const struct safetensors *file, const char *key, const char *fallback)
{
    const char *value = safetensors_metadata(file, key);

    return value ? value : fallback;
}

static bool read_choice(int *index, const struct safetensors *file, const char *key,
                        const char *const *names, struct error *err)
{
    const char *value = metadata(file, key, "(none)");

    for (*index = 0; names[*index]; ++*index) {
        if (strcmp(value, names[*index]) == 0)
            return true;
    }
    return error_set(err, ERROR_INVALID, "its %s is %.40s, which this release does not know", key,
                     value);
}

static bool read_kind_and_form(struct classifier_file *classifier, struct error *err)
{
    const struct safetensors *file = classifier->file;
    int version = safetensors_check_format(file, FORMAT, err), kind, form;

    if (version < 2)
        return version == 1;
    if (!read_choice(&kind, file, "kind", classifier_kind_names, err) ||
        !read_choice(&form, file, "form", form_names, err))
        return false;
    classifier->kind = (enum classifier_kind)kind;
    classifier->form = (enum form)form;
    return kind != CLASSIFIER_REACH || form == FORM_CALLS ||
           error_set(err, ERROR_INVALID, "the form of a reach classifier must be %s",
                     form_names[FORM_CALLS]);
}

static bool check_origin(const struct safetensors *file, struct model *base, struct error *err)
{
    const char *made_for = metadata(file, "base_sha256", "(none)");
    const char *fingerprint = model_fingerprint(base, err);

    if (!fingerprint)
        return false;
    return strcmp(made_for, fingerprint) == 0 ||
           error_set(err, ERROR_INVALID,
                     "made for another base model, %.80s (SHA-256 %.64s), not for %.80s (%s)",
                     metadata(file, "base_name", "unnamed"), made_for, base->name, fingerprint);
}

static bool read_classes(struct label *label, const json_t *classes, size_t class_count,
                         struct error *err)
{
    size_t i;
    const json_t *value;

    label->class_count = json_array_size(classes);
    if (label->class_count == 0 || label->class_count > class_count)
        return error_set(err, ERROR_INVALID, "it needs from 1 to %zu classes", class_count);
    label->classes = memory_new(label->class_count, sizeof *label->classes, err);
    if (!label->classes)
        return false;
    json_array_foreach (classes, i, value) {
        label->classes[i] = (size_t)json_integer_value(value);
        if (!json_is_integer(value) || label->classes[i] >= class_count)
            return error_set(err, ERROR_INVALID, "its classes must be from 0 to %zu",
                             class_count - 1);
    }
    return true;
}

static bool read_name(struct head *head, json_t *entry, struct error *err)
{
    const char *name = json_string_value(entry);
    struct label *label = &head->labels[head->label_count++];

    if (!name)
        return error_set(err, ERROR_INVALID, "it must be a name");
    for (const struct label *other = head->labels; other < label; other++) {
        if (strcmp(other->name, name) == 0)
            return error_set(err, ERROR_INVALID, "the name \"%s\" is taken", name);
    }
    label->name = memory_copy(name, strlen(name), err);
    return label->name != NULL;
}

static bool read_label(struct head *head, json_t *entry, struct error *err)
{
    struct label *label = &head->labels[head->label_count];
    const char *name;
    const char *reduce = "mean";
    json_t *classes;
    json_error_t failure;

    if (json_unpack_ex(entry, &failure, 0, "{s:s, s:o, s?s}", "name", &name, "classes", &classes,
                       "reduce", &reduce) != 0) {
        return json_error_code(&failure) == json_error_out_of_memory
                   ? error_no_memory(err)
                   : error_set(err, ERROR_INVALID, "%s", failure.text);
    }
    /* JSON_STRICT would take a failed allocation for a stray key. */
    if (json_object_size(entry) > (json_object_get(entry, "reduce") ? 3 : 2))
        return error_set(err, ERROR_INVALID, "its only keys are name, classes and reduce");
    label->reduction = strcmp(reduce, "max") == 0 ? REDUCE_MAX : REDUCE_MEAN;
    if (label->reduction == REDUCE_MEAN && strcmp(reduce, "mean") != 0)
        return error_set(err, ERROR_INVALID, "reduce must be \"mean\" or \"max\"");
    return read_name(head, json_object_get(entry, "name"), err) &&
           read_classes(label, classes, head->class_count, err);
}

typedef bool label_reader(struct head *head, json_t *entry, struct error *err);

static bool read_labels(struct head *head, const struct safetensors *file, label_reader *read,
                        struct error *err)
{
    json_t *list = safetensors_metadata_json(file, "labels", err);
    size_t count = json_array_size(list);

    if (count >= 2 && count <= HEAD_MOST_CLASSES)
        head->labels = memory_new(count, sizeof *head->labels, err);
    else if (list)
        error_set(err, ERROR_INVALID, "labels must list from 2 to %d labels", HEAD_MOST_CLASSES);

    bool ok = head->labels != NULL;
    for (size_t i = 0; ok && i < count; i++)
        ok = read(head, json_array_get(list, i), err) || error_prefix(err, "label %zu", i);
    json_decref(list);
    return ok;
}

static bool read_max_tokens(struct classifier_file *classifier, const struct model *base,
                            struct error *err)
{
    const char *text = safetensors_metadata(classifier->file, "max_tokens");
    size_t fewest = tokenizer_overhead(base->tokenizer) + 1;
    char *end = NULL;

    classifier->max_tokens = text ? strtoull(text, &end, 10) : base->config.max_tokens;
    if ((end && *end) || classifier->max_tokens < fewest ||
        classifier->max_tokens > base->config.max_tokens) {
        return error_set(err, ERROR_INVALID, "max_tokens must be from %zu to %zu", fewest,
                         base->config.max_tokens);
    }
    return true;
}

static bool read_pooled_labels(struct classifier_file *classifier, size_t hidden, struct error *err)
{
    struct shape shape;

    if (!safetensors_find(classifier->file, HEAD_BIAS, &shape) || shape.columns == 0 ||
        shape.columns > HEAD_MOST_CLASSES) {
        return error_set(err, ERROR_INVALID, HEAD_BIAS " must be there, with from 1 to %d classes",
                         HEAD_MOST_CLASSES);
    }
    classifier->head.class_count = shape.columns;
    classifier->head.width = hidden;
    return read_labels(&classifier->head, classifier->file, read_label, err);
}

static bool read_head(struct head *head, const struct safetensors *file, struct error *err)
{
    struct tensor_group group = head_tensors(head->class_count, head->width);

    head->weights = memory_new(group.floats, sizeof(float), err);
    if (!head->weights)
        return false;
    head->bias = head->weights + head->class_count * head->width;
    return tensor_group_read(&group, file, head->weights, err);
}

/* A tensor that nothing reads is most likely a trained layer under a wrong name. */
static bool check_groups(struct classifier_file *classifier, struct error *err)
{
    const struct weights *weights = &classifier->weights;
    size_t used = 0;

    for (size_t i = 0; i <= weights->config->layers; i++) {
        struct tensor_group group = tensors_at_index(weights, i);

        /* A file has all of a group or none of it. */
        if (tensor_group_count_in(&group, classifier->file) == 0)
            continue;
        if (!tensor_group_check(&group, classifier->file, err))
            return false;
        used += group.count;
        classifier->own_embeddings |= i == 0;
        classifier->own_layers += i > 0;
    }

    size_t strays = safetensors_tensor_count(classifier->file) - used - 2;
    return strays == 0 ||
           error_set(err, ERROR_INVALID,
                     "%s: %zu of its tensors are neither the head's nor the encoder's",
                     safetensors_display_name(classifier->file), strays);
}

static bool read_file(struct classifier_file *classifier, struct model *base, struct error *err)
{
    const struct safetensors *file = classifier->file;
    struct head *head = &classifier->head;
    size_t hidden = base->config.hidden;
    struct digest digest;
    bool ok = read_kind_and_form(classifier, err) && check_origin(file, base, err) &&
              read_max_tokens(classifier, base, err);
    bool pooled = classifier->kind == CLASSIFIER_POOLED;

    classifier->weights = weights_in(file, &base->config);
    if (ok && pooled)
        ok = read_pooled_labels(classifier, hidden, err);
    else if (ok)
        ok = read_labels(head, file, read_name, err) &&
             reach_model_read(&classifier->reach, file, head->label_count - 1, hidden, err);
    if (!ok)
        return error_prefix(err, "%s", safetensors_display_name(file));
    if (!safetensors_digest(file, &digest, err))
        return false;
    digest_to_hex(classifier->sha256, &digest);
    return !pooled || (read_head(head, file, err) && check_groups(classifier, err));
}

struct classifier_file *classifier_file_open(const char *path, const char *display_name,
                                             struct model *base, struct error *err)
{
    struct classifier_file *classifier = memory_new(1, sizeof *classifier, err);

    if (!classifier)
        return NULL;
    classifier->file = safetensors_open(path, display_name, err);
    if (classifier->file && read_file(classifier, base, err))
        return classifier;
    classifier_file_close(classifier);
    return NULL;
}

void classifier_file_close(struct classifier_file *classifier)
{
    if (!classifier)
        return;
    for (size_t i = 0; i < classifier->head.label_count; i++) {
        free(classifier->head.labels[i].name);
        free(classifier->head.labels[i].classes);
    }
    free(classifier->head.labels);
    free(classifier->head.weights);
    reach_model_release(&classifier->reach);
    safetensors_close(classifier->file);
    free(classifier);
}

bool classifier_file_names_base(const char *path, char fingerprint[DIGEST_HEX_SIZE])
{
    char value[SAFETENSORS_PEEK_SIZE];

    safetensors_peek(path, "base_sha256", value);
    return digest_copy_hex(fingerprint, value);
}

bool is_classifier_file(const char *path)
{
    char value[SAFETENSORS_PEEK_SIZE];

    safetensors_peek(path, "format", value);
    return strcmp(value, FORMAT) == 0;
}

struct tensor_group head_tensors(size_t class_count, size_t width)
{
    struct tensor_group group = {0};

    tensor_group_add(&group, matrix_shape(class_count, width), HEAD_WEIGHT);
    tensor_group_add(&group, vector_shape(class_count), HEAD_BIAS);
    return group;
}

static json_t *label_json(const struct label *label)
{
    json_t *classes = json_array();

    for (size_t i = 0; i < label->class_count; i++)
        json_append(&classes, json_integer((json_int_t)label->classes[i]));
    return json_pack(label->reduction == REDUCE_MAX ? "{ss so ss}" : "{ss so}", "name", label->name,
                     "classes", classes, "reduce", "max");
}

/* What every file has, and then the members of `own`. Takes `own`. */
static json_t *common_metadata(enum classifier_kind kind, enum form form, struct model *base,
                               json_t *own, struct error *err)
{
    const char *fingerprint = model_fingerprint(base, err);
    json_t *common = json_pack("{ss so ss ss}", "base_sha256", fingerprint, "base_name",
                               json_lossy_string(base->name, strlen(base->name)), "kind",
                               classifier_kind_names[kind], "form", form_names[form]);
    json_t *all = safetensors_own_metadata(FORMAT, json_merged(common, own));

    if (fingerprint && !all)
        error_no_memory(err);
    return all;
}

json_t *classifier_metadata(const struct head *head, struct model *base, enum form form,
                            size_t max_tokens, struct error *err)
{
    json_t *labels = json_array();

    for (size_t i = 0; i < head->label_count; i++)
        json_append(&labels, label_json(&head->labels[i]));

    json_t *own = json_pack("{so so}", "labels", json_stringify(labels), "max_tokens",
                            json_sprintf("%zu", max_tokens));
    return common_metadata(CLASSIFIER_POOLED, form, base, own, err);
}

bool classifier_serialize_reach(struct buffer *out, const struct reach_model *reach,
                                const char *const *labels, struct model *base, struct error *err)
{
    json_t *names = json_array();
    struct tensor_list tensors = {0};

    for (size_t i = 0; i <= reach->waypoints; i++)
        json_append(&names, json_string(labels[i]));

    json_t *own = json_merged(reach_model_metadata(reach),
                              json_pack("{so}", "labels", json_stringify(names)));
    json_t *metadata = common_metadata(CLASSIFIER_REACH, FORM_CALLS, base, own, err);
    if (!metadata)
        return false;
    reach_model_list_tensors(&tensors, reach);
    return safetensors_serialize(out, &tensors, metadata, err);
}
