/* Decodes packets speculatively on other cores, ahead of the merge.
 *
 * A helper abandons a packet that is damaged, or that needs Python or the core. packets.c then decodes that packet
 * as usual, so results do not depend on this file. */
#include "direct.h"

#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <unistd.h>

/* Beyond three helpers the merge is the limit. */
enum { MOST_HELPERS = 3, JOBS = 8, MOST_SKIPS = 16 };

/* A place in a stream, with a copy of its file so that no damage is counted twice. */
struct place {
  struct stream stream;
  struct file copy;
  const struct file *file;
};

struct job {
  enum { FREE, QUEUED, RUNNING, DONE, GIVEN_UP } state;
  struct place place;
  struct stream opened; /* as it was before any decoding */
};

struct helper {
  pthread_t thread;
  struct frontend frontend; /* with a window and registers of its own */
};

struct ahead {
  struct place *scouts; /* for each stream, the next packet that has no job; `file` is NULL if there is none */
  struct place **queue; /* a heap of those that have a file, the earliest first */
  size_t queue_length;
  struct helper helpers[MOST_HELPERS];
  size_t helper_count;
  size_t cores_left; /* when helpers were last started */

  pthread_mutex_t lock; /* guards the jobs' states, and `closing` */
  pthread_cond_t queued, finished;
  struct job jobs[JOBS];
  bool closing;
};

/* Several hosts may fill the cores by themselves, and the jobs take memory. So only some readers have helpers. */
static size_t helped_readers;

static size_t cpus(void) {
  long count = sysconf(_SC_NPROCESSORS_ONLN);
#ifdef CPU_COUNT
  cpu_set_t allowed;
  if (!sched_getaffinity(0, sizeof allowed, &allowed))
    count = CPU_COUNT(&allowed);
#endif
  return count > 1 ? count : 1;
}

static void give_up_help(void) { __atomic_fetch_sub(&helped_readers, 1, __ATOMIC_RELAXED); }

/* A reader with helpers also keeps a core busy with its merge, and one with its importers. */
static bool claim_help(void) {
  size_t others = __atomic_fetch_add(&helped_readers, 1, __ATOMIC_RELAXED);
  bool has_cores = others ? others < cpus() / (MOST_HELPERS + 2) : cpus() > 1;
  if (!has_cores)
    give_up_help();
  return has_cores;
}

/* ---- Doing jobs. These are called with the lock held. */

static struct job *earliest(struct ahead *ahead, unsigned state) {
  struct job *found = NULL;
  for (struct job *job = ahead->jobs; job < ahead->jobs + JOBS; job++)
    if (job->state == state && (!found || job->opened.clock < found->opened.clock))
      found = job;
  return found;
}

static bool do_a_job(struct frontend *self) {
  struct ahead *ahead = self->ahead;
  struct job *job = earliest(ahead, QUEUED);
  if (!job)
    return false;
  job->state = RUNNING;
  pthread_mutex_unlock(&ahead->lock);
  self->guess = GUESSING;
  bool done = decode_events(self, &job->place.stream, WINDOW_SIZE);
  self->guess = NOT_GUESSING;
  pthread_mutex_lock(&ahead->lock);
  job->state = done ? DONE : GIVEN_UP;
  pthread_cond_signal(&ahead->finished);
  return true;
}

static void *help(void *frontend) {
  struct ahead *ahead = ((struct frontend *)frontend)->ahead;
  pthread_mutex_lock(&ahead->lock);
  while (!ahead->closing)
    if (!do_a_job(frontend))
      pthread_cond_wait(&ahead->queued, &ahead->lock);
  pthread_mutex_unlock(&ahead->lock);
  return NULL;
}

/* Called at the first large packet, since most traces have none. */
static void start_helpers(struct ahead *ahead, size_t cores_left) {
  ahead->cores_left = cores_left;
  for (; ahead->helper_count < MOST_HELPERS && 1 + ahead->helper_count + cores_left < cpus(); ahead->helper_count++) {
    struct helper *helper = &ahead->helpers[ahead->helper_count];
    helper->frontend = (struct frontend){.ahead = ahead, .window = calloc(WINDOW_SIZE + PADDING, 1)};
    if (!helper->frontend.window || pthread_create(&helper->thread, NULL, help, &helper->frontend)) {
      free(helper->frontend.window);
      break;
    }
  }
}

/* ---- Finding jobs */

static void enter(struct place *place, const struct file *file) {
  place->file = file;
  place->copy = *file;
  place->stream.file = &place->copy;
}

/* Moves to the next packet, past a few small ones. What follows damage or a huge packet is left to packets.c. */
static void move_on(struct frontend *self, struct place *scout) {
  struct stream *stream = &scout->stream;
  int skips = MOST_SKIPS;
  do {
    stream->packet_start += stream->packet_size;
    while (stream->packet_start >= scout->copy.size && scout->file + 1 < stream->files_end) {
      enter(scout, scout->file + 1);
      stream->packet_start = 0;
    }
    if (stream->packet_start >= scout->copy.size || open_packet(self, stream) != DECODED ||
        stream->packet_size > WINDOW_SIZE)
      scout->file = NULL;
  } while (scout->file && stream->content_end / 8 < LEAST_AHEAD && skips--);
}

/* Moves to the first packet that the stream has not opened. */
static void catch_up(struct frontend *self, struct place *scout, const struct stream *stream) {
  scout->file = NULL;
  if (stream->file == stream->files_end)
    return;
  scout->stream = (struct stream){
      .files_end = stream->files_end, .packet_start = stream->packet_start, .packet_size = stream->packet_size};
  enter(scout, stream->file);
  move_on(self, scout);
}

static bool is_behind(const struct place *scout, const struct stream *stream) {
  uint64_t unopened = stream->packet_start + stream->packet_size;
  return scout->file < stream->file || (scout->file == stream->file && scout->stream.packet_start < unopened);
}

/* The job keeps its buffers. */
static void assign(struct job *job, const struct place *scout) {
  struct stream *stream = &job->place.stream, old = *stream;
  job->opened = *stream = scout->stream;
  enter(&job->place, scout->file);
  stream->last_clock = stream->clock;
  stream->events = old.events, stream->event_capacity = old.event_capacity;
  stream->values = old.values, stream->value_capacity = old.value_capacity;
}

/* Puts a scout that has moved on in its place, or out of the queue. */
static void requeue(struct ahead *ahead, size_t at) {
  struct place **queue = ahead->queue;
  if (!queue[at]->file)
    queue[at] = queue[--ahead->queue_length];
  for (size_t child; (child = 2 * at + 1) < ahead->queue_length; at = child) {
    child += child + 1 < ahead->queue_length && queue[child + 1]->stream.clock < queue[child]->stream.clock;
    struct place *parent = queue[at];
    if (parent->stream.clock <= queue[child]->stream.clock)
      break;
    queue[at] = queue[child];
    queue[child] = parent;
  }
}

/* The merge needs a packet at about the time when that begins. */
static struct place *next_needed(struct frontend *self) {
  for (struct ahead *ahead = self->ahead; ahead->queue_length; requeue(ahead, 0)) {
    struct place *scout = ahead->queue[0];
    const struct stream *stream = &self->streams[scout - ahead->scouts];
    if (!is_behind(scout, stream))
      return scout;
    catch_up(self, scout, stream);
  }
  return NULL;
}

void ahead_plan(struct frontend *self) {
  struct ahead *ahead = self->ahead;
  if (!ahead)
    return;
  pthread_mutex_lock(&ahead->lock);
  size_t cores_left = __atomic_load_n(&self->cores_left, __ATOMIC_RELAXED);
  struct place *scout;
  for (struct job *job; (job = earliest(ahead, FREE)) && (scout = next_needed(self));) {
    assign(job, scout);
    job->state = QUEUED;
    pthread_cond_signal(&ahead->queued);
    move_on(self, scout);
    requeue(ahead, 0);
    if (cores_left < ahead->cores_left && job->opened.content_end / 8 >= LEAST_AHEAD)
      start_helpers(ahead, cores_left);
  }
  pthread_mutex_unlock(&ahead->lock);
}

void frontend_leave_cores(struct frontend *self, size_t count) {
  __atomic_store_n(&self->cores_left, count, __ATOMIC_RELAXED);
}

void ahead_start(struct frontend *self) {
  if (self->carry || !claim_help())
    return;
  struct ahead *ahead = malloc(sizeof *ahead);
  struct place *scouts = ahead ? calloc(self->stream_count + 1, sizeof *scouts) : NULL;
  struct place **queue = scouts ? calloc(self->stream_count + 1, sizeof *queue) : NULL;
  if (!queue) {
    free(scouts);
    free(ahead);
    give_up_help();
    return;
  }
  *ahead = (struct ahead){.scouts = scouts, .queue = queue, .cores_left = SIZE_MAX};
  pthread_mutex_init(&ahead->lock, NULL);
  pthread_cond_init(&ahead->queued, NULL);
  pthread_cond_init(&ahead->finished, NULL);
  self->ahead = ahead;
  for (size_t i = 0; i < self->stream_count; i++) {
    catch_up(self, &scouts[i], &self->streams[i]);
    if (scouts[i].file)
      queue[ahead->queue_length++] = &scouts[i];
  }
  for (size_t i = ahead->queue_length; i--;)
    requeue(ahead, i);
  ahead_plan(self);
}

/* ---- Using them */

static bool begins_alike(const struct stream *guessed, const struct stream *real) {
  return guessed->class == real->class && guessed->at == real->at && guessed->content_end == real->content_end &&
         guessed->clock == real->clock && guessed->end_clock == real->end_clock && real->last_clock <= real->clock;
}

/* Gives `stream` the decoded events, by swapping their buffers. */
static void adopt(struct stream *stream, struct stream *decoded) {
  struct stream old = *stream;
  *stream = *decoded;
  *decoded = old;
  stream->file = old.file, stream->padding_start = old.padding_start;
  stream->sequence = old.sequence, stream->discarded = old.discarded, stream->position = old.position;
}

bool ahead_take(struct frontend *self, struct stream *stream) {
  struct ahead *ahead = self->ahead;
  if (!ahead)
    return false;
  bool taken = false;
  pthread_mutex_lock(&ahead->lock);
  for (struct job *job = ahead->jobs; job < ahead->jobs + JOBS; job++) {
    if (job->state == FREE || job->place.file != stream->file || job->opened.packet_start != stream->packet_start)
      continue;
    while (job->state == RUNNING)
      if (!do_a_job(self))
        pthread_cond_wait(&ahead->finished, &ahead->lock);
    struct stream *decoded = &job->place.stream;
    taken = job->state == DONE && begins_alike(&job->opened, stream) && decoded->next_event != decoded->events_end &&
            decoded->packet_size == stream->packet_size;
    if (taken)
      adopt(stream, decoded);
    forget_events(decoded);
    job->state = FREE;
  }
  pthread_mutex_unlock(&ahead->lock);
  return taken;
}

void ahead_pause(struct frontend *self) {
  if (!self->ahead)
    return;
  pthread_mutex_lock(&self->ahead->lock);
  while (earliest(self->ahead, RUNNING))
    pthread_cond_wait(&self->ahead->finished, &self->ahead->lock);
}

void ahead_resume(struct frontend *self) {
  if (self->ahead)
    pthread_mutex_unlock(&self->ahead->lock);
}

void ahead_close(struct frontend *self) {
  struct ahead *ahead = self->ahead;
  if (!ahead)
    return;
  pthread_mutex_lock(&ahead->lock);
  ahead->closing = true;
  pthread_cond_broadcast(&ahead->queued);
  pthread_mutex_unlock(&ahead->lock);
  for (size_t i = 0; i < ahead->helper_count; i++) {
    pthread_join(ahead->helpers[i].thread, NULL);
    free(ahead->helpers[i].frontend.window);
  }
  for (struct job *job = ahead->jobs; job < ahead->jobs + JOBS; job++)
    free_stream(&job->place.stream);
  pthread_cond_destroy(&ahead->queued);
  pthread_cond_destroy(&ahead->finished);
  pthread_mutex_destroy(&ahead->lock);
  free(ahead->scouts);
  free(ahead->queue);
  free(ahead);
  self->ahead = NULL;
  give_up_help();
}
