/* Reads and changes the ELF objects that the dynamic linker has loaded. Nothing here loads or opens anything. */
#pragma once

#include <link.h>

#include "preload.h"

/* For code that runs while a sanitizer is still looking up its own functions. Such code calls nothing in libc. */
#define BEFORE_SANITIZERS __attribute__((no_sanitize("address", "undefined")))

/* ---- symbols.c. These call nothing in libc, since any function there may be wrapped. */

struct symbols {
  uintptr_t base;
  const Elf64_Sym *table;
  const char *names;
  const uint32_t *gnu_hashes, *old_hashes;
  const Elf64_Versym *versions;
  const Elf64_Verdef *defined_versions;
  const Elf64_Verneed *needed_versions;
};

int compare_names(const char *one, const char *other);
bool starts_with(const char *name, const char *prefix);
bool is_vdso(const char *object_name);

/* NULL if the object has no such entry. DT_NULL gives the last. */
Elf64_Dyn *dynamic_entry(const struct link_map *object, Elf64_Sxword tag);
void *dynamic_address(const struct link_map *object, Elf64_Sxword tag);

void read_symbols(const struct link_map *object, struct symbols *symbols);

/* The version that a symbol of the table has or asks for. NULL if none. */
const char *version_of(const struct symbols *symbols, uint32_t index);

/* The object's own function or variable, as the dynamic linker would bind it. No `version` means the default. */
void *find_own(const struct link_map *object, const char *name, const char *version);

/* The entry of that definition in the object's table. */
const Elf64_Sym *own_symbol(const struct link_map *object, const char *name);

/* Whether the object leaves to others a symbol for which `is_wanted` holds. */
bool imports(const struct link_map *object, bool (*is_wanted)(const char *name));

/* What dlsym(RTLD_NEXT) would give code in `object`, for a function of libc. It takes no lock, so it is safe in a
 * signal handler and after vfork. */
void *find_after(const struct link_map *object, const char *name);

const struct link_map *own_object(void);

/* The function that ours of this name hides. */
#define NEXT(name) ((__typeof__(name) *)find_after(own_object(), #name))

/* ---- references.c */

#if defined(__x86_64__)
enum { CALL = R_X86_64_JUMP_SLOT, ADDRESS = R_X86_64_GLOB_DAT, POINTER = R_X86_64_64, COPY = R_X86_64_COPY };
#else
enum { CALL = R_AARCH64_JUMP_SLOT, ADDRESS = R_AARCH64_GLOB_DAT, POINTER = R_AARCH64_ABS64, COPY = R_AARCH64_COPY };
#endif

struct reference {
  const struct link_map *object;
  const struct symbols *symbols;
  const Elf64_Sym *symbol;
  const char *name;
  void **slot;
  uint32_t type;
  intptr_t addend;
  bool is_lazy; /* the slot may not be bound yet */
};

/* Those of the four types above that another object could satisfy. */
void visit_references(const struct link_map *object, void (*visit)(const struct reference *, void *), void *argument);

const char *version_wanted(const struct reference *reference);
void point_at(const struct reference *reference, void *target);

/* ---- segments.c */

/* Whether the address is in a loaded object, and not in its code. */
bool is_data(const void *address);

bool is_overwritable(const void *address);

/* Whether the dynamic linker will make it read-only once it has relocated the object, and has not done so yet. */
bool is_yet_to_be_locked(void *address);

/* thapi_overwrite, for a part that was never writable. */
void overwrite_constant(void **slot, void *value);

/* The bytes of thread-local storage that the loaded objects have in all. */
size_t size_of_tls(void);

/* ---- scopes.c */

/* Keeps other threads from loading or unloading anything meanwhile. It nests, and clears dlerror. */
void with_loader_lock(void (*run)(void *), void *argument);

/* Under that lock: the object and all that it links, in the order of the dynamic linker's search, and then NULL. It is
 * valid until the next call. */
const struct link_map *const *scope_of(const struct link_map *root);

/* The first definition in such a list. */
void *find_in_scope(const struct link_map *const *scope, const char *name, const char *version);

/* The file's name, without its folder. */
const char *name_of(const struct link_map *object);
