/* Events that mean the same for every API. */
#undef LTTNG_UST_TRACEPOINT_PROVIDER
#define LTTNG_UST_TRACEPOINT_PROVIDER lttng_ust_thapi
#undef LTTNG_UST_TRACEPOINT_INCLUDE
#define LTTNG_UST_TRACEPOINT_INCLUDE "lttng_ust_thapi.h"

#if !defined(LTTNG_UST_THAPI_H) || defined(LTTNG_UST_TRACEPOINT_HEADER_MULTI_READ)
#define LTTNG_UST_THAPI_H
#include <lttng/tracepoint.h>

LTTNG_UST_TRACEPOINT_EVENT(lttng_ust_thapi, name,
  LTTNG_UST_TP_ARGS(uint64_t, name_id, const char *, text, uint32_t, length),
  LTTNG_UST_TP_FIELDS(
    lttng_ust_field_integer_hex(uint64_t, name_id, name_id)
    lttng_ust_field_sequence_text(char, text, text, uint32_t, length)))

LTTNG_UST_TRACEPOINT_EVENT(lttng_ust_thapi, transfer,
  LTTNG_UST_TP_ARGS(uint64_t, bytes, uint8_t, source, uint8_t, destination),
  LTTNG_UST_TP_FIELDS(
    lttng_ust_field_integer(uint64_t, bytes, bytes)
    lttng_ust_field_integer(uint8_t, source, source)
    lttng_ust_field_integer(uint8_t, destination, destination)))

#endif
#include <lttng/tracepoint-event.h>
