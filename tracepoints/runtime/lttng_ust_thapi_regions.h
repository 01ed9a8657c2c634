/* The LTTng events for the program's regions and pauses. */
#undef LTTNG_UST_TRACEPOINT_PROVIDER
#define LTTNG_UST_TRACEPOINT_PROVIDER lttng_ust_thapi_regions
#undef LTTNG_UST_TRACEPOINT_INCLUDE
#define LTTNG_UST_TRACEPOINT_INCLUDE "lttng_ust_thapi_regions.h"

#if !defined(LTTNG_UST_THAPI_REGIONS_H) || defined(LTTNG_UST_TRACEPOINT_HEADER_MULTI_READ)
#define LTTNG_UST_THAPI_REGIONS_H
#include <lttng/tracepoint.h>
#include <stdint.h>

LTTNG_UST_TRACEPOINT_EVENT(lttng_ust_thapi_regions, begin,
  LTTNG_UST_TP_ARGS(uint64_t, id, uint8_t, backend, uint64_t, name_id, uint8_t, nests),
  LTTNG_UST_TP_FIELDS(
    lttng_ust_field_integer(uint64_t, id, id)
    lttng_ust_field_integer(uint8_t, backend, backend)
    lttng_ust_field_integer_hex(uint64_t, name_id, name_id)
    lttng_ust_field_integer(uint8_t, nests, nests)))

LTTNG_UST_TRACEPOINT_EVENT(lttng_ust_thapi_regions, end,
  LTTNG_UST_TP_ARGS(uint64_t, id),
  LTTNG_UST_TP_FIELDS(lttng_ust_field_integer(uint64_t, id, id)))

LTTNG_UST_TRACEPOINT_EVENT(lttng_ust_thapi_regions, path,
  LTTNG_UST_TP_ARGS(uint64_t, path_id, uint64_t, parent_id, uint64_t, name_id, uint64_t, ended_id),
  LTTNG_UST_TP_FIELDS(
    lttng_ust_field_integer_hex(uint64_t, path_id, path_id)
    lttng_ust_field_integer_hex(uint64_t, parent_id, parent_id)
    lttng_ust_field_integer_hex(uint64_t, name_id, name_id)
    lttng_ust_field_integer_hex(uint64_t, ended_id, ended_id)))

LTTNG_UST_TRACEPOINT_EVENT(lttng_ust_thapi_regions, in_region,
  LTTNG_UST_TP_ARGS(uint64_t, path_id),
  LTTNG_UST_TP_FIELDS(lttng_ust_field_integer_hex(uint64_t, path_id, path_id)))

LTTNG_UST_TRACEPOINT_EVENT(lttng_ust_thapi_regions, switched,
  LTTNG_UST_TP_ARGS(uint8_t, on),
  LTTNG_UST_TP_FIELDS(lttng_ust_field_integer(uint8_t, on, on)))

LTTNG_UST_TRACEPOINT_EVENT(lttng_ust_thapi_regions, inherited,
  LTTNG_UST_TP_ARGS(uint8_t, on),
  LTTNG_UST_TP_FIELDS(lttng_ust_field_integer(uint8_t, on, on)))

#endif
#include <lttng/tracepoint-event.h>
