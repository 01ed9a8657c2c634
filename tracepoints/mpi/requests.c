/* Tracks persistent requests. Their bytes are worked out at creation, since the datatypes may be freed after that. */
#include "tracer.h"

/* Holds the bytes plus one, so that a request that is not there gives NOTHING. */
static struct thapi_map sizes;

static int64_t size_of(uintptr_t request) { return (intptr_t)thapi_map_get(&sizes, request) - 1; }

static void set_size(uintptr_t request, int64_t bytes) {
  thapi_lock();
  if (bytes == NOTHING)
    thapi_map_remove(&sizes, request);
  else
    thapi_map_put(&sizes, request, (void *)(bytes + 1));
  thapi_unlock();
}

void request_made(const MPI_Request *request, int64_t bytes) { set_size(handle_at(request, 0), bytes); }

int64_t request_taken(const MPI_Request *request) {
  if (!abi.known || !request)
    return NOTHING;
  thapi_lock();
  int64_t bytes = size_of(handle_at(request, 0));
  thapi_map_remove(&sizes, handle_at(request, 0));
  thapi_unlock();
  return bytes;
}

void starts_begin(struct starts *starts, int count, const MPI_Request *requests) {
  starts->count = 0;
  starts->each = starts->few;
  if (!abi.known || !requests || count <= 0)
    return;
  if ((size_t)count > sizeof starts->few / sizeof *starts->few &&
      !(starts->each = malloc(count * sizeof *starts->each)))
    return;
  starts->count = count;
  thapi_lock();
  for (int i = 0; i < count; i++)
    starts->each[i] = (struct start){handle_at(requests, i), size_of(handle_at(requests, i))};
  thapi_unlock();
}

void starts_end(struct starts *starts, const MPI_Request *requests, bool succeeded) {
  for (int i = 0; i < starts->count; i++) {
    /* Open MPI replaces a request whose last message is still on its way. The old handle may be another
     * thread's by now, so its entry is left for the next request with that handle to overwrite. */
    if (handle_at(requests, i) != starts->each[i].request)
      set_size(handle_at(requests, i), starts->each[i].bytes);
    if (succeeded)
      transferred(starts->each[i].bytes);
  }
  if (starts->each != starts->few)
    free(starts->each);
}
