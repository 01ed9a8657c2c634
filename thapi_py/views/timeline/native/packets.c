/* Encodes slices and counter values in Perfetto's protobuf format. packets.h has the interface. */
#include "packets.h"

#include <stdlib.h>
#include <string.h>

#include "lanes.h"

/* Field numbers, from perfetto_trace.proto. */
enum { TRACE_PACKET = 1 };
enum { PACKET_TIMESTAMP = 8, PACKET_SEQUENCE = 10, PACKET_EVENT = 11, PACKET_INTERNED = 12 };
enum { EVENT_ARGUMENT = 4, EVENT_TYPE = 9, EVENT_NAME = 10, EVENT_TRACK = 11, EVENT_VALUE = 44 };
enum { EVENT_FLOW = 47, EVENT_LAST_FLOW = 48 };
enum { ARGUMENT_NAME = 1, ARGUMENT_BOOL = 2, ARGUMENT_UINT = 3, ARGUMENT_INT = 4, ARGUMENT_REAL = 5 };
enum { ARGUMENT_POINTER = 7, ARGUMENT_MEMBER = 11, ARGUMENT_TEXT = 17 };
enum { INTERNED_EVENT_NAME = 2, INTERNED_ARGUMENT_NAME = 3, INTERNED_ARGUMENT_TEXT = 29 };
enum { INTERNED_ID = 1, INTERNED_TEXT = 2 };

enum { TYPE_BEGIN = 1, TYPE_END = 2, TYPE_INSTANT = 3, TYPE_COUNTER = 4 };
enum { VARINT = 0, FIXED64 = 1, DELIMITED = 2 };

/* More than a row's packets take, apart from flows and texts. */
enum { ROW_SIZE = 192 + 32 * MOST_COLUMNS, FLOW_SIZE = 10 };

static uint8_t *reserve(struct sequence *self, struct buffer *buffer, size_t more) {
  if (buffer->size + more > buffer->capacity) {
    size_t capacity = 2 * (buffer->size + more);
    uint8_t *bytes = realloc(buffer->bytes, capacity);
    if (!bytes) {
      self->out_of_memory = true;
      return NULL;
    }
    buffer->bytes = bytes;
    buffer->capacity = capacity;
  }
  return buffer->bytes + buffer->size;
}

static inline uint8_t *varint(uint8_t *at, uint64_t value) {
  for (; value > 127; value >>= 7)
    *at++ = value | 128;
  *at++ = value;
  return at;
}

static inline uint8_t *number(uint8_t *at, unsigned field, uint64_t value) {
  return varint(varint(at, field << 3 | VARINT), value);
}

static inline uint8_t *fixed(uint8_t *at, unsigned field, uint64_t value) {
  at = varint(at, field << 3 | FIXED64);
  for (int i = 0; i < 8; i++)
    *at++ = value >> 8 * i;
  return at;
}

/* Leaves one byte for the length, which is enough for nearly all. */
static inline uint8_t *begin(uint8_t *at, unsigned field) { return varint(at, field << 3 | DELIMITED) + 1; }

static inline uint8_t *end(uint8_t *body, uint8_t *at) {
  size_t size = at - body, more = 0;
  for (size_t rest = size; rest > 127; rest >>= 7)
    more++;
  if (more)
    memmove(body + more, body, size);
  varint(body - 1, size);
  return at + more;
}

/* One id serves a text in all three of its uses, so each is announced for all. */
static uint64_t intern(struct sequence *self, const char *bytes, size_t length) {
  const struct text *text = texts_add(&self->texts, bytes, length);
  if (!text) {
    self->out_of_memory = true;
    return 0;
  }
  uint64_t id = text->id + 1;
  uint8_t *at = id > self->text_count ? reserve(self, &self->packets, 3 * length + ROW_SIZE) : NULL;
  if (at) {
    static const unsigned uses[] = {INTERNED_EVENT_NAME, INTERNED_ARGUMENT_NAME, INTERNED_ARGUMENT_TEXT};
    uint8_t *packet = begin(at, TRACE_PACKET);
    uint8_t *interned = at = begin(number(packet, PACKET_SEQUENCE, self->id), PACKET_INTERNED);
    for (size_t i = 0; i < sizeof uses / sizeof *uses; i++) {
      uint8_t *entry = begin(at, uses[i]);
      uint8_t *string = begin(number(entry, INTERNED_ID, id), INTERNED_TEXT);
      memcpy(string, bytes, length);
      at = end(entry, end(string, string + length));
    }
    self->packets.size = end(packet, end(interned, at)) - self->packets.bytes;
    self->text_count = id;
  }
  return id;
}

/* For a text in the rows' own buffers. Rows share a long one, so it is known by its address. */
static uint64_t intern_shared(struct sequence *self, const char *bytes, size_t length) {
  const struct text *known = map_get(&self->by_address, (uintptr_t)bytes);
  if (known && known->length == length)
    return known->id + 1;
  uint64_t id = intern(self, bytes, length);
  if (id && !known)
    map_add(&self->by_address, (uintptr_t)bytes, self->texts.by_id[id - 1]);
  return id;
}

struct column {
  const struct ArrowArray *array;
  int64_t offset;
  char format;
  uint64_t name;
  /* Runs of one text are usual, and comparing its view is cheaper than hashing it. */
  const void *last_view;
  uint64_t last_id;
};

static inline bool bit(const void *bits, int64_t at) { return ((const uint8_t *)bits)[at / 8] >> at % 8 & 1; }

static inline bool has(const struct column *column, int64_t row) {
  return !column->array->buffers[0] || bit(column->array->buffers[0], column->offset + row);
}

static inline uint64_t bits(const struct column *column, int64_t row) {
  return ((const uint64_t *)column->array->buffers[1])[column->offset + row];
}

static uint64_t text(struct sequence *self, struct column *column, int64_t row) {
  enum { LONGEST_INLINE = 12, LONGEST_HASHED = 64 };
  const struct view {
    int32_t length, prefix, buffer, offset;
  } *view = (const struct view *)column->array->buffers[1] + column->offset + row;
  if (!column->last_view || memcmp(view, column->last_view, sizeof *view)) {
    const char *bytes = view->length <= LONGEST_INLINE
                            ? (const char *)view + sizeof view->length
                            : (const char *)column->array->buffers[2 + view->buffer] + view->offset;
    column->last_id = (view->length > LONGEST_HASHED ? intern_shared : intern)(self, bytes, view->length);
    column->last_view = view;
  }
  return column->last_id;
}

static struct track *track_of(struct sequence *self, uint64_t key) {
  struct track *track = map_get(&self->tracks, key);
  if (!track && (!(track = calloc(1, sizeof *track)) || !map_add(&self->tracks, key, track))) {
    free(track);
    return NULL;
  }
  return track;
}

/* `slice` is NULL for what has no end. Gives 0 without memory. */
static uint64_t lane_of(struct sequence *self, uint64_t key, const struct span *slice, bool nests) {
  struct track *track = track_of(self, key);
  struct lane *lane = !track ? NULL : slice ? track_place(track, *slice, nests) : track_first_lane(track);
  if (!lane) {
    self->out_of_memory = true;
    return 0;
  }
  if (!lane->uuid) {
    lane->uuid = (uint64_t)self->id << 32 | ++self->lane_count;
    uint64_t pair[] = {self->rows, lane->uuid};
    uint8_t *at = reserve(self, &self->new_lanes, sizeof pair);
    if (at) {
      memcpy(at, pair, sizeof pair);
      self->new_lanes.size += sizeof pair;
    }
  }
  return lane->uuid;
}

struct event {
  uint8_t *packet, *body, *at;
};

static inline struct event begin_event(struct sequence *self, uint64_t time, unsigned type, uint64_t lane) {
  uint8_t *packet = begin(self->packets.bytes + self->packets.size, TRACE_PACKET);
  uint8_t *body = begin(number(number(packet, PACKET_TIMESTAMP, time), PACKET_SEQUENCE, self->id), PACKET_EVENT);
  return (struct event){packet, body, number(number(body, EVENT_TYPE, type), EVENT_TRACK, lane)};
}

static inline void end_event(struct sequence *self, struct event event) {
  self->packets.size = end(event.packet, end(event.body, event.at)) - self->packets.bytes;
}

static void add_sample(struct sequence *self, const struct column *columns, int64_t row) {
  uint64_t lane = lane_of(self, bits(&columns[COLUMN_TRACK], row), NULL, false);
  if (!reserve(self, &self->packets, ROW_SIZE))
    return;
  struct event event = begin_event(self, bits(&columns[COLUMN_START], row), TYPE_COUNTER, lane);
  event.at = fixed(event.at, EVENT_VALUE, bits(&columns[COLUMN_VALUE], row));
  end_event(self, event);
}

/* A call's own arguments: a column of signatures, as in schemas.ARGUMENTS, then those of the values. */
struct signature {
  struct column *column; /* NULL if the rows have none */
  size_t most, count;
  uint64_t text, group; /* the ids of the one that is parsed, and of the name that its values go under */
  uint64_t names[MOST_COLUMNS];
  char letters[MOST_COLUMNS];
};

static void parse(struct sequence *self, struct signature *signature, uint64_t id) {
  if (!id || id == signature->text)
    return;
  const struct text *words = self->texts.by_id[id - 1];
  const char *word = words->bytes, *stop = word + words->length, *space;
  signature->text = id;
  for (signature->count = 0; signature->count < signature->most; word = space + 1) {
    if (!(space = memchr(word, ' ', stop - word)) || space == word)
      break;
    signature->letters[signature->count] = word[0];
    signature->names[signature->count++] = intern(self, word + 1, space - word - 1);
  }
}

static uint8_t *own_arguments(uint8_t *at, const struct signature *signature, int64_t row) {
  uint8_t *group = begin(at, EVENT_ARGUMENT);
  uint8_t *start = at, *first = at = number(group, ARGUMENT_NAME, signature->group);
  for (size_t i = 0; i < signature->count; i++) {
    const struct column *values = signature->column + 1 + i;
    if (!has(values, row))
      continue;
    char letter = signature->letters[i];
    unsigned field = letter == 'p' ? ARGUMENT_POINTER : letter == 'i' ? ARGUMENT_INT : ARGUMENT_UINT;
    uint8_t *member = begin(at, ARGUMENT_MEMBER);
    at = number(member, ARGUMENT_NAME, signature->names[i]);
    at = letter == 'g' ? fixed(at, ARGUMENT_REAL, bits(values, row)) : number(at, field, bits(values, row));
    at = end(member, at);
  }
  return at == first ? start : end(group, at);
}

/* The last bit of an id is set where the message arrives. */
struct messages {
  const uint64_t *ids;
  int64_t count;
  int64_t last_sent; /* zero if none arrives */
};

static bool has_messages(const struct column *columns, int64_t count) {
  return count > FIRST_ARGUMENT + 1 && columns[FIRST_ARGUMENT].format == '+';
}

static struct messages messages_of(const struct column *columns, int64_t count, int64_t row) {
  const struct column *column = &columns[FIRST_ARGUMENT], *sent = column + 1;
  if (!has_messages(columns, count) || !has(column, row))
    return (struct messages){0};
  const int64_t *bounds = (const int64_t *)column->array->buffers[1] + column->offset + row;
  const struct ArrowArray *ids = column->array->children[0];
  return (struct messages){(const uint64_t *)ids->buffers[1] + ids->offset + bounds[0], bounds[1] - bounds[0],
                           has(sent, row) ? bits(sent, row) : 0};
}

static uint8_t *message_flows(uint8_t *at, struct messages messages, bool arriving) {
  for (int64_t i = 0; i < messages.count; i++)
    if ((messages.ids[i] & 1) == arriving)
      at = fixed(at, arriving ? EVENT_LAST_FLOW : EVENT_FLOW, messages.ids[i] | 1);
  return at;
}

static void add_slice(struct sequence *self, struct column *columns, int64_t count, struct signature *signature,
                      int64_t row, bool nests) {
  /* Texts come first, because a new one is a packet of its own. */
  uint64_t name = has(&columns[COLUMN_NAME], row) ? text(self, &columns[COLUMN_NAME], row) : intern(self, "", 0);
  for (struct column *column = columns + FIRST_ARGUMENT; column < columns + count; column++)
    if (column->format == 'v' && has(column, row))
      text(self, column, row);
  bool has_signature = signature->column && has(signature->column, row);
  if (has_signature)
    parse(self, signature, text(self, signature->column, row));

  bool ends = has(&columns[COLUMN_DURATION], row);
  uint64_t start = bits(&columns[COLUMN_START], row);
  struct span slice = {start, start + bits(&columns[COLUMN_DURATION], row)};
  slice.end = slice.end < slice.start ? slice.start : slice.end;
  uint64_t lane = lane_of(self, bits(&columns[COLUMN_TRACK], row), ends ? &slice : NULL, nests);
  uint64_t flows = has(&columns[COLUMN_FLOW], row) ? bits(&columns[COLUMN_FLOWS], row) : 0;
  struct messages messages = messages_of(columns, count, row);
  uint64_t arrival = ends && messages.last_sent ? intern(self, "received", strlen("received")) : 0;
  if (!reserve(self, &self->packets, ROW_SIZE + (flows + messages.count) * FLOW_SIZE))
    return;

  struct event event = begin_event(self, start, TYPE_BEGIN, lane);
  uint8_t *at = number(event.at, EVENT_NAME, name);
  for (uint64_t i = 0; i < flows; i++)
    at = fixed(at, EVENT_FLOW, bits(&columns[COLUMN_FLOW], row) + i);
  at = message_flows(at, messages, false);
  const struct column *first = columns + FIRST_ARGUMENT + 2 * has_messages(columns, count);
  for (const struct column *column = first; column < columns + count; column++) {
    if (!has(column, row))
      continue;
    uint8_t *argument = begin(at, EVENT_ARGUMENT);
    at = number(argument, ARGUMENT_NAME, column->name);
    if (column->format == 'v')
      at = number(at, ARGUMENT_TEXT, column->last_id);
    else if (column->format == 'b')
      at = number(at, ARGUMENT_BOOL, bit(column->array->buffers[1], column->offset + row));
    else
      at = number(at, ARGUMENT_INT, bits(column, row));
    at = end(argument, at);
  }
  event.at = has_signature ? own_arguments(at, signature, row) : at;
  end_event(self, event);
  /* Perfetto draws an arrow from the slice that begins first, and a receive may begin before its send. So a message
   * arrives at an instant of its own, where the receive ends. Clock errors may put that before the send too. */
  if (arrival) {
    event = begin_event(self, slice.end > messages.last_sent ? slice.end : messages.last_sent + 1, TYPE_INSTANT, lane);
    event.at = message_flows(number(event.at, EVENT_NAME, arrival), messages, true);
    end_event(self, event);
  }
  if (ends)
    end_event(self, begin_event(self, slice.end, TYPE_END, lane));
}

/* The number of columns ahead of the signature, or of all if there is none. */
static int64_t plain_columns(const struct ArrowSchema *schema) {
  int64_t count = schema->n_children;
  while (count > FIRST_ARGUMENT && !strcmp(schema->children[count - 1]->format, "L"))
    count--;
  bool has_signature = count < schema->n_children && !strcmp(schema->children[count - 1]->format, "vu");
  return has_signature ? count - 1 : schema->n_children;
}

bool columns_suit(const struct ArrowSchema *schema, enum layout layout) {
  static const char *const slice[] = {"L", "l", "l", "vu", "L", "L"}, *const sample[] = {"L", "l", "g"};
  int64_t fixed_count = layout == LAYOUT_COUNTER ? COLUMN_VALUE + 1 : FIRST_ARGUMENT;
  if (schema->n_children < fixed_count || schema->n_children > MOST_COLUMNS)
    return false;
  for (int64_t i = 0; i < plain_columns(schema); i++) {
    const char *format = schema->children[i]->format;
    if (i == FIRST_ARGUMENT && !strcmp(format, "+L") && !strcmp(schema->children[i]->children[0]->format, "L") &&
        i + 1 < schema->n_children && !strcmp(schema->children[i + 1]->format, "l"))
      continue;
    if (i < fixed_count ? strcmp(format, layout == LAYOUT_COUNTER ? sample[i] : slice[i])
                        : strcmp(format, "l") && strcmp(format, "b") && strcmp(format, "vu"))
      return false;
  }
  return true;
}

void sequence_add(struct sequence *self, const struct ArrowSchema *schema, const struct ArrowArray *rows,
                  enum layout layout) {
  struct column columns[MOST_COLUMNS];
  int64_t plain = plain_columns(schema);
  struct signature signature = {0};
  if (plain < schema->n_children) {
    signature.column = &columns[plain];
    signature.most = schema->n_children - plain - 1;
    signature.group = intern(self, "arguments", strlen("arguments"));
  }
  for (int64_t i = 0; i < schema->n_children; i++) {
    const struct ArrowSchema *field = schema->children[i];
    columns[i] = (struct column){
        .array = rows->children[i],
        .offset = rows->offset + rows->children[i]->offset,
        .format = field->format[0],
        .name = i < FIRST_ARGUMENT || i >= plain ? 0 : intern(self, field->name, strlen(field->name)),
    };
  }
  for (int64_t row = 0; row < rows->length && !self->out_of_memory; row++, self->rows++) {
    if (layout == LAYOUT_COUNTER)
      add_sample(self, columns, row);
    else
      add_slice(self, columns, plain, &signature, row, layout == LAYOUT_NESTED);
  }
  free(self->by_address.slots);
  self->by_address = (struct map){0};
}

void sequence_free(struct sequence *self) {
  map_free(&self->tracks, track_free);
  texts_free(&self->texts);
  free(self->packets.bytes);
  free(self->new_lanes.bytes);
}
