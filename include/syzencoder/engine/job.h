/*
 * One request's work: either poolings, which are batched with other jobs', or
 * integrated gradients, which yield to batches. What a job is given must outlive it.
 */
#pragma once

#include "syzencoder/encoder/attribution.h"

struct job;

struct job *job_new(const struct encoder *encoder, struct error *err);

/* A job that was submitted must have ended. */
void job_free(struct job *job);

/* Sets the encoder of the poolings that are added from now on. */
bool job_use_encoder(struct job *job, const struct encoder *encoder, struct error *err);

bool job_add_pooling(struct job *job, const struct pooling *pooling, struct error *err);
bool job_add_integrated_gradients(struct job *job, const struct integrated_gradients_args *plan,
                                  struct attribution *out, struct error *err);

/* For a job that has ended: whether all of its results are there. */
bool job_succeeded(const struct job *job, struct error *err);
