/* Reads one stream, packet by packet. Files are read rather than mapped: memory stays flat, and a file
 * that shrinks or a disk that fails gives an error and not a signal. */
#include "direct.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define UNKNOWN UINT64_MAX
enum { HEADER_WINDOW = 4096, MOST_EVENTS = 1 << 18, MOST_VALUES = 1 << 20, LARGEST_EVENT = 64 << 20, FOLLOWERS = 256 };

struct element_list {
  struct element_list *next;
  uint64_t elements[];
};

static uint64_t least(uint64_t a, uint64_t b) { return a < b ? a : b; }

/* No descriptor is kept, since a job may have thousands of streams. */
size_t fill_window(struct frontend *self, struct file *file, uint64_t offset, size_t size) {
  if (file->data) {
    size = least(size, file->size - least(offset, file->size));
    memcpy(self->window, file->data + least(offset, file->size), size);
    return size;
  }
  int descriptor = open(file->path, O_RDONLY | O_CLOEXEC);
  size_t filled = 0;
  ssize_t got = descriptor < 0 ? -1 : 1;
  while (descriptor >= 0 && filled < size && (got > 0 || (got < 0 && errno == EINTR)))
    if ((got = pread(descriptor, self->window + filled, size - filled, offset + filled)) > 0)
      filled += got;
  if (got < 0)
    file->damage = FILE_UNREADABLE;
  if (descriptor >= 0)
    close(descriptor);
  return filled;
}

static void lose(struct stream *stream, uint64_t bytes, int damage) {
  stream->file->lost_bytes += bytes;
  if (damage > (int)stream->file->damage)
    stream->file->damage = damage;
  stream->sequence = UNKNOWN; /* the gap that follows is this loss, not another */
}

/* ---- Packet headers */

static struct stream_class *class_of(struct frontend *self, uint64_t id) {
  for (size_t i = 0; i < self->class_count; i++)
    if (self->classes[i].id == id || id == UNKNOWN)
      return &self->classes[i];
  return NULL;
}

enum verdict open_packet(struct frontend *self, struct stream *stream) {
  uint64_t *r = self->registers, left = stream->file->size - stream->packet_start;
  size_t filled = fill_window(self, stream->file, stream->packet_start, least(left, HEADER_WINDOW));
  struct machine m = {(uintptr_t)self->window, 0, 8 * filled, stream->clock, r, NULL};
  for (int i = R_MAGIC; i < FIXED_REGISTERS; i++)
    r[i] = UNKNOWN;

  enum verdict verdict = run(&m, self->packet_header);
  struct stream_class *class = class_of(self, r[R_STREAM_ID]);
  if (verdict == DECODED && (!class || (self->has_magic && memcmp(self->window, self->magic, 4))))
    verdict = INVALID;
  if (verdict == DECODED)
    verdict = run(&m, class->packet_context);
  if (verdict != DECODED)
    return filled < HEADER_WINDOW ? verdict : INVALID;

  uint64_t packet = r[R_PACKET_SIZE], content = r[R_CONTENT_SIZE];
  if (packet == UNKNOWN)
    packet = content == UNKNOWN ? 8 * left : content;
  if (content == UNKNOWN)
    content = packet;
  bool has_end = r[R_END] != UNKNOWN && r[R_END] > r[R_BEGIN] && r[R_BEGIN] != UNKNOWN;
  /* An unclosed packet ends at zero, and a narrow stamp may wrap. */
  bool runs_backwards = r[R_END] && r[R_END] < r[R_BEGIN] && r[R_BEGIN] != UNKNOWN && r[R_BEGIN] > UINT32_MAX;
  if (!packet || packet % 8 || content > packet || content < m.at || runs_backwards)
    return INVALID;
  if (content > 8 * left)
    return PAST_THE_END;

  stream->class = class;
  stream->packet_size = packet / 8;
  stream->content_end = content;
  stream->at = m.at;
  stream->clock = m.clock;
  stream->end_clock = has_end && m.clock == r[R_BEGIN] ? r[R_END] : UNKNOWN;
  return DECODED;
}

/* Returns where the next packet seems to start, or the end of the file. */
static uint64_t next_magic(struct frontend *self, struct file *file, uint64_t from) {
  for (size_t size = 256; self->has_magic && from < file->size; size = least(4 * size, WINDOW_SIZE)) {
    size_t filled = fill_window(self, file, from, least(size, file->size - from));
    const uint8_t *found = memmem(self->window, filled, self->magic, 4);
    if (found)
      return from + (found - self->window);
    if (filled < 4 || from + filled == file->size)
      break;
    from += filled - 3;
  }
  return file->size;
}

/* Opens the file's next sound packet. */
static bool find_packet(struct frontend *self, struct stream *stream) {
  struct file *file = stream->file;
  while (stream->packet_start != file->size) {
    uint64_t start = stream->packet_start;
    enum verdict verdict = start < file->size ? open_packet(self, stream) : PAST_THE_END;
    if (verdict == DECODED)
      return true;
    /* The fault may be in the last packet's size, which then hides others in what it calls padding. */
    uint64_t next = next_magic(self, file, stream->padding_start ? stream->padding_start : start + 1);
    stream->padding_start = 0;
    if (next == start)
      next = next_magic(self, file, start + 1);
    bool is_cut = verdict == PAST_THE_END && next == file->size;
    if (!is_cut || self->until == INT64_MAX) /* or else the packet is still being written */
      lose(stream, next > start ? next - start : 0, is_cut ? FILE_CUT : FILE_CORRUPT);
    stream->packet_start = next;
  }
  return false;
}

void identify(struct frontend *self, struct file *file) {
  struct stat status;
  if (!file->data)
    file->size = stat(file->path, &status) ? 0 : status.st_size;
  struct file scratch = *file; /* its damage is counted when it is read */
  struct stream stream = {.file = &scratch};
  bool found = find_packet(self, &stream);
  file->class = stream.class;
  file->instance = found ? self->registers[R_INSTANCE] : UNKNOWN;
  file->begin = self->registers[R_BEGIN];
}

/* A packet carries running totals. One that was recovered unclosed has an older total than the last, and
 * LTTng 2.13 writes zero in one that an event fills exactly. */
static void count_losses(struct counters *counters, struct stream *stream, uint64_t sequence, uint64_t discarded) {
  if (discarded != UNKNOWN && stream->discarded == UNKNOWN)
    counters->unmeasured_losses += discarded != 0;
  else if (discarded != UNKNOWN && discarded > stream->discarded)
    counters->lost_events += discarded - stream->discarded;
  if (sequence != UNKNOWN && stream->sequence != UNKNOWN && sequence > stream->sequence)
    counters->lost_packets += sequence - stream->sequence - 1;
  stream->sequence = sequence;
  if (stream->discarded == UNKNOWN || discarded > stream->discarded)
    stream->discarded = discarded;
}

/* ---- Events */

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

static void close_packet(struct frontend *self, struct stream *stream, uint64_t present) {
  stream->padding_start = stream->packet_start + (stream->content_end + 7) / 8;
  stream->packet_start += stream->packet_size;
  self->core->counters.bytes += present;
  stream->packet_size = 0;
}

/* A packet may come twice, from a file and from its ring, and be longer the second time. False if it is wholly past. */
static bool arrive_at(struct stream *stream, uint64_t sequence) {
  struct position *at = &stream->position;
  if (at->sequence != UNKNOWN && sequence < at->sequence)
    return false;
  if (sequence == at->sequence)
    stream->last_clock = 0;
  else
    at->sequence = sequence, at->events = at->bits = 0;
  at->bits = stream->content_end > at->bits ? stream->content_end : at->bits;
  at->to_skip = at->events;
  return true;
}

static void skip_known_events(struct stream *stream) {
  struct position *at = &stream->position;
  for (; at->to_skip && stream->next_event != stream->events_end; at->to_skip--, stream->next_event++)
    stream->next_value += stream->next_event->rule ? stream->next_event->rule->selector_count : 0;
  at->events += stream->events_end - stream->next_event;
}

bool refill(struct frontend *self, struct stream *stream) {
  forget_events(stream);
  while (stream->file < stream->files_end && !self->python_failed && !self->core->out_of_memory) {
    bool is_new = !stream->packet_size;
    if (is_new && !find_packet(self, stream)) {
      stream->file++;
      stream->packet_start = stream->padding_start = 0;
      continue;
    }
    uint64_t sequence = self->registers[R_SEQUENCE], discarded = self->registers[R_DISCARDED];
    uint64_t used = is_new ? 0 : stream->at / 8;
    uint64_t present = least(stream->packet_size, stream->file->size - stream->packet_start);
    if (is_new && self->resumes && !arrive_at(stream, sequence)) {
      close_packet(self, stream, present);
      continue;
    }
    bool sound = (is_new && ahead_take(self, stream)) || decode_events(self, stream, WINDOW_SIZE);
    if (!sound) {
      forget_events(stream);
      lose(stream, present - used, FILE_CORRUPT);
    } else if (is_new) {
      count_losses(&self->core->counters, stream, sequence, discarded);
    }
    if (!sound || stream->at == stream->content_end)
      close_packet(self, stream, present);
    if (self->resumes)
      skip_known_events(stream);
    if (present >= LEAST_AHEAD)
      ahead_plan(self);
    if (stream->next_event != stream->events_end)
      return true;
    forget_events(stream);
  }
  return false;
}

void free_stream(struct stream *stream) {
  forget_events(stream);
  free(stream->events);
  free(stream->values);
  free(stream->kept);
  free(stream->places);
  stream->places = NULL;
  stream->kept = NULL;
  stream->events = NULL;
  stream->values = NULL;
}
