/* Events that mean the same for every API. */
#undef LTTNG_UST_TRACEPOINT_PROVIDER
#define LTTNG_UST_TRACEPOINT_PROVIDER lttng_ust_thapi
#undef LTTNG_UST_TRACEPOINT_INCLUDE
#define LTTNG_UST_TRACEPOINT_INCLUDE "lttng_ust_thapi.h"

#if !defined(LTTNG_UST_THAPI_H) || defined(LTTNG_UST_TRACEPOINT_HEADER_MULTI_READ)
#define LTTNG_UST_THAPI_H
#include <lttng/tracepoint.h>

#include "command.h"

LTTNG_UST_TRACEPOINT_EVENT(lttng_ust_thapi, name,
  LTTNG_UST_TP_ARGS(uint64_t, name_id, const char *, text, uint32_t, length),
  LTTNG_UST_TP_FIELDS(
    lttng_ust_field_integer_hex(uint64_t, name_id, name_id)
    lttng_ust_field_sequence_text(char, text, text, uint32_t, length)))

LTTNG_UST_TRACEPOINT_EVENT(lttng_ust_thapi, rank,
  LTTNG_UST_TP_ARGS(uint32_t, rank),
  LTTNG_UST_TP_FIELDS(lttng_ust_field_integer(uint32_t, rank, rank)))

LTTNG_UST_TRACEPOINT_EVENT(lttng_ust_thapi, device,
  LTTNG_UST_TP_ARGS(uint64_t, device, const char *, text, uint32_t, length),
  LTTNG_UST_TP_FIELDS(
    lttng_ust_field_integer_hex(uint64_t, device, device)
    lttng_ust_field_sequence_text(char, text, text, uint32_t, length)))

LTTNG_UST_TRACEPOINT_EVENT(lttng_ust_thapi, transfer,
  LTTNG_UST_TP_ARGS(uint64_t, bytes, uint8_t, source, uint8_t, destination),
  LTTNG_UST_TP_FIELDS(
    lttng_ust_field_integer(uint64_t, bytes, bytes)
    lttng_ust_field_integer(uint8_t, source, source)
    lttng_ust_field_integer(uint8_t, destination, destination)))

LTTNG_UST_TRACEPOINT_EVENT(lttng_ust_thapi, command,
  LTTNG_UST_TP_ARGS(const struct thapi_command *, c, uint64_t, command_id),
  LTTNG_UST_TP_FIELDS(
    lttng_ust_field_integer(uint64_t, command_id, command_id)
    lttng_ust_field_integer(uint8_t, backend, c->backend)
    lttng_ust_field_integer(uint8_t, kind, c->kind)
    lttng_ust_field_integer_hex(uint64_t, name_id, c->name_id)
    lttng_ust_field_integer_hex(uint64_t, device, c->device)
    lttng_ust_field_integer_hex(uint64_t, subdevice, c->subdevice)
    lttng_ust_field_integer_hex(uint64_t, queue, c->queue)
    lttng_ust_field_integer(uint64_t, bytes, c->bytes)
    lttng_ust_field_integer(uint8_t, source, c->source)
    lttng_ust_field_integer(uint8_t, destination, c->destination)
    lttng_ust_field_integer(uint16_t, simd, c->simd)
    lttng_ust_field_sequence(uint32_t, grid, c->grid, uint8_t, c->grid[0] ? 3 : 0)
    lttng_ust_field_sequence(uint32_t, block, c->block, uint8_t, c->block[0] ? 3 : 0)
    lttng_ust_field_sequence(uint32_t, engine, c->engine, uint8_t, c->has_engine ? 2 : 0)))

/* The thread holds polls back, until its next `_polls` events. */
LTTNG_UST_TRACEPOINT_EVENT(lttng_ust_thapi, polling, LTTNG_UST_TP_ARGS(), LTTNG_UST_TP_FIELDS())

/* The true start of the thread's next entry, which was held back. */
LTTNG_UST_TRACEPOINT_EVENT(lttng_ust_thapi, began,
  LTTNG_UST_TP_ARGS(uint64_t, start),
  LTTNG_UST_TP_FIELDS(lttng_ust_field_integer(uint64_t, start, start)))

#endif
#include <lttng/tracepoint-event.h>
