/* The cores that a run computes on, and its pulse: reports of progress, and the request to stop. */
#pragma once

#include "syzencoder/encoder/encoder.h"
#include "syzencoder/train/train.h"

/* A zeroed struct is empty. */
struct workbench {
    const struct run *run;
    struct device *device;
    size_t rows; /* that a pass takes at most */
    double reported_at;
};

bool workbench_init(struct workbench *bench, const struct run *run,
                    const struct model_config *config, enum precision precision, struct error *err);

/* Release whatever was packed on it first. */
void workbench_release(struct workbench *bench);

/* Call it between passes. Fails if the run should stop, and every few seconds logs the message. */
bool workbench_pulse(struct workbench *bench, struct error *err, const char *format, ...)
    PRINTF_LIKE(3);

/* An encoder that only goes forward, as when serving. A zeroed struct is empty. */
struct fixed_encoder {
    const struct encoder *encoder;
    struct workspace *workspace;
    struct encoder *base, *derived;
    float *states; /* [rows][hidden] */
};

/* `changes` are a classifier's, or NULL. */
bool fixed_encoder_init(struct fixed_encoder *fixed, const struct workbench *bench,
                        const struct model *model, const struct weights *changes,
                        struct error *err);
void fixed_encoder_release(struct fixed_encoder *fixed);
