/* Gives each call's stack an id, and describes a stack the first time that this process meets it. */
#include <errno.h>

#include "mappings.h"
#include "python.h"
#include "runtime.h"
#include "spool.h"
#include "unwinder.h"

enum { MOST_FRAMES = 256, FIRST_CAPACITY = 1024 };

/* ---- Ids by hash. Readers take no lock, so a table that is outgrown is never freed. */

static struct table {
  size_t capacity, count;
  struct table *outgrown;
  struct slot {
    uint64_t hash; /* atomic, and stored last; zero if the slot is free */
    uint32_t id;
  } slots[];
} *ids;

static struct slot *slot_for(struct table *table, uint64_t hash) {
  for (size_t at = hash >> 1;; at++) {
    struct slot *slot = &table->slots[at & (table->capacity - 1)];
    uint64_t held = __atomic_load_n(&slot->hash, __ATOMIC_ACQUIRE);
    if (!held || held == hash)
      return slot;
  }
}

static uint32_t known_id(uint64_t hash) {
  struct table *table = __atomic_load_n(&ids, __ATOMIC_ACQUIRE);
  struct slot *slot = table ? slot_for(table, hash) : NULL;
  return slot && __atomic_load_n(&slot->hash, __ATOMIC_ACQUIRE) == hash ? slot->id : 0;
}

static void remember(uint64_t hash, uint32_t id) {
  if (!ids || ids->count >= ids->capacity / 2) {
    size_t capacity = ids ? 2 * ids->capacity : FIRST_CAPACITY;
    struct table *larger = calloc(1, sizeof *larger + capacity * sizeof *larger->slots);
    if (!larger)
      return;
    *larger = (struct table){capacity, ids ? ids->count : 0, ids};
    for (size_t i = 0; ids && i < ids->capacity; i++)
      if (ids->slots[i].hash)
        *slot_for(larger, ids->slots[i].hash) = ids->slots[i];
    __atomic_store_n(&ids, larger, __ATOMIC_RELEASE);
  }
  struct slot *slot = slot_for(ids, hash);
  slot->id = id;
  __atomic_store_n(&slot->hash, hash, __ATOMIC_RELEASE);
  ids->count++;
}

/* ---- Stacks */

static uint32_t describe(void *const *frames, int count, const char *python, size_t python_size) {
  struct spool_stack *record =
      new_record(SPOOL_STACK, sizeof *record + count * sizeof(struct spool_frame) + python_size);
  if (!record)
    return 0;
  *record = (struct spool_stack){record->header, count, count == MOST_FRAMES, python_size};
  struct spool_frame *next = (struct spool_frame *)(record + 1);
  for (int i = 0; i < count; i++)
    *next++ = (struct spool_frame){mapping_at((uintptr_t)frames[i] - 1), (uintptr_t)frames[i]};
  if (python_size)
    memcpy(next, python, python_size);
  uint32_t id = append_record(record);
  free(record);
  return id;
}

/* How often a library with a frame in some stack has been unloaded. Its addresses may now be another's. */
static unsigned generation(void) {
  static unsigned closes_seen, unloads;
  unsigned closes = __atomic_load_n(&thapi_dlcloses, __ATOMIC_ACQUIRE);
  if (closes != __atomic_load_n(&closes_seen, __ATOMIC_ACQUIRE)) {
    thapi_lock();
    __atomic_fetch_add(&unloads, forget_unmapped(), __ATOMIC_RELAXED);
    __atomic_store_n(&closes_seen, closes, __ATOMIC_RELEASE);
    thapi_unlock();
  }
  return __atomic_load_n(&unloads, __ATOMIC_RELAXED);
}

static uint32_t id_of(void *const *frames, int count, uint64_t seed) {
  bool is_python = is_python_thread();
  char *python = is_python ? malloc(PYTHON_FRAMES_SIZE) : NULL;
  size_t python_size = python ? read_python_frames(python, false) : 0;
  uint64_t hash =
      thapi_hash(frames, count * sizeof *frames, python_size ? thapi_hash(python, python_size, seed) : seed);
  uint32_t id = known_id(hash |= 1);
  if (!id) {
    thapi_lock();
    if (!(id = known_id(hash)) && (id = describe(frames, count, python, python_size)))
      remember(hash, id);
    thapi_unlock();
    /* The program may have opened an interpreter since the tracer was loaded. */
    if (!is_python && __atomic_load_n(&has_met_python, __ATOMIC_RELAXED) && find_python() && is_python_thread())
      return id_of(frames, count, seed);
  }
  free(python);
  return id;
}

/* The program's malloc, or a signal handler, may make a traced call in the middle of this. */
static uint32_t capture(void) {
  if (thapi_thread.is_unwinding)
    return 0;
  thapi_thread.is_unwinding = true;
  thapi_thread.busy++;
  int saved_errno = errno;
  void *frames[MOST_FRAMES];
  unsigned unloads = generation();
  uint32_t id = id_of(frames, unwind(frames, MOST_FRAMES, unloads), unloads);
  errno = saved_errno;
  thapi_thread.busy--;
  thapi_thread.is_unwinding = false;
  return id;
}

__attribute__((constructor)) static void start(void) {
  if (thapi_setting("THAPI_STACKS") && load_unwinder()) {
    find_python();
    thapi_capture_stack = capture;
  }
}
