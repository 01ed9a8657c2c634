/* Decodes the events of an open packet, into its stream's buffers. */
#include "direct.h"

#include <stdlib.h>

enum { MOST_EVENTS = 1 << 18, MOST_VALUES = 1 << 20, LARGEST_EVENT = 64 << 20, FOLLOWERS = 256 };

struct element_list {
  struct element_list *next;
  uint64_t elements[];
};

static void lack_memory(struct frontend *self) {
  if (self->guess)
    self->guess = GUESS_SPOILT;
  else
    self->core->out_of_memory = true;
}

static struct value every_element(struct frontend *self, struct stream *stream, uintptr_t origin, uint64_t start,
                                  uint64_t count, uint32_t shape) {
  struct element_list *list = malloc(sizeof *list + count * sizeof *list->elements);
  if (!list) {
    lack_memory(self);
    return (struct value){0};
  }
  for (uint64_t i = 0; i < count; i++)
    list->elements[i] = number_at(origin, start + i * (shape & SHAPE_SIZE), shape);
  list->next = stream->element_lists;
  stream->element_lists = list;
  return (struct value){.elements = list->elements, .element_count = count, .present = true};
}

/* Fills `value` in place: building one and copying it stalls the processor for longer than an event takes. */
static void take_value(struct frontend *self, struct stream *stream, uintptr_t origin, const struct take *take,
                       const struct selector *selector, struct value *value) {
  uint64_t start = self->registers[take->r], count = self->registers[take->r + 1], size = take->shape & SHAPE_SIZE;
  *value = (struct value){0};
  if (take->how == TAKE_ELEMENT && selector->offset < count) {
    value->bits = number_at(origin, start + selector->offset * size, take->shape);
    value->present = true;
  } else if (take->how == TAKE_BYTES && (uint64_t)selector->offset + selector->size <= count) {
    for (uint64_t i = 0; i < selector->size; i++)
      value->bits |= (number_at(origin, start + (selector->offset + i) * size, take->shape) & 0xff) << 8 * i;
    value->present = true;
  } else if (take->how == TAKE_FLOAT) {
    float single;
    memcpy(&single, &(uint32_t){start}, sizeof single);
    memcpy(&value->bits, &(double){single}, sizeof value->bits);
    value->present = true;
  } else if (take->how == TAKE_TEXT && self->guess) {
    self->guess = GUESS_SPOILT; /* texts are numbered in the order in which they come */
  } else if (take->how == TAKE_TEXT) {
    const char *text = (const char *)(origin + start / 8);
    *value = core_text(self->core, text, strnlen(text, count));
  } else if (take->how == TAKE_EACH && count) {
    *value = every_element(self, stream, origin, start, count, take->shape);
  }
}

static bool make_room(const struct frontend *self, struct stream *stream, size_t event_count) {
  if (event_count == stream->event_capacity) {
    struct event *events = realloc(stream->events, (2 * event_count + 64) * sizeof *events);
    if (!events)
      return false;
    stream->events = events;
    struct place_in_file *places =
        self->carry ? realloc(stream->places, (2 * event_count + 64) * sizeof *places) : NULL;
    if (self->carry && !places)
      return false;
    stream->places = places;
    stream->event_capacity = 2 * event_count + 64;
  }
  if (stream->value_count + MOST_SELECTORS > stream->value_capacity) {
    struct value *values = realloc(stream->values, 2 * (stream->value_count + MOST_SELECTORS) * sizeof *values);
    if (!values)
      return false;
    stream->values = values;
    stream->value_capacity = 2 * (stream->value_count + MOST_SELECTORS);
  }
  return true;
}

static int64_t nanoseconds(const struct stream_class *class, uint64_t cycles) {
  if (class->frequency == 1000000000)
    return class->origin + cycles;
  double scaled = 1e9 * cycles / class->frequency; /* rounded as babeltrace2 does */
  return class->origin + (scaled < 1e19 ? (uint64_t)scaled : 0);
}

static bool widen_window(struct frontend *self, size_t size) {
  uint8_t *window = size > self->window_capacity ? calloc(size + PADDING, 1) : self->window;
  if (!window) {
    self->core->out_of_memory = true;
  } else if (window != self->window) {
    free(self->window);
    self->window = window;
    self->window_capacity = size;
  }
  return window;
}

/* `body` and `end` are positions in the packet. */
static struct place_in_file place_of(const struct stream *stream, const struct event_class *class, uint64_t body,
                                     uint64_t end) {
  return (struct place_in_file){stream->file, stream->packet_start + body / 8, class->id, (end + 7) / 8 - body / 8,
                                body / 8 % 8};
}

static inline void set_event(struct event *event, const struct event_class *class, int64_t time, int32_t pid,
                             int32_t tid, __attribute__((unused)) uint64_t body) {
  event->time = time, event->rule = class->rule, event->pid = pid, event->tid = tid;
#ifdef LISTING
  event->program = class->program, event->at = body;
#endif
}

static inline void set_number(struct value *value, uint64_t bits) {
  value->bits = bits, value->element_count = 0, value->present = true;
}

/* Leaves the start of each piece in `starts`, and returns the event's end. Zero if that would be past `end`. */
static inline uintptr_t walk(const struct flat_event *flat, uintptr_t at, uintptr_t end, uintptr_t origin,
                             uint64_t *registers, uintptr_t *starts) {
  for (const struct flat_piece *piece = flat->pieces, *last = piece + flat->piece_count - 1;; piece++) {
    uintptr_t start = *starts++ = at;
    if ((at += piece->size) > end)
      return 0;
    if (piece == last)
      return at;
    uint64_t length = unsigned_at(start, &piece->length) + piece->fixed_length;
    if (piece->r)
      registers[piece->r] = 8 * (at - origin), registers[piece->r + 1] = length;
    if (length >> 32)
      return 0;
    at += length * piece->element_size;
  }
}

/* Decodes flat events into the room that there is, after the first `count`, and returns how many there are now. It
 * stops ahead of any event that is not flat or not sound. */
static __attribute__((noinline)) size_t decode_flat(struct frontend *self, struct stream *stream, struct machine *m,
                                                    size_t count, struct event_class **followers) {
  const struct stream_class *class = stream->class;
  const struct flat_header header = class->flat_header;
  const uintptr_t origin = m->origin, end = origin + m->end / 8;
  uintptr_t at = origin + m->at / 8, starts[MOST_PIECES];
  uint64_t clock = m->clock;
  struct event *event = stream->events + count,
               *events_end = stream->events + least(stream->event_capacity, MOST_EVENTS);
  struct value *value = stream->values + stream->value_count;
  struct value *values_end = stream->values + least(stream->value_capacity - MOST_SELECTORS, MOST_VALUES);
  for (struct event_class **follower = followers;
       event < events_end && value < values_end && at + header.size <= end;) {
    /* With a good guess, the processor can go on to the next event before it has loaded this id. */
    const struct event_class *own = *follower;
    uint64_t id = unsigned_at(at, &header.id);
    if (!own || own->id != id) {
      struct event_class *found = id - header.first_id <= header.more_ids ? map_get(&class->events, id) : NULL;
      if (!found || !found->is_flat)
        break;
      own = *follower = found;
    }
    follower = &followers[own->id % FOLLOWERS];
    uint64_t next_clock = clock + ((unsigned_at(at, &header.clock) - clock) & header.clock.mask);
    uintptr_t body = at + header.size, next = walk(&own->flat, body, end, origin, self->registers, starts);
    if (!next || next_clock < clock)
      break;
    at = next, clock = next_clock;
    if (self->carry)
      stream->places[event - stream->events] = place_of(stream, own, 8 * (body - origin), 8 * (next - origin));
    set_event(event++, own, nanoseconds(class, clock), number_in(body, &own->flat.pid), number_in(body, &own->flat.tid),
              8 * (body - origin));
    for (const struct take *take = own->takes, *takes_end = take + own->take_count; take < takes_end; take++, value++)
      if (take->how == TAKE_NUMBER)
        set_number(value, number_in(starts[take->spot.piece], &take->spot));
      else
        take_value(self, stream, origin, take, &own->rule->selectors[take - own->takes], value);
    if (self->guess == GUESS_SPOILT)
      break;
  }
  stream->value_count = value - stream->values;
  stream->at = m->at = 8 * (at - origin);
  stream->clock = m->clock = clock;
  return event - stream->events;
}

bool decode_events(struct frontend *self, struct stream *stream, size_t window_size) {
  uint64_t *r = self->registers, first_byte = stream->at / 8, first_bit = stream->at;
  size_t wanted = least((stream->content_end + 7) / 8 - first_byte, window_size);
  if (fill_window(self, stream->file, stream->packet_start + first_byte, wanted) < wanted)
    return false;
  struct machine m = {(uintptr_t)self->window - first_byte,
                      stream->at,
                      least(stream->content_end, 8 * (first_byte + wanted)),
                      stream->clock,
                      r,
                      NULL};
  struct stream_class *class = stream->class;
  uint64_t last_clock = stream->last_clock;
  size_t count = 0;
  struct event_class *followers[FOLLOWERS] = {0}; /* the flat event that came next last time, by id */
  enum verdict verdict = DECODED;
  while (m.at < stream->content_end && count < MOST_EVENTS && stream->value_count < MOST_VALUES) {
    r[R_ID] = r[R_PID] = r[R_TID] = 0;
    if ((verdict = run(&m, class->event_header)) != DECODED)
      break;
    struct event_class *event = map_get(&class->events, r[R_ID]);
    if (!event && (self->guess || !(event = new_event_class(self, class, r[R_ID]))))
      return false;
    const struct machine after_header = m;
    uint64_t clock = after_header.clock;
    if (!event->program) {
      lose(stream, 0, FILE_UNDECLARED);
      return false;
    }
    if ((verdict = run(&m, event->program)) != DECODED)
      break;
    if (m.at == stream->at || clock < last_clock)
      return false;
    if (!make_room(self, stream, count)) {
      lack_memory(self);
      return false;
    }
    if (self->carry)
      stream->places[count] = place_of(stream, event, after_header.at, m.at);
    set_event(&stream->events[count++], event, nanoseconds(class, clock), r[R_PID], r[R_TID], after_header.at);
    struct value *value = stream->values + stream->value_count;
    for (size_t i = 0, takes = event->take_count; i < takes; i++, value++) {
      const struct take *take = &event->takes[i];
      if (take->how == TAKE_NUMBER)
        set_number(value, r[take->r]);
      else
        take_value(self, stream, m.origin, take, &event->rule->selectors[i], value);
    }
    stream->value_count += event->take_count;
    stream->at = m.at;
    stream->clock = m.clock;
    last_clock = clock;
    if (class->flat_header.size && m.at % 8 == 0 && m.clock == clock) {
      count = decode_flat(self, stream, &m, count, followers);
      last_clock = m.clock;
    }
    if (self->guess == GUESS_SPOILT)
      return false;
  }
  bool only_window_ended = verdict == PAST_THE_END && m.end < stream->content_end;
  if (only_window_ended && stream->at == first_bit)
    return window_size < LARGEST_EVENT && widen_window(self, 2 * window_size) &&
           decode_events(self, stream, 2 * window_size);
  /* LTTng can stamp an event a little after its packet's end. A damaged stamp puts it seconds after. */
  bool in_time = last_clock <= stream->end_clock || last_clock - stream->end_clock < class->frequency;
  if ((verdict != DECODED && !only_window_ended) || (count && !in_time))
    return false;
#ifdef LISTING
  free(stream->kept);
  if (!(stream->kept = malloc(wanted + PADDING))) {
    self->core->out_of_memory = true;
    return false;
  }
  memcpy(stream->kept, self->window, wanted + PADDING);
  stream->kept_machine = (struct machine){(uintptr_t)stream->kept - first_byte, .end = m.end, .registers = r};
#endif
  stream->last_clock = last_clock;
  stream->next_event = stream->events;
  stream->events_end = count ? stream->events + count : stream->events;
  stream->next_value = stream->values;
  return true;
}

void forget_events(struct stream *stream) {
  for (struct element_list *list; (list = stream->element_lists); free(list))
    stream->element_lists = list->next;
  stream->value_count = 0;
  stream->next_event = stream->events_end = NULL;
}
