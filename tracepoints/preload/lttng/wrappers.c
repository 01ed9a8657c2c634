/* Keeps the wrappers in a user's own preload from hanging the loading of LTTng.
 *
 * A first call from a library's constructor holds the loader's lock while it waits for LTTng's threads. If one of those
 * calls a wrapper that looks its real function up, it waits for that lock, for good. There are two defences. While we
 * load, dlsym(RTLD_NEXT) is answered without the lock. And for wrappers that use dlopen or dladdr on their first
 * call, each function that those threads use gets a call from us beforehand, one that can only fail. */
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
      {"close", -1, 0},
      {"socket", -1, 0},
      {"connect", -1, nothing},
      {"sendmsg", -1, nothing},
      {"recvmsg", -1, nothing},
      {"read", -1, nothing},
      {"write", -1, nothing},
      {"fstat", -1, nothing},
      {"__fxstat", 1, -1}, /* its name before glibc 2.33 */
      {"fcntl", -1, F_GETFD},
      {"ftruncate", -1, 0},
      {"setsockopt", -1, 0},
      {"mmap", 0, 0},
      {"munmap", 0, 0},
      {"open", (intptr_t)"", O_RDONLY},
      {"shm_open", (intptr_t)"", O_RDONLY},
  };
  for (size_t i = 0; i < sizeof calls / sizeof *calls; i++) {
    intptr_t (*wrapper)(intptr_t, intptr_t, intptr_t, intptr_t, intptr_t, intptr_t) = wrapper_of(calls[i].name);
    if (wrapper)
      wrapper(calls[i].first, calls[i].second, 0, 0, 0, 0);
  }
}

/* Code comes before the dynamic section. */
BEFORE_SANITIZERS static bool holds(const struct link_map *object, const void *code) {
  return (uintptr_t)code >= object->l_addr && code < (void *)object->l_ld;
}

/* Only for a caller ahead of libc, and up to libc: that part of the list never changes. */
BEFORE_SANITIZERS void *find_next_during_load(const char *name, const void *caller) {
  if (!is_loading())
    return NULL;
  const struct link_map *asker = NULL;
  for (const struct link_map *object = _r_debug.r_map; object; object = object->l_next) {
    if (asker && !is_vdso(object->l_name) && find_own(object, name, NULL))
      return find_after(asker, name);
    if (find_own(object, "gnu_get_libc_version", NULL))
      break;
    if (!asker && holds(object, caller))
      asker = object;
  }
  return NULL;
}
