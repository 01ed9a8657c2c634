/* Counts the bytes that a count and a datatype describe. */
#include "tracer.h"

bool measurable(bool succeeded) {
  static bool warned;
  if (succeeded && !abi.known && !__atomic_test_and_set(&warned, __ATOMIC_RELAXED))
    thapi_warn("MPI traffic was not counted: the library has the ABI of neither MPICH, Open MPI nor MPI 5");
  return succeeded && abi.known && has_arguments();
}

/* With a count of zero, a library may have accepted a type that it would refuse to measure. */
int64_t bytes_of(int64_t count, MPI_Datatype type) {
  MPI_Count size = 0;
  if (count > 0)
    PMPI(Type_size_x)(type, &size);
  return size > 0 ? count * size : 0;
}

int64_t with_peer(int64_t count, MPI_Datatype type, int rank) {
  return rank == abi.proc_null ? NOTHING : bytes_of(count, type);
}

static int64_t both(int64_t one, int64_t other) {
  return one == NOTHING ? other : other == NOTHING ? one : one + other;
}

int64_t fetched(int64_t origin_count, MPI_Datatype origin_type, int64_t result_count, MPI_Datatype result_type,
                MPI_Op op, int rank) {
  int64_t sent = handle(op) == abi.no_op ? NOTHING : with_peer(origin_count, origin_type, rank);
  return both(sent, with_peer(result_count, result_type, rank));
}
