/* The LTTng events from which messages and collectives are matched. docs/internals/trace-format.md describes them. */
#undef LTTNG_UST_TRACEPOINT_PROVIDER
#define LTTNG_UST_TRACEPOINT_PROVIDER lttng_ust_mpi_messages
#undef LTTNG_UST_TRACEPOINT_INCLUDE
#define LTTNG_UST_TRACEPOINT_INCLUDE "lttng_ust_mpi_messages.h"

#if !defined(LTTNG_UST_MPI_MESSAGES_H) || defined(LTTNG_UST_TRACEPOINT_HEADER_MULTI_READ)
#define LTTNG_UST_MPI_MESSAGES_H
#include <lttng/tracepoint.h>

#include "operations.h"

#define CHANNEL_FIELDS                                                                                                 \
  lttng_ust_field_integer(uint8_t, kind, o->kind) lttng_ust_field_integer_hex(uint64_t, communicator, o->communicator) \
      lttng_ust_field_integer(int32_t, peer, o->peer) lttng_ust_field_integer(int64_t, tag, o->tag)

#define COLLECTIVE_FIELDS                                                                               \
  CHANNEL_FIELDS                                                                                        \
  lttng_ust_field_integer(int64_t, bytes, o->bytes) lttng_ust_field_integer(int64_t, number, o->number) \
      lttng_ust_field_integer(int32_t, position, o->position)

LTTNG_UST_TRACEPOINT_EVENT(lttng_ust_mpi_messages, world,
  LTTNG_UST_TP_ARGS(int32_t, rank, int32_t, size, uint64_t, launch),
  LTTNG_UST_TP_FIELDS(
    lttng_ust_field_integer(int32_t, rank, rank)
    lttng_ust_field_integer(int32_t, size, size)
    lttng_ust_field_integer_hex(uint64_t, launch, launch)))

LTTNG_UST_TRACEPOINT_EVENT(lttng_ust_mpi_messages, message,
  LTTNG_UST_TP_ARGS(const struct operation *, o, uint32_t, together),
  LTTNG_UST_TP_FIELDS(
    lttng_ust_field_integer(uint64_t, id, o->id)
    CHANNEL_FIELDS
    lttng_ust_field_integer(int64_t, bytes, o->bytes)
    lttng_ust_field_integer(uint8_t, together, together)))

LTTNG_UST_TRACEPOINT_EVENT(lttng_ust_mpi_messages, message_posted,
  LTTNG_UST_TP_ARGS(const struct operation *, o),
  LTTNG_UST_TP_FIELDS(
    lttng_ust_field_integer(uint64_t, request, o->id)
    CHANNEL_FIELDS
    lttng_ust_field_integer(int64_t, bytes, o->bytes)))

LTTNG_UST_TRACEPOINT_EVENT(lttng_ust_mpi_messages, collective,
  LTTNG_UST_TP_ARGS(const struct operation *, o, uint32_t, together),
  LTTNG_UST_TP_FIELDS(
    lttng_ust_field_integer(uint64_t, id, o->id)
    COLLECTIVE_FIELDS
    lttng_ust_field_integer(uint32_t, together, together)))

LTTNG_UST_TRACEPOINT_EVENT(lttng_ust_mpi_messages, collective_posted,
  LTTNG_UST_TP_ARGS(const struct operation *, o),
  LTTNG_UST_TP_FIELDS(
    lttng_ust_field_integer(uint64_t, request, o->id)
    COLLECTIVE_FIELDS))

LTTNG_UST_TRACEPOINT_EVENT(lttng_ust_mpi_messages, completed,
  LTTNG_UST_TP_ARGS(const struct operation *, o, uint8_t, outcome, uint32_t, together),
  LTTNG_UST_TP_FIELDS(
    lttng_ust_field_integer(uint64_t, request, o->id)
    lttng_ust_field_integer(uint8_t, outcome, outcome)
    lttng_ust_field_integer(int32_t, peer, o->peer)
    lttng_ust_field_integer(int64_t, tag, o->tag)
    lttng_ust_field_integer(int64_t, bytes, o->bytes)
    lttng_ust_field_integer(uint32_t, together, together)))

LTTNG_UST_TRACEPOINT_EVENT(lttng_ust_mpi_messages, skipped,
  LTTNG_UST_TP_ARGS(const struct operation *, o),
  LTTNG_UST_TP_FIELDS(
    lttng_ust_field_integer(uint64_t, id, o->id)
    CHANNEL_FIELDS
    lttng_ust_field_integer(int64_t, count, o->number)))

#endif
#include <lttng/tracepoint-event.h>
