/* How far each queue is known to have got. */
#include "timing.h"

/* Enough to get past the backlog of other queues, without a wait costing more as that grows. */
enum { PATIENCE_AFTER_WAIT = 256 };

static struct thapi_map queues, fences;

struct l0_queue *l0_queue_of(const void *handle) {
  struct l0_queue *queue = thapi_map_get(&queues, (uintptr_t)handle);
  if (!queue && (queue = calloc(1, sizeof *queue))) {
    queue->handle = handle;
    thapi_map_put(&queues, (uintptr_t)handle, queue);
  }
  return queue;
}

void l0_queue_created(const void *handle, const ze_command_queue_desc_t *desc) {
  l0_lock();
  struct l0_queue *queue = l0_queue_of(handle);
  if (queue) {
    queue->ordinal = desc->ordinal;
    queue->index = desc->index;
    queue->synchronous = desc->mode == ZE_COMMAND_QUEUE_MODE_SYNCHRONOUS;
  }
  l0_unlock();
}

struct l0_mark l0_mark_of_queue(const void *handle) {
  l0_lock();
  struct l0_queue *queue = thapi_map_get(&queues, (uintptr_t)handle);
  struct l0_mark mark = {queue, queue ? queue->submitted : 0};
  l0_unlock();
  return mark;
}

void l0_fence_submitted(ze_fence_handle_t fence, struct l0_mark mark) {
  /* A fence that was not reset stays signalled, and so says nothing about later work. */
  struct l0_mark *first = thapi_map_get(&fences, (uintptr_t)fence) ? NULL : malloc(sizeof *first);
  if (first) {
    *first = mark;
    thapi_map_put(&fences, (uintptr_t)fence, first);
  }
}

struct l0_mark l0_mark_of_fence(ze_fence_handle_t fence) {
  l0_lock();
  const struct l0_mark *found = thapi_map_get(&fences, (uintptr_t)fence);
  struct l0_mark mark = found ? *found : (struct l0_mark){0};
  l0_unlock();
  return mark;
}

void l0_fence_cleared(ze_fence_handle_t fence) {
  l0_lock();
  free(thapi_map_get(&fences, (uintptr_t)fence));
  thapi_map_remove(&fences, (uintptr_t)fence);
  l0_unlock();
}

void l0_reached(struct l0_mark mark) {
  l0_lock();
  if (mark.queue && mark.queue->finished < mark.id)
    mark.queue->finished = mark.id;
  l0_collect(PATIENCE_AFTER_WAIT);
  l0_unlock();
}
