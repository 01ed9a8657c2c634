/* The program's own named regions, whichever API marks them. The names are copied. */
#pragma once

#include "command.h"

/* These nest on a thread, and enclose its calls. A pop ends the latest push with the same backend and key,
 * such as a domain, and does nothing if there is none. Both return how many other such regions are open,
 * or -1. */
THAPI_PUBLIC int thapi_region_open(enum thapi_backend, uintptr_t key, const char *name);
THAPI_PUBLIC int thapi_region_close(enum thapi_backend, uintptr_t key);

/* A range may end on any thread, and encloses nothing. Its id is never zero. */
THAPI_PUBLIC uint64_t thapi_range_begin(enum thapi_backend, const char *name);
THAPI_PUBLIC void thapi_range_end(uint64_t id);

/* A range of no length. */
THAPI_PUBLIC void thapi_mark(enum thapi_backend, const char *name);

/* For fork: what is open is the parent's to end, and the child's trace knows nothing yet. */
void forget_regions_in_child(void);
