/* Finds the launcher's id of this MPI job, as thapi_py/record/launchers.py does. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

#include "tracer.h"

static uint64_t hashed(const char *text) { return thapi_hash(text, strlen(text), 0); }

/* Hydra names it only in the command line of the proxy, which is the other end of PMI_FD. */
static uint64_t hydra_control_port(void) {
  static const char option[] = "--control-port";
  const char *descriptor = thapi_setting("PMI_FD");
  struct ucred proxy;
  if (!descriptor || getsockopt(atoi(descriptor), SOL_SOCKET, SO_PEERCRED, &proxy, &(socklen_t){sizeof proxy}))
    return 0;
  char path[32], words[1024] = "";
  snprintf(path, sizeof path, "/proc/%d/cmdline", proxy.pid);
  int file = open(path, O_RDONLY | O_CLOEXEC);
  if (file < 0)
    return 0;
  ssize_t length = read(file, words, sizeof words - 1);
  close(file);
  const char *found = length > 0 ? memmem(words, length, option, sizeof option) : NULL;
  return found ? hashed(found + sizeof option) : 0;
}

uint64_t launch_id(void) {
  /* A launcher that can run under another comes first. */
  static const char *const variables[] = {"I_MPI_HYDRA_UUID", "PMIX_NAMESPACE", "PMI_JOBID",
                                          "FLUX_JOB_ID",      "PALS_APID",      "SLURM_STEP_ID"};
  uint64_t id = hydra_control_port();
  for (size_t i = 0; !id && i < sizeof variables / sizeof *variables; i++) {
    const char *value = thapi_setting(variables[i]);
    id = value ? hashed(value) : 0;
  }
  return id;
}
