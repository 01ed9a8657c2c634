/* Counts the bytes of collectives that have a block for each peer. No query here communicates. */
#include "tracer.h"

static int64_t count_at(const struct blocks *side, int peer) {
  if (!side->count_size)
    return side->count;
  return side->count_size == sizeof(int) ? ((const int *)side->counts)[peer] : ((const int64_t *)side->counts)[peer];
}

static int64_t block(const struct blocks *side, int peer) {
  int64_t count = count_at(side, peer);
  return count ? bytes_of(count, side->types ? (MPI_Datatype)handle_at(side->types, peer) : side->type) : 0;
}

/* `ranks`, if given, says who each peer is. */
static int64_t total(const struct blocks *side, int peers, const int *ranks) {
  if (!side->count_size && !ranks)
    return bytes_of(side->count * peers, side->type);
  int64_t sum = 0;
  for (int peer = 0; peer < peers; peer++)
    if (!ranks || ranks[peer] != abi.proc_null)
      sum += side->types ? block(side, peer) : count_at(side, peer);
  return side->types ? sum : bytes_of(sum, side->type);
}

static bool is_inter(MPI_Comm comm) { return answer(PMPI(Comm_test_inter), comm); }

static int own_rank(MPI_Comm comm) { return answer(PMPI(Comm_rank), comm); }

static int peers_of(MPI_Comm comm) { return answer(is_inter(comm) ? PMPI(Comm_remote_size) : PMPI(Comm_size), comm); }

int64_t rooted(const void *own_buffer, const struct blocks *own, const struct blocks *roots, int root, MPI_Comm comm) {
  if (root == abi.proc_null)
    return NOTHING;
  if (root == abi.root)
    return total(roots, peers_of(comm), NULL);
  if (is_inter(comm) || own_rank(comm) != root)
    return block(own, 0);
  return total(roots, peers_of(comm), NULL) + (own_buffer == abi.in_place ? block(roots, root) : block(own, 0));
}

int64_t gathered_by_all(const void *send_buffer, const struct blocks *sent, const struct blocks *received,
                        MPI_Comm comm) {
  int64_t own = send_buffer == abi.in_place ? block(received, own_rank(comm)) : block(sent, 0);
  return own + total(received, peers_of(comm), NULL);
}

int64_t exchanged(const void *send_buffer, const struct blocks *sent, const struct blocks *received, MPI_Comm comm) {
  int peers = peers_of(comm);
  int64_t incoming = total(received, peers, NULL);
  return incoming + (send_buffer == abi.in_place ? incoming : total(sent, peers, NULL));
}

/* On an intercommunicator too, the counts are those of the local group. */
int64_t reduced_and_scattered(const struct blocks *received, MPI_Comm comm) {
  return total(received, answer(PMPI(Comm_size), comm), NULL);
}

struct neighbours neighbours_of(MPI_Comm comm) {
  struct neighbours found = {0};
  int topology = answer(PMPI(Topo_test), comm), weighted;
  if (topology == abi.cartesian) {
    found.in = found.out = 2 * answer(PMPI(Cartdim_get), comm);
  } else if (topology == abi.graph) {
    PMPI(Graph_neighbors_count)(comm, own_rank(comm), &found.in);
    found.out = found.in;
  } else {
    PMPI(Dist_graph_neighbors_count)(comm, &found.in, &found.out, &weighted);
  }
  size_t count = (size_t)found.in + found.out;
  if (!(found.sources = calloc(2 * count + 1, sizeof(int))))
    return found;
  found.destinations = found.sources + found.in;

  if (topology == abi.cartesian) {
    for (int axis = 0; 2 * axis < found.in; axis++)
      PMPI(Cart_shift)(comm, axis, 1, &found.sources[2 * axis], &found.sources[2 * axis + 1]);
    found.destinations = found.sources;
  } else if (topology == abi.graph) {
    PMPI(Graph_neighbors)(comm, own_rank(comm), found.in, found.sources);
    found.destinations = found.sources;
  } else {
    int *weights = found.sources + count;
    PMPI(Dist_graph_neighbors)(comm, found.in, found.sources, weights, found.out, found.destinations,
                               weights + found.in);
  }
  return found;
}

static int64_t with_neighbours(const struct blocks *sent, const struct blocks *received, MPI_Comm comm,
                               bool sends_one_block) {
  struct neighbours around = neighbours_of(comm);
  if (!around.sources)
    return NOTHING;
  int64_t outgoing = total(sent, around.out, around.destinations);
  if (sends_one_block && outgoing)
    outgoing = block(sent, 0);
  int64_t incoming = total(received, around.in, around.sources);
  free(around.sources);
  return outgoing + incoming;
}

int64_t gathered_from_neighbours(const struct blocks *sent, const struct blocks *received, MPI_Comm comm) {
  return with_neighbours(sent, received, comm, true);
}

int64_t exchanged_with_neighbours(const struct blocks *sent, const struct blocks *received, MPI_Comm comm) {
  return with_neighbours(sent, received, comm, false);
}
