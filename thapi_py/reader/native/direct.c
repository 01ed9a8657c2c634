/* The front end that decodes CTF 1.8 itself, from the description that direct.py makes. */
#include "direct.h"

#include <stdlib.h>
#ifdef __GLIBC__
#include <malloc.h>
#endif

/* ---- From Python */

static struct instruction *load_program(PyObject *dict, const char *key) {
  struct bytes code = get_bytes(dict, key);
  if (PyErr_Occurred())
    return NULL;
  struct instruction *program = malloc(code.size);
  return program ? memcpy(program, code.start, code.size) : (void *)PyErr_NoMemory();
}

static void free_event_class(void *class) {
  free(((struct event_class *)class)->program);
  free(class);
}

static struct event_class *load_event_class(struct frontend *self, PyObject *answer) {
  bool is_declared = answer != Py_None;
  const char *name = is_declared ? get_text(answer, "name") : NULL;
  PyObject *extractions = is_declared ? get_tuple(answer, "extractions") : NULL;
  if (PyErr_Occurred())
    return NULL;
  const struct rule *rule = is_declared ? core_rule(self->core, name) : NULL;
  size_t count = rule ? rule->selector_count : 0;
  struct event_class *class = calloc(1, sizeof *class + count * sizeof *class->takes);
  if (!class)
    return (void *)PyErr_NoMemory();
  class->rule = rule;
  class->take_count = count;
  bool ok = !is_declared || (class->program = load_program(answer, "program"));
  for (size_t i = 0; ok && i < count; i++) {
    PyObject *item = PyTuple_GetItem(extractions, i);
    class->takes[i].how = get_integer(item, "take");
    class->takes[i].r = get_integer(item, "register");
    class->takes[i].shape = get_integer(item, "shape");
    ok = !PyErr_Occurred();
  }
  if (ok) {
    class->is_flat = is_declared && flatten_event(class->program, &class->flat, class->takes, count);
    return class;
  }
  free_event_class(class);
  return NULL;
}

struct event_class *new_event_class(struct frontend *self, struct stream_class *stream, uint64_t id) {
  PyGILState_STATE gil = PyGILState_Ensure();
  PyObject *answer = PyObject_CallFunction(self->describe_event, "KK", stream->id, id);
  struct event_class *class = answer ? load_event_class(self, answer) : NULL;
  Py_XDECREF(answer);
  if (class) {
    class->id = id;
    ahead_pause(self);
    bool added = map_add(&stream->events, id, class);
    ahead_resume(self);
    if (!added) {
      free_event_class(class);
      class = (void *)PyErr_NoMemory();
    }
  }
  self->python_failed = !class;
  PyGILState_Release(gil);
  return class;
}

static bool load_stream_class(struct stream_class *class, PyObject *item) {
  class->id = get_integer(item, "id");
  class->frequency = get_integer(item, "frequency");
  class->origin = get_integer(item, "origin");
  class->packet_context = load_program(item, "packet_context");
  class->event_header = load_program(item, "event_header");
  if (class->event_header)
    class->flat_header = flatten_header(class->event_header);
  return !PyErr_Occurred();
}

/* What the last cut knew of a stream. */
struct resumed {
  struct position position;
  uint64_t discarded;
};

static bool load_position(struct frontend *self, PyObject *item) {
  struct resumed resumed = {{get_integer(item, "stream"), get_integer(item, "packet"), get_integer(item, "events"),
                             get_integer(item, "bits"), 0},
                            get_integer(item, "discarded")};
  if (PyErr_Occurred() || map_get(&self->positions, resumed.position.stream))
    return !PyErr_Occurred();
  struct resumed *copy = malloc(sizeof *copy);
  if (copy && map_add(&self->positions, resumed.position.stream, memcpy(copy, &resumed, sizeof resumed)))
    return true;
  free(copy);
  return PyErr_NoMemory();
}

static bool add_in_memory(struct frontend *self, PyObject *bytes, const char *name, bool is_carried) {
  const char *data = PyBytes_AsString(bytes);
  if (!data)
    return false;
  struct file *file = &self->files[self->file_count++];
  *file = (struct file){.path = strdup(name), .data = data, .is_carried = is_carried, .size = PyBytes_Size(bytes)};
  return file->path || PyErr_NoMemory();
}

static bool load_resumption(struct frontend *self, PyObject *resumption) {
  self->resumes = true;
  self->resumption = Py_NewRef(resumption); /* which owns the data */
  PyObject *unsaved = get_tuple(resumption, "unsaved"), *positions = get_tuple(resumption, "positions");
  PyObject *carried = get_object(resumption, "carried");
  self->until = get_integer(resumption, "until");
  self->most_events = get_integer(resumption, "most_events");
  if (self->most_events && !(self->carry = calloc(1, sizeof *self->carry)))
    return PyErr_NoMemory();
  bool ok = !PyErr_Occurred() && add_in_memory(self, carried, "the stream of carried events", true);
  for (Py_ssize_t i = 0; ok && i < PyTuple_Size(unsaved); i++)
    ok = add_in_memory(self, PyTuple_GetItem(unsaved, i), "a ring buffer", false);
  for (Py_ssize_t i = 0; ok && i < PyTuple_Size(positions); i++)
    ok = load_position(self, PyTuple_GetItem(positions, i));
  return ok;
}

static bool load_description(struct frontend *self, PyObject *description) {
  PyObject *paths = get_tuple(description, "files"), *classes = get_tuple(description, "stream_classes");
  struct bytes magic = get_bytes(description, "magic");
  self->describe_event = Py_XNewRef(get_object(description, "event_class"));
  PyObject *resumption = get_object(description, "resumption");
  PyObject *unsaved = resumption == Py_None ? NULL : get_tuple(resumption, "unsaved");
  if (PyErr_Occurred())
    return false;
  if ((self->has_magic = magic.size == sizeof self->magic))
    memcpy(self->magic, magic.start, sizeof self->magic);

  size_t file_count = PyTuple_Size(paths), class_count = PyTuple_Size(classes);
  size_t most_files = file_count + 1 + (unsaved ? PyTuple_Size(unsaved) : 0);
  self->files = calloc(most_files, sizeof *self->files);
  self->streams = calloc(most_files, sizeof *self->streams);
  self->heap = calloc(most_files, sizeof *self->heap);
  self->classes = calloc(class_count + 1, sizeof *self->classes);
  self->window = calloc(WINDOW_SIZE + PADDING, 1);
  self->window_capacity = WINDOW_SIZE;
  if (!self->files || !self->streams || !self->heap || !self->classes || !self->window)
    return PyErr_NoMemory();
  for (size_t i = 0; i < class_count; i++)
    if (!load_stream_class(&self->classes[self->class_count++], PyTuple_GetItem(classes, i)))
      return false;
  for (size_t i = 0; i < file_count; i++) {
    const char *path = PyBytes_AsString(PyTuple_GetItem(paths, i));
    if (!path || !(self->files[self->file_count++].path = strdup(path)))
      return path ? PyErr_NoMemory() : NULL;
  }
  self->until = INT64_MAX;
  if (unsaved && !load_resumption(self, resumption))
    return false;
  return (self->packet_header = load_program(description, "packet_header"));
}

struct frontend *frontend_open(struct core *core, PyObject *description) {
  struct frontend *self = calloc(1, sizeof *self);
  if (!self)
    return (void *)PyErr_NoMemory();
  self->core = core;
  if (load_description(self, description))
    return self;
  frontend_close(self);
  return NULL;
}

PyObject *frontend_damage(struct frontend *self) {
  PyObject *list = PyList_New(0);
  for (struct file *file = self->files; list && file < self->files + self->file_count; file++) {
    if (!file->damage)
      continue;
    PyObject *item =
        Py_BuildValue("{sysisK}", "path", file->path, "state", file->damage, "lost_bytes", file->lost_bytes);
    if (!item || PyList_Append(list, item))
      Py_CLEAR(list);
    Py_XDECREF(item);
  }
  return list;
}

void frontend_close(struct frontend *self) {
  ahead_close(self);
  for (size_t i = 0; i < self->stream_count; i++)
    free_stream(&self->streams[i]);
  for (size_t i = 0; i < self->file_count; i++)
    free(self->files[i].path);
  for (size_t i = 0; i < self->class_count; i++) {
    free(self->classes[i].packet_context);
    free(self->classes[i].event_header);
    map_free(&self->classes[i].events, free_event_class);
  }
  Py_XDECREF(self->describe_event);
  Py_XDECREF(self->resumption);
  map_free(&self->positions, free);
  if (self->carry)
    carry_free(self->carry);
  free(self->carry);
  free(self->packet_header);
  free(self->files);
  free(self->streams);
  free(self->heap);
  free(self->classes);
  free(self->window);
#ifdef __GLIBC__ /* which would keep the packets' room for this thread alone, and the next host has another */
  if (self->stream_count > 8)
    malloc_trim(0);
#endif
  free(self);
}

/* ---- Merging. Equal times go by stream class and then by stream, as in babeltrace2. */

static int order(uint64_t a, uint64_t b) { return (a > b) - (a < b); }

static int compare_files(const void *left, const void *right) {
  const struct file *a = left, *b = right;
  int result = order(a->class ? a->class->id : UINT64_MAX, b->class ? b->class->id : UINT64_MAX);
  result = result ? result : order(a->instance, b->instance);
  result = result || a->instance == UINT64_MAX ? result : order(a->begin, b->begin);
  return result ? result : strcmp(a->path, b->path);
}

static bool precedes(const struct stream *a, const struct stream *b) {
  return a->next_event->time < b->next_event->time || (a->next_event->time == b->next_event->time && a < b);
}

static void sift_down(struct frontend *self, size_t at) {
  struct stream **heap = self->heap;
  for (size_t child; (child = 2 * at + 1) < self->heap_count; at = child) {
    child += child + 1 < self->heap_count && precedes(heap[child + 1], heap[child]);
    if (!precedes(heap[child], heap[at]))
      break;
    struct stream *parent = heap[at];
    heap[at] = heap[child];
    heap[child] = parent;
  }
}

static struct stream new_stream(const struct frontend *self, struct file *file) {
  struct stream stream = {file, .sequence = UINT64_MAX, .discarded = UINT64_MAX,
                          .position = {.stream = file->instance, .sequence = UINT64_MAX}};
  const struct resumed *resumed = map_get(&self->positions, file->instance);
  if (resumed) {
    stream.position = resumed->position;
    stream.sequence = resumed->position.sequence, stream.discarded = resumed->discarded;
  }
  return stream;
}

/* Feeds the core one event at least, and then those before the time `limit` and the count `until`. */
static inline void feed_from(struct frontend *self, struct stream *stream, int64_t limit, uint64_t until) {
  struct core *core = self->core;
  struct event *event = stream->next_event;
  struct value *values = stream->next_value;
  do {
    if (event->rule)
      core_event(core, event->rule, event->time, event->pid, event->tid, values);
    if (self->carry &&
        !carry_note(self->carry, core, event->rule, event->time, values, stream->places[event - stream->events]))
      core->out_of_memory = true;
    values += event->rule ? event->rule->selector_count : 0;
  } while ((++event != stream->events_end) & (++core->counters.events < until) && event->time < limit);
  stream->next_event = event;
  stream->next_value = values;
}

/* Feeds the core all of the carried events, ahead of any other. The listing just merges them. */
static bool replays(struct frontend *self, struct stream *stream) {
#ifdef LISTING
  (void)self, (void)stream;
  return false;
#else
  if (!stream->file->is_carried)
    return false;
  while (refill(self, stream))
    feed_from(self, stream, INT64_MAX, UINT64_MAX);
  self->most_events += self->carried_count = self->core->counters.events;
  return true;
#endif
}

static void start(struct frontend *self) {
  struct file *files = self->files, *end = files + self->file_count;
  for (struct file *file = files; file < end; file++)
    identify(self, file);
  qsort(files, self->file_count, sizeof *files, compare_files);
  for (struct file *file = files; file < end; file++) {
    bool continues = file > files && file->instance != UINT64_MAX && file->instance == file[-1].instance &&
                     file->class == file[-1].class;
    if (!continues)
      self->streams[self->stream_count++] = new_stream(self, file);
    self->streams[self->stream_count - 1].files_end = file + 1;
  }
  for (size_t i = 0; i < self->stream_count; i++)
    if (!replays(self, &self->streams[i]) && refill(self, &self->streams[i]))
      self->heap[self->heap_count++] = &self->streams[i];
  for (size_t i = self->heap_count; i--;)
    sift_down(self, i);
  self->started = true;
#ifndef LISTING /* whose time goes to writing text */
  ahead_start(self);
#endif
}

/* Feeds the core from the earliest stream for as long as it stays the earliest. */
static void feed(struct frontend *self, uint64_t until) {
  struct stream **heap = self->heap, *stream = heap[0];
  int64_t limit = self->until;
  for (size_t i = 1; i <= 2 && i < self->heap_count; i++)
    if (heap[i]->next_event->time < limit)
      limit = heap[i]->next_event->time;

  feed_from(self, stream, limit, until);
  if (stream->next_event == stream->events_end && !refill(self, stream)) {
    free_stream(stream);
    heap[0] = heap[--self->heap_count];
  }
  sift_down(self, 0);
}

static bool has_more(const struct frontend *self) {
  return self->heap_count && (self->heap[0]->next_event->time < self->until || self->until == INT64_MAX) &&
         (!self->carry || self->core->counters.events < self->most_events);
}

enum progress frontend_read(struct frontend *self, uint64_t until, char *error) {
  *error = '\0';
  if (!self->started)
    start(self);
  until = self->carry && self->most_events < until ? self->most_events : until;
  while (has_more(self) && self->core->counters.events < until && !self->python_failed)
    feed(self, until);
  if (!has_more(self))
    ahead_close(self);
  return self->python_failed ? PROGRESS_ERROR
         : has_more(self)    ? PROGRESS_MORE
         : self->carry       ? PROGRESS_CUT
                             : PROGRESS_END;
}
