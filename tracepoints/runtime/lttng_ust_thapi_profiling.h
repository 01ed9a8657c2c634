/* The end of a lttng_ust_thapi:command. A provider of its own, which --no-profile leaves off. */
#undef LTTNG_UST_TRACEPOINT_PROVIDER
#define LTTNG_UST_TRACEPOINT_PROVIDER lttng_ust_thapi_profiling
#undef LTTNG_UST_TRACEPOINT_INCLUDE
#define LTTNG_UST_TRACEPOINT_INCLUDE "lttng_ust_thapi_profiling.h"

#if !defined(LTTNG_UST_THAPI_PROFILING_H) || defined(LTTNG_UST_TRACEPOINT_HEADER_MULTI_READ)
#define LTTNG_UST_THAPI_PROFILING_H
#include <lttng/tracepoint.h>

LTTNG_UST_TRACEPOINT_EVENT(lttng_ust_thapi_profiling, timing,
  LTTNG_UST_TP_ARGS(uint64_t, command_id, uint8_t, outcome, uint64_t, start, uint64_t, duration),
  LTTNG_UST_TP_FIELDS(
    lttng_ust_field_integer(uint64_t, command_id, command_id)
    lttng_ust_field_integer(uint8_t, outcome, outcome)
    lttng_ust_field_integer(uint64_t, start, start)
    lttng_ust_field_integer(uint64_t, duration, duration)))

#endif
#include <lttng/tracepoint-event.h>
