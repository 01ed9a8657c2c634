/* The LTTng events for an OpenCL command and for its timing. Upstream's traces lack the fields from command_id on. */
#undef LTTNG_UST_TRACEPOINT_PROVIDER
#define LTTNG_UST_TRACEPOINT_PROVIDER lttng_ust_opencl_profiling
#undef LTTNG_UST_TRACEPOINT_INCLUDE
#define LTTNG_UST_TRACEPOINT_INCLUDE "lttng_ust_opencl_profiling.h"

#if !defined(LTTNG_UST_OPENCL_PROFILING_H) || defined(LTTNG_UST_TRACEPOINT_HEADER_MULTI_READ)
#define LTTNG_UST_OPENCL_PROFILING_H
#include <lttng/tracepoint.h>

#include "tracer.h"

LTTNG_UST_TRACEPOINT_EVENT(lttng_ust_opencl_profiling, event_profiling,
  LTTNG_UST_TP_ARGS(cl_int, status, cl_event, event, uint64_t, command_id, uint64_t, name_id,
                    const struct opencl_device *, device, const struct opencl_enqueue *, e),
  LTTNG_UST_TP_FIELDS(
    lttng_ust_field_integer(int32_t, status, status)
    lttng_ust_field_integer_hex(uint64_t, event, (uintptr_t)event)
    lttng_ust_field_integer(uint64_t, command_id, command_id)
    lttng_ust_field_integer_hex(uint64_t, name_id, name_id)
    lttng_ust_field_integer_hex(uint64_t, device, device->id)
    lttng_ust_field_integer_hex(uint64_t, subdevice, device->subdevice)
    lttng_ust_field_integer_hex(uint64_t, queue, (uintptr_t)e->queue)
    lttng_ust_field_sequence(uint64_t, global_size, e->global_size, uint8_t,
                             e->global_size ? opencl_dimensions(e->dimensions) : 0)
    lttng_ust_field_sequence(uint64_t, local_size, e->local_size, uint8_t,
                             e->local_size ? opencl_dimensions(e->dimensions) : 0)))

LTTNG_UST_TRACEPOINT_EVENT(lttng_ust_opencl_profiling, event_profiling_results,
  LTTNG_UST_TP_ARGS(cl_event, event, cl_int, status, const cl_int *, statuses, const cl_ulong *, times,
                    uint64_t, command_id),
  LTTNG_UST_TP_FIELDS(
    lttng_ust_field_integer_hex(uint64_t, event, (uintptr_t)event)
    lttng_ust_field_integer(int32_t, event_command_exec_status, status)
    lttng_ust_field_integer(int32_t, queued_status, statuses[0])
    lttng_ust_field_integer(uint64_t, queued, times[0])
    lttng_ust_field_integer(int32_t, submit_status, statuses[1])
    lttng_ust_field_integer(uint64_t, submit, times[1])
    lttng_ust_field_integer(int32_t, start_status, statuses[2])
    lttng_ust_field_integer(uint64_t, start, times[2])
    lttng_ust_field_integer(int32_t, end_status, statuses[3])
    lttng_ust_field_integer(uint64_t, end, times[3])
    lttng_ust_field_integer(uint64_t, command_id, command_id)))

#endif
#include <lttng/tracepoint-event.h>
