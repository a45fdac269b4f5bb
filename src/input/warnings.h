/* What a client should know about text that was read all the same. */
#pragma once

#include "syzencoder/input/input.h"

/* Sets the warnings of an input whose program and tokens are settled. */
bool warnings_collect(struct input *input, struct error *err);
