/* Searches the loaded libraries for functions. libraries.h has the interface. */
#include "libraries.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <string.h>

#include "trampoline.h"

/* This and the filter that calls it run while a sanitizer is still looking up its own functions. */
__attribute__((no_sanitize("address", "undefined"))) dlsym_function real_dlsym(void) {
  static dlsym_function found;
  if (!found) {
#if defined(__x86_64__)
    found = (dlsym_function)dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.2.5");
#else
    found = (dlsym_function)dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.17");
#endif
  }
  return found;
}

void *exported_trampoline(const struct thapi_api *api, uint32_t index) {
  return (void *)(api->exported_code + index * THAPI_TRAMPOLINE_SIZE);
}

/* iprof preloads this library after those that export the APIs' symbols, so "next" skips them. The
 * volatile keeps the compiler from making a tail call, which would change whose next is meant. */
void *find_global(const char *name) {
  void *volatile found = real_dlsym()(RTLD_NEXT, name);
  return found;
}

static struct link_map *object_at(const void *address) {
  Dl_info info;
  struct link_map *object = NULL;
  return dladdr1(address, &info, (void **)&object, RTLD_DL_LINKMAP) ? object : NULL;
}

bool in_main_program(const void *address) {
  struct link_map *object = object_at(address);
  return object && !object->l_name[0];
}

static void *find_in(const char *path, const char *name) {
  /* The main program has no path, and its scope is the global one, which starts with us. */
  void *handle = path[0] ? dlopen(path, RTLD_LAZY | RTLD_NOLOAD) : NULL;
  if (!handle)
    return NULL;
  void *found = real_dlsym()(handle, name);
  dlclose(handle);
  return found;
}

void *find_beside(const void *address, const char *name) {
  struct link_map *object = object_at(address);
  return object ? find_in(object->l_name, name) : NULL;
}

struct walk {
  const char *name;
  size_t done, met; /* objects: by the earlier walks, and by this one */
  char path[PATH_MAX];
};

static int copy_next_path(struct dl_phdr_info *info, size_t size, void *data) {
  (void)size;
  struct walk *walk = data;
  if (walk->met++ < walk->done || !thapi_object_names(info, walk->name))
    return 0;
  snprintf(walk->path, sizeof walk->path, "%s", info->dlpi_name);
  return 1;
}

/* dlopen from inside dl_iterate_phdr would take the loader's two locks in the wrong order, so each
 * walk only fetches one path. It would also run constructors ahead of their turn, so other libraries are left shut. */
void *find_in_any_library(const char *name, const void *unwanted) {
  for (struct walk walk = {.name = name}; dl_iterate_phdr(copy_next_path, &walk); walk.done = walk.met, walk.met = 0) {
    void *found = find_in(walk.path, name);
    if (found && found != unwanted)
      return found;
  }
  return NULL;
}

void *find_anywhere(const struct thapi_api *api, uint32_t index) {
  return find_in_any_library(api->functions[index].name, exported_trampoline(api, index));
}

/* A linker may store a name as the end of a longer one, so its beginning cannot be told. */
static bool has_string(const struct dl_phdr_info *object, const ElfW(Dyn) *entry, const char *name) {
  ElfW(Addr) strings = 0;
  size_t size = 0;
  for (; entry->d_tag != DT_NULL; entry++)
    if (entry->d_tag == DT_STRTAB)
      strings = entry->d_un.d_ptr;
    else if (entry->d_tag == DT_STRSZ)
      size = entry->d_un.d_val;
  /* The loader cannot relocate a read-only dynamic section, such as the vDSO's. */
  if (strings && strings < object->dlpi_addr)
    strings += object->dlpi_addr;
  return strings && memmem((const void *)strings, size, name, strlen(name) + 1);
}

bool thapi_object_names(const struct dl_phdr_info *object, const char *name) {
  if (!strncmp(object->dlpi_name, "linux-vdso", strlen("linux-vdso")))
    return false;
  for (const ElfW(Phdr) *header = object->dlpi_phdr; header < object->dlpi_phdr + object->dlpi_phnum; header++)
    if (header->p_type == PT_DYNAMIC)
      return has_string(object, (const void *)(object->dlpi_addr + header->p_vaddr), name);
  return false;
}

void *keep_loaded(const void *address) {
  struct link_map *object = object_at(address);
  return object && object->l_name[0] ? dlopen(object->l_name, RTLD_LAZY | RTLD_NOLOAD) : NULL;
}
