/* Remembers recent command ends and signals, with their times. One of them may be what let a waiting command start. */
#include "timing.h"

enum { SPANS = 4096 };

/* The causes within one `width` of the host's clock. A later span takes the place of an old one. */
static struct span {
  uint64_t first, last, lowest_id;
} spans[SPANS];
static uint64_t width;
static struct l0_queue *with_untimed;

void l0_prepare_causes(double resolution) {
  if (!width)
    width = resolution;
}

void l0_note_cause(uint64_t time, uint64_t id) {
  if (!width)
    return;
  struct span *span = &spans[time / width % SPANS];
  if (span->last / width < time / width)
    *span = (struct span){time, time, id};
  if (span->last / width > time / width)
    return;
  span->first = thapi_min(span->first, time);
  span->last = time > span->last ? time : span->last;
  span->lowest_id = thapi_min(span->lowest_id, id);
}

void l0_note_unknown_end(struct l0_mark mark, uint64_t submitted) {
  if (!mark.queue)
    return;
  struct l0_untimed *untimed = &mark.queue->untimed;
  if (!untimed->link) {
    *untimed = (struct l0_untimed){submitted, mark.id, mark.id, with_untimed, &with_untimed};
    if (with_untimed)
      with_untimed->untimed.link = &untimed->next;
    with_untimed = mark.queue;
  }
  untimed->since = thapi_min(untimed->since, submitted);
  untimed->lowest_id = thapi_min(untimed->lowest_id, mark.id);
  untimed->highest_id = mark.id > untimed->highest_id ? mark.id : untimed->highest_id;
  l0_note_progress(mark.queue);
}

/* The untimed commands are over, and may have ended at any time until now. */
void l0_note_progress(struct l0_queue *queue) {
  struct l0_untimed *untimed = &queue->untimed;
  if (!untimed->since || queue->finished < untimed->highest_id || !width)
    return;
  uint64_t time = thapi_now();
  for (int count = 0; count <= SPANS && time >= untimed->since; count++) {
    uint64_t first = time - time % width;
    l0_note_cause(time, untimed->lowest_id);
    l0_note_cause(first > untimed->since ? first : untimed->since, untimed->lowest_id);
    time = first - 1;
  }
  if ((*untimed->link = untimed->next))
    untimed->next->untimed.link = untimed->link;
  *untimed = (struct l0_untimed){0};
}

void l0_note_wait(struct l0_list *list, uint8_t kind) {
  if (!list)
    return;
  list->waits |= kind;
  if (list->queue)
    list->queue->waits |= kind;
}

void l0_note_waits(struct l0_list *list, uint32_t count, const ze_event_handle_t *events) {
  for (uint32_t i = 0; events && i < count; i++) {
    const struct l0_event *event = l0_event_of(events[i]);
    l0_note_wait(list, event && !event->signalled_unseen ? L0_WAITS : L0_WAITS_UNSEEN);
  }
}

/* Without a wait, only what was submitted earlier can hold a command back. */
static bool could_hold_back(uint64_t id, struct l0_mark mark) { return mark.queue->waits || id < mark.id; }

bool l0_may_have_cause(struct l0_mark mark, uint64_t from, uint64_t to) {
  if (!width || !mark.queue || mark.queue->waits & L0_WAITS_UNSEEN)
    return true;
  for (const struct l0_queue *queue = with_untimed; queue; queue = queue->untimed.next)
    if (queue->untimed.since <= to && could_hold_back(queue->untimed.lowest_id, mark))
      return true;
  for (uint64_t number = from / width; number <= to / width; number++) {
    const struct span *span = &spans[number % SPANS];
    if (span->last / width > number) /* forgotten */
      return true;
    if (span->first <= to && span->last >= from && could_hold_back(span->lowest_id, mark))
      return true;
  }
  return false;
}
