/* probes.h, for a tracer that is loaded once for each library of its API. */
#pragma once

#include "probes.h"

#include "api.h"

/* LTTng connects tracepoints with probes by name, so a second set of probes would write each event twice. */
#define lttng_ust_probe_register(probes) \
  (is_first_implementation() ? lttng_ust_probe_register(probes) : (void *)this_implementation)
#define lttng_ust_probe_unregister(probes) (is_first_implementation() ? lttng_ust_probe_unregister(probes) : (void)0)
