/* Unwinds the calling thread's stack, with or without frame pointers. */
#pragma once

#include <stdbool.h>

/* Call it once, with the first tracer's constructors. */
void load_unwinder(void);

/* Like backtrace. libunwind keeps what it has learnt of an address for good, so once other code may have taken that
 * address, `may_be_stale` has libgcc do the work, which takes about twenty times as long. */
int unwind(void **return_addresses, int most, bool may_be_stale);
