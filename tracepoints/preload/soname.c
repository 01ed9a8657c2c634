/* Hides the soname of a library that we load for our own use, so that it cannot take the place of the program's
 * copy.
 *
 *  The dynamic linker would give it to anyone who asked for its soname, whichever file their search would have
 * found. So the soname is blank until the program opens that very file. */
#include <dlfcn.h>
#include <link.h>
#include <sys/stat.h>

#include "libraries.h"

static struct hidden {
  struct dl_phdr_info object;
  void **slot, *soname; /* the slot is atomic, and stored last */
  struct stat file;
} hidden[4];

/* Offset zero in a table of strings is the empty one. */
static int blank_soname(struct dl_phdr_info *object, size_t size, void *data) {
  (void)size;
  static size_t count; /* dl_iterate_phdr holds a lock */
  const struct link_map *library = data;
  if (object->dlpi_name != library->l_name)
    return 0;
  Elf64_Dyn *entry = library->l_ld;
  while (entry->d_tag != DT_NULL && entry->d_tag != DT_SONAME)
    entry++;
  struct hidden *own = hidden + count;
  if (entry->d_tag == DT_NULL || count == sizeof hidden / sizeof *hidden || stat(library->l_name, &own->file))
    return 1;
  count++;
  own->object = *object, own->soname = (void *)entry->d_un.d_val;
  thapi_overwrite(object, (void **)&entry->d_un, NULL);
  __atomic_store_n(&own->slot, (void **)&entry->d_un, __ATOMIC_RELEASE);
  return 1;
}

static __thread bool is_ours __attribute__((tls_model("initial-exec")));

void *thapi_open_privately(const char *path) {
  is_ours = true;
  void *handle = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
  struct link_map *library;
  if (!handle && (handle = dlopen(path, RTLD_LAZY | RTLD_LOCAL)) && !dlinfo(handle, RTLD_DI_LINKMAP, &library))
    dl_iterate_phdr(blank_soname, library);
  is_ours = false;
  return handle;
}

/* Called by dlopen in entry.S. Returns the real one. */
__attribute__((no_sanitize("address", "undefined"))) void *thapi_dlopen_filter(const char *path, int flags) {
  static void *next;
  for (struct hidden *each = hidden; each < hidden + sizeof hidden / sizeof *hidden; each++) {
    void **slot = __atomic_load_n(&each->slot, __ATOMIC_ACQUIRE);
    struct stat file;
    if (slot && !*slot && path && !is_ours && !(flags & RTLD_NOLOAD) && !stat(path, &file) &&
        file.st_dev == each->file.st_dev && file.st_ino == each->file.st_ino)
      thapi_overwrite(&each->object, slot, each->soname);
  }
  void *real = __atomic_load_n(&next, __ATOMIC_RELAXED);
  if (!real)
    __atomic_store_n(&next, real = find_global("dlopen"), __ATOMIC_RELAXED);
  return real;
}
