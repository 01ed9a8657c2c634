/* What may have let a waiting command start, and when: the end of another command, or a signal. */
#include "timing.h"

enum { SPANS = 4096 };

/* The causes within one `width` of the host's clock. A later span takes the place of an old one. */
static struct span {
  uint64_t first, last, lowest_id;
} spans[SPANS];
static uint64_t width;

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
  span->first = time < span->first ? time : span->first;
  span->last = time > span->last ? time : span->last;
  span->lowest_id = id < span->lowest_id ? id : span->lowest_id;
}

void l0_note_waits(struct l0_list *list, uint32_t count, const ze_event_handle_t *events) {
  for (uint32_t i = 0; list && events && i < count; i++) {
    const struct l0_event *event = l0_event_of(events[i]);
    list->waits |= event && !event->signalled_unseen ? L0_WAITS : L0_WAITS_UNSEEN;
  }
  if (list && list->queue)
    list->queue->waits |= list->waits;
}

bool l0_may_have_cause(struct l0_mark mark, uint64_t from, uint64_t to) {
  if (!width || !mark.queue || mark.queue->waits & L0_WAITS_UNSEEN)
    return true;
  for (uint64_t number = from / width; number <= to / width; number++) {
    const struct span *span = &spans[number % SPANS];
    if (span->last / width > number) /* forgotten */
      return true;
    /* Without a wait, only what was submitted earlier can hold a command back. */
    if (span->first <= to && span->last >= from && (mark.queue->waits || span->lowest_id < mark.id))
      return true;
  }
  return false;
}
