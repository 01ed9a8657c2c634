/* Lets the supervisor save a job's trace before the launcher learns of a failure, and kills every process.
 *
 * A launcher learns of an abort from a request, which waits here, and of a death from the end of the process's PMIx
 * connection, which the supervisor therefore holds open too. thapi_py/record/supervisor/mpi_processes.py listens. */
#include <dirent.h>
#include <errno.h>
#include <link.h>
#include <netinet/in.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "tracer.h"

static struct sockaddr_un supervisor = {AF_UNIX, ""};

__attribute__((constructor)) static void find_supervisor(void) {
  const char *home = thapi_setting("THAPI_LTTNG_HOME");
  if (home)
    snprintf(supervisor.sun_path, sizeof supervisor.sun_path, "%s/mpi", home);
}

/* `passed` is a descriptor, or -1. The supervisor answers by closing the connection, as it also does by dying. */
static void tell(const char *text, int passed, bool awaits_answer) {
  int connection = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | (awaits_answer ? 0 : SOCK_NONBLOCK), 0);
  if (connection < 0)
    return;
  _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof passed)] = {0};
  struct msghdr message = {.msg_iov = &(struct iovec){(void *)text, strlen(text)}, .msg_iovlen = 1};
  if (passed >= 0) {
    message.msg_control = control;
    message.msg_controllen = sizeof control;
    struct cmsghdr *rights = CMSG_FIRSTHDR(&message);
    *rights = (struct cmsghdr){.cmsg_len = CMSG_LEN(sizeof passed), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(CMSG_DATA(rights), &passed, sizeof passed);
  }
  if (!TEMP_FAILURE_RETRY(connect(connection, (struct sockaddr *)&supervisor, sizeof supervisor)) &&
      TEMP_FAILURE_RETRY(sendmsg(connection, &message, MSG_NOSIGNAL)) > 0 && awaits_answer)
    (void)TEMP_FAILURE_RETRY(recv(connection, control, 1, 0));
  close(connection);
}

/* There is none if the library aborts by itself, as after an error under MPI_ERRORS_ARE_FATAL. */
static _Atomic bool has_abort_code;
static _Atomic int abort_code;

static void tell_of_abort(bool is_of_all) {
  static _Atomic bool has_told_of_all;
  int saved_errno = errno;
  char text[64], code[12] = "null";
  if (has_abort_code)
    snprintf(code, sizeof code, "%d", abort_code);
  snprintf(text, sizeof text, "{\"abort\": %s, \"is_of_all\": %s}", code, is_of_all ? "true" : "false");
  if (!has_told_of_all)
    tell(text, -1, true);
  if (is_of_all)
    has_told_of_all = true;
  errno = saved_errno;
}

/* Open MPI ends the whole job, and MPICH may end only the communicator's processes. If it does ask the launcher to end
 * all, that is caught below. */
void announce_abort(const void *comm, int code) {
  abort_code = code;
  has_abort_code = true;
  tell_of_abort(abi.is_open_mpi || handle(comm) == abi.world);
}

/* ---- Aborts that do not pass through MPI_Abort */

static int (*real_pmix_abort)(int, const char *, void *, size_t);
static int pmi_descriptor;

static int abort_by_pmix(int status, const char *text, void *processes, size_t count) {
  tell_of_abort(true);
  return real_pmix_abort(status, text, processes, count);
}

/* MPICH's family has PMI built in. Version 2 puts six digits of length ahead of the command. */
static ssize_t write_to_pmi(int descriptor, const void *data, size_t size) {
  if (descriptor == pmi_descriptor && memmem(data, size < 15 ? size : 15, "cmd=abort", 9))
    tell_of_abort(true);
  return write(descriptor, data, size);
}

/* Open MPI 4 calls PMIx from a plugin. */
static int find_pmix_plugin(struct dl_phdr_info *object, size_t size, void *found) {
  (void)size;
  if (strstr(object->dlpi_name, "/mca_pmix_ext"))
    *(const void **)found = object->dlpi_phdr;
  return 0;
}

static void intercept_aborts(void) {
  const void *library = PMPI(Abort), *caller = library;
  const char *descriptor = thapi_setting("PMI_FD");
  if (descriptor) {
    pmi_descriptor = atoi(descriptor);
    thapi_redirect(library, "write", write_to_pmi);
  }
  dl_iterate_phdr(find_pmix_plugin, &caller);
  if ((real_pmix_abort = thapi_find_local(caller, "PMIx_Abort")))
    thapi_redirect(caller, "PMIx_Abort", abort_by_pmix);
}

/* ---- A process's life */

/* The server's address is in PMIX_SERVER_URI and a version, as in "pmix-server.281;tcp4://127.0.0.1:54955". */
static int pmix_port(void) {
  for (char **each = environ; each && *each; each++)
    if (!strncmp(*each, "PMIX_SERVER_URI", strlen("PMIX_SERVER_URI")) && strstr(*each, "tcp4://127."))
      return atoi(strrchr(*each, ':') + 1);
  return 0;
}

static int pmix_connection(void) {
  int port = pmix_port(), found = -1;
  DIR *descriptors = port ? opendir("/proc/self/fd") : NULL;
  for (struct dirent *each; descriptors && found < 0 && (each = readdir(descriptors));) {
    struct sockaddr_in peer;
    socklen_t size = sizeof peer;
    if (!getpeername(atoi(each->d_name), (struct sockaddr *)&peer, &size) && peer.sin_family == AF_INET &&
        ntohs(peer.sin_port) == port && ntohl(peer.sin_addr.s_addr) >> 24 == IN_LOOPBACKNET)
      found = atoi(each->d_name);
  }
  if (descriptors)
    closedir(descriptors);
  return found;
}

void announce_init(void) {
  int saved_errno = errno, rank = -1, size = 0;
  if (!access(supervisor.sun_path, F_OK)) { /* it listens only under a launcher */
    if (abi.known) {
      PMPI(Comm_rank)((MPI_Comm)abi.world, &rank);
      PMPI(Comm_size)((MPI_Comm)abi.world, &size);
      intercept_aborts();
    }
    char text[80];
    snprintf(text, sizeof text, "{\"size\": %d, \"rank\": %d}", thapi_was_spawned() ? 0 : size, rank);
    tell(text, pmix_connection(), false);
  }
  errno = saved_errno;
}

void announce_finalize(void) {
  int saved_errno = errno;
  tell("{\"finalized\": true}", -1, false);
  errno = saved_errno;
}
