/* Reads the rank from the launcher's variables. A child that is not given those gets THAPI_RANK: with the launcher's
 * own, its MPI_Init would try to join the job. */
#include <string.h>

#include "environment.h"

#define PREFIX "THAPI_RANK="

static char first_rank[sizeof PREFIX + 10];

bool thapi_was_spawned(void) {
  return (thapi_setting("OMPI_PARENT_PORT") || thapi_setting("PMI_SPAWNED")) && !thapi_setting("THAPI_SPAWNED_JOB");
}

/* As in thapi_py/record/launchers.py: each launcher's variable, and those that prove it to be that. */
static const char *launchers_rank(void) {
  static const char *const variables[][3] = {
      {"RANK", "TORCHELASTIC_RUN_ID"},
      {"OMPI_COMM_WORLD_RANK"},
      {"PMI_RANK", "MPI_LOCALRANKID"},
      {"FLUX_TASK_RANK"},
      {"PALS_RANKID"},
      {"SLURM_PROCID", "SLURM_STEP_ID", "PMI_JOBID"},
      {"PMI_RANK"},
      {"SLURM_PROCID", "SLURM_STEP_ID"},
      {"PMIX_RANK"},
  };
  for (size_t i = 0; i < sizeof variables / sizeof *variables; i++) {
    const char *const *names = variables[i], *rank = thapi_setting(names[0]);
    if (rank && (!names[1] || thapi_setting(names[1])) && (!names[2] || thapi_setting(names[2])))
      return rank;
  }
  return NULL;
}

/* A spawned process's world has numbers of its own, which are not the job's. */
const char *thapi_rank(void) {
  if (thapi_was_spawned())
    return NULL;
  const char *rank = launchers_rank();
  return rank ? rank : *first_rank ? first_rank + strlen(PREFIX) : thapi_setting("THAPI_RANK");
}

void keep_rank(void) {
  const char *rank = thapi_rank();
  if (rank)
    strncat(strcpy(first_rank, PREFIX), rank, sizeof first_rank - sizeof PREFIX);
}

char *rank_setting(void) { return *first_rank ? first_rank : NULL; }
