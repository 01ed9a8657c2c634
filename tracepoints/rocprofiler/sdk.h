/* The part of rocprofiler-sdk's interface that we use, from 0.4 (ROCm 6.2) on. Structs end with the last field that
 * we read, unless they are passed by value. Every handle is a struct of one uint64_t, and is passed as one. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum { SDK_VERSION_1 = 10000 };

enum {
  SDK_AGENT_INFO_VERSION_0 = 1,
  SDK_AGENT_TYPE_GPU = 2,
  SDK_BUFFER_CATEGORY_TRACING = 1,
  SDK_BUFFER_POLICY_LOSSLESS = 2,
  SDK_BUFFER_TRACING_KERNEL_DISPATCH = 11,
  SDK_BUFFER_TRACING_MEMORY_COPY = 10,
  SDK_CALLBACK_PHASE_ENTER = 1,
  SDK_CALLBACK_PHASE_LOAD = 1,
  SDK_CALLBACK_TRACING_CODE_OBJECT = 10,
  SDK_CALLBACK_TRACING_KERNEL_DISPATCH = 12,
  SDK_CODE_OBJECT_DEVICE_KERNEL_SYMBOL_REGISTER = 2,
  SDK_EXTERNAL_CORRELATION_REQUEST_MEMORY_COPY = 10,
  SDK_KERNEL_DISPATCH_ENQUEUE = 1,
  SDK_MEMORY_COPY_DEVICE_TO_DEVICE = 4,
  SDK_MEMORY_COPY_DEVICE_TO_HOST = 3,
  SDK_MEMORY_COPY_HOST_TO_DEVICE = 2,
};

struct sdk_client_id_0 {
  const char *name;
  uint32_t handle;
};

struct sdk_client_id_1 {
  size_t size;
  const char *name;
  uint32_t handle;
};

struct sdk_configure_result {
  size_t size;
  int (*initialize)(void *finalize_now, void *tool_data);
  void (*finalize)(void *tool_data);
  void *tool_data;
};

struct sdk_callback_record_0 {
  uint64_t context_id, thread_id, correlation_id[2];
  uint32_t kind, operation, phase;
  const void *payload;
};

struct sdk_callback_record_1 {
  uint64_t context_id, thread_id, correlation_id[3];
  uint32_t kind, operation, phase;
  const void *payload;
};

struct sdk_kernel_symbol {
  uint64_t size, kernel_id, code_object_id;
  const char *kernel_name;
};

struct sdk_record_header {
  uint32_t category, kind;
  const void *payload;
};

/* How both kinds of record begin. */
struct sdk_record {
  uint64_t size;
  uint32_t kind, operation;
  uint64_t internal_id, external_id, thread_id, start_timestamp, end_timestamp;
};

struct sdk_dispatch_info {
  uint64_t size, agent_id, queue_id, kernel_id, dispatch_id;
  uint32_t private_segment_size, group_segment_size, workgroup_size[3], grid_size[3];
};

struct sdk_dispatch {
  struct sdk_record record;
  struct sdk_dispatch_info info;
};

struct sdk_dispatch_notice {
  uint64_t size, start_timestamp, end_timestamp;
  struct sdk_dispatch_info info;
};

struct sdk_copy {
  struct sdk_record record;
  uint64_t dst_agent_id, src_agent_id, bytes;
};

struct sdk_agent {
  uint64_t size, id;
  uint32_t type, unread[22], location_id, domain;
};

typedef void sdk_buffer_callback(uint64_t context, uint64_t buffer, struct sdk_record_header **headers, size_t count,
                                 void *data, uint64_t drop_count);
typedef int sdk_request_callback(uint64_t thread_id, uint64_t context, uint32_t kind, int32_t operation,
                                 uint64_t internal_id, uint64_t *external_id, void *data);
typedef int sdk_agents_callback(uint32_t version, const struct sdk_agent **agents, size_t count, void *data);

/* Each name follows "rocprofiler_", and each function returns zero on success. */
#define SDK_FUNCTIONS(FUNCTION)                                                                                      \
  FUNCTION(create_context, uint64_t *context)                                                                        \
  FUNCTION(start_context, uint64_t context)                                                                          \
  FUNCTION(create_buffer, uint64_t context, size_t size, size_t watermark, uint32_t policy, sdk_buffer_callback *,   \
           void *data, uint64_t *buffer)                                                                             \
  FUNCTION(flush_buffer, uint64_t buffer)                                                                            \
  FUNCTION(configure_callback_tracing_service, uint64_t context, uint32_t kind, const uint32_t *operations,          \
           size_t count, void *callback, void *data)                                                                 \
  FUNCTION(configure_buffer_tracing_service, uint64_t context, uint32_t kind, const uint32_t *operations,            \
           size_t count, uint64_t buffer)                                                                            \
  FUNCTION(configure_external_correlation_id_request_service, uint64_t context, const uint32_t *kinds, size_t count, \
           sdk_request_callback *, void *data)                                                                       \
  FUNCTION(query_available_agents, uint32_t version, sdk_agents_callback *, size_t agent_size, void *data)           \
  FUNCTION(get_timestamp, uint64_t *time)
