/* Pairs each OMPT callback that begins a scope with the one that ends it. */
#include <errno.h>
#include <pthread.h>

#include "tracer.h"

/* The reader's stack holds 256 calls of all APIs, and recursive tasks go deeper. */
enum { DEEPEST_ENTRY = 128 };

struct scope {
  enum row row;
  bool has_entry; /* an entry event was written */
  bool silent;    /* it began during a pause */
  uint32_t stack;
  uint64_t start;
  uint64_t id; /* of a keyed scope */
};

struct keyed {
  struct scope scope;
  struct keyed *outer; /* with the same key */
};

static __thread struct {
  struct scope *scopes;
  size_t depth, capacity;
} stack;

static pthread_key_t stack_owner;
static bool has_stack_owner;
static struct thapi_map open_scopes[FAMILIES];
static bool failed_to_nest[ROW_COUNT];

static void free_stack(void *scopes) {
  free(scopes);
  memset(&stack, 0, sizeof stack);
}

/* What is open at a fork is the parent's to end. */
static void forget_in_child(void) {
  stack.depth = 0;
  memset(open_scopes, 0, sizeof open_scopes);
}

void start_scopes(void) {
  has_stack_owner = !thapi_create_key(&stack_owner, free_stack);
  pthread_atfork(NULL, NULL, forget_in_child);
}

static void out_of_memory(void) {
  static bool said;
  if (!__atomic_exchange_n(&said, true, __ATOMIC_RELAXED))
    thapi_warn("a process ran out of memory, so some of its OpenMP rows are missing or wrong");
}

static bool make_room(void) {
  if (stack.depth < stack.capacity)
    return true;
  size_t capacity = 2 * stack.capacity + 8;
  struct scope *scopes = realloc(stack.scopes, capacity * sizeof *scopes);
  if (!scopes) {
    out_of_memory();
    return false;
  }
  stack.scopes = scopes;
  stack.capacity = capacity;
  if (has_stack_owner)
    pthread_setspecific(stack_owner, scopes);
  return true;
}

static struct scope new_scope(enum row row) {
  bool was_silent = thapi_begin_recording();
  struct scope scope = {.row = row, .silent = thapi_thread.silent, .stack = thapi_stack()};
  scope.start = thapi_thread.polling.is_on && records_call(row) ? thapi_begin_whole_call() : thapi_now();
  thapi_thread.silent = was_silent;
  return scope;
}

static void push(struct scope *scope, const struct arguments *arguments) {
  if (!make_room())
    return;
  scope->has_entry = !scope->silent && stack.depth < DEEPEST_ENTRY && records_entry(scope->row);
  stack.scopes[stack.depth++] = *scope;
  if (scope->has_entry) {
    struct arguments all = *arguments;
    all.stack = scope->stack;
    write_entry(scope->row, &all);
  }
}

static void write_end(const struct scope *scope, struct transfer *transfer) {
  if (scope->silent)
    return;
  if (!scope->has_entry)
    thapi_update_region();
  if (transfer) {
    transfer->start = scope->start;
    write_transfer(transfer);
  }
  if (scope->has_entry)
    write_exit(scope->row);
  else
    write_call(scope->row, scope->start, scope->stack);
}

void enter(enum row row, const struct arguments *arguments) {
  int saved_errno = errno;
  struct scope scope = new_scope(row);
  push(&scope, arguments);
  errno = saved_errno;
}

/* Drops the scopes above this one, as the reader does. */
void leave(enum row row, struct transfer *transfer) {
  int saved_errno = errno;
  size_t depth = stack.depth;
  while (depth && stack.scopes[depth - 1].row != row)
    depth--;
  if (depth) {
    stack.depth = depth - 1;
    write_end(&stack.scopes[depth - 1], transfer);
  }
  errno = saved_errno;
}

static void remember(struct thapi_map *map, uint64_t key, const struct scope *scope) {
  struct keyed *keyed = malloc(sizeof *keyed);
  bool kept = false;
  if (keyed) {
    thapi_lock();
    *keyed = (struct keyed){*scope, thapi_map_get(map, key)};
    kept = thapi_map_put(map, key, keyed);
    thapi_unlock();
  }
  if (!kept) {
    free(keyed);
    out_of_memory();
  }
}

static bool recall(struct thapi_map *map, uint64_t key, struct scope *scope) {
  thapi_lock();
  struct keyed *keyed = thapi_map_get(map, key);
  if (keyed && keyed->outer)
    thapi_map_put(map, key, keyed->outer);
  else if (keyed)
    thapi_map_remove(map, key);
  thapi_unlock();
  if (!keyed)
    return false;
  *scope = keyed->scope;
  free(keyed);
  return true;
}

void begin(enum family family, uint64_t key, enum row row, const struct arguments *arguments, bool expect_nesting) {
  int saved_errno = errno;
  struct scope scope = new_scope(row);
  scope.id = thapi_new_command_id();
  if (expect_nesting && !scope.silent && records_entry(row) && !__atomic_load_n(&failed_to_nest[row], __ATOMIC_RELAXED))
    push(&scope, arguments);
  remember(&open_scopes[family], key, &scope);
  errno = saved_errno;
}

void end(enum family family, uint64_t key, enum row row, struct transfer *transfer) {
  int saved_errno = errno;
  struct scope scope;
  if (!recall(&open_scopes[family], key, &scope)) {
    leave(row, transfer);
  } else {
    if (stack.depth && stack.scopes[stack.depth - 1].id == scope.id) {
      stack.depth--;
    } else if (scope.has_entry) {
      /* An exit would be paired with the wrong entry. Ours stays open, and the reader counts it as such. */
      scope.has_entry = false;
      __atomic_store_n(&failed_to_nest[scope.row], true, __ATOMIC_RELAXED);
    }
    write_end(&scope, transfer);
  }
  errno = saved_errno;
}

void instant(enum row row, struct transfer *transfer) {
  int saved_errno = errno;
  struct scope scope = new_scope(row);
  write_end(&scope, transfer);
  errno = saved_errno;
}
