/* Operations: one process's end of a message, or its part in a collective. The tracer writes what each process knows,
 * and sends nothing. thapi_py/ingest/mpi matches the ends. */
#pragma once

#include "api.h"
#include "runtime.h"

/* The numbers of these two enums are part of the trace format. */
enum operation_kind {
  KIND_SEND = 0,
  KIND_SYNCHRONOUS_SEND = 1,
  KIND_RECEIVE = 2,
  KIND_PROBE = 3,
  KIND_FILE_READ = 4, /* it has no peer, but only its status tells its size */
  KIND_COLLECTIVE = 5,
  KIND_BARRIER = 6, /* a collective that no member can leave before all have entered */
  KIND_FINALIZE = 7,
  KIND_FROM_ROOT = 8,
  KIND_SCAN = 9,
  KIND_NEIGHBOURHOOD = 10,
  KIND_FROM_NEIGHBOUR = 11, /* one for each source of a neighbourhood collective */
};
enum operation_outcome {
  OUTCOME_DONE = 0,
  OUTCOME_CANCELLED = 1,
  OUTCOME_ABANDONED = 2,  /* its request was freed, so its end was not seen */
  OUTCOME_UNMEASURED = 3, /* it is done, but its status says nothing of it */
};

enum { NOBODY = -1, ANY_TAG = -1 };
#define UNKNOWN_COMMUNICATOR UINT64_MAX

/* Turns the source in a status into a world rank, even after the program has freed the communicator. */
struct sources {
  struct communicator *of; /* NULL unless the source is a wildcard */
  MPI_Group group;         /* zero where the communicator's ranks are the world's */
};

struct operation {
  uint64_t id; /* rises in the order of posting. In a pause, it is that of the last recorded operation */
  uint64_t communicator;
  int64_t tag; /* its upper half tells partitioned and persistent collective requests apart */
  int64_t bytes, number;
  int peer, position; /* a world rank; and this process's rank in a collective's communicator */
  enum operation_kind kind;
  bool is_silent, lacks_status;
  struct sources sources;
};

static inline bool is_collective(const struct operation *each) { return each->kind >= KIND_COLLECTIVE; }

static inline bool is_described_by_status(const struct operation *each) {
  return each->kind >= KIND_RECEIVE && each->kind <= KIND_FILE_READ && each->tag <= INT32_MAX;
}

/* operations.c: describes those of one call. A wrapper adds them, and then finishes, posts or prepares them. */

struct operations {
  int count;
  uint64_t first_id; /* zero unless it was taken before the call */
  struct operation *each, few[2];
};

static inline void begin_operations(struct operations *all) { all->count = all->first_id = 0, all->each = all->few; }

/* A receive whose buffer is too small fails, and yet takes its message. */
bool took_effect(bool succeeded, int result);

void add_send(struct operations *, enum operation_kind, int64_t count, MPI_Datatype, int rank, int tag, MPI_Comm);
void add_receive(struct operations *, enum operation_kind, int rank, int tag, MPI_Comm);
void add_partitions(struct operations *, enum operation_kind, int64_t count, MPI_Datatype, int rank, int tag, MPI_Comm);
/* After add_receive. MPICH 4.0 to 5.0 leave the status of MPI_Isendrecv unset, or give another request's. */
void distrust_status(struct operations *);
void add_file_read(struct operations *);
/* `object` is a communicator or a window. */
void add_collective(struct operations *, enum operation_kind, const void *object, int64_t bytes);
void add_from_root(struct operations *, int root, MPI_Comm, int64_t bytes);
void add_neighbourhood(struct operations *, MPI_Comm);

void finish_operations(struct operations *, const MPI_Status *, bool succeeded);
void drop_operations(struct operations *);

/* A matched probe takes the message, so the receive that follows has the probe's place in the order. */
void probed(struct operations *, const MPI_Message *, const MPI_Status *);
void add_matched_receive(struct operations *, const MPI_Message *);

/* statuses.c */

struct status {
  _Alignas(8) int words[8]; /* room for that of any ABI */
};

/* Returns `own` in place of MPI_STATUS_IGNORE. */
MPI_Status *wanted_status(MPI_Status *, struct status *own);
const MPI_Status *status_at(const MPI_Status *statuses, int position);
int error_in(const MPI_Status *);
void set_error_in(MPI_Status *, int error);
int error_class(int result);
/* Fills in the peer, the tag and the bytes. */
void read_status(struct operation *, const MPI_Status *, bool succeeded);

/* communicators.c: gives each communicator an id that all of its members agree on, and translates its ranks. */

struct communicator {
  uint64_t id;
  int position;
  bool is_inter, has_world_ranks;
  int64_t collectives; /* how many have been started on it */
  /* The rest is used under the lock. */
  unsigned references;
  struct thapi_map world_ranks, partitioned;
};

void world_started(void);
/* NULL for one whose members cannot be told, as after a spawn. It lives as long as the program's handle. */
struct communicator *communicator_of(const void *object);
int world_rank(struct communicator *, MPI_Comm, int rank);
/* How many partitioned requests have been made with this key, this one included. */
uint32_t count_partitioned(struct communicator *, uint64_t key);

struct sources hold_sources(struct communicator *, MPI_Comm);
int world_rank_of_source(const struct sources *, int rank);
void release_sources(struct sources *);

/* These three follow the add_collective of their call. */
void duplicated(MPI_Comm parent, const MPI_Comm *made);
void derived(MPI_Comm parent, const MPI_Comm *made);
void window_made(MPI_Comm parent, const MPI_Win *made);
/* For a call that is collective only over the new communicator. */
void made_by_members(uint64_t context, const MPI_Comm *made);

struct freeing {
  uintptr_t handle;
  struct communicator *communicator;
};
struct freeing begin_freeing(const void *handle_address);
void end_freeing(struct freeing, bool succeeded);

/* launch.c: tells concurrent MPI jobs apart. It is the same on all ranks of one, and zero if the launcher has no id. */
uint64_t launch_id(void);

/* events.c */

/* The first of `count` ids. */
uint64_t take_ids(int count);
void identify_operations(struct operation *, int count, uint64_t first_id);
void write_world(int rank, int size, uint64_t launch);
/* `together` is the number of operations that end in the call. */
void write_finished(const struct operation *, int together);
void write_posted(const struct operation *);
void write_completed(const struct operation *, enum operation_outcome, int together);
void write_skipped(void);

/* requests.c: follows operations from the call that posts them to the one that completes them. */

void post_operations(struct operations *, const MPI_Request *);
/* For a persistent request. `bytes` is the traffic of each start, beyond that of its messages. */
void prepare_operations(struct operations *, const MPI_Request *, int64_t bytes);
bool is_persistent_request(uintptr_t handle);
void note_cancel(const MPI_Request *);
struct request *begin_request_free(const MPI_Request *);
void end_request_free(struct request *, bool succeeded);

/* The requests that a call was given, as they were before it. */
struct given {
  int count;
  uint64_t made; /* how many requests had been made by then */
  bool has_own_statuses;
  void *handles, *allocated;
  uintptr_t few_handles[16];
  struct status few_statuses[16];
};
void begin_start(struct given *, int count, const MPI_Request *);
void end_start(struct given *, const MPI_Request *, bool succeeded);

enum completion { COMPLETES_ONE, COMPLETES_MANY }; /* and so has one status, or an array of them */
/* Returns the statuses to pass on. */
MPI_Status *begin_completion(struct given *, int count, const MPI_Request *, MPI_Status *, enum completion);

/* What a call of the Wait and Test family returned. */
struct completed {
  const MPI_Request *requests;
  const MPI_Status *statuses;
  bool only_looks; /* as MPI_Request_get_status, which frees nothing */
  bool succeeded;
  int result;
  const int *flag;    /* NULL for a Wait */
  const int *indices; /* NULL if it completes all */
  const int *count;   /* of the indices; NULL for one */
};
void end_completion(struct given *, const struct completed *);

/* wait_all.c: calls `real`. It follows begin_completion. */
int wait_all(real_MPI_Waitall real, const struct given *, int count, MPI_Request *, MPI_Status *);
