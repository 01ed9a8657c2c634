/* Gives each call's stack an id, and describes a stack the first time that this process meets it.
 *
 * It calls malloc only at a thread's first call, since a later one may come from a signal handler. */
#include <errno.h>
#include <sys/mman.h>

#include "mappings.h"
#include "python.h"
#include "runtime.h"
#include "spool.h"
#include "unwinder.h"

enum { MOST_FRAMES = 256, FIRST_CAPACITY = 1024, ROOM_NEEDED = 65536 };

/* ---- Ids by hash. Readers take no lock, so a table that is outgrown is never freed. */

static struct table {
  size_t capacity, count;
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
    size_t size = sizeof *ids + capacity * sizeof *ids->slots;
    struct table *larger = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (larger == MAP_FAILED)
      return;
    *larger = (struct table){capacity, ids ? ids->count : 0};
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
  uint32_t mappings[MOST_FRAMES];
  for (int i = 0; i < count; i++)
    mappings[i] = mapping_at((uintptr_t)frames[i] - 1);
  struct spool_stack *record =
      new_record(SPOOL_STACK, sizeof *record + count * sizeof(struct spool_frame) + python_size);
  *record = (struct spool_stack){record->header, count, count == MOST_FRAMES, python_size};
  struct spool_frame *next = (struct spool_frame *)(record + 1);
  for (int i = 0; i < count; i++)
    *next++ = (struct spool_frame){mappings[i], (uintptr_t)frames[i]};
  memcpy(next, python, python_size);
  return append_record(record);
}

/* How often a library with a frame in some stack has been unloaded. Its addresses may now be another's. */
static unsigned generation(void) {
  static unsigned changes_seen, unloads;
  unsigned changes = __atomic_load_n(&thapi_library_changes, __ATOMIC_ACQUIRE);
  if (changes != __atomic_load_n(&changes_seen, __ATOMIC_ACQUIRE)) {
    thapi_lock();
    __atomic_fetch_add(&unloads, forget_unmapped(), __ATOMIC_RELAXED);
    __atomic_store_n(&changes_seen, changes, __ATOMIC_RELEASE);
    thapi_unlock();
  }
  return __atomic_load_n(&unloads, __ATOMIC_RELAXED);
}

static uint32_t id_of(void *const *frames, int count, uint64_t seed) {
  char python[PYTHON_FRAMES_SIZE];
  size_t python_size = read_python_frames(python, false);
  uint64_t hash =
      thapi_hash(frames, count * sizeof *frames, python_size ? thapi_hash(python, python_size, seed) : seed);
  uint32_t id = known_id(hash |= 1);
  if (id)
    return id;
  thapi_lock();
  if (!(id = known_id(hash)) && (id = describe(frames, count, python, python_size)))
    remember(hash, id);
  thapi_unlock();
  return id;
}

__attribute__((noinline)) static void identify(void *id) {
  void *frames[MOST_FRAMES];
  unsigned unloads = generation();
  int count = unwind(frames, MOST_FRAMES, unloads);
  *(uint32_t *)id = id_of(frames, count, unloads);
  /* The program may have opened an interpreter since the tracer was loaded. Looking takes the loader's lock. */
  if (__atomic_load_n(&has_met_python, __ATOMIC_RELAXED) &&
      __atomic_exchange_n(&has_met_python, false, __ATOMIC_RELAXED) && find_python())
    *(uint32_t *)id = id_of(frames, count, unloads);
}

static __thread struct {
  uintptr_t lowest;
  size_t size; /* 1 if it is not known */
} thread_stack;

static void find_thread_stack(void *unused) {
  (void)unused;
  pthread_attr_t attributes;
  void *lowest;
  thread_stack.size = 1;
  if (pthread_getattr_np(pthread_self(), &attributes))
    return;
  pthread_attr_getstack(&attributes, &lowest, &thread_stack.size);
  thread_stack.lowest = (uintptr_t)lowest;
  pthread_attr_destroy(&attributes);
}

/* Not on a coroutine's or a signal handler's stack, whose size is unknown. */
static bool has_room(void) {
  if (!thread_stack.size)
    thapi_on_own_stack(find_thread_stack, NULL);
  uintptr_t left = (uintptr_t)__builtin_frame_address(0) - thread_stack.lowest;
  return left >= ROOM_NEEDED && left < thread_stack.size;
}

/* The program's malloc, or a signal handler, may make a traced call in the middle of our own work. */
static uint32_t capture(void) {
  uint32_t id = 0;
  if (!thapi_thread.busy++) {
    int saved_errno = errno;
    if (has_room())
      identify(&id);
    else
      thapi_on_own_stack(identify, &id);
    errno = saved_errno;
  }
  thapi_thread.busy--;
  return id;
}

__attribute__((constructor)) static void start(void) {
  if (thapi_setting("THAPI_STACKS") && load_unwinder()) {
    find_python();
    thapi_capture_stack = capture;
  }
}
