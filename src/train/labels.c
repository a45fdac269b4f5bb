#include "syzencoder/train/dataset.h"

#include "syzencoder/base/utf8.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

/* NaN, which equals nothing, if the name is neither a number nor a truth value. */
static long double value_of(const char *name)
{
    static const char *const truth_values[] = {"false", "true", "no", "yes"};
    char *end;
    long double value = strtold(name, &end);

    for (size_t i = 0; i < COUNT_OF(truth_values); i++) {
        if (strcasecmp(name, truth_values[i]) == 0)
            return (long double)(i % 2);
    }
    return end != name && *end == '\0' ? value : NAN;
}

static int fold(char c)
{
    return c == ' ' || c == '-' ? '_' : tolower((unsigned char)c);
}

bool label_names_are_twins(const char *first, const char *second)
{
    size_t same = 0;

    while (first[same] && fold(first[same]) == fold(second[same]))
        same++;
    return first[same] == second[same] || value_of(first) == value_of(second);
}

bool label_refuse_twins(const char *first, const char *second, struct error *err)
{
    return error_set(err, ERROR_INVALID,
                     "the labels \"%s\" and \"%s\" look like two spellings of one: use only one",
                     first, second);
}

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

static bool is_unreachable(const char *name)
{
    return strcasecmp(name, "Unreachable") == 0;
}

/* Whether `name` is what data calls 0: "false", "Unreachable", or "no_crash" beside "crash". */
static bool is_negative(const char *name, const char *other)
{
    static const char *const prefixes[] = {"un", "no", "non", "not"};

    for (size_t i = 0; i < COUNT_OF(prefixes); i++) {
        size_t length = strlen(prefixes[i]);

        if (strncasecmp(name, prefixes[i], length) == 0 &&
            strcasecmp(name + length + (fold(name[length]) == '_'), other) == 0)
            return true;
    }
    return value_of(name) == 0 || is_unreachable(name);
}

/*
 * SyzPilot's data has class numbers, where its classifiers have names for groups of classes. So a
 * number stands for the label that has that class, unless any label is itself a number. Our own
 * classes are in the order of their names, which is the wrong one if a negative is not the first.
 */
static bool look_up_class(struct labels *labels, size_t *index, const char *name)
{
    long long number, own;
    bool found = false;

    if (!read_number(name, &number))
        return false;
    for (size_t i = labels->inherited; i-- > 0;) {
        const struct label *label = &labels->list[i];

        if (read_number(label->name, &own) ||
            (i > 0 && is_negative(label->name, labels->list[0].name)))
            return false;
        for (size_t k = 0; k < label->class_count; k++) {
            if (label->classes[k] == (size_t)number) {
                *index = i;
                found = true;
            }
        }
    }
    if (found && !is_unreachable(labels->list[0].name) &&
        !label_names_are_twins(labels->list[*index].name, name))
        labels->guessed = true;
    return found;
}

static bool look_up(struct labels *labels, size_t *index, const char *name)
{
    for (*index = 0; *index < labels->count; ++*index) {
        /* A stored classifier's names may have blanks. */
        const char *own = labels->list[*index].name;
        struct span kept = utf8_trim(own);

        if (span_length(kept) == strlen(name) && memcmp(own + kept.start, name, strlen(name)) == 0)
            return true;
    }
    return look_up_class(labels, index, name);
}

bool labels_find(struct labels *labels, size_t *index, const char *name, struct error *err)
{
    if (look_up(labels, index, name))
        return true;
    for (size_t i = 0; i < labels->count; i++) {
        const char *own = labels->list[i].name;

        if (!label_names_are_twins(own, name))
            continue;
        if (i >= labels->inherited)
            return label_refuse_twins(own, name, err);
        return error_set(err, ERROR_INVALID, "the classifier has no label \"%s\", but has \"%s\"",
                         name, own);
    }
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
