/* The direct decoder. direct.c takes the trace's description from Python and merges the streams;
 * packets.c reads one stream, events.c decodes its packets, and ahead.c spreads that over the cores.
 *
 * A packet is decoded whole before any of its events is used, so a damaged one can be dropped whole. */
#pragma once

#include "frontend.h" /* first, for Python.h */

#include "carry.h"
#include "flat.h"

/* direct.py has these too. */
enum fixed_register {
  R_ID,
  R_PID,
  R_TID,
  R_MAGIC,
  R_STREAM_ID,
  R_INSTANCE,
  R_CONTENT_SIZE,
  R_PACKET_SIZE,
  R_SEQUENCE,
  R_DISCARDED,
  R_BEGIN,
  R_END,
  FIXED_REGISTERS
};

/* As Extraction and Take in thapi_py/base/extensions.py. */
struct take {
  enum { TAKE_NOTHING, TAKE_NUMBER, TAKE_FLOAT, TAKE_TEXT, TAKE_ELEMENT, TAKE_BYTES, TAKE_EACH } how;
  uint32_t r, shape;
  struct spot spot; /* of a number in a flat event */
};

struct event_class {
  struct instruction *program; /* NULL for an id that the metadata does not declare */
  const struct rule *rule;
  uint64_t id;
  size_t take_count;
  bool is_flat;
  struct flat_event flat;
  struct take takes[];
};

struct stream_class {
  uint64_t id, frequency, origin;
  struct instruction *packet_context, *event_header;
  struct flat_header flat_header;
  struct map events;
};

struct file {
  char *path;
  const char *data; /* NULL unless it is in memory */
  bool is_carried;  /* it has the events that the last cut carried over */
  uint64_t size;
  const struct stream_class *class; /* these three are from its first sound packet */
  uint64_t instance, begin;
  uint64_t lost_bytes;
  enum { FILE_WHOLE, FILE_CUT, FILE_CORRUPT, FILE_UNDECLARED, FILE_UNREADABLE } damage;
};

struct event {
  int64_t time;
  const struct rule *rule;
  int32_t pid, tid;
#ifdef LISTING
  const struct instruction *program;
  uint64_t at; /* past its header */
#endif
};

/* How far a stream has been decoded: so many events of the packet with that sequence number. */
struct position {
  uint64_t stream, sequence, events;
  uint64_t bits;    /* the size of the longest form in which that packet has come */
  uint64_t to_skip; /* of the open packet's events, which came before in another form */
};

/* One stream, which LTTng may have split over several files. */
struct stream {
  struct file *file, *files_end;
  uint64_t packet_start;             /* in the file */
  uint64_t padding_start;            /* of the last packet, in the file; zero if there was none */
  uint64_t packet_size, content_end; /* in bytes and in bits; zero between packets */
  uint64_t at, clock, end_clock, last_clock;
  struct stream_class *class;
  uint64_t sequence, discarded; /* of the last packet, or UINT64_MAX */
  struct position position;     /* only if the front end `resumes` */

  /* Decoded, and waiting to be merged. */
  struct event *events, *next_event, *events_end;
  size_t event_capacity;
  struct place_in_file *places; /* one for each event, if the front end has a `carry` */
  struct value *values, *next_value;
  size_t value_count, value_capacity;
  struct element_list *element_lists;
  uint8_t *kept; /* for the listing, a copy of the window that the events are in */
  struct machine kept_machine;
};

struct frontend {
  struct core *core;
  PyObject *describe_event;
  struct instruction *packet_header;
  char magic[4];
  bool has_magic;
  struct stream_class *classes;
  size_t class_count;
  struct file *files;
  size_t file_count;
  struct stream *streams, **heap;
  size_t stream_count, heap_count;
  bool started, python_failed;
  /* With a Resumption, no event is read twice or from before its positions, and none from `until` on. */
  bool resumes;
  PyObject *resumption;
  struct map positions; /* each is a struct resumed, by stream */
  int64_t until;
  uint64_t most_events, carried_count;
  struct carry *carry; /* NULL unless the reading ends in a cut */
  struct ahead *ahead; /* NULL unless this reader has the use of other cores */
  size_t cores_left;   /* to other work, for now. Another thread may change it */
  /* A guess touches nothing but its stream, the window and the registers. */
  enum { NOT_GUESSING, GUESSING, GUESS_SPOILT } guess;
  uint8_t *window; /* shared: a stream needs it only while it decodes */
  size_t window_capacity;
  uint64_t registers[REGISTERS + 1];
};

#ifndef WINDOW_SIZE
#define WINDOW_SIZE (4 << 20)
#endif
#define LEAST_AHEAD (WINDOW_SIZE / 64) /* a smaller packet is not worth another thread */

/* Asks Python, the first time. NULL if that fails or memory runs out. */
struct event_class *new_event_class(struct frontend *, struct stream_class *, uint64_t id);

static inline uint64_t least(uint64_t a, uint64_t b) { return a < b ? a : b; }

/* Counts damage to the stream's current file. */
void lose(struct stream *, uint64_t bytes, int damage);

/* Returns how many bytes were read. */
size_t fill_window(struct frontend *, struct file *, uint64_t offset, size_t size);

/* Sets the file's size, class, instance and begin. */
void identify(struct frontend *, struct file *);

/* Decodes more events. False at the end of the stream. */
bool refill(struct frontend *, struct stream *);

/* Leaves the header's fields in the registers. PAST_THE_END means that the file is cut. */
enum verdict open_packet(struct frontend *, struct stream *);

/* Decodes as much of the open packet as one window holds, which is nearly always all of it. */
bool decode_events(struct frontend *, struct stream *, size_t window_size);

void forget_events(struct stream *);
void free_stream(struct stream *);

/* ---- ahead.c. The first three overwrite the window and the registers. */

void ahead_start(struct frontend *);

/* Hands out the packets that will be needed next. */
void ahead_plan(struct frontend *);

/* Stands in for decode_events on a packet that has just been opened. False if it cannot. */
bool ahead_take(struct frontend *, struct stream *);

/* The event classes may change only between these two. */
void ahead_pause(struct frontend *);
void ahead_resume(struct frontend *);

void ahead_close(struct frontend *);
