/* Keeps the wrappers in a user's own preload from hanging the loading of LTTng.
 *
 * LTTng's constructor holds the loader's lock while it waits for LTTng's threads. If one of those calls a
 * wrapper that looks its real function up, it waits for that lock, for good. There are two defences. While we
 * load, dlsym(RTLD_NEXT) is answered without the lock. And for wrappers that use dlopen or dlvsym on their first
 * call, each function that those threads use gets a call from us beforehand, one that can only fail. */
#include <dlfcn.h>
#include <fcntl.h>
#include <gnu/libc-version.h>
#include <link.h>
#include <sys/auxv.h>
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

static void wake_wrappers(void) {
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

static unsigned loads_under_way;
static uintptr_t vdso, capabilities;

void *open_with_lttng(const char *path) {
  wake_wrappers();
  vdso = getauxval(AT_SYSINFO_EHDR);
  capabilities = getauxval(AT_HWCAP);
  __atomic_fetch_add(&loads_under_way, 1, __ATOMIC_RELEASE);
  void *handle = dlopen(path, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
  __atomic_fetch_sub(&loads_under_way, 1, __ATOMIC_RELAXED);
  return handle;
}

/* ---- Lookups without the lock. These call nothing in libc, since any function there may be wrapped. */

struct symbols {
  const uint32_t *hashes;
  const Elf64_Sym *table;
  const Elf64_Versym *versions;
  const char *names;
};

/* False for an object without a GNU hash table, or whose addresses the linker has not relocated. */
static bool read_symbols(const struct link_map *object, struct symbols *symbols) {
  *symbols = (struct symbols){0};
  for (const Elf64_Dyn *entry = object->l_ld; entry->d_tag; entry++) {
    const void *address = (const void *)entry->d_un.d_ptr;
    if (entry->d_tag == DT_GNU_HASH)
      symbols->hashes = address;
    else if (entry->d_tag == DT_SYMTAB)
      symbols->table = address;
    else if (entry->d_tag == DT_VERSYM)
      symbols->versions = address;
    else if (entry->d_tag == DT_STRTAB)
      symbols->names = address;
  }
  return (uintptr_t)symbols->hashes > object->l_addr;
}

static bool are_equal(const char *a, const char *b) {
  while (*a && *a == *b)
    a++, b++;
  return *a == *b;
}

/* The default version. */
static const Elf64_Sym *definition(const struct symbols *symbols, const char *name) {
  enum { HIDDEN_VERSION = 0x8000 };
  uint32_t hash = 5381;
  for (const char *at = name; *at; at++)
    hash = hash * 33 + (unsigned char)*at;
  uint32_t bucket_count = symbols->hashes[0], first_hashed = symbols->hashes[1], filter_words = symbols->hashes[2];
  const uint32_t *buckets = symbols->hashes + 4 + 2 * filter_words, *chains = buckets + bucket_count;
  for (uint32_t index = bucket_count ? buckets[hash % bucket_count] : 0; index; index++) {
    const Elf64_Sym *symbol = &symbols->table[index];
    if (symbol->st_shndx != SHN_UNDEF && are_equal(symbols->names + symbol->st_name, name) &&
        !(symbols->versions && symbols->versions[index] & HIDDEN_VERSION))
      return symbol;
    if (chains[index - first_hashed] & 1)
      break;
  }
  return NULL;
}

void *thapi_own_function(const struct link_map *object, const char *name) {
  struct symbols symbols;
  const Elf64_Sym *symbol = read_symbols(object, &symbols) ? definition(&symbols, name) : NULL;
  return symbol && ELF64_ST_TYPE(symbol->st_info) == STT_FUNC ? (void *)(object->l_addr + symbol->st_value) : NULL;
}

/* Code comes before the dynamic section. */
static bool holds(const struct link_map *object, const void *code) {
  return (uintptr_t)code >= object->l_addr && code < (void *)object->l_ld;
}

/* The list up to libc was made at start-up, never changes, and is in the order of the search. */
static void *find_next_up_to_libc(const char *name, const void *caller) {
  bool is_past_caller = holds(_r_debug.r_map, caller);
  for (const struct link_map *object = _r_debug.r_map->l_next; object; object = object->l_next) {
    struct symbols symbols;
    if (object->l_addr == vdso)
      continue;
    if (!read_symbols(object, &symbols))
      break;
    const Elf64_Sym *symbol = is_past_caller ? definition(&symbols, name) : NULL;
    if (symbol) {
      void *address = (void *)(object->l_addr + symbol->st_value);
      if (ELF64_ST_TYPE(symbol->st_info) == STT_GNU_IFUNC)
        return ((void *(*)(uintptr_t))address)(capabilities);
      return ELF64_ST_TYPE(symbol->st_info) == STT_FUNC ? address : NULL;
    }
    if (definition(&symbols, "gnu_get_libc_version"))
      break;
    is_past_caller |= holds(object, caller);
  }
  return NULL;
}

__attribute__((no_sanitize("address", "undefined"))) void *find_next_during_load(const char *name, const void *caller) {
  return __atomic_load_n(&loads_under_way, __ATOMIC_ACQUIRE) ? find_next_up_to_libc(name, caller) : NULL;
}
