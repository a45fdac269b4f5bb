#pragma once

/* Seconds since some fixed moment. It never steps back. */
double clock_seconds(void);
