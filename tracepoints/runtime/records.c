/* Writes the events that all APIs share. */
#include "probes.h"

#include "lttng_ust_thapi.h"

#include "lttng_ust_thapi_profiling.h"

#include <stdio.h>

#include "activity_state.h"
#include "pids.h"
#include "polls.h"

bool is_connected(void) { return lttng_ust_tracepoint_enabled(lttng_ust_thapi, name); }

/* thapi_py/record/supervisor/recorder.py knows how the warning begins. */
__attribute__((constructor)) static void introduce(void) {
  if (!is_connected())
    thapi_warn("a process could not connect to LTTng, so its calls are missing; %s",
               thapi_shortage ? thapi_shortage : "check that `ulimit -Hn` leaves room for three descriptors per CPU");
  const char *rank = thapi_rank();
  if (rank)
    THAPI_WRITE(lttng_ust_thapi, rank, atoi(rank));
}

void announce_process(void) {
  claim_pid_in_child();
  introduce();
}

/* These two are part of a run of polls, and so do not end it. */
void write_polling(void) { lttng_ust_tracepoint(lttng_ust_thapi, polling); }

void thapi_write_began(uint64_t start) { lttng_ust_tracepoint(lttng_ust_thapi, began, start); }

void thapi_transfer(uint64_t bytes, enum thapi_memory source, enum thapi_memory destination) {
  if (!thapi_thread.silent)
    THAPI_WRITE(lttng_ust_thapi, transfer, bytes, source, destination);
}

void thapi_device_named(uint64_t device, const char *name, size_t room) {
  if (*name)
    THAPI_WRITE(lttng_ust_thapi, device, device, name, strnlen(name, room));
}

bool thapi_is_timing(void) { return lttng_ust_tracepoint_enabled(lttng_ust_thapi_profiling, timing); }

void thapi_command_issued(const struct thapi_command *command, uint64_t id) {
  if (!thapi_thread.silent)
    THAPI_WRITE(lttng_ust_thapi, command, command, id);
}

void thapi_command_timed(uint64_t id, uint64_t start, uint64_t duration) {
  if (!thapi_is_silent_id(id))
    THAPI_WRITE(lttng_ust_thapi_profiling, timing, id, THAPI_TIMED, start, duration);
}

void thapi_command_ended(uint64_t id, enum thapi_outcome outcome) {
  if (!thapi_is_silent_id(id))
    THAPI_WRITE(lttng_ust_thapi_profiling, timing, id, outcome, 0, 0);
}

void write_activity(const struct thapi_activity *record, uint64_t parent_id, enum thapi_outcome outcome) {
  THAPI_WRITE(lttng_ust_thapi_profiling, activity, record, parent_id, outcome);
}

void write_dropped(enum thapi_backend backend, uint64_t count) {
  THAPI_WRITE(lttng_ust_thapi_profiling, dropped, backend, count);
}

void thapi_timer_chosen(enum thapi_backend backend, enum thapi_timer timer, const char *detail) {
  THAPI_WRITE(lttng_ust_thapi_profiling, timer, backend, timer, thapi_name_id(detail));
}

void thapi_describe_transfer(struct thapi_command *command, const char *function, uint64_t bytes,
                             enum thapi_memory source, enum thapi_memory destination) {
  static const char letters[] = " MHDS";
  char name[128];
  if (source)
    snprintf(name, sizeof name, "%s(%c2%c)", function, letters[source], letters[destination]);
  else
    snprintf(name, sizeof name, "%s(%c)", function, letters[destination]);
  command->kind = source ? THAPI_COPY : THAPI_FILL;
  command->name_id = thapi_name_id(name);
  command->bytes = bytes;
  command->source = source;
  command->destination = destination;
}

static uint64_t mix(uint64_t hash, uint64_t word) {
  __uint128_t product = (__uint128_t)(hash ^ word ^ 0xa0761d6478bd642f) * 0x9e3779b97f4a7c15;
  return (uint64_t)product ^ (uint64_t)(product >> 64);
}

uint64_t thapi_hash(const void *bytes, size_t length, uint64_t seed) {
  uint64_t hash = mix(seed, length), word;
  const char *at = bytes;
  for (; length >= sizeof word; length -= sizeof word, at += sizeof word) {
    memcpy(&word, at, sizeof word);
    hash = mix(hash, word);
  }
  word = 0;
  memcpy(&word, at, length);
  return mix(hash, word);
}

/* The id is a hash of the text, so it holds in every process, and a forked child can rely on what its
 * parent wrote. The text is written under the lock, ahead of any other thread's use of the id. */
uint64_t thapi_name_id(const char *text) {
  static struct thapi_map written;
  uint64_t id = thapi_unwritten_name_id(text);
  thapi_lock();
  if (!thapi_map_get(&written, id)) {
    THAPI_WRITE(lttng_ust_thapi, name, id, text, thapi_text_length(text));
    thapi_map_put(&written, id, &written);
  }
  thapi_unlock();
  return id;
}
