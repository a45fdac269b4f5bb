/*
 * One line on standard error, if that is a terminal: programs done, their rate and the time left.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct meter {
    size_t total;   /* 0 if unknown */
    size_t done;    /* by this run */
    size_t skipped; /* already saved, or bad; left out of the rate */
    double started_at, drawn_at;
    bool enabled, visible;
};

bool meter_is_wanted(void);

void meter_start(struct meter *meter, size_t total);

/* Draws the line, unless it was drawn a moment ago. */
void meter_draw(struct meter *meter);

/* Clears the line, so that other text can be printed. */
void meter_erase(struct meter *meter);

/* The same, if standard output is the terminal too. */
void meter_share_terminal(struct meter *meter);

/* Leaves the last figures on a line of their own, if there were several programs. */
void meter_end(struct meter *meter);
