/* The labels of a pooled classifier, which are names with no order. */
#include "dataset.h"

#include "syzencoder/base/utf8.h"
#include "syzencoder/reach/labels.h"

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

/* Whether two names are one label in two spellings: "Idle" and "idle", "1.0" and "true". */
static bool look_alike(const char *first, const char *second)
{
    size_t same = 0;

    while (first[same] && fold(first[same]) == fold(second[same]))
        same++;
    return first[same] == second[same] || value_of(first) == value_of(second);
}

void labels_inherit(struct labels *labels, const struct head *head)
{
    memcpy(labels->list, head->labels, head->label_count * sizeof *head->labels);
    labels->count = labels->inherited = head->label_count;
    labels->class_count = head->class_count;
}

void labels_release(struct labels *labels)
{
    while (labels->count > labels->inherited)
        free(labels->list[--labels->count].name);
}

/* Returns whether `name` is a whole number. */
static bool read_number(const char *name, long long *number)
{
    char *end;

    *number = strtoll(name, &end, 10);
    return end != name && *end == '\0';
}

/* SyzPilot's data has class numbers, where its classifiers have names for groups of classes. */
static bool find_class(const struct labels *labels, size_t *index, const char *name)
{
    long long number;

    if (labels->inherited == 0 || strcmp(labels->list[0].name, "Unreachable") != 0 ||
        !read_number(name, &number))
        return false;
    for (*index = 0; *index < labels->inherited; ++*index) {
        for (size_t k = 0; k < labels->list[*index].class_count; k++) {
            if (labels->list[*index].classes[k] == (size_t)number)
                return true;
        }
    }
    return false;
}

static bool find_or_add(struct labels *labels, size_t *index, const char *name, struct error *err)
{
    for (*index = 0; *index < labels->count; ++*index) {
        /* A stored classifier's names may have blanks. */
        const char *own = labels->list[*index].name;
        struct span kept = utf8_trim(own);

        if (span_length(kept) == strlen(name) && memcmp(own + kept.start, name, strlen(name)) == 0)
            return true;
    }
    for (*index = 0; *index < labels->count; ++*index) {
        const char *own = labels->list[*index].name;

        if (look_alike(own, name))
            return *index < labels->inherited ||
                   error_set(err, ERROR_INVALID,
                             "the labels \"%s\" and \"%s\" look like two spellings of one", own,
                             name);
    }
    if (find_class(labels, index, name))
        return true;
    if (labels->closed)
        return error_set(err, ERROR_INVALID, "the classifier has no label \"%s\"", name);
    if (labels->class_count == HEAD_MOST_CLASSES || labels->count == HEAD_MOST_CLASSES)
        return error_set(err, ERROR_INVALID, "there are more than %d labels", HEAD_MOST_CLASSES);
    *index = labels->count++;
    labels->own_classes[*index] = labels->class_count++;
    labels->list[*index] = (struct label){memory_copy(name, strlen(name), err), REDUCE_MEAN,
                                          &labels->own_classes[*index], 1};
    return labels->list[*index].name != NULL;
}

bool labels_read(struct labels *labels, size_t *index, const struct reader_item *item,
                 struct error *err)
{
    char name[LABEL_SIZE];

    return label_read_name(name, item->record, item->coverage != NULL, err) &&
           find_or_add(labels, index, name, err);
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
    for (size_t i = 0; i < dataset->examples.count; i++)
        dataset->examples.list[i].label = moved_to[dataset->examples.list[i].label];
}
