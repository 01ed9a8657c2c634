/* Describes the operations of one call, and writes those of a blocking call. */
#include "tracer.h"

bool took_effect(bool succeeded, int result) { return measurable(succeeded || error_class(result) == abi.truncated); }

static struct operation *add(struct operations *all, enum operation_kind kind, const struct communicator *on) {
  struct operation *one = &all->each[all->count++];
  *one = (struct operation){
      .kind = kind, .communicator = on ? on->id : UNKNOWN_COMMUNICATOR, .peer = NOBODY, .bytes = NOTHING};
  return one;
}

void add_send(struct operations *all, enum operation_kind kind, int64_t count, MPI_Datatype type, int rank, int tag,
              MPI_Comm comm) {
  if (rank == abi.proc_null)
    return;
  struct communicator *on = communicator_of(comm);
  struct operation *one = add(all, kind, on);
  one->peer = world_rank(on, comm, rank);
  one->tag = tag;
  one->bytes = bytes_of(count, type);
}

/* Any other negative rank or tag is a wildcard, since the call has accepted it. */
void add_receive(struct operations *all, enum operation_kind kind, int rank, int tag, MPI_Comm comm) {
  if (rank == abi.proc_null)
    return;
  struct communicator *on = communicator_of(comm);
  struct operation *one = add(all, kind, on);
  one->tag = tag < 0 ? ANY_TAG : tag;
  if (rank < 0)
    one->sources = hold_sources(on, comm);
  else
    one->peer = world_rank(on, comm, rank);
}

/* The two ends are matched in the order in which their requests were made, and must have the same size. */
void add_partitions(struct operations *all, enum operation_kind kind, int64_t count, MPI_Datatype type, int rank,
                    int tag, MPI_Comm comm) {
  add_send(all, kind, count, type, rank, tag, comm);
  struct communicator *on = communicator_of(comm);
  if (all->count) {
    uint64_t key = (uint64_t)(kind == KIND_RECEIVE) << 63 | (uint64_t)(uint32_t)rank << 32 | (uint32_t)tag;
    all->each->tag = (int64_t)(on ? count_partitioned(on, key) : 1) << 32 | (uint32_t)tag;
  }
}

void distrust_status(struct operations *all) {
  for (int i = 0; i < all->count; i++)
    all->each[i].lacks_status = !abi.is_open_mpi && all->each[i].kind == KIND_RECEIVE;
}

void add_file_read(struct operations *all) { add(all, KIND_FILE_READ, NULL); }

void add_collective(struct operations *all, enum operation_kind kind, const void *object, int64_t bytes) {
  struct communicator *on = communicator_of(object);
  if (!on)
    return;
  /* Without data, or between two groups, a member may leave before others have entered. */
  bool is_weaker = kind == KIND_BARRIER && (bytes == 0 || on->is_inter);
  struct operation *one = add(all, is_weaker ? KIND_COLLECTIVE : kind, on);
  one->number = on->collectives++;
  one->position = on->position;
  one->bytes = bytes;
}

void add_from_root(struct operations *all, int root, MPI_Comm comm, int64_t bytes) {
  struct communicator *on = communicator_of(comm);
  bool is_root = on && (root == abi.root || (!on->is_inter && root == on->position));
  add_collective(all, is_root ? KIND_COLLECTIVE : KIND_FROM_ROOT, comm, bytes);
  if (all->count && !is_root)
    all->each->peer = world_rank(on, comm, root);
}

void add_neighbourhood(struct operations *all, MPI_Comm comm) {
  add_collective(all, KIND_NEIGHBOURHOOD, comm, NOTHING);
  struct neighbours around = all->count ? neighbours_of(comm) : (struct neighbours){0};
  struct operation *more = around.sources ? malloc((around.in + 1) * sizeof *more) : NULL;
  if (more) {
    struct communicator *on = communicator_of(comm);
    more[0] = all->each[0];
    all->each = more;
    for (int i = 0; i < around.in; i++)
      if (around.sources[i] != abi.proc_null) {
        more[all->count] = more[0];
        more[all->count].kind = KIND_FROM_NEIGHBOUR;
        more[all->count++].peer = world_rank(on, comm, around.sources[i]);
      }
  }
  free(around.sources);
}

void drop_operations(struct operations *all) {
  for (int i = 0; i < all->count; i++)
    release_sources(&all->each[i].sources);
  if (all->each != all->few)
    free(all->each);
  begin_operations(all);
}

void finish_operations(struct operations *all, const MPI_Status *status, bool succeeded) {
  if (!all->count)
    return;
  if (!all->each->id)
    identify_operations(all->each, all->count, all->first_id);
  for (struct operation *one = all->each; one < all->each + all->count; one++) {
    if (is_described_by_status(one))
      read_status(one, status, succeeded);
    write_finished(one, all->count);
  }
  drop_operations(all);
}

/* ---- Matched probes */

static struct thapi_map probed_messages;

void probed(struct operations *all, const MPI_Message *message, const MPI_Status *status) {
  if (!all->count)
    return;
  identify_operations(all->each, 1, all->first_id);
  read_status(all->each, status, true);
  write_finished(all->each, 1);
  struct operation receive = all->each[0], *kept;
  drop_operations(all);
  receive.kind = KIND_RECEIVE;
  receive.sources = (struct sources){0};
  if (receive.is_silent)
    return write_finished(&receive, 1);
  if ((kept = malloc(sizeof *kept))) {
    *kept = receive;
    kept->id++;
    thapi_lock();
    if (!thapi_map_put(&probed_messages, handle_at(message, 0), kept))
      free(kept);
    thapi_unlock();
  }
}

/* It comes before the call, after which another thread may be given the handle. A message that was probed in a pause
 * has been counted already, so its receive has only a size. */
void add_matched_receive(struct operations *all, const MPI_Message *message) {
  if (!abi.known || !message || handle_at(message, 0) == abi.message_no_proc)
    return;
  thapi_lock();
  struct operation *kept = thapi_map_get(&probed_messages, handle_at(message, 0));
  thapi_map_remove(&probed_messages, handle_at(message, 0));
  thapi_unlock();
  struct operation *one = add(all, KIND_RECEIVE, NULL);
  if (kept) {
    *one = *kept;
    one->is_silent = thapi_thread.silent;
  }
  free(kept);
}
