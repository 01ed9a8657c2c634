/* The LTTng events of the OpenMP tool. */
#undef LTTNG_UST_TRACEPOINT_PROVIDER
#define LTTNG_UST_TRACEPOINT_PROVIDER lttng_ust_ompt
#undef LTTNG_UST_TRACEPOINT_INCLUDE
#define LTTNG_UST_TRACEPOINT_INCLUDE "lttng_ust_ompt.h"

#if !defined(LTTNG_UST_OMPT_H) || defined(LTTNG_UST_TRACEPOINT_HEADER_MULTI_READ)
#define LTTNG_UST_OMPT_H
#include <lttng/tracepoint.h>

#include "rows.h"
#include "runtime.h"

LTTNG_UST_TRACEPOINT_EVENT_CLASS(lttng_ust_ompt, target,
  LTTNG_UST_TP_ARGS(const struct arguments *, a),
  LTTNG_UST_TP_FIELDS(
    lttng_ust_field_integer(int32_t, device_num, a->device_num)
    lttng_ust_field_integer_hex(uintptr_t, codeptr_ra, (uintptr_t)a->codeptr_ra)
    THAPI_STACK_FIELD(a->stack)))

LTTNG_UST_TRACEPOINT_EVENT_CLASS(lttng_ust_ompt, data_op,
  LTTNG_UST_TP_ARGS(const struct arguments *, a),
  LTTNG_UST_TP_FIELDS(
    lttng_ust_field_integer_hex(uintptr_t, src_addr, (uintptr_t)a->src_addr)
    lttng_ust_field_integer(int32_t, src_device_num, a->src_device_num)
    lttng_ust_field_integer_hex(uintptr_t, dest_addr, (uintptr_t)a->dest_addr)
    lttng_ust_field_integer(int32_t, dest_device_num, a->dest_device_num)
    lttng_ust_field_integer(uint64_t, bytes, a->bytes)
    lttng_ust_field_integer_hex(uintptr_t, codeptr_ra, (uintptr_t)a->codeptr_ra)
    THAPI_STACK_FIELD(a->stack)))

LTTNG_UST_TRACEPOINT_EVENT_CLASS(lttng_ust_ompt, submit,
  LTTNG_UST_TP_ARGS(const struct arguments *, a),
  LTTNG_UST_TP_FIELDS(
    lttng_ust_field_integer(uint32_t, requested_num_teams, a->requested_num_teams)
    THAPI_STACK_FIELD(a->stack)))

LTTNG_UST_TRACEPOINT_EVENT_CLASS(lttng_ust_ompt, host,
  LTTNG_UST_TP_ARGS(const struct arguments *, a),
  LTTNG_UST_TP_FIELDS(
    lttng_ust_field_integer_hex(uintptr_t, codeptr_ra, (uintptr_t)a->codeptr_ra)
    THAPI_STACK_FIELD(a->stack)))

LTTNG_UST_TRACEPOINT_EVENT_CLASS(lttng_ust_ompt, exit, LTTNG_UST_TP_ARGS(), LTTNG_UST_TP_FIELDS())

LTTNG_UST_TRACEPOINT_EVENT_CLASS(lttng_ust_ompt, call,
  LTTNG_UST_TP_ARGS(uint64_t, start, uint32_t, stack),
  LTTNG_UST_TP_FIELDS(
    lttng_ust_field_integer(uint64_t, start, start)
    THAPI_STACK_FIELD(stack)))

#define ROW_EVENTS(kind, name, class)                                                                         \
  LTTNG_UST_TRACEPOINT_EVENT_INSTANCE(lttng_ust_ompt, class, lttng_ust_ompt, name##_entry,                    \
                                      LTTNG_UST_TP_ARGS(const struct arguments *, a))                         \
  LTTNG_UST_TRACEPOINT_EVENT_INSTANCE(lttng_ust_ompt, exit, lttng_ust_ompt, name##_exit, LTTNG_UST_TP_ARGS()) \
  LTTNG_UST_TRACEPOINT_EVENT_INSTANCE(lttng_ust_ompt, call, lttng_ust_ompt, name##_call,                      \
                                      LTTNG_UST_TP_ARGS(uint64_t, start, uint32_t, stack))
ALL_ROWS(ROW_EVENTS)

/* Not thapi:transfer, which is named for the innermost open call: an asynchronous copy never is that. */
LTTNG_UST_TRACEPOINT_EVENT(lttng_ust_ompt, transfer,
  LTTNG_UST_TP_ARGS(const struct transfer *, t),
  LTTNG_UST_TP_FIELDS(
    lttng_ust_field_integer(uint64_t, start, t->start)
    lttng_ust_field_integer(uint64_t, bytes, t->bytes)
    lttng_ust_field_integer(uint8_t, optype, t->optype)
    lttng_ust_field_integer(uint8_t, is_emi, t->is_emi)
    lttng_ust_field_integer(uint8_t, source, t->source)
    lttng_ust_field_integer(uint8_t, destination, t->destination)))

#endif
#include <lttng/tracepoint-event.h>
