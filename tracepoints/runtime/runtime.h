/* What the tracers of all APIs share. Loaded, with LTTng, on the first traced call. */
#pragma once

#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "preload.h"

/* LTTng drops an event that does not fit in a sub-buffer, so no field holds more than this. */
#define THAPI_FIELD_LIMIT 16384

static inline size_t thapi_min(size_t a, size_t b) { return a < b ? a : b; }

static inline uint32_t thapi_capped(size_t count, size_t element_size) {
  return thapi_min(count, THAPI_FIELD_LIMIT / element_size);
}

static inline uint32_t thapi_text_length(const char *text) { return text ? strnlen(text, THAPI_FIELD_LIMIT) : 0; }

/* A callback of the program, and the user data that it expects. */
struct thapi_closure {
  void *function;
  void *user_data;
};

static inline struct thapi_closure *thapi_closure_new(void *function, void *user_data) {
  struct thapi_closure *closure = function ? malloc(sizeof *closure) : NULL;
  if (closure)
    *closure = (struct thapi_closure){function, user_data};
  return closure;
}

/* The program's calls from inside a callback are its own. Returns the mask to put back afterwards. */
static inline uint32_t thapi_return_to_program(void) {
  uint32_t inside = thapi_thread.inside;
  thapi_thread.inside = 0;
  return inside;
}

/* One lock guards the tracers' tables, and is held across fork. Never call a driver under it:
 * drivers call us back with their own locks held. */
THAPI_PUBLIC void thapi_lock(void);
THAPI_PUBLIC void thapi_unlock(void);

extern THAPI_PUBLIC bool thapi_paused;
THAPI_PUBLIC void thapi_switch(bool on);

/* Programs call their vendor's start and stop for other tools too, so those count only under --start-paused. */
THAPI_PUBLIC void thapi_vendor_switch(bool on);

THAPI_PUBLIC void thapi_write_held_polls(void);

static inline void thapi_end_polling(void) {
  if (__builtin_expect(thapi_thread.polling.is_on, false))
    thapi_write_held_polls();
}

/* Every event is written with this, so that it follows the polls that its thread has held back (polls.h). */
#define THAPI_WRITE(provider, name, ...)                    \
  do {                                                      \
    if (lttng_ust_tracepoint_enabled(provider, name)) {     \
      thapi_end_polling();                                  \
      lttng_ust_do_tracepoint(provider, name, __VA_ARGS__); \
    }                                                       \
  } while (0)

THAPI_PUBLIC void thapi_write_region(void);

static inline void thapi_update_region(void) {
  if (thapi_thread.region != thapi_thread.written_region)
    thapi_write_region();
}

/* In this CPU's ring buffer, for 2 s at most. */
THAPI_PUBLIC void thapi_wait_for_room(void);

/* False in a child until our fork handler has run. After _Fork or clone, thapi_catch_up_with_fork runs it. */
extern THAPI_PUBLIC bool *thapi_knows_process;
THAPI_PUBLIC void thapi_catch_up_with_fork(void);

/* Settles whether the call that is beginning is recorded, with all that it issues, whatever pause comes
 * before they end. Returns the value to put back in thapi_thread.silent afterwards. */
static inline bool thapi_begin_recording(void) {
  bool was_silent = thapi_thread.silent;
  if (!__atomic_load_n(thapi_knows_process, __ATOMIC_RELAXED))
    thapi_catch_up_with_fork();
  if (!(thapi_thread.silent = __atomic_load_n(&thapi_paused, __ATOMIC_RELAXED))) {
    if (!thapi_thread.calls_until_check--)
      thapi_wait_for_room();
    thapi_update_region();
  }
  return was_silent;
}

/* NULL without --stacks. */
extern THAPI_PUBLIC uint32_t (*thapi_capture_stack)(void);

/* The id of the stack of the call that is beginning. Zero without --stacks, and if the call is not recorded. */
static inline uint32_t thapi_stack(void) {
  return __builtin_expect(!!thapi_capture_stack, false) && !thapi_thread.silent ? thapi_capture_stack() : 0;
}

/* The last field of a call's first event. It is a list, so that it takes one byte when there is no stack. */
#define THAPI_STACK_FIELD(id) lttng_ust_field_sequence(uint32_t, thapi_stack, &(id), uint8_t, (id) != 0)

/* The tracers keep track of commands during a pause too, but give them ids that are never written. */
enum { THAPI_ID_STEP = 2 };
static inline bool thapi_is_silent_id(uint64_t id) { return id & 1; }

/* The first of `count` rising ids, THAPI_ID_STEP apart and unique within a pid, across exec and pid reuse too. */
THAPI_PUBLIC uint64_t thapi_new_command_ids(uint64_t count);

static inline uint64_t thapi_new_command_id(void) { return thapi_new_command_ids(1); }

/* Nanoseconds on the trace's clock, CLOCK_MONOTONIC. */
THAPI_PUBLIC uint64_t thapi_now(void);

/* The start of a call that is written only at its end. No run of polls may reach into it. */
static inline uint64_t thapi_begin_whole_call(void) {
  thapi_end_polling();
  return thapi_now();
}

/* That many nanoseconds from now, for a timed wait. The waits that take another clock need glibc 2.30. */
static inline struct timespec thapi_deadline(uint64_t nanoseconds) {
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  uint64_t later = now.tv_nsec + nanoseconds;
  return (struct timespec){now.tv_sec + later / 1000000000, later % 1000000000};
}

/* An API that times its own commands calls this as it starts up. Any API that the thread is inside
 * of runs on top of it, and must leave the timing and the traffic to it. */
THAPI_PUBLIC void thapi_note_layers_above(uint32_t own_bit);
THAPI_PUBLIC bool thapi_runs_on_traced_api(uint32_t own_bit);

THAPI_PUBLIC uint64_t thapi_hash(const void *bytes, size_t length, uint64_t seed);

static inline uint64_t thapi_unwritten_name_id(const char *text) { return thapi_hash(text, strlen(text), 0) | 1; }

/* Stands for `text` in events. The first use of a text writes it to the trace. Takes the lock. */
THAPI_PUBLIC uint64_t thapi_name_id(const char *text);

/* Writes a device's name, unless it is empty. The name need not be terminated within its `room`. */
THAPI_PUBLIC void thapi_device_named(uint64_t device, const char *name, size_t room);

/* From a handle to the tracer's record of it. Zero-initialise; use under a lock. */
struct thapi_map {
  void *root;
};
THAPI_PUBLIC void *thapi_map_get(const struct thapi_map *map, uintptr_t key);
THAPI_PUBLIC bool thapi_map_put(struct thapi_map *map, uintptr_t key, void *value);
THAPI_PUBLIC void thapi_map_remove(struct thapi_map *map, uintptr_t key);
THAPI_PUBLIC void thapi_map_clear(struct thapi_map *map);

/* The numbers are part of the trace format. */
enum thapi_memory {
  THAPI_MEMORY_NONE = 0, /* no such end, as for the source of a fill */
  THAPI_MEMORY_PAGEABLE = 1,
  THAPI_MEMORY_HOST = 2,
  THAPI_MEMORY_DEVICE = 3,
  THAPI_MEMORY_SHARED = 4,
};

/* The allocations of one API that are alive now. Zero-initialise; these take the lock. */
struct thapi_allocations {
  void *root;
};
THAPI_PUBLIC void thapi_allocated(struct thapi_allocations *, const void *start, size_t size, enum thapi_memory kind);
/* `owner` is a context or a module whose end frees the block too. */
THAPI_PUBLIC void thapi_allocated_by(struct thapi_allocations *, const void *start, size_t size, enum thapi_memory kind,
                                     const void *owner);
THAPI_PUBLIC void thapi_freed_with(struct thapi_allocations *, const void *owner);
THAPI_PUBLIC void thapi_freed(struct thapi_allocations *, const void *start);

/* Forgets a block ahead of the call that frees it, after which another thread may be given its address.
 * If that call fails, thapi_allocated_by puts it back. The size is zero if there was none. */
struct thapi_block {
  const void *start;
  size_t size;
  enum thapi_memory kind;
  const void *owner;
};
THAPI_PUBLIC struct thapi_block thapi_take_block(struct thapi_allocations *, const void *start);

/* The block that holds `address`. The size is zero if there is none. */
THAPI_PUBLIC struct thapi_block thapi_block_at(struct thapi_allocations *, const void *address);

THAPI_PUBLIC enum thapi_memory thapi_memory_at(struct thapi_allocations *, const void *address);

/* Whether LTTng's daemon is taking this process's events. */
bool is_connected(void);

/* Called once in each forked child, before its first event. Gives it a pid of its own in the trace, and says which
 * rank it belongs to or warns that it is not connected. */
void announce_process(void);

/* Records bytes moved by the call in progress. */
THAPI_PUBLIC void thapi_transfer(uint64_t bytes, enum thapi_memory source, enum thapi_memory destination);
