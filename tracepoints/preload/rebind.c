/* Makes each object's references to an API lead where they would untraced, by way of a trampoline.
 *
 * The dynamic linker binds them all to our exported symbols, which stand for the global definitions. That is wrong for
 * a library with a definition of its own, for a variable that has a function's name, and for a weak reference that
 * nothing else satisfies. A library opened with RTLD_DEEPBIND passes our symbols over. So the references are rewritten
 * once an object is relocated; start.c says when. */
#include <dlfcn.h>
#include <errno.h>
#include <string.h>

#include "libraries.h"

/* ---- An object's mark is the library whose dlopen loaded it, plus DEEP. It is kept in the unused value of the last
 * dynamic entry, so that it goes when the object does: the next object may get the same addresses. */

enum { DEEP = 1 };

static void **mark_of(const struct link_map *object) {
  Elf64_Dyn *last = dynamic_entry(object, DT_NULL);
  return last ? (void **)&last->d_un : NULL;
}

static uintptr_t read_mark(const struct link_map *object) {
  void **mark = object ? mark_of(object) : NULL;
  return mark ? (uintptr_t)*mark : 0;
}

bool is_rebound(const struct link_map *object) { return read_mark(object); }

bool is_bound_deeply(const struct link_map *object) { return read_mark(object) & DEEP; }

bool was_loaded_at_start(const struct link_map *object) { return read_mark(object) == (uintptr_t)_r_debug.r_map; }

const struct link_map *opened_with(const struct link_map *object) {
  uintptr_t root = read_mark(object) & ~(uintptr_t)DEEP;
  const struct link_map *earlier = object;
  while (earlier && (uintptr_t)earlier != root)
    earlier = earlier->l_prev;
  return earlier ? earlier : object;
}

/* ---- References */

/* The objects of one dlopen, or those of start-up. */
struct batch {
  const struct link_map *root;
  const struct link_map *const *scope; /* NULL until it is needed */
  bool is_deep;
  bool passed_us_over; /* the current object's calls did, until now */
};

/* Two dlopens are taken for one if no library of the first announced itself. */
static void *find_in_batch(struct batch *batch, const struct reference *reference) {
  if (batch->root == _r_debug.r_map)
    return NULL;
  if (!batch->scope)
    batch->scope = scope_of(batch->root);
  const struct link_map *const *member = batch->scope;
  while (*member && *member != reference->object)
    member++;
  if (!*member)
    batch->scope = scope_of(batch->root = reference->object);
  return find_in_scope(batch->scope, reference->name, version_wanted(reference));
}

static bool leads_to_us(const struct reference *reference, struct thapi_api *api, uint32_t index) {
  if (reference->is_lazy)
    return !thapi_is_defined_ahead(api, index);
  return (uintptr_t)*reference->slot - reference->addend == (uintptr_t)exported_trampoline(api, index);
}

/* Untraced, a reference keeps the library that it is bound to from being unloaded. */
static void keep_provider(const struct reference *reference, const void *definition) {
  if (reference->is_lazy || !has_started())
    return;
  const struct link_map *provider = thapi_object_at(definition);
  if (provider && is_rebound(provider) && !was_loaded_at_start(provider))
    NEXT(dlopen)(provider->l_name, RTLD_LAZY | RTLD_NOLOAD);
}

static void bind_to_api(struct batch *batch, const struct reference *reference, struct thapi_api *api, uint32_t index) {
  void *local = batch->is_deep ? find_in_batch(batch, reference) : NULL;
  if (local) {
    /* The calls of a driver, and those within a library, are not the program's. */
    if (!(thapi_thread.inside & api->bit) &&
        local != find_own(reference->object, reference->name, version_wanted(reference))) {
      point_at(reference, trampoline_for(api, index, local));
      batch->passed_us_over = true;
    }
    return;
  }
  if (!leads_to_us(reference, api, index))
    return;
  void *global = find_global_version(reference->name, version_wanted(reference));
  if (global) {
    void *target = trampoline_for(api, index, global);
    if (target != exported_trampoline(api, index))
      point_at(reference, target);
    keep_provider(reference, global);
  } else if ((local = find_in_batch(batch, reference))) {
    point_at(reference, (reference->is_lazy ? lazy_trampoline_for : trampoline_for)(api, index, local));
  } else if (ELF64_ST_BIND(reference->symbol->st_info) == STB_WEAK && reference->type != CALL) {
    point_at(reference, NULL);
  }
}

/* The program's copy of a library's variable was filled from our code. */
static void copy_variable(const struct reference *reference) {
  void **original = find_global_version(reference->name, version_wanted(reference));
  for (size_t done = 0; original && done < reference->symbol->st_size; done += sizeof *original) {
    size_t left = reference->symbol->st_size - done;
    void *word;
    memcpy(&word, (char *)reference->slot + done, sizeof word);
    memcpy(&word, (char *)original + done, left < sizeof word ? left : sizeof word);
    thapi_overwrite((void **)((char *)reference->slot + done), word);
  }
}

/* Such as dlsym and execve. Where another preload has the function too, the library must go on passing that over. */
static void bind_to_hook(struct batch *batch, const struct reference *reference) {
  void *hook = find_own(own_object(), reference->name, NULL);
  void *local = hook ? find_in_batch(batch, reference) : NULL;
  if (local && local == find_global(reference->name))
    point_at(reference, hook);
}

/* Our hooks pass calls on to the default version, and the old posix_spawn also runs a script that has no "#!". Before
 * glibc 2.36, dlsym(RTLD_NEXT) would give the oldest version, and not the default. */
static bool is_to_older_version(const struct reference *reference) {
  void *wanted = find_own(own_object(), reference->name, NULL)
                     ? find_global_version(reference->name, version_wanted(reference))
                     : NULL;
  return wanted && wanted != find_after(own_object(), reference->name);
}

static void rebind(const struct reference *reference, void *data) {
  struct batch *batch = data;
  uint32_t index;
  struct thapi_api *api = api_with(reference->name, &index);
  void *replacement = api ? NULL : replacement_for_lttng(reference->object, reference->name);
  if (replacement)
    point_at(reference, replacement);
  else if (api && reference->type == COPY)
    copy_variable(reference);
  else if (api)
    bind_to_api(batch, reference, api, index);
  else if (starts_with(reference->name, "posix_spawn") && is_to_older_version(reference))
    point_at(reference, find_global_version(reference->name, version_wanted(reference)));
  else if (batch->is_deep)
    bind_to_hook(batch, reference);
}

/* ---- New objects */

/* A library that did not announce itself is met later, by any thread. It is of the last dlopen. */
static THAPI_THREAD_LOCAL bool opens_deeply;
static bool last_was_deep, has_walked_since;

BEFORE_SANITIZERS void expect_deep_binding(bool is_deep) {
  __atomic_store_n(&last_was_deep, opens_deeply = is_deep, __ATOMIC_RELAXED);
  __atomic_store_n(&has_walked_since, false, __ATOMIC_RELAXED);
}

/* An indirect function's resolver can open a library while its own is being relocated, and a child can be forked then.
 * libc tells from 2.35 on. Before that, it shows in the pages that are made read-only afterwards. */
static bool is_relocated(const struct link_map *object) {
  static int (*find_object)(void *address, void *result);
  static bool has_looked;
  if (!has_looked)
    find_object = find_after(own_object(), "_dl_find_object"), has_looked = true;
  uint64_t result[32];
  return find_object ? !find_object(object->l_ld, result) : !is_yet_to_be_locked(object->l_ld);
}

static bool is_new(const struct link_map *object) {
  void **mark = mark_of(object);
  return mark && !*mark && !is_vdso(object->l_name) && is_relocated(object) && is_overwritable(mark);
}

void (*thapi_on_new_library)(const char *path);

struct walk {
  bool is_in_time, has_met_any;
};

/* New objects join the end of the list, behind the one that was asked for. */
static void walk(void *data) {
  struct walk *state = data;
  bool is_in_time = state->is_in_time;
  __atomic_store_n(&has_walked_since, true, __ATOMIC_RELAXED);
  struct batch batch = {.is_deep = is_in_time ? opens_deeply : __atomic_load_n(&last_was_deep, __ATOMIC_RELAXED)};
  for (const struct link_map *object = _r_debug.r_map; object; object = object->l_next) {
    if (!is_new(object))
      continue;
    batch.root = batch.root ? batch.root : object;
    state->has_met_any = true;
    __atomic_fetch_add(&thapi_library_changes, 1, __ATOMIC_RELEASE);
    if (thapi_on_new_library)
      thapi_on_new_library(object->l_name);
    batch.passed_us_over = false;
    visit_references(object, rebind, &batch);
    if (batch.passed_us_over && !is_in_time && (dynamic_entry(object, DT_INIT_ARRAY) || dynamic_entry(object, DT_INIT)))
      thapi_warn(
          "any calls that the constructors of %s made are missing, because it was opened with RTLD_DEEPBIND, and "
          "linked with -nostartfiles or -init",
          object->l_name);
    if (is_loading_here())
      postpone_destructors(object);
    thapi_overwrite(mark_of(object), (void *)((uintptr_t)batch.root | (batch.is_deep ? DEEP : 0)));
  }
}

static bool bind_all(bool is_in_time) {
  struct walk state = {.is_in_time = is_in_time};
  int saved_errno = errno;
  if (!is_loader_stuck())
    with_loader_lock(walk, &state);
  errno = saved_errno;
  return state.has_met_any;
}

bool bind_new_objects(void) { return bind_all(false); }

void bind_before_constructors(void) { bind_all(true); }

/* Only where one may be unseen: another thread can have the loader's lock for good by now. */
__attribute__((destructor)) static void name_unseen_constructors(void) {
  if (!__atomic_load_n(&last_was_deep, __ATOMIC_RELAXED) || __atomic_load_n(&has_walked_since, __ATOMIC_RELAXED))
    return;
  char *unread = take_dlerror();
  bind_new_objects();
  put_back_dlerror(unread);
}
