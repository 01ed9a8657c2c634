/* Tracks how much of each queue's work is known to have finished. */
#include "timing.h"

/* Enough to get past the backlog of other queues, without a wait costing more as that grows. */
enum { PATIENCE_AFTER_WAIT = 256 };

struct l0_loan {
  struct l0_event *own;
  uint64_t until;
  struct l0_loan *next;
};

static struct thapi_map queues, fences;
struct l0_queue *l0_queues;

struct l0_queue *l0_queue_of(const void *handle) {
  struct l0_queue *queue = thapi_map_get(&queues, (uintptr_t)handle);
  if (!queue && (queue = calloc(1, sizeof *queue))) {
    queue->handle = handle;
    queue->next = l0_queues;
    l0_queues = queue;
    thapi_map_put(&queues, (uintptr_t)handle, queue);
  }
  return queue;
}

struct l0_queue *l0_describe_queue(const void *handle, const ze_command_queue_desc_t *desc) {
  struct l0_queue *queue = l0_queue_of(handle);
  if (queue) {
    queue->ordinal = desc->ordinal;
    queue->index = desc->index;
    queue->synchronous = desc->mode == ZE_COMMAND_QUEUE_MODE_SYNCHRONOUS;
    queue->waits = 0;
  }
  return queue;
}

void l0_queue_created(ze_command_queue_handle_t handle, ze_context_handle_t context,
                      const ze_command_queue_desc_t *desc) {
  l0_prepare();
  l0_lock();
  l0_describe_queue(handle, desc);
  l0_note_order(context, L0_OVERLAPPING);
  l0_unlock();
}

static void finish(struct l0_mark mark) {
  struct l0_queue *queue = mark.queue;
  if (queue->finished < mark.id)
    queue->finished = mark.id;
  l0_note_progress(queue);
  for (struct l0_event *marker; (marker = queue->first_marker) && marker->vouches <= queue->finished;) {
    queue->first_marker = marker->next;
    l0_release(marker);
  }
  for (struct l0_loan *loan; (loan = queue->first_loan) && loan->until <= queue->finished; free(loan)) {
    queue->first_loan = loan->next;
    l0_release(loan->own);
  }
}

ze_event_handle_t l0_new_marker(struct l0_mark mark, ze_context_handle_t context) {
  struct l0_event *marker = l0_borrow_plain_event(context);
  if (!marker)
    return NULL;
  marker->vouches = mark.id;
  marker->next = NULL;
  *(mark.queue->first_marker ? &mark.queue->last_marker->next : &mark.queue->first_marker) = marker;
  mark.queue->last_marker = marker;
  return marker->handle;
}

/* The first has position 1. */
static bool poll_marker(struct l0_queue *queue, size_t position) {
  const struct l0_event *marker = queue->first_marker;
  while (marker && --position)
    marker = marker->next;
  if (!marker || !l0_is_alive(marker) || REAL(zeEventQueryStatus)(marker->handle) != ZE_RESULT_SUCCESS)
    return false;
  finish((struct l0_mark){queue, marker->vouches});
  return true;
}

bool l0_has_passed(struct l0_mark mark) {
  struct l0_queue *queue = mark.queue;
  if (queue && queue->finished < mark.id && queue->first_marker && queue->polled != l0_lock_count) {
    queue->polled = l0_lock_count;
    /* Steps of 1, 2, 4 and so on find the last signalled marker in few questions. */
    for (size_t step = 1; step;)
      step = poll_marker(queue, step) ? 2 * step : step / 2;
  }
  return l0_is_reached(mark);
}

void l0_lend(struct l0_event *own, struct l0_queue *queue) {
  l0_hold(own);
  struct l0_loan *loan = malloc(sizeof *loan);
  if (!loan)
    return;
  *loan = (struct l0_loan){own, queue->submitted + 1, NULL};
  *(queue->first_loan ? &queue->last_loan->next : &queue->first_loan) = loan;
  queue->last_loan = loan;
}

struct l0_mark l0_mark_of_queue(const void *handle) {
  l0_lock();
  struct l0_queue *queue = thapi_map_get(&queues, (uintptr_t)handle);
  struct l0_mark mark = {queue, queue ? queue->submitted : 0};
  l0_unlock();
  return mark;
}

void l0_submitted(struct l0_mark mark) {
  if (mark.queue->submitted < mark.id)
    mark.queue->submitted = mark.id;
  if (mark.queue->synchronous)
    finish(mark);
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

void l0_device_waited_for(void) {
  l0_lock();
  l0_survey(PATIENCE_AFTER_WAIT);
  l0_unlock();
}

void l0_reached(struct l0_mark mark) {
  l0_lock();
  if (mark.queue)
    finish(mark);
  l0_collect(PATIENCE_AFTER_WAIT);
  l0_unlock();
}
