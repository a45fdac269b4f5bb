/*
 * The scorers for the lists of classifiers that were asked for lately. A client asks for the same
 * list again and again, and pays only for the classifiers in it. Safe from any thread.
 */
#pragma once

#include "syzencoder/model/classifier.h"
#include "syzencoder/reach/scorer.h"

struct scorer_cache;

struct scorer_cache *scorer_cache_new(struct error *err);

/* Every scorer must have been given back. */
void scorer_cache_free(struct scorer_cache *cache);

/* A scorer for files of kind reach, in that order. It lasts until it is given back. */
const struct scorer *scorer_cache_borrow(struct scorer_cache *cache,
                                         const struct classifier_file *const *files, size_t count,
                                         struct error *err);
void scorer_cache_give_back(struct scorer_cache *cache, const struct scorer *scorer);
