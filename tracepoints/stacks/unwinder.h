/* Unwinds the calling thread's stack, with or without frame pointers. */
#pragma once

#include <stdbool.h>

/* Call it once, with the first tracer's constructors. Returns false with a warning. */
bool load_unwinder(void);

/* Like backtrace. `unloads` counts the libraries that it has unwound through and that have gone since. Once there is
 * one, other code may have taken its addresses, and the work takes about twenty times as long. */
int unwind(void **return_addresses, int most, unsigned unloads);
