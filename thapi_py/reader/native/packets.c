/* Reads one stream, packet by packet. Files are read rather than mapped: memory stays flat, and a file
 * that shrinks or a disk that fails gives an error and not a signal. */
#include "direct.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define UNKNOWN UINT64_MAX
enum { HEADER_WINDOW = 4096 };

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

void lose(struct stream *stream, uint64_t bytes, int damage) {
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

/* ---- From packet to packet */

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
