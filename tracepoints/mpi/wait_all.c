/* After a failure, what MPI_Waitall does depends on whether it was given statuses. Where the tracer gave it some in
 * place of MPI_STATUSES_IGNORE, this does the rest of what it would have done without them. */
#include "tracer.h"

static int fail(void *state, MPI_Status *status) {
  (void)state;
  set_error_in(status, abi.truncated);
  return abi.truncated;
}

static int do_nothing(void) { return 0; }

/* With statuses, Open MPI overlooks a persistent request that had failed before the call. A request that fails on
 * purpose, after the others, makes it look: it frees all that failed, and calls the error handler of the first. */
static int report_overlooked(int count, MPI_Request *requests, const MPI_Status *statuses) {
  int first = 0, result = 0;
  while (first < count && !error_in(status_at(statuses, first)))
    first++;
  MPI_Request *all = first < count ? malloc((count + 1) * sizeof *all) : NULL;
  if (all && !PMPI(Grequest_start)(fail, do_nothing, do_nothing, NULL, &all[count])) {
    PMPI(Grequest_complete)(all[count]);
    memcpy(all, requests, count * sizeof *all);
    result = PMPI(Waitall)(count + 1, all, (MPI_Status *)abi.status_ignore);
    memcpy(requests, all, count * sizeof *all);
  }
  free(all);
  return result;
}

/* With statuses, MPICH leaves the requests after the one that failed. Without, it frees them, from release 4.2 on. */
static void free_the_rest(int count, MPI_Request *requests, MPI_Status *statuses) {
  int major = 0, minor = 0, is_complete;
  PMPI(Get_version)(&major, &minor);
  if (major < 4 || (major == 4 && minor < 1))
    return;
  mutes_errors = true;
  for (int i = 0; i < count; i++) {
    MPI_Status *status = (MPI_Status *)status_at(statuses, i);
    if (error_in(status) != abi.pending || is_persistent_request(handle_at(requests, i)))
      continue;
    int error = PMPI(Test)((MPI_Request *)((char *)requests + i * handle_size()), &is_complete, status);
    set_error_in(status, error || is_complete ? error : abi.pending);
  }
  mutes_errors = false;
}

int wait_all(real_MPI_Waitall real, const struct given *given, int count, MPI_Request *requests, MPI_Status *statuses) {
  if (!given->has_own_statuses)
    return real(count, requests, statuses);
  memset(statuses, 0, (size_t)count * abi.status_size);
  unsigned errors_before = errors_handled;
  int result = real(count, requests, statuses);
  if (abi.is_open_mpi)
    return result ? result : report_overlooked(count, requests, statuses);
  if (result || errors_handled != errors_before)
    free_the_rest(count, requests, statuses);
  return result;
}
