/* The LTTng events for what no single call of libgomp shows. */
#undef LTTNG_UST_TRACEPOINT_PROVIDER
#define LTTNG_UST_TRACEPOINT_PROVIDER lttng_ust_gomp_teams
#undef LTTNG_UST_TRACEPOINT_INCLUDE
#define LTTNG_UST_TRACEPOINT_INCLUDE "lttng_ust_gomp_teams.h"

#if !defined(LTTNG_UST_GOMP_TEAMS_H) || defined(LTTNG_UST_TRACEPOINT_HEADER_MULTI_READ)
#define LTTNG_UST_GOMP_TEAMS_H
#include <lttng/tracepoint.h>

#include "runtime.h"

LTTNG_UST_TRACEPOINT_EVENT(lttng_ust_gomp_teams, barrier_reached,
  LTTNG_UST_TP_ARGS(uint64_t, team_id),
  LTTNG_UST_TP_FIELDS(lttng_ust_field_integer(uint64_t, team_id, team_id)))

LTTNG_UST_TRACEPOINT_EVENT(lttng_ust_gomp_teams, barrier_passed,
  LTTNG_UST_TP_ARGS(uint64_t, team_id),
  LTTNG_UST_TP_FIELDS(lttng_ust_field_integer(uint64_t, team_id, team_id)))

LTTNG_UST_TRACEPOINT_EVENT_CLASS(lttng_ust_gomp_teams, call,
  LTTNG_UST_TP_ARGS(uint64_t, start, uint32_t, stack),
  LTTNG_UST_TP_FIELDS(
    lttng_ust_field_integer(uint64_t, start, start)
    THAPI_STACK_FIELD(stack)))

#define SPLIT_REGIONS(EACH)              \
  EACH(GOMP_parallel_start)              \
  EACH(GOMP_parallel_sections_start)     \
  EACH(GOMP_parallel_loop_static_start)  \
  EACH(GOMP_parallel_loop_dynamic_start) \
  EACH(GOMP_parallel_loop_guided_start)  \
  EACH(GOMP_parallel_loop_runtime_start)

#define CALL_EVENT(name)                                                                             \
  LTTNG_UST_TRACEPOINT_EVENT_INSTANCE(lttng_ust_gomp_teams, call, lttng_ust_gomp_teams, name##_call, \
                                      LTTNG_UST_TP_ARGS(uint64_t, start, uint32_t, stack))
SPLIT_REGIONS(CALL_EVENT)

#endif
#include <lttng/tracepoint-event.h>
