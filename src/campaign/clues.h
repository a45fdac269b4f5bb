/* What the history says of each call of a program. These numbers are the network's inputs. */
#pragma once

#include "history.h"
#include "syzencoder/campaign/outline.h"

struct key_clues {
    float unseen, runs, barren, finding, succeeding, haul;
};

/* Of a call's features that state one fact. */
struct fact_clues {
    float unseen, rarest, never_succeeded;
};

/* Of the features that have run before. */
struct known_clues {
    float finding, lately_found, rarity, failing_rarity;
};

/* Of the others, by what new values in the same fields have brought. */
struct unseen_clues {
    float count, yield, best_yield, lately_found, succeeding, new_fields, promise;
};

/* Whether the call will get far, and whether its features have yet. */
struct depth_clues {
    float endings[ENDINGS], doubt;
    float never_admitted, never_succeeded, seldom_admitted;
    float name_admitted, shape_rarity, arguments_rarity;
    float first_success, first_admission, first_shape, first_arguments;
    float name_surprise, maker_surprise;
};

struct setting_clues {
    float size, position, has_maker;
    float maker_will_succeed, maker_succeeding, maker_shape_succeeding, maker_unseen, maker_finding;
    float previous_unseen, previous_succeeding, previous_haul, previous_yield;
};

enum { WIDE_KEYS = KEY_SHAPE + 1 };

/* Only floats, so that it can be read as an array. */
struct clues {
    struct key_clues keys[CALL_KEYS];
    struct key_clues fresh[WIDE_KEYS]; /* counting only the calls whose KEY_STATE was new */
    struct fact_clues facts[FACTS];
    struct known_clues known;
    struct unseen_clues unseen;
    struct depth_clues depth;
    struct setting_clues setting;
};

enum { CLUES = sizeof(struct clues) / sizeof(float) };

/* Fills in `clues`, [calls]. Returns the chance that some call blocks. */
float clues_gather(struct clues *clues, const struct outline *outline,
                   const struct history *history);

/* Adds an execution to the history. */
void clues_note(struct history *history, const struct outline *outline);
