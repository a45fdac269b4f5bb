#include "syzencoder/train/dataset.h"

#include <stdlib.h>
#include <string.h>

static bool append(struct labels *labels, const struct label *like, struct error *err)
{
    struct label *list =
        memory_grow(labels->list, &labels->capacity, labels->count + 1, sizeof *list, err);

    if (!list)
        return false;
    labels->list = list;

    struct label *label = &list[labels->count++];
    *label = *like;
    label->name = memory_copy(like->name, strlen(like->name), err);
    label->classes = memory_copy(like->classes, like->class_count * sizeof *like->classes, err);
    return label->name && label->classes;
}

bool labels_inherit(struct labels *labels, const struct head *head, struct error *err)
{
    for (size_t i = 0; i < head->label_count; i++) {
        if (!append(labels, &head->labels[i], err))
            return false;
    }
    labels->inherited = head->label_count;
    labels->class_count = head->class_count;
    return true;
}

void labels_release(struct labels *labels)
{
    labels_free(labels->list, labels->count);
    *labels = (struct labels){0};
}

/* Returns whether `name` is a whole number. */
static bool read_number(const char *name, long long *number)
{
    char *end;

    *number = strtoll(name, &end, 10);
    return end != name && *end == '\0';
}

/*
 * SyzPilot's data has class numbers, where its classifiers have names for groups of classes. So a
 * number stands for the inherited label that has that class, unless any of those is itself a
 * number.
 */
static bool look_up_class(const struct labels *labels, size_t *index, const char *name)
{
    long long number, own;
    bool found = false;

    if (!read_number(name, &number))
        return false;
    for (size_t i = labels->inherited; i-- > 0;) {
        const struct label *label = &labels->list[i];

        if (read_number(label->name, &own))
            return false;
        for (size_t k = 0; k < label->class_count; k++) {
            if (label->classes[k] == (size_t)number) {
                *index = i;
                found = true;
            }
        }
    }
    return found;
}

static bool look_up(const struct labels *labels, size_t *index, const char *name)
{
    for (*index = 0; *index < labels->count; ++*index) {
        if (strcmp(labels->list[*index].name, name) == 0)
            return true;
    }
    return look_up_class(labels, index, name);
}

bool labels_find(struct labels *labels, size_t *index, const char *name, struct error *err)
{
    if (look_up(labels, index, name))
        return true;
    if (labels->closed)
        return error_set(err, ERROR_INVALID, "the classifier has no label \"%s\"", name);
    if (labels->class_count == HEAD_MOST_CLASSES || labels->count == HEAD_MOST_CLASSES)
        return error_set(err, ERROR_INVALID, "there are more than %d labels", HEAD_MOST_CLASSES);

    size_t own_class = labels->class_count++;
    *index = labels->count;
    return append(labels, &(struct label){(char *)name, REDUCE_MEAN, &own_class, 1}, err);
}

static int by_name(const void *left, const void *right)
{
    const struct label *a = left, *b = right;
    long long first, second;
    bool first_is_number = read_number(a->name, &first);

    if (first_is_number != read_number(b->name, &second))
        return first_is_number ? -1 : 1;
    if (first_is_number && first != second)
        return first < second ? -1 : 1;
    return strcmp(a->name, b->name);
}

void labels_sort(struct labels *labels, struct dataset *dataset)
{
    size_t first = labels->inherited, added = labels->count - first;
    size_t first_class = labels->class_count - added;
    size_t moved_to[HEAD_MOST_CLASSES];

    for (size_t i = 0; i < first; i++)
        moved_to[i] = i;
    qsort(labels->list + first, added, sizeof *labels->list, by_name);
    for (size_t i = 0; i < added; i++) {
        size_t *own_class = labels->list[first + i].classes;

        moved_to[first + *own_class - first_class] = first + i;
        *own_class = first_class + i;
    }
    for (size_t i = 0; i < dataset->count; i++)
        dataset->examples[i].label = moved_to[dataset->examples[i].label];
}
