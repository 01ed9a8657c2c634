/* A wrapper in the user's own preload usually looks its real function up on its first call. If that call came
 * from one of LTTng's threads as they start, it would wait for the loader's lock, which we hold while we wait
 * for them. So each wrapped function that they use gets a call from us first, one that can only fail. */
#include <dlfcn.h>
#include <fcntl.h>
#include <gnu/libc-version.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "libraries.h"

static void *wrapper_of(const char *name) {
  Dl_info libc, found;
  void *function = find_global(name);
  bool differs = function && dladdr(function, &found) && dladdr(gnu_get_libc_version(), &libc) &&
                 found.dli_fbase != libc.dli_fbase;
  return differs ? function : NULL;
}

void wake_wrappers(void) {
  static union {
    struct msghdr message;
    struct sockaddr_storage address;
    struct stat status;
  } zeros;
  const intptr_t nothing = (intptr_t)&zeros;
  const struct {
    const char *name;
    intptr_t first, second;
  } calls[] = {
      {"close", -1, 0},         {"socket", -1, 0},        {"connect", -1, nothing}, {"sendmsg", -1, nothing},
      {"recvmsg", -1, nothing}, {"read", -1, nothing},    {"write", -1, nothing},   {"fstat", -1, nothing},
      {"fcntl", -1, F_GETFD},   {"ftruncate", -1, 0},     {"setsockopt", -1, 0},    {"mmap", 0, 0},
      {"munmap", 0, 0},         {"open", (intptr_t) "", O_RDONLY}, {"shm_open", (intptr_t) "", O_RDONLY},
  };
  for (size_t i = 0; i < sizeof calls / sizeof *calls; i++) {
    intptr_t (*wrapper)(intptr_t, intptr_t, intptr_t, intptr_t, intptr_t, intptr_t) = wrapper_of(calls[i].name);
    if (wrapper)
      wrapper(calls[i].first, calls[i].second, 0, 0, 0, 0);
  }
}
