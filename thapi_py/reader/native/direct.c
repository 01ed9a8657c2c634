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
  if (ok)
    return class;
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
  return !PyErr_Occurred();
}

static bool load_description(struct frontend *self, PyObject *description) {
  PyObject *paths = get_tuple(description, "files"), *classes = get_tuple(description, "stream_classes");
  struct bytes magic = get_bytes(description, "magic");
  self->describe_event = Py_XNewRef(get_object(description, "event_class"));
  if (PyErr_Occurred())
    return false;
  if ((self->has_magic = magic.size == sizeof self->magic))
    memcpy(self->magic, magic.start, sizeof self->magic);

  size_t file_count = PyTuple_Size(paths), class_count = PyTuple_Size(classes);
  self->files = calloc(file_count + 1, sizeof *self->files);
  self->streams = calloc(file_count + 1, sizeof *self->streams);
  self->heap = calloc(file_count + 1, sizeof *self->heap);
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

static void start(struct frontend *self) {
  struct file *files = self->files, *end = files + self->file_count;
  for (struct file *file = files; file < end; file++)
    identify(self, file);
  qsort(files, self->file_count, sizeof *files, compare_files);
  for (struct file *file = files; file < end; file++) {
    bool continues = file > files && file->instance != UINT64_MAX && file->instance == file[-1].instance &&
                     file->class == file[-1].class;
    if (!continues)
      self->streams[self->stream_count++] = (struct stream){file, .sequence = UINT64_MAX, .discarded = UINT64_MAX};
    self->streams[self->stream_count - 1].files_end = file + 1;
  }
  for (size_t i = 0; i < self->stream_count; i++)
    if (refill(self, &self->streams[i]))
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
  struct core *core = self->core;
  struct stream **heap = self->heap, *stream = heap[0];
  int64_t limit = INT64_MAX;
  for (size_t i = 1; i <= 2 && i < self->heap_count; i++)
    if (heap[i]->next_event->time < limit)
      limit = heap[i]->next_event->time;

  struct event *event = stream->next_event;
  struct value *values = stream->next_value;
  do {
    if (event->rule) {
      core_event(core, event->rule, event->time, event->pid, event->tid, values);
      values += event->rule->selector_count;
    }
  } while ((++event != stream->events_end) & (++core->counters.events < until) && event->time < limit);
  stream->next_event = event;
  stream->next_value = values;

  if (event == stream->events_end && !refill(self, stream)) {
    free_stream(stream);
    heap[0] = heap[--self->heap_count];
  }
  sift_down(self, 0);
}

enum progress frontend_read(struct frontend *self, uint64_t until, char *error) {
  *error = '\0';
  if (!self->started)
    start(self);
  while (self->heap_count && self->core->counters.events < until && !self->python_failed)
    feed(self, until);
  if (!self->heap_count)
    ahead_close(self);
  return self->python_failed ? PROGRESS_ERROR : self->heap_count ? PROGRESS_MORE : PROGRESS_END;
}
