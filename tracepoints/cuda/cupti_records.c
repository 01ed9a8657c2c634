/* Gives CUPTI its buffers, and converts the records in them to activities. */
#include <pthread.h>

#include "tracer.h"

/* A buffer comes back only when all its work has finished, so a kernel that hangs keeps back those that share its
 * buffer. A burst as long as a stream's queue gets a buffer for each record. Beyond that, buffers grow until about
 * 1,000 are used a second. */
enum { RECORD_ROOM = 512, SPACING = 1000000 /* ns */, BURST = 1024, BUFFERS_A_DOUBLING = 64, MOST_DOUBLINGS = 12 };

/* In nanoseconds. Commands are not held open for a buffer that has been out for longer. */
#define LONGEST_ABSENCE 60000000000u

struct buffer {
  struct buffer *next, **link;
  uint64_t requested, records[];
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct buffer *outstanding;
static uint64_t paced_until;

/* Under the lock. Returns how many records the next buffer is to hold. */
static size_t pace(uint64_t now) {
  uint64_t most_ahead = (uint64_t)(BURST + BUFFERS_A_DOUBLING * MOST_DOUBLINGS) * SPACING;
  uint64_t ahead = thapi_min(paced_until > now ? paced_until - now : 0, most_ahead), buffers = ahead / SPACING;
  paced_until = now + ahead + SPACING;
  return (size_t)1 << (buffers > BURST ? (buffers - BURST) / BUFFERS_A_DOUBLING : 0);
}

void cuda_give_buffer(uint8_t **records, size_t *size, size_t *most_records) {
  pthread_mutex_lock(&lock);
  uint64_t now = thapi_now();
  *most_records = pace(now);
  *size = (*most_records + 1) * RECORD_ROOM;
  struct buffer *buffer = malloc(sizeof *buffer + *size);
  if (buffer) {
    *buffer = (struct buffer){outstanding, &outstanding, now};
    if (outstanding)
      outstanding->link = &buffer->next;
    outstanding = buffer;
  }
  pthread_mutex_unlock(&lock);
  *records = buffer ? (uint8_t *)buffer->records : NULL;
  *size = buffer ? *size : 0;
}

static void free_buffer(struct buffer *buffer) {
  pthread_mutex_lock(&lock);
  if ((*buffer->link = buffer->next))
    buffer->next->link = buffer->link;
  pthread_mutex_unlock(&lock);
  free(buffer);
}

bool cuda_has_buffers_out(uint64_t since, uint64_t until) {
  pthread_mutex_lock(&lock);
  const struct buffer *buffer = outstanding;
  while (buffer && buffer->requested > until)
    buffer = buffer->next;
  bool found = buffer && buffer->requested >= since;
  pthread_mutex_unlock(&lock);
  return found;
}

static enum thapi_memory memory_of(unsigned kind) {
  if (kind == CUPTI_MANAGED || kind == CUPTI_MANAGED_STATIC)
    return THAPI_MEMORY_SHARED;
  if (kind == CUPTI_PAGEABLE)
    return THAPI_MEMORY_PAGEABLE;
  return kind == CUPTI_PINNED ? THAPI_MEMORY_HOST : THAPI_MEMORY_DEVICE;
}

/* `clock` is NULL if the times cannot be trusted. */
static void add(struct thapi_activity *record, uint32_t correlation, const struct cuda_clock *clock) {
  bool timed = clock && record->start && record->end;
  record->start = timed ? record->start - clock->offset : 0;
  record->end = timed ? record->end - clock->offset : 0;
  thapi_activity_add(cuda_activities, correlation, record);
}

static void add_kernel(const struct cupti_kernel *kernel, const struct cuda_clock *clock) {
  struct thapi_activity record = {
      .work = {.kind = THAPI_KERNEL, .device = cuda_device_id(kernel->device), .queue = kernel->stream},
      .name = kernel->name,
      .start = kernel->start,
      .end = kernel->end};
  memcpy(record.work.grid, kernel->grid, sizeof kernel->grid);
  memcpy(record.work.block, kernel->block, sizeof kernel->block);
  add(&record, kernel->correlation, clock);
}

static void add_transfer(const struct cupti_transfer *transfer, const struct cuda_clock *clock) {
  bool fills = transfer->kind == CUPTI_FILL;
  struct thapi_activity record = {
      .work = {.kind = fills ? THAPI_FILL : THAPI_COPY,
               .device = cuda_device_id(transfer->device),
               .queue = transfer->stream,
               .bytes = transfer->bytes,
               .source = fills ? THAPI_MEMORY_NONE : memory_of(transfer->source),
               .destination = memory_of(fills ? transfer->filled_memory : transfer->destination)},
      .start = transfer->start,
      .end = transfer->end,
      .is_traffic = true};
  add(&record, transfer->kind == CUPTI_PEER_COPY ? transfer->peer_correlation : transfer->correlation, clock);
}

static void count_dropped(void) {
  size_t dropped = 0;
  if (cuda_cupti.ActivityGetNumDroppedRecords(NULL, 0, &dropped) == CUPTI_OK)
    thapi_activities_dropped(cuda_activities, dropped);
}

void cuda_take_buffer(void *context, uint32_t stream, uint8_t *records, size_t size, size_t used) {
  (void)context, (void)stream, (void)size;
  if (!records)
    return;
  struct buffer *buffer = (struct buffer *)(records - offsetof(struct buffer, records));
  const struct cuda_clock clock = cuda_read_clock(), *sound = buffer->requested >= clock.sound_from ? &clock : NULL;
  for (void *record = NULL; cuda_activities && cuda_cupti.ActivityGetNextRecord(records, used, &record) == CUPTI_OK;) {
    uint32_t kind = *(uint32_t *)record;
    if (kind == CUPTI_KERNEL)
      add_kernel(record, sound);
    else if (kind == CUPTI_COPY || kind == CUPTI_PEER_COPY || kind == CUPTI_FILL)
      add_transfer(record, sound);
  }
  free_buffer(buffer);
}

/* Work that had finished when a flush began has its records in buffers that were requested before it ended. */
uint64_t cuda_flush_records(bool last) {
  static uint64_t horizon, awaited_began, awaited_ended;
  uint64_t began = thapi_now();
  cuda_read_clock(); /* so that a step is noticed soon after it happens */
  CUstreamCaptureMode mode = cuda_relax();
  cuda_cupti.ActivityFlushAll(last ? CUPTI_FLUSH_FORCED : 0);
  cuda_restore_mode(mode);
  count_dropped();
  uint64_t now = thapi_now();
  if (!cuda_has_buffers_out(now > LONGEST_ABSENCE ? now - LONGEST_ABSENCE : 0, awaited_ended))
    horizon = awaited_began, awaited_began = began, awaited_ended = now;
  return horizon;
}
