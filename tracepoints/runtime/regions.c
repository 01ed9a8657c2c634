/* Records the program's regions and pauses.
 *
 * The reader needs two things of a thread's open regions: the innermost's name, and the set of all names. A path id is
 * a hash of those two, so neither the depth nor the order in which regions end adds any work. The reader stamps each
 * call with its thread's latest `in_region` event, which is written only when something is about to be recorded. */
#include "probes.h"

#include "lttng_ust_thapi_regions.h"

#include <errno.h>
#include <limits.h>
#include <pthread.h>

#include "keyed_list.h"
#include "regions.h"

struct name {
  struct entry entry; /* by the name's id */
  size_t regions;
  char *unwritten; /* the text of one that opened during a pause, until it encloses something that is recorded */
};

struct region {
  struct entry entry; /* by backend and key */
  struct name *name;
  uint64_t id;
  int level; /* how many with its backend and key were open before it */
};

static __thread struct open_regions {
  struct keyed_list regions, names;
  uint64_t name_set; /* the sum of the names' ids */
} this_thread;

static pthread_key_t owner;
static bool has_owner;

static uint64_t path_id(uint64_t name_set, const struct entry *innermost) {
  return innermost ? thapi_hash(&innermost->key, sizeof innermost->key, name_set) | 1 : 0;
}

static const struct entry *innermost_name(const struct open_regions *open) {
  return open->regions.newest ? &((struct region *)open->regions.newest)->name->entry : NULL;
}

/* NULL without memory. */
static struct name *hold_name(struct open_regions *open, uint64_t id) {
  struct name *name = (struct name *)latest_entry(&open->names, id);
  if (!name) {
    if (!(name = malloc(sizeof *name)) || !add_entry(&open->names, &name->entry, id)) {
      free(name);
      return NULL;
    }
    name->regions = 0;
    name->unwritten = NULL;
    open->name_set += id;
  }
  name->regions++;
  return name;
}

static void release_name(struct open_regions *open, struct name *name) {
  if (--name->regions)
    return;
  open->name_set -= name->entry.key;
  remove_entry(&open->names, &name->entry);
  free(name->unwritten);
  free(name);
}

static void drop_region(struct open_regions *open, struct region *region) {
  release_name(open, region->name);
  remove_entry(&open->regions, &region->entry);
  free(region);
  thapi_thread.region = path_id(open->name_set, innermost_name(open));
}

/* The program's own destructors may yet end its regions, and libc gives each key several turns. */
static void drop_all(void *data) {
  static __thread int turns;
  struct open_regions *open = data;
  if (open->regions.newest && ++turns < PTHREAD_DESTRUCTOR_ITERATIONS && !pthread_setspecific(owner, open))
    return;
  thapi_thread.busy++;
  while (open->regions.newest)
    drop_region(open, (struct region *)open->regions.newest);
  free(open->regions.buckets);
  free(open->names.buckets);
  *open = (struct open_regions){0};
  thapi_thread.busy--;
}

__attribute__((constructor)) static void start(void) { has_owner = !thapi_create_key(&owner, drop_all); }

static bool is_sampled, started_paused;

/* A CPU sample can come at any time, so then the trace must always know where a thread is. */
static void show_region_to_samples(void) {
  if (is_sampled && !__atomic_load_n(&thapi_paused, __ATOMIC_RELAXED))
    thapi_update_region();
}

void forget_regions_in_child(void) {
  thapi_thread.written_region = THAPI_REGION_UNWRITTEN;
  for (struct entry *each = this_thread.regions.oldest; each; each = each->newer)
    ((struct region *)each)->id = 0;
  if (is_sampled && thapi_paused != started_paused)
    THAPI_WRITE(lttng_ust_thapi_regions, inherited, !thapi_paused);
  show_region_to_samples();
}

/* Some of the names and paths that the trace has, which a loop's regions find here without the lock. */
static uint64_t recent[256];

static uint64_t *place_of(uint64_t id) { return &recent[id >> 56]; }

static bool is_recent(uint64_t id) { return __atomic_load_n(place_of(id), __ATOMIC_ACQUIRE) == id; }

static void note_recent(uint64_t id) { __atomic_store_n(place_of(id), id, __ATOMIC_RELEASE); }

static struct thapi_map described;

static bool is_described(uint64_t path) {
  if (is_recent(path))
    return true;
  thapi_lock();
  bool found = thapi_map_get(&described, path);
  thapi_unlock();
  if (found)
    note_recent(path);
  return found;
}

/* Under the lock, so that it is written ahead of any other thread's use of the id. */
static void describe(uint64_t path, uint64_t parent, struct name *name, uint64_t ended_id) {
  if (name->unwritten) {
    thapi_name_id(name->unwritten);
    free(name->unwritten);
    name->unwritten = NULL;
  }
  thapi_lock();
  if (!thapi_map_get(&described, path)) {
    THAPI_WRITE(lttng_ust_thapi_regions, path, path, parent, name->entry.key, ended_id);
    thapi_map_put(&described, path, &described);
  }
  thapi_unlock();
}

/* As a chain that adds one name at a time. Returns the path of them all, with the newest as the innermost. */
static uint64_t describe_names(const struct open_regions *open) {
  uint64_t set = open->name_set;
  struct entry *known = open->names.newest;
  for (; known && !is_described(path_id(set, known)); known = known->older)
    set -= known->key;
  uint64_t parent = path_id(set, known);
  for (struct entry *each = known ? known->newer : open->names.oldest; each; each = each->newer) {
    uint64_t path = path_id(set += each->key, each);
    describe(path, parent, (struct name *)each, 0);
    parent = path;
  }
  return parent;
}

/* Ahead of the end of a name's last region. After an end out of order, the names that remain form no known chain, and
 * one record then takes the place of a new one. */
static void describe_names_without(const struct open_regions *open, const struct entry *name) {
  struct entry *newest = name->newer ? open->names.newest : name->older;
  uint64_t path = path_id(open->name_set - name->key, newest);
  if (!path || __atomic_load_n(&thapi_paused, __ATOMIC_RELAXED) || is_described(path))
    return;
  int saved_errno = errno;
  describe(path, describe_names(open), (struct name *)newest, name->key);
  errno = saved_errno;
}

void thapi_write_region(void) {
  int saved_errno = errno;
  if (thapi_thread.region && !is_described(thapi_thread.region))
    describe(thapi_thread.region, describe_names(&this_thread), (struct name *)innermost_name(&this_thread), 0);
  THAPI_WRITE(lttng_ust_thapi_regions, in_region, thapi_thread.written_region = thapi_thread.region);
  errno = saved_errno;
}

static const char *or_unnamed(const char *name) { return name && *name ? name : "(unnamed)"; }

enum shape { MARK, RANGE, REGION };

static uint64_t begin(enum thapi_backend backend, const char *name, enum shape shape) {
  bool was_silent = thapi_begin_recording();
  uint64_t id = thapi_new_command_id();
  if (!thapi_is_silent_id(id)) {
    uint64_t name_id = thapi_unwritten_name_id(or_unnamed(name));
    if (!is_recent(name_id))
      note_recent(thapi_name_id(or_unnamed(name)));
    THAPI_WRITE(lttng_ust_thapi_regions, begin, shape == MARK ? 0 : id, backend, name_id, shape == REGION);
  }
  thapi_thread.silent = was_silent;
  return id;
}

uint64_t thapi_range_begin(enum thapi_backend backend, const char *name) {
  int saved_errno = errno;
  uint64_t id = begin(backend, name, RANGE);
  errno = saved_errno;
  return id;
}

void thapi_range_end(uint64_t id) {
  if (id && !thapi_is_silent_id(id))
    THAPI_WRITE(lttng_ust_thapi_regions, end, id);
}

void thapi_mark(enum thapi_backend backend, const char *name) {
  int saved_errno = errno;
  begin(backend, name, MARK);
  errno = saved_errno;
}

static uint64_t key_of(enum thapi_backend backend, uintptr_t key) { return key ^ (uint64_t)backend << 56; }

/* NULL without memory. */
static struct region *add_region(struct open_regions *open, uint64_t key, uint64_t name_id) {
  if (!open->names.buckets && has_owner)
    pthread_setspecific(owner, open);
  struct region *region = malloc(sizeof *region);
  struct name *name = region ? hold_name(open, name_id) : NULL;
  if (!name || !add_entry(&open->regions, &region->entry, key)) {
    if (name)
      release_name(open, name);
    free(region);
    return NULL;
  }
  region->name = name;
  region->level = region->entry.hidden ? ((struct region *)region->entry.hidden)->level + 1 : 0;
  thapi_thread.region = path_id(open->name_set, &name->entry);
  return region;
}

int thapi_region_open(enum thapi_backend backend, uintptr_t key, const char *name) {
  int saved_errno = errno;
  name = or_unnamed(name);
  uint64_t id = begin(backend, name, REGION);
  struct region *region = add_region(&this_thread, key_of(backend, key), thapi_unwritten_name_id(name));
  if (region) {
    region->id = id;
    if (thapi_is_silent_id(id) && region->name->regions == 1 && !(region->name->unwritten = strdup(name)))
      thapi_name_id(name);
    show_region_to_samples();
  } else {
    static bool said;
    if (!__atomic_exchange_n(&said, true, __ATOMIC_RELAXED))
      thapi_warn("a process ran out of memory, so some of its regions are missing or wrong");
  }
  errno = saved_errno;
  return region ? region->level : -1;
}

int thapi_region_close(enum thapi_backend backend, uintptr_t key) {
  struct open_regions *open = &this_thread;
  struct region *region = (struct region *)latest_entry(&open->regions, key_of(backend, key));
  if (!region)
    return -1;
  int level = region->level;
  thapi_range_end(region->id);
  if (region->name->regions == 1)
    describe_names_without(open, &region->name->entry);
  drop_region(open, region);
  show_region_to_samples();
  return level;
}

/* ---- Pausing, which shares the provider */

bool thapi_paused;

__attribute__((constructor)) static void read_settings(void) {
  is_sampled = thapi_setting("THAPI_CPU_SAMPLES");
  if ((thapi_paused = started_paused = thapi_setting("THAPI_START_PAUSED")))
    THAPI_WRITE(lttng_ust_thapi_regions, switched, false);
}

void thapi_switch(bool on) {
  if (__atomic_exchange_n(&thapi_paused, !on, __ATOMIC_RELAXED) == on)
    THAPI_WRITE(lttng_ust_thapi_regions, switched, on);
  show_region_to_samples();
}

void thapi_vendor_switch(bool on) {
  if (started_paused)
    thapi_switch(on);
}
