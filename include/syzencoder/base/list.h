/* An intrusive, circular, doubly linked list. The head is a node that belongs to no element. */
#pragma once

#include "syzencoder/base/macros.h"

#include <stdbool.h>

struct list {
    struct list *next;
    struct list *previous;
};

/* The body may remove `node`, and no other. */
#define list_for_each(node, head)                                                                  \
    for (struct list * (node) = (head)->next, *node##_next = (node)->next; (node) != (head);       \
         (node) = node##_next, node##_next = (node)->next)

static inline void list_init(struct list *head)
{
    head->next = head->previous = head;
}

static inline bool list_is_empty(const struct list *head)
{
    return head->next == head;
}

/* Inserts `node` before `position`. Before the head is the end of the list. */
static inline void list_append(struct list *position, struct list *node)
{
    node->next = position;
    node->previous = position->previous;
    position->previous->next = node;
    position->previous = node;
}

/* Leaves `node` as an empty list, so removing it again is harmless. */
static inline void list_remove(struct list *node)
{
    node->previous->next = node->next;
    node->next->previous = node->previous;
    list_init(node);
}
