/* Keeps the tracer's own objects in each context: events, and for each device a list that is never executed. */
#include "timing.h"

/* The driver rounds a pool up to 64 KiB. */
enum { POOL_SIZE = 512 };

struct pool {
  ze_event_pool_handle_t handle;
  ze_kernel_timestamp_result_t *slots; /* host memory, once a checkpoint needs some */
  struct l0_event events[POOL_SIZE];
  size_t count;
  struct pool *next;
};

struct scratch {
  const struct l0_device *device;
  ze_command_list_handle_t list;
  struct scratch *next;
};

struct l0_spares {
  ze_context_handle_t context; /* NULL once it is destroyed */
  struct pool *pools[2];       /* this and the next are by is_plain */
  struct l0_event *free[2];
  size_t borrowed;
  struct scratch *scratch;
  uint8_t orders;
};

static struct thapi_map by_context;

static struct l0_spares *spares_of(ze_context_handle_t context) {
  struct l0_spares *spares = thapi_map_get(&by_context, (uintptr_t)context);
  if (!spares && (spares = calloc(1, sizeof *spares))) {
    spares->context = context;
    thapi_map_put(&by_context, (uintptr_t)context, spares);
  }
  return spares;
}

void l0_note_order(ze_context_handle_t context, enum l0_order order) {
  struct l0_spares *spares = spares_of(context);
  if (spares)
    spares->orders |= order;
}

bool l0_is_all_in_order(ze_context_handle_t context) {
  const struct l0_spares *spares = thapi_map_get(&by_context, (uintptr_t)context);
  return spares && spares->orders == L0_IN_ORDER;
}

static struct pool *pool_with_room(struct l0_spares *spares, bool plain) {
  if (spares->pools[plain] && spares->pools[plain]->count < POOL_SIZE)
    return spares->pools[plain];
  ze_event_pool_flags_t flags = ZE_EVENT_POOL_FLAG_HOST_VISIBLE | (plain ? 0 : ZE_EVENT_POOL_FLAG_KERNEL_TIMESTAMP);
  ze_event_pool_desc_t desc = {ZE_STRUCTURE_TYPE_EVENT_POOL_DESC, .flags = flags, .count = POOL_SIZE};
  struct pool *pool = calloc(1, sizeof *pool);
  if (!pool || REAL(zeEventPoolCreate)(spares->context, &desc, 0, NULL, &pool->handle) != ZE_RESULT_SUCCESS) {
    free(pool);
    return NULL;
  }
  pool->next = spares->pools[plain];
  return spares->pools[plain] = pool;
}

static struct l0_event *new_event(struct l0_spares *spares, bool plain) {
  struct pool *pool = pool_with_room(spares, plain);
  if (!pool)
    return NULL;
  ze_event_desc_t desc = {ZE_STRUCTURE_TYPE_EVENT_DESC, .index = pool->count, .signal = ZE_EVENT_SCOPE_FLAG_HOST};
  ze_event_handle_t handle;
  if (REAL(zeEventCreate)(pool->handle, &desc, &handle) != ZE_RESULT_SUCCESS)
    return NULL;
  struct l0_event *event = &pool->events[pool->count++];
  l0_event_init(event, handle, spares->context);
  event->home = spares;
  event->is_plain = plain;
  return event;
}

static struct l0_event *borrow(ze_context_handle_t context, bool plain) {
  struct l0_spares *spares = spares_of(context);
  if (!spares)
    return NULL;
  struct l0_event *event = spares->free[plain];
  if (event)
    spares->free[plain] = event->next;
  else if (!(event = new_event(spares, plain)))
    return NULL;
  spares->borrowed++;
  return l0_hold(event);
}

struct l0_event *l0_borrow_event(ze_context_handle_t context) { return borrow(context, false); }

struct l0_event *l0_borrow_plain_event(ze_context_handle_t context) { return borrow(context, true); }

bool l0_is_alive(const struct l0_event *own) { return own->home->context; }

struct l0_event *l0_hold(struct l0_event *own) {
  if (own)
    own->holders++;
  return own;
}

void l0_release(struct l0_event *own) {
  if (!own || --own->holders || !l0_is_alive(own))
    return;
  REAL(zeEventHostReset)(own->handle);
  own->signalled = own->confused = false;
  own->next = own->home->free[own->is_plain];
  own->home->free[own->is_plain] = own;
  own->home->borrowed--;
}

bool l0_give_slot(struct l0_event *own) {
  if (own->slot)
    return true;
  struct pool *pool = own->home->pools[own->is_plain];
  while (own < pool->events || own >= pool->events + POOL_SIZE)
    pool = pool->next;
  ze_host_mem_alloc_desc_t desc = {.stype = ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC};
  if (!pool->slots &&
      REAL(zeMemAllocHost)(own->context, &desc, POOL_SIZE * sizeof *pool->slots, 64, (void **)&pool->slots))
    pool->slots = NULL;
  if (pool->slots)
    own->slot = &pool->slots[own - pool->events];
  return own->slot;
}

/* On the list's own device, since an event's pool may have no memory on any other. */
static ze_command_list_handle_t scratch_list_like(const struct l0_list *list) {
  struct l0_spares *spares = list->device ? spares_of(list->context) : NULL;
  if (!spares)
    return NULL;
  for (const struct scratch *each = spares->scratch; each; each = each->next)
    if (each->device == list->device)
      return each->list;
  ze_command_list_desc_t desc = {ZE_STRUCTURE_TYPE_COMMAND_LIST_DESC, .commandQueueGroupOrdinal = list->ordinal};
  struct scratch *scratch = malloc(sizeof *scratch);
  if (!scratch || REAL(zeCommandListCreate)(list->context, list->device->handle, &desc, &scratch->list)) {
    free(scratch);
    return NULL;
  }
  scratch->device = list->device;
  scratch->next = spares->scratch;
  spares->scratch = scratch;
  return scratch->list;
}

/* Intel's driver never converts an event that a regular list has recorded a wait for. */
void l0_keep_ordinary(struct l0_event *event, const struct l0_list *list) {
  ze_command_list_handle_t scratch = event->stays_ordinary ? NULL : scratch_list_like(list);
  if (!scratch)
    return;
  event->stays_ordinary = REAL(zeCommandListAppendWaitOnEvents)(scratch, 1, &event->handle) == ZE_RESULT_SUCCESS;
  if (!event->home) /* the program may destroy it before the list goes */
    REAL(zeCommandListReset)(scratch);
}

static void destroy_pools(const struct l0_spares *spares, struct pool *pool) {
  for (struct pool *next; pool; pool = next) {
    next = pool->next;
    for (size_t i = 0; i < pool->count; i++)
      REAL(zeEventDestroy)(pool->events[i].handle);
    REAL(zeEventPoolDestroy)(pool->handle);
    if (pool->slots)
      REAL(zeMemFree)(spares->context, pool->slots);
    /* A list or an event that the program has not destroyed still points here. */
    if (!spares->borrowed)
      free(pool);
  }
}

void l0_destroy_spares(ze_context_handle_t context) {
  struct l0_spares *spares = thapi_map_get(&by_context, (uintptr_t)context);
  if (!spares)
    return;
  thapi_map_remove(&by_context, (uintptr_t)context);
  for (struct scratch *scratch; (scratch = spares->scratch); free(scratch)) {
    spares->scratch = scratch->next;
    REAL(zeCommandListDestroy)(scratch->list);
  }
  destroy_pools(spares, spares->pools[false]);
  destroy_pools(spares, spares->pools[true]);
  spares->context = NULL;
  if (!spares->borrowed)
    free(spares);
}
