/* Events of our own, pooled per context, and the checkpoints that are made of them. */
#include "timing.h"

enum { POOL_SIZE = 64 };

struct pool {
  ze_event_pool_handle_t handle;
  ze_kernel_timestamp_result_t *slots; /* host memory, once a checkpoint needs some */
  struct l0_event events[POOL_SIZE];
  size_t count;
  struct pool *next;
};

struct l0_spares {
  ze_context_handle_t context; /* NULL once it is destroyed */
  struct pool *pools;
  struct l0_event *free;
  size_t borrowed;
};

static struct thapi_map by_context;

static struct pool *pool_with_room(struct l0_spares *spares) {
  if (spares->pools && spares->pools->count < POOL_SIZE)
    return spares->pools;
  ze_event_pool_desc_t desc = {.stype = ZE_STRUCTURE_TYPE_EVENT_POOL_DESC,
                               .flags = ZE_EVENT_POOL_FLAG_HOST_VISIBLE | ZE_EVENT_POOL_FLAG_KERNEL_TIMESTAMP,
                               .count = POOL_SIZE};
  struct pool *pool = calloc(1, sizeof *pool);
  if (!pool || REAL(zeEventPoolCreate)(spares->context, &desc, 0, NULL, &pool->handle) != ZE_RESULT_SUCCESS) {
    free(pool);
    return NULL;
  }
  pool->next = spares->pools;
  return spares->pools = pool;
}

static struct l0_event *new_event(struct l0_spares *spares) {
  struct pool *pool = pool_with_room(spares);
  if (!pool)
    return NULL;
  ze_event_desc_t desc = {.stype = ZE_STRUCTURE_TYPE_EVENT_DESC, .index = pool->count, .signal = ZE_EVENT_SCOPE_FLAG_HOST};
  ze_event_handle_t handle;
  if (REAL(zeEventCreate)(pool->handle, &desc, &handle) != ZE_RESULT_SUCCESS)
    return NULL;
  struct l0_event *event = &pool->events[pool->count++];
  l0_event_init(event, handle, spares->context);
  event->home = spares;
  return event;
}

struct l0_event *l0_borrow_event(ze_context_handle_t context, bool once) {
  struct l0_spares *spares = thapi_map_get(&by_context, (uintptr_t)context);
  if (!spares) {
    if (!(spares = calloc(1, sizeof *spares)))
      return NULL;
    spares->context = context;
    thapi_map_put(&by_context, (uintptr_t)context, spares);
  }
  struct l0_event *event = spares->free;
  if (event)
    spares->free = event->next;
  else if (!(event = new_event(spares)))
    return NULL;
  event->once = once;
  spares->borrowed++;
  return event;
}

void l0_return_event(struct l0_event *event) {
  struct l0_spares *spares = event->home;
  if (!spares->context)
    return;
  REAL(zeEventHostReset)(event->handle);
  event->signalled = event->confused = event->once = false;
  event->next = spares->free;
  spares->free = event;
  spares->borrowed--;
}

static bool give_slot(struct l0_event *event) {
  if (event->slot)
    return true;
  struct pool *pool = event->home->pools;
  while (event < pool->events || event >= pool->events + POOL_SIZE)
    pool = pool->next;
  ze_host_mem_alloc_desc_t desc = {.stype = ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC};
  if (!pool->slots &&
      REAL(zeMemAllocHost)(event->context, &desc, POOL_SIZE * sizeof *pool->slots, 64, (void **)&pool->slots))
    pool->slots = NULL;
  if (pool->slots)
    event->slot = &pool->slots[event - pool->events];
  return event->slot;
}

void l0_return_checkpoint(struct l0_checkpoint *checkpoint) {
  if (checkpoint->gate)
    l0_return_event(checkpoint->gate);
  if (checkpoint->done)
    l0_return_event(checkpoint->done);
  free(checkpoint);
}

struct l0_checkpoint *l0_borrow_checkpoint(ze_context_handle_t context, bool once) {
  struct l0_checkpoint *checkpoint = malloc(sizeof *checkpoint);
  if (!checkpoint)
    return NULL;
  *checkpoint = (struct l0_checkpoint){l0_borrow_event(context, false), l0_borrow_event(context, false), .once = once};
  if (checkpoint->gate && checkpoint->done && give_slot(checkpoint->done)) {
    *checkpoint->done->slot = (ze_kernel_timestamp_result_t){0};
    checkpoint->passage.submitted = thapi_now();
    return checkpoint;
  }
  l0_return_checkpoint(checkpoint);
  return NULL;
}

/* The copy waits only for what the program's next command waits for, and never for the event itself,
 * which may stay unsignalled. The gate holds that command back until the copy is done. In a list that
 * can run again the device resets the gate: a reset by the host could come between signal and wait. */
bool l0_append_checkpoint(struct l0_checkpoint *checkpoint, ze_command_list_handle_t list,
                          ze_event_handle_t event, bool behind_barrier, uint32_t wait_count,
                          ze_event_handle_t *waits) {
  ze_event_handle_t gate = checkpoint->gate->handle;
  if ((behind_barrier && REAL(zeCommandListAppendBarrier)(list, NULL, wait_count, waits)) ||
      REAL(zeCommandListAppendQueryKernelTimestamps)(list, 1, &event, checkpoint->done->slot, NULL, gate,
                                                     wait_count, waits)) {
    l0_lock();
    l0_return_checkpoint(checkpoint);
    l0_unlock();
    return false;
  }
  if (REAL(zeCommandListAppendWaitOnEvents)(list, 1, &gate) ||
      (!checkpoint->once && REAL(zeCommandListAppendEventReset)(list, gate)) ||
      REAL(zeCommandListAppendSignalEvent)(list, checkpoint->done->handle)) {
    free(checkpoint); /* its events are in the list, and cannot be used again */
    return false;
  }
  return true;
}

void l0_destroy_spares(ze_context_handle_t context) {
  struct l0_spares *spares = thapi_map_get(&by_context, (uintptr_t)context);
  if (!spares)
    return;
  thapi_map_remove(&by_context, (uintptr_t)context);
  spares->context = NULL;
  for (struct pool *pool = spares->pools, *next; pool; pool = next) {
    next = pool->next;
    for (size_t i = 0; i < pool->count; i++)
      REAL(zeEventDestroy)(pool->events[i].handle);
    REAL(zeEventPoolDestroy)(pool->handle);
    if (pool->slots)
      REAL(zeMemFree)(context, pool->slots);
    /* A list that the program has not destroyed still points here. */
    if (!spares->borrowed)
      free(pool);
  }
  if (!spares->borrowed)
    free(spares);
}
