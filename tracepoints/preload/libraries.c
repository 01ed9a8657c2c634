/* Searches the loaded libraries for functions. libraries.h has the interface. */
#include "libraries.h"

#include <dlfcn.h>
#include <string.h>

/* Another tool's dlsym has no version. */
BEFORE_SANITIZERS dlsym_function real_dlsym(void) {
  static dlsym_function found;
#if defined(__x86_64__)
  const char *oldest = "GLIBC_2.2.5";
#else
  const char *oldest = "GLIBC_2.17";
#endif
  if (!found)
    found = (dlsym_function)NEXT(dlvsym)(RTLD_NEXT, "dlsym", oldest);
  return found;
}

/* iprof preloads this library after those that export the APIs' symbols, so "next" skips them. The
 * volatile keeps the compiler from making a tail call, which would change whose next is meant. */
void *find_global(const char *name) {
  void *volatile found = real_dlsym()(RTLD_NEXT, name);
  return found;
}

void *thapi_find_global(const char *name) {
  if (is_loader_stuck())
    return NULL;
  char *unread = take_dlerror();
  void *found = real_dlsym()(RTLD_DEFAULT, name);
  put_back_dlerror(unread);
  return found;
}

/* dlvsym passes over a definition without a version, which a reference accepts. */
void *find_global_version(const char *name, const char *version) {
  void *usual = find_global(name);
  void *volatile exact = version ? NEXT(dlvsym)(RTLD_NEXT, name, version) : usual;
  const struct link_map *first = usual && usual != exact ? thapi_object_at(usual) : NULL;
  void *accepted = first ? find_own(first, name, version) : NULL;
  return accepted ? accepted : exact;
}

bool in_main_program(const void *address) {
  struct link_map *object = thapi_object_at(address);
  return object && !object->l_name[0];
}

struct search {
  const void *address;
  const char *name;
  void *found;
};

static void *search_with(void (*search)(void *), const void *address, const char *name) {
  struct search state = {address, name, NULL};
  with_loader_lock(search, &state);
  return state.found;
}

/* The main program's scope is the global one. */
static void *find_from(const struct link_map *root, const char *name) {
  return root && root->l_name[0] ? find_in_scope(scope_of(root), name, NULL) : NULL;
}

static void search_beside(void *data) {
  struct search *search = data;
  search->found = find_from(thapi_object_at(search->address), search->name);
}

void *find_beside(const void *address, const char *name) { return search_with(search_beside, address, name); }

static void search_locally(void *data) {
  struct search *search = data;
  const struct link_map *caller = thapi_object_at(search->address);
  if (caller)
    search->found = find_from(opened_with(caller), search->name);
}

void *thapi_find_local(const void *caller, const char *name) { return search_with(search_locally, caller, name); }

static void search_everywhere(void *data) {
  struct search *search = data;
  for (const struct link_map *object = _r_debug.r_map->l_next; object && !search->found; object = object->l_next) {
    void *found = find_own(object, search->name, NULL);
    if (found && !is_exported(found) && !is_data(found))
      search->found = found;
  }
}

void *find_in_any_library(const char *name) { return search_with(search_everywhere, NULL, name); }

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
  if (is_vdso(object->dlpi_name))
    return false;
  for (const ElfW(Phdr) *header = object->dlpi_phdr; header < object->dlpi_phdr + object->dlpi_phnum; header++)
    if (header->p_type == PT_DYNAMIC)
      return has_string(object, (const void *)(object->dlpi_addr + header->p_vaddr), name);
  return false;
}

void *keep_loaded(const void *address) {
  struct link_map *object = thapi_object_at(address);
  return object && object->l_name[0] && !is_loader_stuck() ? dlopen(object->l_name, RTLD_LAZY | RTLD_NOLOAD) : NULL;
}
