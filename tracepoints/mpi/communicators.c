/* Gives each communicator an id that all of its members agree on, and translates its ranks. No query here communicates.
 *
 * Members start a communicator's collectives in the same order. So a new one is named by its parent, by which of the
 * parent's collectives made it, and by its first member. Ranks are translated when they are first used, since Open MPI
 * searches the whole world for each. A window is kept as a communicator of its own. */
#include <errno.h>

#include "tracer.h"

#define HASHED(...) (thapi_hash((uint64_t[]){__VA_ARGS__}, sizeof((uint64_t[]){__VA_ARGS__}), 0) >> 1)

static struct communicator world = {.has_world_ranks = true, .references = 1};
static bool has_world;
static struct thapi_map by_handle, made_by_same_members;

static void release(struct communicator *one) {
  if (!one)
    return;
  thapi_lock();
  if (!--one->references) {
    thapi_map_clear(&one->world_ranks);
    thapi_map_clear(&one->partitioned);
    free(one);
  }
  thapi_unlock();
}

/* With NULL for `facts`, the handle stands for none from now on. */
static void remember(uintptr_t key, const struct communicator *facts) {
  struct communicator *one = facts ? malloc(sizeof *one) : NULL;
  if (one)
    *one = (struct communicator){.id = facts->id,
                                 .position = facts->position,
                                 .is_inter = facts->is_inter,
                                 .has_world_ranks = facts->has_world_ranks,
                                 .references = 1};
  thapi_lock();
  struct communicator *old = thapi_map_get(&by_handle, key);
  if (!one || !thapi_map_put(&by_handle, key, one)) {
    thapi_map_remove(&by_handle, key);
    free(one);
  }
  thapi_unlock();
  release(old);
}

/* A spawned process's world has numbers of its own, which are not the job's. */
void world_started(void) {
  if (!abi.known || !records_mpi || thapi_was_spawned())
    return;
  int saved_errno = errno;
  world.position = answer(PMPI(Comm_rank), (MPI_Comm)abi.world);
  remember(abi.self, &(struct communicator){.id = HASHED(world.position)});
  has_world = true;
  write_world(world.position, answer(PMPI(Comm_size), (MPI_Comm)abi.world), launch_id());
  errno = saved_errno;
}

struct communicator *communicator_of(const void *object) {
  if (handle(object) == abi.world)
    return has_world ? &world : NULL;
  thapi_lock();
  struct communicator *found = thapi_map_get(&by_handle, handle(object));
  thapi_unlock();
  return found;
}

/* ---- Ranks */

static MPI_Group group_of(MPI_Comm comm, bool is_remote) {
  MPI_Group group = 0;
  (is_remote ? PMPI(Comm_remote_group) : PMPI(Comm_group))(comm, &group);
  return group;
}

static int translated(MPI_Group group, int rank) {
  MPI_Group everyone = group_of((MPI_Comm)abi.world, false);
  int found = NOBODY;
  PMPI(Group_translate_ranks)(group, 1, &rank, everyone, &found);
  PMPI(Group_free)(&everyone);
  return found < 0 ? NOBODY : found;
}

static int translated_in(MPI_Comm comm, bool is_remote, int rank) {
  MPI_Group group = group_of(comm, is_remote);
  int found = translated(group, rank);
  PMPI(Group_free)(&group);
  return found;
}

/* Uses `group` if it is not zero. */
static int cached_rank(struct communicator *one, MPI_Comm comm, MPI_Group group, int rank) {
  if (!one || rank < 0)
    return NOBODY;
  if (one->has_world_ranks)
    return rank;
  thapi_lock();
  int found = (intptr_t)thapi_map_get(&one->world_ranks, rank) - 1;
  thapi_unlock();
  if (found == NOBODY) {
    found = group ? translated(group, rank) : translated_in(comm, one->is_inter, rank);
    thapi_lock();
    thapi_map_put(&one->world_ranks, rank, (void *)(intptr_t)(found + 1));
    thapi_unlock();
  }
  return found;
}

int world_rank(struct communicator *one, MPI_Comm comm, int rank) { return cached_rank(one, comm, 0, rank); }

struct sources hold_sources(struct communicator *one, MPI_Comm comm) {
  if (!one || one->has_world_ranks)
    return (struct sources){one ? &world : NULL, 0};
  thapi_lock();
  one->references++;
  thapi_unlock();
  return (struct sources){one, group_of(comm, one->is_inter)};
}

int world_rank_of_source(const struct sources *sources, int rank) {
  return cached_rank(sources->of, 0, sources->group, rank);
}

void release_sources(struct sources *sources) {
  if (sources->group) {
    PMPI(Group_free)(&sources->group);
    release(sources->of);
  }
  *sources = (struct sources){0};
}

static uint32_t counted(struct thapi_map *counts, uint64_t key) {
  thapi_lock();
  uintptr_t count = (uintptr_t)thapi_map_get(counts, key) + 1;
  thapi_map_put(counts, key, (void *)count);
  thapi_unlock();
  return count;
}

uint32_t count_partitioned(struct communicator *one, uint64_t key) { return counted(&one->partitioned, key); }

/* ---- Making and freeing */

static void remember_copy(MPI_Comm parent, uintptr_t key) {
  const struct communicator *from = communicator_of(parent);
  remember(key, from ? &(struct communicator){.id = HASHED(from->id, from->collectives),
                                              .position = from->position,
                                              .is_inter = from->is_inter,
                                              .has_world_ranks = from->has_world_ranks}
                     : NULL);
}

/* It asks nothing of the new one, which after MPI_Comm_idup may not be used yet. */
void duplicated(MPI_Comm parent, const MPI_Comm *made) { remember_copy(parent, handle_at(made, 0)); }

void window_made(MPI_Comm parent, const MPI_Win *made) { remember_copy(parent, handle_at(made, 0)); }

static struct communicator facts_of(MPI_Comm comm) {
  return (struct communicator){.position = answer(PMPI(Comm_rank), comm),
                               .is_inter = answer(PMPI(Comm_test_inter), comm)};
}

void derived(MPI_Comm parent, const MPI_Comm *made) {
  const struct communicator *from = communicator_of(parent);
  MPI_Comm comm = (MPI_Comm)handle_at(made, 0);
  if (!from || (uintptr_t)comm == abi.comm_null)
    return remember((uintptr_t)comm, NULL);
  struct communicator facts = facts_of(comm);
  int first = translated_in(comm, false, 0), other = facts.is_inter ? translated_in(comm, true, 0) : first;
  facts.id = HASHED(from->id, from->collectives, first < other ? first : other);
  remember((uintptr_t)comm, &facts);
}

/* Zero if a member is outside the world, or without memory. */
static uint64_t hash_of_members(MPI_Comm comm, bool is_remote) {
  int size = answer(is_remote ? PMPI(Comm_remote_size) : PMPI(Comm_size), comm);
  int *ranks = malloc(2 * (size_t)size * sizeof *ranks), *members = ranks + size;
  if (!ranks)
    return 0;
  for (int i = 0; i < size; i++)
    ranks[i] = i;
  MPI_Group group = group_of(comm, is_remote), everyone = group_of((MPI_Comm)abi.world, false);
  PMPI(Group_translate_ranks)(group, size, ranks, everyone, members);
  PMPI(Group_free)(&group);
  PMPI(Group_free)(&everyone);
  uint64_t hash = thapi_hash(members, size * sizeof *members, 0) | 1;
  for (int i = 0; i < size; i++)
    hash = members[i] < 0 ? 0 : hash;
  free(ranks);
  return hash;
}

/* The call blocks, so the same members make theirs in the same order. */
void made_by_members(uint64_t context, const MPI_Comm *made) {
  MPI_Comm comm = (MPI_Comm)handle_at(made, 0);
  if (!has_world || context == UNKNOWN_COMMUNICATOR || (uintptr_t)comm == abi.comm_null)
    return remember((uintptr_t)comm, NULL);
  struct communicator facts = facts_of(comm);
  uint64_t local = hash_of_members(comm, false), remote = facts.is_inter ? hash_of_members(comm, true) : local;
  uint64_t key = HASHED(context, local < remote ? local : remote, local < remote ? remote : local);
  facts.id = HASHED(key, counted(&made_by_same_members, key));
  remember((uintptr_t)comm, local && remote ? &facts : NULL);
}

/* An attribute's callback may still use it during the call. Afterwards another thread may be given its handle. */
struct freeing begin_freeing(const void *handle_address) {
  if (!abi.known || !handle_address)
    return (struct freeing){0};
  struct freeing freeing = {handle_at(handle_address, 0), NULL};
  thapi_lock();
  if ((freeing.communicator = thapi_map_get(&by_handle, freeing.handle)))
    freeing.communicator->references++;
  thapi_unlock();
  return freeing;
}

void end_freeing(struct freeing freeing, bool succeeded) {
  thapi_lock();
  if (succeeded && freeing.communicator && thapi_map_get(&by_handle, freeing.handle) == freeing.communicator) {
    thapi_map_remove(&by_handle, freeing.handle);
    freeing.communicator->references--;
  }
  thapi_unlock();
  release(freeing.communicator);
}
