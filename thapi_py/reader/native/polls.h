/* Runs of fruitless polls, which a tracer has folded into one event for each function. */
#pragma once

#include "thread.h"

/* The selectors of such an event. */
enum { POLLS_START, POLLS_END, POLLS_COUNT, POLLS_TOTAL, POLLS_MIN, POLLS_MAX, POLLS_GAP, POLLS_GAP_END, POLLS_RESULT };

/* Until the run is written, the process's other threads must not take it to be absent. */
void set_polling(struct thread *, bool is_polling);

void add_polls(struct core *, struct thread *, const struct rule *, const struct value *values);
