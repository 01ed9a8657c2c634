/* Tracks the program's own event pools and events. */
#include "timing.h"

enum { PATIENCE_AFTER_EVENT = 16 };

enum { ANY_LIST = ZE_EVENT_COUNTER_BASED_FLAG_IMMEDIATE | ZE_EVENT_COUNTER_BASED_FLAG_NON_IMMEDIATE };

/* The last five are as in struct l0_event. */
struct pool {
  ze_context_handle_t context;
  ze_event_pool_flags_t added_flags;
  bool readable, program_reads, allows_proxy, signalled_unseen;
  uint8_t counter_lists;
};

/* ze_event_pool_counter_based_exp_desc_t, whose flags are those of an event. */
struct counter_pool {
  uint32_t stype;
  const void *pNext;
  uint32_t flags;
};

static uint8_t lists_in(uint32_t flags) {
  return flags & ANY_LIST ? flags & ANY_LIST : ZE_EVENT_COUNTER_BASED_FLAG_IMMEDIATE;
}

static struct thapi_map pools, events;

struct l0_event *l0_event_of(ze_event_handle_t handle) {
  return handle ? thapi_map_get(&events, (uintptr_t)handle) : NULL;
}

static struct pool pool_of(ze_event_pool_handle_t handle) {
  l0_lock();
  const struct pool *known = thapi_map_get(&pools, (uintptr_t)handle);
  struct pool pool = known ? *known : (struct pool){.program_reads = true, .signalled_unseen = true};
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

/* Timestamps in the program's events let commands overlap, which a forwarded signal does not. On an in-order
 * immediate list they only do harm. A pool that is shared with other processes, or has extensions, is left as it is. */
static bool needs_timestamps(ze_context_handle_t context) {
  l0_lock();
  bool needs = !l0_is_all_in_order(context);
  l0_unlock();
  return needs;
}

ze_result_t l0_create_pool(real_zeEventPoolCreate real, ze_context_handle_t context, const ze_event_pool_desc_t *desc,
                           uint32_t device_count, ze_device_handle_t *devices, ze_event_pool_handle_t *handle) {
  if (!desc || !thapi_is_timing())
    return real(context, desc, device_count, devices, handle);
  l0_prepare();
  bool stamped = desc->flags & (ZE_EVENT_POOL_FLAG_KERNEL_TIMESTAMP | ZE_EVENT_POOL_FLAG_KERNEL_MAPPED_TIMESTAMP);
  bool shared = desc->flags & ZE_EVENT_POOL_FLAG_IPC;
  ze_event_pool_desc_t ours = *desc;
  if (!shared && !desc->pNext && (stamped || needs_timestamps(context)))
    ours.flags |= ZE_EVENT_POOL_FLAG_HOST_VISIBLE | (stamped ? 0 : ZE_EVENT_POOL_FLAG_KERNEL_TIMESTAMP);

  ze_result_t result = real(context, &ours, device_count, devices, handle);
  if (result != ZE_RESULT_SUCCESS && ours.flags != desc->flags) {
    ours.flags = desc->flags;
    result = real(context, desc, device_count, devices, handle);
  }
  if (result != ZE_RESULT_SUCCESS)
    return result;
  const struct counter_pool *counters = l0_extension(desc->pNext, ZE_STRUCTURE_TYPE_COUNTER_BASED_EVENT_POOL_EXP_DESC);
  ze_event_pool_flags_t added = ours.flags ^ desc->flags;
  bool mapped = desc->flags & ZE_EVENT_POOL_FLAG_KERNEL_MAPPED_TIMESTAMP;
  remember_pool(*handle, (struct pool){
                             .context = context,
                             .added_flags = added,
                             .readable = !shared && !counters && (stamped || added),
                             .program_reads = stamped,
                             .allows_proxy = counters && !shared && !mapped,
                             .signalled_unseen = shared,
                             .counter_lists = counters ? lists_in(counters->flags) : 0,
                         });
  return result;
}

void l0_pool_imported(ze_context_handle_t context, ze_event_pool_handle_t handle) {
  ze_event_pool_flags_t flags = 0;
  REAL(zeEventPoolGetFlags)(handle, &flags); /* a loader without it is too old for shared timestamps */
  bool stamped = flags & (ZE_EVENT_POOL_FLAG_KERNEL_TIMESTAMP | ZE_EVENT_POOL_FLAG_KERNEL_MAPPED_TIMESTAMP);
  remember_pool(handle, (struct pool){.context = context, .program_reads = stamped, .signalled_unseen = true});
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

static void remember_event(ze_event_handle_t handle, ze_event_pool_handle_t from, struct pool pool, bool added_scope) {
  l0_lock();
  struct l0_event *event = l0_event_of(handle); /* if so, it went with its pool, and is idle */
  if (!event && (event = malloc(sizeof *event)))
    thapi_map_put(&events, (uintptr_t)handle, event);
  if (event) {
    l0_event_init(event, handle, pool.context);
    event->pool = from;
    event->readable = pool.readable;
    event->program_reads = pool.program_reads;
    event->allows_proxy = pool.allows_proxy;
    event->signalled_unseen = pool.signalled_unseen;
    event->counter_lists = pool.counter_lists;
    event->added_scope = added_scope;
    event->added_timestamps = pool.added_flags & ZE_EVENT_POOL_FLAG_KERNEL_TIMESTAMP;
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
  uint32_t flags = desc ? desc->flags : ANY_LIST;
  /* These have timestamps that the driver converts, or that something other than an append can write. */
  uint32_t special = ZE_EVENT_COUNTER_BASED_FLAG_HOST_TIMESTAMP | ZE_EVENT_COUNTER_BASED_FLAG_GRAPH_EXTERNAL;
  uint32_t stamped = ZE_EVENT_COUNTER_BASED_FLAG_DEVICE_TIMESTAMP | ZE_EVENT_COUNTER_BASED_FLAG_HOST_TIMESTAMP;
  struct pool pool = {
      .context = context,
      .program_reads = flags & stamped,
      .allows_proxy = !(flags & special) && !(desc && desc->pNext),
      .signalled_unseen = desc && desc->pNext,
      .counter_lists = lists_in(flags),
  };
  remember_event(handle, NULL, pool, false);
}

/* The program may reset or destroy an ordinary event only when the device is done with it. */
static void harvest_unused(struct l0_event *event) {
  if (event->first_run && event->first_run->device)
    l0_harvest_finished(event);
  else
    l0_harvest(event);
}

void l0_event_ending(ze_event_handle_t handle) {
  l0_lock();
  struct l0_event *event = l0_event_of(handle);
  if (event) {
    harvest_unused(event);
    l0_abandon(event);
    l0_release(event->proxy);
    thapi_map_remove(&events, (uintptr_t)handle);
    free(event);
  }
  l0_unlock();
}

void l0_stop_following(struct l0_event *event) {
  l0_abandon(event);
  l0_release(l0_replace_proxy(event, NULL));
  event->readable = false;
  event->signalled_unseen = true;
}

void l0_event_escapes(ze_event_handle_t handle) {
  l0_lock();
  struct l0_event *event = l0_event_of(handle);
  if (event)
    l0_stop_following(event);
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
    harvest_unused(event);
  if (event && event->confused && event->first_checkpoint)
    l0_resynchronise(event);
  ze_result_t result = real(handle);
  if (event && result == ZE_RESULT_SUCCESS) {
    event->signalled = event->confused = false;
    event->recycled |= event->appended != L0_UNUSED;
    event->appended = L0_UNUSED;
  }
  l0_unlock();
  return result;
}

/* Whatever timestamps follow a host signal, they are no command's. */
ze_result_t l0_signal_from_host(real_zeEventHostSignal real, ze_event_handle_t handle) {
  l0_lock();
  struct l0_event *event = l0_event_of(handle);
  if (event)
    l0_expect_wipe(event);
  if (event && event->first_checkpoint) /* it may hold timestamps that were read already, and would look new */
    l0_confuse(event);
  l0_note_cause(thapi_now(), UINT64_MAX);
  ze_result_t result = real(handle);
  if (event && event->readable && result == ZE_RESULT_SUCCESS)
    l0_resynchronise(event);
  l0_unlock();
  return result;
}

void l0_event_seen(ze_event_handle_t handle) {
  l0_lock();
  struct l0_event *event = l0_event_of(handle);
  l0_collect(PATIENCE_AFTER_EVENT);
  if (event)
    l0_harvest_finished(event);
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
