/* Writes operations to the trace. Those of a pause are only counted, so that the later ones can still be matched. */
#include "api_probes.h"

#include "lttng_ust_mpi_messages.h"

static uint64_t last_id;

/* An entry's `number` is its count. Used under the lock. */
enum { SKIPPED_SLOTS = 2048 };
static struct operation skipped[SKIPPED_SLOTS];
static int skipped_count;

static void empty_skipped(void) {
  for (struct operation *each = skipped; skipped_count; each++)
    if (each->number) {
      THAPI_WRITE(lttng_ust_mpi_messages, skipped, each);
      each->number = 0;
      __atomic_store_n(&skipped_count, skipped_count - 1, __ATOMIC_RELAXED);
    }
}

/* They matter only to operations that were recorded. */
void write_skipped(void) {
  if (__atomic_load_n(&skipped_count, __ATOMIC_RELAXED) && __atomic_load_n(&last_id, __ATOMIC_RELAXED)) {
    thapi_lock();
    empty_skipped();
    thapi_unlock();
  }
}

static bool is_same_channel(const struct operation *a, const struct operation *b) {
  return a->id == b->id && a->communicator == b->communicator && a->peer == b->peer && a->tag == b->tag &&
         a->kind == b->kind;
}

static void skip(const struct operation *one) {
  if (one->kind > KIND_RECEIVE || one->peer == NOBODY)
    return;
  uint64_t key[] = {one->id, one->communicator, one->peer, one->tag, one->kind};
  size_t at = thapi_hash(key, sizeof key, 0);
  thapi_lock();
  while (skipped[at %= SKIPPED_SLOTS].number && !is_same_channel(&skipped[at], one))
    at++;
  if (!skipped[at].number) {
    skipped[at] = *one;
    skipped[at].number = 0;
    __atomic_store_n(&skipped_count, skipped_count + 1, __ATOMIC_RELAXED);
  }
  skipped[at].number++;
  if (skipped_count > SKIPPED_SLOTS * 3 / 4 || !thapi_thread.silent)
    empty_skipped();
  thapi_unlock();
}

uint64_t take_ids(int count) {
  if (thapi_thread.silent)
    return __atomic_load_n(&last_id, __ATOMIC_RELAXED);
  uint64_t first = __atomic_fetch_add(&last_id, count, __ATOMIC_RELAXED) + 1;
  write_skipped();
  return first;
}

void identify_operations(struct operation *all, int count, uint64_t first_id) {
  uint64_t id = first_id ? first_id : take_ids(count);
  for (struct operation *each = all; each < all + count; each++)
    each->id = (each->is_silent = thapi_thread.silent) ? id : id++;
}

void write_world(int rank, int size, uint64_t launch) {
  THAPI_WRITE(lttng_ust_mpi_messages, world, rank, size, launch);
}

void write_finished(const struct operation *one, int together) {
  if (one->is_silent)
    skip(one);
  else if (is_collective(one))
    THAPI_WRITE(lttng_ust_mpi_messages, collective, one, together);
  else
    THAPI_WRITE(lttng_ust_mpi_messages, message, one, together);
}

void write_posted(const struct operation *one) {
  if (one->is_silent)
    return;
  if (is_collective(one))
    THAPI_WRITE(lttng_ust_mpi_messages, collective_posted, one);
  else
    THAPI_WRITE(lttng_ust_mpi_messages, message_posted, one);
}

void write_completed(const struct operation *one, enum operation_outcome outcome, int together) {
  if (!one->is_silent)
    THAPI_WRITE(lttng_ust_mpi_messages, completed, one, outcome, together);
  else if (outcome != OUTCOME_CANCELLED)
    skip(one);
}
