/* Reads what a status says of a receive: who sent it, with which tag, and how much came. */
#include "tracer.h"

enum { SOURCE, TAG, ERROR };

static int field(const MPI_Status *status, int which) { return ((const int *)status)[abi.source_in_status + which]; }

MPI_Status *wanted_status(MPI_Status *status, struct status *own) {
  if (!abi.known || !has_arguments() || (const void *)status != abi.status_ignore)
    return status;
  *own = (struct status){0};
  return (MPI_Status *)own;
}

const MPI_Status *status_at(const MPI_Status *statuses, int position) {
  return (const MPI_Status *)((const char *)statuses + (size_t)position * abi.status_size);
}

int error_in(const MPI_Status *status) { return field(status, ERROR); }

void set_error_in(MPI_Status *status, int error) { ((int *)status)[abi.source_in_status + ERROR] = error; }

int error_class(int result) {
  int class = 0;
  if (result && abi.known)
    PMPI(Error_class)(result, &class);
  return class;
}

void read_status(struct operation *one, const MPI_Status *status, bool succeeded) {
  if (one->sources.of)
    one->peer = world_rank_of_source(&one->sources, field(status, SOURCE));
  if (one->tag == ANY_TAG)
    one->tag = field(status, TAG);
  /* Every library keeps the size in bytes, and so can give it for any datatype. */
  MPI_Count bytes = NOTHING;
  if (succeeded)
    PMPI(Get_elements_x)(status, (MPI_Datatype)abi.byte, &bytes);
  one->bytes = bytes < 0 ? NOTHING : bytes;
}
