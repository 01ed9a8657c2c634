/* The hand-written part of the Level Zero tracer, as annotations.toml calls it. timing.h has what its
 * files share. Every function here takes the locks that it needs. */
#pragma once

#include "api.h"
#include "command.h"

#define THIS_FUNCTION (__func__ + sizeof "traced_" - 1)

/* The struct of that type in a chain of extensions, or NULL. Every one starts as a list's descriptor does. */
static inline const void *l0_extension(const void *chain, ze_structure_type_t type) {
  const ze_command_list_desc_t *each = chain;
  while (each && each->stype != type)
    each = each->pNext;
  return each;
}

/* ---- tables.c */

typedef ze_result_t (*l0_table_getter)(ze_api_version_t, void *);

/* `slots` has the type name of each member of the table, then NULL. */
ze_result_t l0_fill_table(l0_table_getter real, ze_api_version_t version, void *table, const char *const *slots);

/* ---- devices.c */

void l0_subdevices_found(ze_device_handle_t parent, const ze_device_handle_t *children, size_t count);

/* ---- events.c */

ze_result_t l0_create_pool(real_zeEventPoolCreate real, ze_context_handle_t context, const ze_event_pool_desc_t *desc,
                           uint32_t device_count, ze_device_handle_t *devices, ze_event_pool_handle_t *pool);
void l0_pool_imported(ze_context_handle_t context, ze_event_pool_handle_t pool);
void l0_pool_ending(ze_event_pool_handle_t pool);
ze_event_pool_flags_t l0_added_flags(ze_event_pool_handle_t pool);

ze_result_t l0_create_event(real_zeEventCreate real, ze_event_pool_handle_t pool, const ze_event_desc_t *desc,
                            ze_event_handle_t *event);
/* Takes a null descriptor, as the driver does. */
void l0_counter_event_created(ze_context_handle_t context, const ze_event_counter_based_desc_t *desc,
                              ze_event_handle_t event);
void l0_event_ending(ze_event_handle_t event);
ze_event_scope_flags_t l0_added_scope(ze_event_handle_t event);
ze_result_t l0_reset_from_host(real_zeEventHostReset real, ze_event_handle_t event);
ze_result_t l0_signal_from_host(real_zeEventHostSignal real, ze_event_handle_t event);
void l0_event_seen(ze_event_handle_t event);

/* From now on the event may be signalled in ways that we do not follow. */
void l0_event_escapes(ze_event_handle_t event);

void l0_context_ending(ze_context_handle_t context);

/* ---- queues.c. An immediate list is a queue too. */

/* A point in a queue's work: its commands up to that id. */
struct l0_mark {
  struct l0_queue *queue;
  uint64_t id;
};

void l0_queue_created(ze_command_queue_handle_t handle, ze_context_handle_t context,
                      const ze_command_queue_desc_t *desc);
struct l0_mark l0_mark_of_queue(const void *handle);
struct l0_mark l0_mark_of_fence(ze_fence_handle_t fence);
void l0_fence_cleared(ze_fence_handle_t fence);
void l0_reached(struct l0_mark mark);
void l0_device_waited_for(void);

/* ---- lists.c */

void l0_list_created(ze_command_list_handle_t list, ze_context_handle_t context, ze_device_handle_t device,
                     const ze_command_list_desc_t *desc);
void l0_immediate_list_created(ze_command_list_handle_t list, ze_context_handle_t context, ze_device_handle_t device,
                               const ze_command_queue_desc_t *desc);
void l0_list_cloned(ze_command_list_handle_t original, ze_command_list_handle_t clone);
void l0_list_emptied(ze_command_list_handle_t list);
ze_result_t l0_destroy_list(real_zeCommandListDestroy real, ze_command_list_handle_t list);

/* ---- appends.c */

/* One append, as far as timing goes. A regular list keeps its steps, and plays them at each execution. */
struct l0_step {
  bool is_command;
  bool resets;    /* `event`, instead of signalling it */
  bool bare;      /* it only signals `event` */
  bool forwarded; /* the signal of `event` is appended behind the command */
  bool marked;    /* a marker follows it at once */
  struct thapi_command command;
  ze_event_handle_t event;          /* the program's */
  struct l0_event *own;             /* ours, if the command is timed by that instead */
  struct l0_event *reads;           /* a proxy that the list queries */
  struct l0_checkpoint *checkpoint; /* ahead of the step */
};

struct l0_append {
  struct l0_step step;
  ze_command_list_handle_t handle;
  struct l0_list *list;
  bool captured;
  uint64_t id;
  ze_event_handle_t marker; /* behind the command */
  bool harvests;
  bool replaced_proxy;
  struct l0_event *former_proxy;
};

/* Returns the signal event to pass to the driver. */
ze_event_handle_t l0_append_begin(struct l0_append *append, ze_command_list_handle_t list, ze_event_handle_t event,
                                  uint32_t wait_count, ze_event_handle_t *waits);
ze_result_t l0_append_end(struct l0_append *append, ze_result_t result);

/* An append that only waits. */
void l0_list_waits(ze_command_list_handle_t list, uint32_t count, const ze_event_handle_t *events);

/* The list is to wait for something other than an event. */
void l0_list_waits_unseen(ze_command_list_handle_t list);

/* ---- executions.c */

struct l0_execution {
  struct l0_queue *queue;
  const ze_command_list_handle_t *lists;
  uint32_t list_count;
  uint64_t first_id;
  uint64_t follows; /* the queue's commands up to this id are ahead of it */
  bool overlaps;    /* another thread was submitting to the queue, with lower ids, and may get there later */
};

struct l0_execution l0_execution_begin(const void *queue, const ze_command_list_handle_t *lists, uint32_t count);

/* The same on an immediate list, which may be capturing. */
struct l0_execution l0_nested_execution_begin(ze_command_list_handle_t immediate, const ze_command_list_handle_t *lists,
                                              uint32_t count, uint32_t wait_count, const ze_event_handle_t *waits);
void l0_execution_end(const struct l0_execution *execution, ze_fence_handle_t fence, bool ok);

/* ---- proxies.c */

/* The event that has the timestamps of the program's, or NULL if that has them itself. Close what this gives. */
struct l0_event *l0_open_proxy(ze_event_handle_t event);
ze_event_handle_t l0_handle_of(const struct l0_event *proxy);
void l0_close_proxy(struct l0_event *proxy);

/* Points a query by the device at the proxies. Free the result once the driver has been called. */
void *l0_redirect_query(ze_command_list_handle_t list, uint32_t count, ze_event_handle_t **events, uint32_t *wait_count,
                        ze_event_handle_t **waits);

/* ---- capture.c */

void l0_function_found(real_zeDriverGetExtensionFunctionAddress look_up, ze_driver_handle_t driver, const char *name);

/* The experimental calls come from the driver, and take its handles, not the loader's. */
void l0_capture_began(ze_command_list_handle_t list, bool experimental);

/* ---- describe.c */

extern struct thapi_allocations l0_allocations;

void l0_memory_imported(ze_context_handle_t context, const void *address);
void l0_kernel_created(ze_kernel_handle_t kernel, const char *name);
void l0_kernel_sized(ze_kernel_handle_t kernel, uint32_t x, uint32_t y, uint32_t z);
void l0_kernel_ending(ze_kernel_handle_t kernel);

uint64_t l0_region_bytes(const ze_copy_region_t *region);
void l0_is_command(struct l0_append *append, const char *name, enum thapi_kind kind);
void l0_is_copy(struct l0_append *append, const char *name, uint64_t bytes, const void *from, const void *to);
void l0_is_fill(struct l0_append *append, const char *name, uint64_t bytes, const void *to);
void l0_is_launch(struct l0_append *append, ze_kernel_handle_t kernel, const ze_group_count_t *groups,
                  const ze_group_size_t *sizes);
