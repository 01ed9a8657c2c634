/* The program's own pools and events. */
#include "timing.h"

enum { PATIENCE_AFTER_EVENT = 16 };

struct pool {
  ze_context_handle_t context;
  ze_event_pool_flags_t added_flags;
  bool readable, program_reads;
};

static struct thapi_map pools, events;

struct l0_event *l0_event_of(ze_event_handle_t handle) {
  return handle ? thapi_map_get(&events, (uintptr_t)handle) : NULL;
}

static struct pool pool_of(ze_event_pool_handle_t handle) {
  l0_lock();
  const struct pool *known = thapi_map_get(&pools, (uintptr_t)handle);
  struct pool pool = known ? *known : (struct pool){.program_reads = true};
  l0_unlock();
  return pool;
}

static void remember_pool(ze_event_pool_handle_t handle, struct pool pool) {
  l0_lock();
  struct pool *record = thapi_map_get(&pools, (uintptr_t)handle);
  if (!record && (record = malloc(sizeof *record)))
    thapi_map_put(&pools, (uintptr_t)handle, record);
  if (record)
    *record = pool;
  l0_unlock();
}

/* A pool that is shared with other processes, or has extensions, is left as it is. */
ze_result_t l0_create_pool(real_zeEventPoolCreate real, ze_context_handle_t context,
                           const ze_event_pool_desc_t *desc, uint32_t device_count,
                           ze_device_handle_t *devices, ze_event_pool_handle_t *handle) {
  if (!desc || !thapi_is_timing())
    return real(context, desc, device_count, devices, handle);
  l0_prepare();
  bool stamped = desc->flags & (ZE_EVENT_POOL_FLAG_KERNEL_TIMESTAMP | ZE_EVENT_POOL_FLAG_KERNEL_MAPPED_TIMESTAMP);
  bool shared = desc->flags & ZE_EVENT_POOL_FLAG_IPC;
  ze_event_pool_desc_t ours = *desc;
  if (!shared && !desc->pNext)
    ours.flags |= ZE_EVENT_POOL_FLAG_HOST_VISIBLE | (stamped ? 0 : ZE_EVENT_POOL_FLAG_KERNEL_TIMESTAMP);

  ze_result_t result = real(context, &ours, device_count, devices, handle);
  if (result != ZE_RESULT_SUCCESS && ours.flags != desc->flags) {
    ours.flags = desc->flags;
    result = real(context, desc, device_count, devices, handle);
  }
  ze_event_pool_flags_t added = ours.flags ^ desc->flags;
  if (result == ZE_RESULT_SUCCESS)
    remember_pool(*handle, (struct pool){context, added, !shared && (stamped || added), stamped});
  return result;
}

void l0_pool_imported(ze_context_handle_t context, ze_event_pool_handle_t handle) {
  ze_event_pool_flags_t flags = 0;
  REAL(zeEventPoolGetFlags)(handle, &flags); /* a loader without it is too old for shared timestamps */
  bool stamped = flags & (ZE_EVENT_POOL_FLAG_KERNEL_TIMESTAMP | ZE_EVENT_POOL_FLAG_KERNEL_MAPPED_TIMESTAMP);
  remember_pool(handle, (struct pool){.context = context, .program_reads = stamped});
}

void l0_pool_ending(ze_event_pool_handle_t handle) {
  l0_lock();
  struct pool *pool = thapi_map_get(&pools, (uintptr_t)handle);
  if (pool)
    l0_abandon_within(handle);
  free(pool);
  thapi_map_remove(&pools, (uintptr_t)handle);
  l0_unlock();
}

ze_event_pool_flags_t l0_added_flags(ze_event_pool_handle_t handle) { return pool_of(handle).added_flags; }

static void remember_event(ze_event_handle_t handle, ze_event_pool_handle_t from, struct pool pool,
                           bool added_scope) {
  l0_lock();
  struct l0_event *event = l0_event_of(handle); /* if so, it went with its pool, and is idle */
  if (!event && (event = malloc(sizeof *event)))
    thapi_map_put(&events, (uintptr_t)handle, event);
  if (event) {
    l0_event_init(event, handle, pool.context);
    event->pool = from;
    event->readable = pool.readable;
    event->program_reads = pool.program_reads;
    event->added_scope = added_scope;
  }
  l0_unlock();
}

/* Without the host in its signal scope, an event's timestamps may stay in the device's caches. */
ze_result_t l0_create_event(real_zeEventCreate real, ze_event_pool_handle_t from, const ze_event_desc_t *desc,
                            ze_event_handle_t *handle) {
  if (!desc)
    return real(from, desc, handle);
  struct pool pool = pool_of(from);
  ze_event_desc_t ours = *desc;
  if (pool.readable)
    ours.signal |= ZE_EVENT_SCOPE_FLAG_HOST;
  ze_result_t result = real(from, &ours, handle);
  if (result == ZE_RESULT_SUCCESS)
    remember_event(*handle, from, pool, ours.signal != desc->signal);
  return result;
}

void l0_counter_event_created(ze_context_handle_t context, const ze_event_counter_based_desc_t *desc,
                              ze_event_handle_t handle) {
  bool stamped = desc->flags & (ZE_EVENT_COUNTER_BASED_FLAG_DEVICE_TIMESTAMP | ZE_EVENT_COUNTER_BASED_FLAG_HOST_TIMESTAMP);
  bool readable = desc->flags & ZE_EVENT_COUNTER_BASED_FLAG_DEVICE_TIMESTAMP && !desc->pNext &&
                  !(desc->flags & ZE_EVENT_COUNTER_BASED_FLAG_IPC);
  remember_event(handle, NULL, (struct pool){context, 0, readable, stamped}, false);
}

void l0_event_ending(ze_event_handle_t handle) {
  l0_lock();
  struct l0_event *event = l0_event_of(handle);
  if (event) {
    l0_abandon(event);
    thapi_map_remove(&events, (uintptr_t)handle);
    free(event);
  }
  l0_unlock();
}

void l0_event_escapes(ze_event_handle_t handle) {
  l0_lock();
  struct l0_event *event = l0_event_of(handle);
  if (event) {
    l0_abandon(event);
    event->readable = false;
  }
  l0_unlock();
}

ze_event_scope_flags_t l0_added_scope(ze_event_handle_t handle) {
  l0_lock();
  const struct l0_event *event = l0_event_of(handle);
  bool added = event && event->added_scope;
  l0_unlock();
  return added ? ZE_EVENT_SCOPE_FLAG_HOST : 0;
}

/* Neither of the next two calls waits, so each can be made under the lock, and no other thread harvests
 * the event half-way through. A run that has not happened yet outlasts a reset. */
ze_result_t l0_reset_from_host(real_zeEventHostReset real, ze_event_handle_t handle) {
  l0_lock();
  struct l0_event *event = l0_event_of(handle);
  if (event)
    l0_harvest(event);
  if (event && event->confused)
    l0_resynchronise(event);
  ze_result_t result = real(handle);
  if (event && result == ZE_RESULT_SUCCESS)
    event->signalled = event->confused = event->appended = false;
  l0_unlock();
  return result;
}

/* Whatever timestamps follow a host signal, they are no command's. */
ze_result_t l0_signal_from_host(real_zeEventHostSignal real, ze_event_handle_t handle) {
  l0_lock();
  struct l0_event *event = l0_event_of(handle);
  if (event && l0_is_exposed(event))
    l0_confuse(event);
  ze_result_t result = real(handle);
  if (event && event->readable)
    l0_resynchronise(event);
  l0_unlock();
  return result;
}

void l0_event_seen(ze_event_handle_t handle) {
  l0_lock();
  struct l0_event *event = l0_event_of(handle);
  if (event)
    l0_harvest(event);
  l0_collect(PATIENCE_AFTER_EVENT);
  l0_unlock();
}

void l0_context_ending(ze_context_handle_t context) {
  if (!context)
    return;
  l0_lock();
  l0_abandon_within(context);
  l0_destroy_spares(context);
  l0_unlock();
  thapi_freed_with(&l0_allocations, context);
}
