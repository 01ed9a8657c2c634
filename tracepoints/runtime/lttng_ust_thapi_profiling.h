/* The LTTng events that time each lttng_ust_thapi:command. They have their own provider, which --no-profile leaves
 * off. */
#undef LTTNG_UST_TRACEPOINT_PROVIDER
#define LTTNG_UST_TRACEPOINT_PROVIDER lttng_ust_thapi_profiling
#undef LTTNG_UST_TRACEPOINT_INCLUDE
#define LTTNG_UST_TRACEPOINT_INCLUDE "lttng_ust_thapi_profiling.h"

#if !defined(LTTNG_UST_THAPI_PROFILING_H) || defined(LTTNG_UST_TRACEPOINT_HEADER_MULTI_READ)
#define LTTNG_UST_THAPI_PROFILING_H
#include <lttng/tracepoint.h>

#include "activity.h"

LTTNG_UST_TRACEPOINT_EVENT(lttng_ust_thapi_profiling, timing,
  LTTNG_UST_TP_ARGS(uint64_t, command_id, uint8_t, outcome, uint64_t, start, uint64_t, duration),
  LTTNG_UST_TP_FIELDS(
    lttng_ust_field_integer(uint64_t, command_id, command_id)
    lttng_ust_field_integer(uint8_t, outcome, outcome)
    lttng_ust_field_integer(uint64_t, start, start)
    lttng_ust_field_integer(uint64_t, duration, duration)))

LTTNG_UST_TRACEPOINT_EVENT(lttng_ust_thapi_profiling, activity,
  LTTNG_UST_TP_ARGS(const struct thapi_activity *, a, uint64_t, parent_id, uint8_t, outcome),
  LTTNG_UST_TP_FIELDS(
    lttng_ust_field_integer(uint64_t, parent_id, parent_id)
    lttng_ust_field_integer(uint8_t, outcome, outcome)
    lttng_ust_field_integer(uint64_t, start, outcome == THAPI_TIMED ? a->start : 0)
    lttng_ust_field_integer(uint64_t, duration, outcome == THAPI_TIMED ? a->end - a->start : 0)
    lttng_ust_field_integer(uint8_t, backend, a->work.backend)
    lttng_ust_field_integer(uint8_t, kind, a->work.kind)
    lttng_ust_field_integer_hex(uint64_t, name_id, a->work.name_id)
    lttng_ust_field_integer_hex(uint64_t, device, a->work.device)
    lttng_ust_field_integer_hex(uint64_t, subdevice, a->work.subdevice)
    lttng_ust_field_integer_hex(uint64_t, queue, a->work.queue)
    lttng_ust_field_integer(uint64_t, bytes, a->work.bytes)
    lttng_ust_field_integer(uint8_t, source, a->work.source)
    lttng_ust_field_integer(uint8_t, destination, a->work.destination)
    lttng_ust_field_integer(uint8_t, is_traffic, a->is_traffic)
    lttng_ust_field_sequence(uint32_t, grid, a->work.grid, uint8_t, a->work.grid[0] ? 3 : 0)
    lttng_ust_field_sequence(uint32_t, block, a->work.block, uint8_t, a->work.block[0] ? 3 : 0)))

LTTNG_UST_TRACEPOINT_EVENT(lttng_ust_thapi_profiling, timer,
  LTTNG_UST_TP_ARGS(uint8_t, backend, uint8_t, timer, uint64_t, detail_id),
  LTTNG_UST_TP_FIELDS(
    lttng_ust_field_integer(uint8_t, backend, backend)
    lttng_ust_field_integer(uint8_t, timer, timer)
    lttng_ust_field_integer_hex(uint64_t, name_id, detail_id)))

LTTNG_UST_TRACEPOINT_EVENT(lttng_ust_thapi_profiling, dropped,
  LTTNG_UST_TP_ARGS(uint8_t, backend, uint64_t, count),
  LTTNG_UST_TP_FIELDS(
    lttng_ust_field_integer(uint8_t, backend, backend)
    lttng_ust_field_integer(uint64_t, count, count)))

#endif
#include <lttng/tracepoint-event.h>
