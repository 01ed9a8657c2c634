/* Follows operations from the call that posts them to the one that completes them.
 *
 * A handle can stand for several requests. Libraries give one handle to all that were complete at once, and another
 * thread may be given a handle before the call that freed it has returned. So each handle has a list, newest first. */
#include "tracer.h"

struct request {
  struct request *older, *next_completed;
  uintptr_t handle;
  uint64_t number; /* in the order of making */
  const MPI_Status *status;
  int64_t bytes;
  bool is_persistent, is_active, was_cancelled;
  int count;
  struct operation operations[];
};

static struct thapi_map by_handle;
static uint64_t made, live;

/* These three are used under the lock. */

static void link_request(struct request *request) {
  request->older = thapi_map_get(&by_handle, request->handle);
  thapi_map_put(&by_handle, request->handle, request);
  request->number = __atomic_add_fetch(&made, 1, __ATOMIC_RELAXED);
  __atomic_add_fetch(&live, 1, __ATOMIC_RELAXED);
}

static struct request *find(uintptr_t handle, uint64_t newest) {
  struct request *request = thapi_map_get(&by_handle, handle);
  while (request && request->number > newest)
    request = request->older;
  return request;
}

static void unlink_request(struct request *request) {
  struct request *newer = thapi_map_get(&by_handle, request->handle);
  if (newer != request) {
    while (newer->older != request)
      newer = newer->older;
    newer->older = request->older;
  } else if (request->older) {
    thapi_map_put(&by_handle, request->handle, request->older);
  } else {
    thapi_map_remove(&by_handle, request->handle);
  }
  __atomic_sub_fetch(&live, 1, __ATOMIC_RELAXED);
}

static void keep(struct request *request) {
  thapi_lock();
  link_request(request);
  thapi_unlock();
}

static void destroy(struct request *request) {
  for (int i = 0; i < request->count; i++)
    release_sources(&request->operations[i].sources);
  free(request);
}

/* Takes over the operations. NULL without memory. */
static struct request *new_request(struct operations *all, const MPI_Request *handle) {
  struct request *request = malloc(sizeof *request + all->count * sizeof *all->each);
  if (request) {
    *request = (struct request){.handle = handle_at(handle, 0), .count = all->count};
    memcpy(request->operations, all->each, all->count * sizeof *all->each);
    all->count = 0;
  }
  drop_operations(all);
  return request;
}

static void activate(struct request *request) {
  for (int i = 0; i < request->count; i++)
    write_posted(&request->operations[i]);
  request->is_active = true;
  request->was_cancelled = false;
}

void post_operations(struct operations *all, const MPI_Request *handle) {
  if (all->count && !all->each->id)
    identify_operations(all->each, all->count, all->first_id);
  struct request *request = all->count ? new_request(all, handle) : NULL;
  if (request) {
    activate(request);
    keep(request);
  }
}

/* Members may start persistent collectives in different orders, so each counts its own starts. */
void prepare_operations(struct operations *all, const MPI_Request *handle, int64_t bytes) {
  for (struct operation *one = all->each; one < all->each + all->count; one++)
    if (is_collective(one))
      one->tag = (one->number + 1) << 32, one->number = -1;
  struct request *request = all->count || bytes != NOTHING ? new_request(all, handle) : NULL;
  if (request) {
    request->is_persistent = true;
    request->bytes = bytes;
    keep(request);
  }
}

/* `status` is NULL if the end was not seen. */
static void conclude(struct request *request, const MPI_Status *status, bool succeeded, int together) {
  int is_cancelled = 0;
  if (status && request->was_cancelled)
    PMPI(Test_cancelled)(status, &is_cancelled);
  for (int i = 0; i < request->count; i++) {
    struct operation one = request->operations[i]; /* a copy, since a persistent request keeps its wildcards */
    enum operation_outcome outcome = !status            ? OUTCOME_ABANDONED
                                     : is_cancelled     ? OUTCOME_CANCELLED
                                     : one.lacks_status ? OUTCOME_UNMEASURED
                                                        : OUTCOME_DONE;
    if (outcome == OUTCOME_DONE && is_described_by_status(&one))
      read_status(&one, status, succeeded);
    write_completed(&one, outcome, together);
  }
  request->is_active = false;
}

static bool may_be_known(const MPI_Request *handles) { return handles && __atomic_load_n(&live, __ATOMIC_RELAXED); }

bool is_persistent_request(uintptr_t handle) {
  thapi_lock();
  const struct request *request = find(handle, UINT64_MAX);
  bool found = request && request->is_persistent;
  thapi_unlock();
  return found;
}

void note_cancel(const MPI_Request *handle) {
  if (!may_be_known(handle))
    return;
  thapi_lock();
  struct request *request = find(handle_at(handle, 0), UINT64_MAX);
  if (request)
    request->was_cancelled = true;
  thapi_unlock();
}

/* Only a cancelled request is asked how it ended. Asking one that has failed would call the error handler. */
struct request *begin_request_free(const MPI_Request *handle) {
  if (!may_be_known(handle))
    return NULL;
  thapi_lock();
  struct request *request = find(handle_at(handle, 0), UINT64_MAX);
  if (request)
    unlink_request(request);
  thapi_unlock();
  if (request && request->is_active && request->was_cancelled) {
    struct status status = {0};
    int is_complete = 0;
    PMPI(Request_get_status)((MPI_Request)request->handle, &is_complete, (MPI_Status *)&status);
    if (is_complete)
      conclude(request, (MPI_Status *)&status, true, request->count);
  }
  return request;
}

void end_request_free(struct request *request, bool succeeded) {
  if (request && !succeeded)
    return keep(request);
  if (request && request->is_active)
    conclude(request, NULL, false, request->count);
  if (request)
    destroy(request);
}

/* ---- Calls on several requests */

/* Copies the handles, and returns room for `status_count` statuses. */
static void *note_given(struct given *given, int count, const MPI_Request *handles, int status_count) {
  given->count = 0;
  given->allocated = NULL;
  if (count <= 0 || !may_be_known(handles))
    return NULL;
  void *statuses = given->few_statuses;
  given->handles = given->few_handles;
  if ((size_t)count > sizeof given->few_handles / sizeof *given->few_handles) {
    if (!(given->handles = given->allocated = malloc(count * sizeof(uintptr_t) + status_count * sizeof(struct status))))
      return NULL;
    statuses = (uintptr_t *)given->handles + count;
  }
  memcpy(given->handles, handles, count * handle_size());
  given->count = count;
  given->made = __atomic_load_n(&made, __ATOMIC_RELAXED);
  return statuses;
}

void begin_start(struct given *given, int count, const MPI_Request *handles) { note_given(given, count, handles, 0); }

void end_start(struct given *given, const MPI_Request *handles, bool succeeded) {
  for (int i = 0; i < given->count; i++) {
    thapi_lock();
    struct request *request = find(handle_at(given->handles, i), given->made);
    /* Open MPI replaces a request whose last message is still on its way. */
    if (request && request->handle != handle_at(handles, i)) {
      unlink_request(request);
      request->handle = handle_at(handles, i);
      link_request(request);
    }
    thapi_unlock();
    if (!succeeded || !request || !request->is_persistent)
      continue;
    if (request->is_active)
      conclude(request, NULL, false, request->count);
    for (struct operation *one = request->operations; one < request->operations + request->count; one++)
      one->number += is_collective(one);
    identify_operations(request->operations, request->count, 0);
    activate(request);
    transferred(request->bytes);
  }
  free(given->allocated);
}

MPI_Status *begin_completion(struct given *given, int count, const MPI_Request *handles, MPI_Status *statuses,
                             enum completion completion) {
  bool is_ignored = (const void *)statuses == abi.status_ignore;
  int wanted = !is_ignored ? 0 : completion == COMPLETES_ONE ? 1 : count;
  void *own = note_given(given, count, handles, wanted);
  given->has_own_statuses = own && is_ignored;
  return given->has_own_statuses ? own : statuses;
}

static bool has_changed(const struct given *given, const struct completed *call, int index) {
  return handle_at(given->handles, index) != handle_at(call->requests, index);
}

/* After a failure the outputs mean something only if the statuses have the errors, or if a request was freed. */
static bool has_outputs(const struct given *given, const struct completed *call, bool has_errors_in_statuses) {
  bool found = call->succeeded || has_errors_in_statuses;
  for (int i = 0; !found && i < given->count; i++)
    found = has_changed(given, call, i);
  return found;
}

void end_completion(struct given *given, const struct completed *call) {
  bool has_errors = given->count && !call->succeeded && error_class(call->result) == abi.error_in_status;
  int count = 0, together = 0;
  if (given->count && has_outputs(given, call, has_errors) && !(call->succeeded && call->flag && !*call->flag))
    count = !call->indices ? given->count : call->count ? *call->count : 1;

  struct request *first = NULL, **last = &first;
  for (int i = 0; i < count; i++) {
    int index = call->indices ? call->indices[i] : i;
    if (index < 0 || index >= given->count) /* MPI_UNDEFINED */
      continue;
    const MPI_Status *status = status_at(call->statuses, i);
    if (!call->succeeded && !has_changed(given, call, index) && !(has_errors && error_in(status) != abi.pending))
      continue;
    thapi_lock();
    struct request *request = find(handle_at(given->handles, index), given->made);
    if (request && !request->is_active && !has_changed(given, call, index))
      request = NULL;
    if (request && !call->only_looks && (!request->is_persistent || has_changed(given, call, index))) {
      unlink_request(request);
      request->is_persistent = false; /* Open MPI frees a persistent request that has failed */
    }
    thapi_unlock();
    if (request) {
      request->status = request->is_active ? status : NULL;
      together += request->is_active ? request->count : 0;
      request->is_active = false;
      *last = request;
      *(last = &request->next_completed) = NULL;
    }
  }
  for (struct request *request = first, *next; request; request = next) {
    next = request->next_completed;
    if (request->status)
      conclude(request, request->status, call->succeeded || (has_errors && !error_in(request->status)), together);
    if (!request->is_persistent && !call->only_looks)
      destroy(request);
  }
  free(given->allocated);
}
