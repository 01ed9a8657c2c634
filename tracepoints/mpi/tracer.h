/* The hand-written part of the MPI tracer: the functions that annotations.toml has the wrappers call. */
#pragma once

#include "api.h"
#include "operations.h"
#include "runtime.h"

/* abi.c: what differs between libraries. */

struct abi {
  bool known; /* if not, nothing below is set, and the tracer calls no function of the library */
  bool has_int_handles;
  bool is_open_mpi;
  int proc_null, root, cartesian, graph;
  int truncated, error_in_status, pending; /* error classes */
  int status_size, source_in_status;       /* in bytes, and in ints. The tag and the error follow the source */
  const void *in_place, *status_ignore;
  uintptr_t world, self, comm_null, byte, no_op, message_no_proc;
};
extern struct abi abi;

bool is_in_library(const void *code);

/* The upper half of a register that holds an int is undefined. */
static inline uintptr_t handle(const void *passed) {
  return abi.has_int_handles ? (uint32_t)(uintptr_t)passed : (uintptr_t)passed;
}

static inline size_t handle_size(void) { return abi.has_int_handles ? sizeof(int) : sizeof(void *); }

static inline uintptr_t handle_at(const void *handles, size_t position) {
  return abi.has_int_handles ? ((const uint32_t *)handles)[position] : ((const uintptr_t *)handles)[position];
}

/* By its profiling name, so that the program's own tools do not see the tracer's calls. */
#define PMPI(name) ((real_MPI_##name)thapi_real_function(this_implementation, index_of_PMPI_##name))

static inline int answer(real_MPI_Comm_size query, MPI_Comm comm) {
  int value = 0;
  query(comm, &value);
  return value;
}

/* callers.c: which calls are the program's. */

/* The Fortran call that this thread is in. */
struct fortran_call {
  uint32_t function;
  bool recorded;
  bool lacks_arguments; /* its C wrapper is running with zeros for arguments */
};
extern __thread struct fortran_call *in_fortran;

/* Both are about the symbol of thapi_thread.binding. */
bool is_programs_call(const void *caller);
bool is_tools_own_call(void);

/* False under a --backends without MPI, where this tracer only follows spawns. In spawns.c. */
extern bool records_mpi;

/* callbacks.c: a function that stands for the program's, whose calls to MPI are then recorded. */
void *as_callback(void *function);
void *as_error_handler(void *function);
extern __thread unsigned errors_handled; /* how often this thread has run one */
extern __thread bool mutes_errors;       /* in a call of the tracer's own, so that none runs */

/* fortran.c: serves every Fortran symbol. All arguments are addresses or lengths, and there are at most these. */
#define FORTRAN_PARAMETERS                                                                                             \
  void *a, void *b, void *c, void *d, void *e, void *f, void *g, void *h, void *i, void *j, void *k, void *l, void *m, \
      void *n, void *o, void *p
intptr_t fortran_call(FORTRAN_PARAMETERS);

/* spawns.c: tells the supervisor who was spawned, and who came. */

void before_init(void);
void after_finalize(void);
void note_spawned(int count);

/* failures.c: lets the supervisor save the job's trace before the launcher learns of a failure. */

void announce_init(void);
void announce_finalize(void);
void announce_abort(const void *comm, int code); /* returns when the job may end */

/* spawn_commands.c: these two call `real`, with commands that bring the new processes into the recording. */

int spawn(real_MPI_Comm_spawn real, const char *command, char **arguments, int most, MPI_Info info, int root,
          MPI_Comm comm, MPI_Comm *intercomm, int *errors);
int spawn_multiple(real_MPI_Comm_spawn_multiple real, int count, char **commands, char ***arguments, const int *most,
                   const MPI_Info *infos, int root, MPI_Comm comm, MPI_Comm *intercomm, int *errors);

/* These put the program's own command back in what MPI says about its environment. */
void hide_starter(const MPI_Info *info);
void hide_starter_from_environment_info(void);

/* traffic.c: bytes by the rules of docs/reference/backends.md. */

#define NOTHING INT64_C(-1) /* no transfer, as opposed to an empty one */

static inline bool has_arguments(void) { return !in_fortran || !in_fortran->lacks_arguments; }

bool measurable(bool succeeded);
#define MOVED(bytes) moved = measurable(ok) ? (bytes) : NOTHING

static inline void transferred(int64_t bytes) {
  if (bytes != NOTHING)
    thapi_transfer(bytes, THAPI_MEMORY_NONE, THAPI_MEMORY_NONE);
}

int64_t bytes_of(int64_t count, MPI_Datatype type);
int64_t with_peer(int64_t count, MPI_Datatype type, int rank);
int64_t fetched(int64_t origin_count, MPI_Datatype origin_type, int64_t result_count, MPI_Datatype result_type,
                MPI_Op op, int rank);

/* collectives.c */

/* One side of a collective: a block for each peer. Nothing is read until it is known to be significant. */
struct blocks {
  int64_t count;
  const void *counts; /* in place of count, unless count_size is zero */
  size_t count_size;
  MPI_Datatype type;
  const void *types; /* in place of type, unless NULL */
};
#define SAME(count, type) (&(struct blocks){count, NULL, 0, type, NULL})
#define EACH(counts, type) (&(struct blocks){0, counts, sizeof *counts, type, NULL})
#define TYPED(counts, types) (&(struct blocks){0, counts, sizeof *counts, NULL, types})

int64_t rooted(const void *own_buffer, const struct blocks *own, const struct blocks *roots, int root, MPI_Comm);
int64_t gathered_by_all(const void *send_buffer, const struct blocks *sent, const struct blocks *received, MPI_Comm);
int64_t exchanged(const void *send_buffer, const struct blocks *sent, const struct blocks *received, MPI_Comm);
int64_t reduced_and_scattered(const struct blocks *received, MPI_Comm);
int64_t gathered_from_neighbours(const struct blocks *sent, const struct blocks *received, MPI_Comm);
int64_t exchanged_with_neighbours(const struct blocks *sent, const struct blocks *received, MPI_Comm);

/* The two lists share one allocation, at `sources`. It is NULL if memory ran out. */
struct neighbours {
  int in, out;
  int *sources, *destinations;
};
struct neighbours neighbours_of(MPI_Comm);
