/* Correlates a profiling library's records with the commands that caused them. */
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "activity_state.h"

/* More commands than devices can hold in their queues: the records of any beyond these are lost. */
enum { MOST_AWAITED = 65536 };

/* A record that came before its command was written. */
struct early {
  struct early *next;
  struct thapi_activity record;
  char name[];
};

static __thread struct thapi_open_command *current;

/* ---- The open commands, by key. All under the lock. */

static struct thapi_open_command **bucket_of(struct thapi_activities *self, uint64_t key) {
  return &self->by_key[(key * 0x9e3779b97f4a7c15 >> 32) & (self->buckets - 1)];
}

static void add_to_bucket(struct thapi_activities *self, struct thapi_open_command *command) {
  struct thapi_open_command **bucket = bucket_of(self, command->key);
  command->same_bucket = *bucket;
  *bucket = command;
}

static void grow(struct thapi_activities *self) {
  size_t old_count = self->buckets, count = old_count ? 4 * old_count : 1024;
  struct thapi_open_command **old = self->by_key, **larger = calloc(count, sizeof *larger);
  if (!larger)
    return;
  self->by_key = larger, self->buckets = count;
  for (size_t i = 0; i < old_count; i++)
    for (struct thapi_open_command *command; (command = old[i]);) {
      old[i] = command->same_bucket;
      add_to_bucket(self, command);
    }
  free(old);
}

static struct thapi_open_command *find(struct thapi_activities *self, uint64_t key) {
  struct thapi_open_command *command = self->buckets ? *bucket_of(self, key) : NULL;
  while (command && command->key != key)
    command = command->same_bucket;
  return command;
}

static void forget_key(struct thapi_activities *self, struct thapi_open_command *command) {
  if (!command->key)
    return;
  struct thapi_open_command **at = bucket_of(self, command->key);
  while (*at != command)
    at = &(*at)->same_bucket;
  *at = command->same_bucket;
  command->key = 0;
  self->keyed--;
}

static void give_key(struct thapi_activities *self, struct thapi_open_command *command, uint64_t key) {
  if (self->keyed >= self->buckets)
    grow(self);
  if (command->key == key || !self->buckets)
    return;
  forget_key(self, command);
  command->key = key;
  add_to_bucket(self, command);
  self->keyed++;
}

static void release(struct thapi_activities *self, struct thapi_open_command *command) {
  forget_key(self, command);
  if (command->link && (*command->link = command->next))
    command->next->link = command->link;
  __atomic_fetch_sub(&self->open, 1, __ATOMIC_RELAXED);
  free(command);
}

static enum thapi_outcome unfinished(const struct thapi_open_command *command) {
  return command && command->doomed ? THAPI_FAILED : THAPI_NOT_TIMED;
}

static void close_command(struct thapi_activities *self, struct thapi_open_command *command) {
  bool lacks_kernels = command->kernels && command->pending;
  bool lacks_records =
      self->source.one_record_per_correlation && (command->parts < command->correlations || lacks_kernels);
  bool accounted_for = !lacks_records && (command->parts || command->flags & THAPI_MAY_BE_EMPTY);
  thapi_command_ended(command->id, accounted_for ? THAPI_IN_PARTS : unfinished(command));
  release(self, command);
}

static bool awaits_dispatches(const struct thapi_open_command *command) {
  return command->pending || command->undecided;
}

bool close_if_complete(struct thapi_activities *self, struct thapi_open_command *command) {
  bool is_complete = command->link && command->parts >= command->correlations && !awaits_dispatches(command);
  if (is_complete)
    close_command(self, command);
  return is_complete;
}

/* ---- Records. All under the lock. */

static bool has_finished(const struct thapi_activity *record) { return record->start && record->end >= record->start; }

static bool is_whole(const struct thapi_open_command *command, const struct thapi_activity *record) {
  const struct thapi_command *asked = &command->description, *done = &record->work;
  if (asked->kind == THAPI_OTHER)
    return false;
  if (command->owner->source.one_record_per_correlation && (command->correlations != 1 || awaits_dispatches(command)))
    return false;
  if (command->owner->source.one_record_per_correlation && is_transfer(asked))
    return is_transfer(done);
  if (asked->kind != done->kind)
    return false;
  if (is_transfer(asked)) /* a copy between devices may go through the host, in two records of its full size */
    return asked->bytes == done->bytes && asked->source == done->source && asked->destination == done->destination;
  return record->name && asked->name_id == thapi_unwritten_name_id(record->name);
}

/* `function` is NULL without a traced call. A record may not say what the ends are. */
static void name_transfer(struct thapi_command *work, const char *function) {
  const char *plain = work->kind == THAPI_COPY ? "memcpy" : "memset";
  char name[128];
  if (work->destination)
    thapi_describe_transfer(work, function ? function : plain, work->bytes, work->source, work->destination);
  else if (function)
    snprintf(name, sizeof name, "%s(%s)", function, plain), work->name_id = thapi_name_id(name);
  else
    work->name_id = thapi_name_id(plain);
}

void write_row(struct thapi_activities *self, const struct thapi_open_command *command, struct thapi_activity record) {
  struct thapi_command *work = &record.work;
  const struct thapi_command *parent = command && command->function ? &command->description : NULL;
  /* CUPTI gives the kernels that do a transfer as kernels. */
  if (parent && is_transfer(parent) && (is_transfer(work) || !self->source.one_record_per_correlation)) {
    uint64_t bytes = is_transfer(work) ? work->bytes : THAPI_UNKNOWN_SIZE;
    *work = *parent;
    work->bytes = bytes;
  } else if (is_transfer(work)) {
    name_transfer(work, parent ? command->function : NULL);
  } else {
    work->name_id = thapi_name_id(record.name ? record.name : "(unknown)");
  }
  if (parent) {
    work->queue = parent->queue;
    work->device = work->device ? work->device : parent->device;
    record.is_traffic = command->flags & THAPI_PARTS_ARE_TRAFFIC;
  }
  record.is_traffic &= command && is_transfer(work); /* uncorrelated work may be of a call that has counted it */
  work->subdevice = work->device;
  work->backend = command ? command->description.backend : self->source.backend;
  write_activity(&record, command ? command->id : 0, has_finished(&record) ? THAPI_TIMED : unfinished(command));
}

/* `command` is NULL for work that is correlated with no command. */
static void write_part(struct thapi_activities *self, const struct thapi_open_command *command,
                       struct thapi_activity record) {
  if (command ? !thapi_is_silent_id(command->id) : !__atomic_load_n(&thapi_paused, __ATOMIC_RELAXED))
    write_row(self, command, record);
}

/* For each queue, the id of the latest command that is known to have begun. */
static void note_progress(struct thapi_activities *self, const struct thapi_open_command *command) {
  uint64_t *latest = thapi_map_get(&self->queues, command->description.queue);
  if (!latest && (latest = calloc(1, sizeof *latest)) &&
      !thapi_map_put(&self->queues, command->description.queue, latest))
    free(latest), latest = NULL;
  if (latest && *latest < command->id)
    *latest = command->id;
}

/* Returns whether the command is still open. */
static bool take(struct thapi_activities *self, struct thapi_open_command *command,
                 const struct thapi_activity *record) {
  if (!self->source.one_record_per_correlation && has_finished(record))
    note_progress(self, command);
  if (is_whole(command, record)) {
    if (has_finished(record))
      thapi_command_timed(command->id, record->start, record->end - record->start);
    else
      thapi_command_ended(command->id, unfinished(command));
    release(self, command);
    return false;
  }
  write_part(self, command, *record);
  command->parts++;
  return !self->source.one_record_per_correlation || !close_if_complete(self, command);
}

static bool keep_for_later(struct thapi_open_command *command, const struct thapi_activity *record) {
  struct early *early = malloc(sizeof *early + (record->name ? strlen(record->name) + 1 : 0));
  if (!early)
    return false;
  *early = (struct early){command->early, *record};
  if (record->name)
    early->record.name = strcpy(early->name, record->name);
  command->early = early;
  return true;
}

/* `command` is NULL if it has closed. */
static void take_early(struct thapi_activities *self, struct thapi_open_command *command, struct early *early) {
  for (struct early *next; early; early = next) {
    next = early->next;
    if (!command)
      write_part(self, NULL, early->record);
    else if (!take(self, command, &early->record))
      command = NULL;
    free(early);
  }
}

void add_record(struct thapi_activities *self, uint64_t key, const struct thapi_activity *record) {
  struct thapi_open_command *command = find(self, key);
  if (command && command->link)
    take(self, command, record);
  else if (command ? !keep_for_later(command, record) : !__atomic_load_n(&self->stopped, __ATOMIC_ACQUIRE))
    write_part(self, NULL, *record);
}

void thapi_activity_add(struct thapi_activities *self, uint64_t key, const struct thapi_activity *record) {
  if (!thapi_thread.calls_until_check--)
    thapi_wait_for_room();
  pthread_mutex_lock(&self->lock);
  add_record(self, key, record);
  pthread_mutex_unlock(&self->lock);
}

void thapi_activities_dropped(struct thapi_activities *self, uint64_t count) {
  if (count)
    write_dropped(self->source.backend, count);
}

/* ---- Commands */

struct thapi_open_command *thapi_activity_begin(struct thapi_activities *self, const char *function) {
  struct thapi_open_command *command;
  if (__atomic_load_n(&self->stopped, __ATOMIC_ACQUIRE) || !(command = malloc(sizeof *command)))
    return NULL;
  __atomic_fetch_add(&self->open, 1, __ATOMIC_RELAXED);
  *command =
      (struct thapi_open_command){.owner = self, .outer = current, .function = function, .id = thapi_new_command_id()};
  if (self->source.one_record_per_correlation) {
    pthread_mutex_lock(&self->lock);
    call_began(self, command);
    pthread_mutex_unlock(&self->lock);
  }
  return current = command;
}

uint64_t thapi_activity_command_id(const struct thapi_open_command *command) { return command->id; }

struct thapi_open_command *current_command(struct thapi_activities *self) {
  return current && current->owner == self ? current : NULL;
}

uint64_t correlate_locked(struct thapi_activities *self, struct thapi_open_command *command, uint64_t key) {
  give_key(self, command, key ? key : command->id);
  command->correlations++;
  return command->key;
}

static uint64_t correlate(struct thapi_activities *self, struct thapi_open_command *command, uint64_t key) {
  pthread_mutex_lock(&self->lock);
  key = correlate_locked(self, command, key);
  pthread_mutex_unlock(&self->lock);
  return key;
}

void issue_untraced(struct thapi_open_command *command) {
  struct thapi_command description = {.backend = command->owner->source.backend};
  thapi_command_issued(&description, command->id);
  description.queue = ~(uint64_t)syscall(SYS_gettid); /* its stream is unknown */
  thapi_activity_issued(command, &description, THAPI_MAY_BE_EMPTY);
}

static uint64_t correlate_untraced(struct thapi_activities *self, uint64_t key) {
  bool was_silent = thapi_begin_recording();
  struct thapi_open_command *command = thapi_activity_begin(self, NULL);
  if (command) {
    key = correlate(self, command, key);
    issue_untraced(command);
  }
  thapi_thread.silent = was_silent;
  return command ? key : 0;
}

uint64_t thapi_activity_correlate(struct thapi_activities *self, uint64_t key, bool adopt_untraced) {
  if (current_command(self))
    return correlate(self, current, key);
  return adopt_untraced ? correlate_untraced(self, key) : 0;
}

void thapi_activity_issued(struct thapi_open_command *command, const struct thapi_command *description,
                           unsigned flags) {
  struct thapi_activities *self = command->owner;
  current = command->outer;
  bool moves_nothing = is_transfer(description) && !description->bytes;
  pthread_mutex_lock(&self->lock);
  command->description = *description;
  command->described = true;
  command->flags |= flags | (moves_nothing ? THAPI_MAY_BE_EMPTY : 0);
  command->returned = thapi_new_command_id() & ~1ull;
  if (self->source.one_record_per_correlation)
    call_ended(self, command);
  if ((command->next = self->issued))
    command->next->link = &command->next;
  *(command->link = &self->issued) = command;
  if (!command->key)
    close_if_complete(self, command);
  else
    take_early(self, command, command->early);
  pthread_mutex_unlock(&self->lock);
}

void thapi_activity_cancel(struct thapi_open_command *command) {
  struct thapi_activities *self = command->owner;
  current = command->outer;
  pthread_mutex_lock(&self->lock);
  if (self->source.one_record_per_correlation)
    call_ended(self, command);
  take_early(self, NULL, command->early);
  release(self, command);
  pthread_mutex_unlock(&self->lock);
}

void thapi_activities_failed(struct thapi_activities *self, uint64_t device) {
  pthread_mutex_lock(&self->lock);
  for (struct thapi_open_command *command = self->issued; command; command = command->next)
    command->doomed |= command->description.device == device;
  pthread_mutex_unlock(&self->lock);
}

size_t count_open_commands(struct thapi_activities *self) { return __atomic_load_n(&self->open, __ATOMIC_RELAXED); }

/* A queue runs in order, so a command has finished once a later one has begun. A kernel may overlap the next, but is
 * closed by its own record. */
void close_finished_commands(struct thapi_activities *self, uint64_t horizon) {
  pthread_mutex_lock(&self->lock);
  if (self->source.one_record_per_correlation) {
    decide_dispatches(self, false);
    pthread_mutex_unlock(&self->lock);
    return;
  }
  uint64_t now = thapi_now(), awaited[2] = {0}; /* those that may be empty are counted apart */
  for (struct thapi_open_command *command = self->issued, *next; command; command = next) {
    next = command->next;
    bool is_lost = !command->parts && ++awaited[command->flags & THAPI_MAY_BE_EMPTY] > MOST_AWAITED;
    if (is_lost || (command->finished_by && command->finished_by < horizon)) {
      close_command(self, command);
    } else if (!command->finished_by && (command->parts || command->description.kind != THAPI_KERNEL)) {
      const uint64_t *latest = thapi_map_get(&self->queues, command->description.queue);
      command->finished_by = latest && *latest > command->returned ? now : 0;
    }
  }
  pthread_mutex_unlock(&self->lock);
}

void close_all_commands(struct thapi_activities *self) {
  pthread_mutex_lock(&self->lock);
  decide_dispatches(self, true);
  while (self->issued)
    close_command(self, self->issued);
  pthread_mutex_unlock(&self->lock);
}
