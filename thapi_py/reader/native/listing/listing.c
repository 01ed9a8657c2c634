/* Merges the streams of several traces by time, and writes a line for each event.
 * thapi_py/base/extensions/_listing.pyi has the interface.
 *
 * The direct decoder checks the events and notes where each is. An event's program runs again when its turn
 * comes, so that only the trace's bytes wait in memory, and not their much longer text. */
#include "direct.h"
#include "formats.h"
#include "event_filter.h"

#include <stdlib.h>
#include <time.h>

enum { MOST_EVENTS_AT_ONCE = 1 << 18 }; /* keeps Ctrl-C alive where few are listed */

struct trace {
  struct core core; /* has no rules, and only counts */
  struct frontend *frontend;
  struct event_filter filter;
};

struct cursor {
  struct trace *trace;
  struct stream *stream;
};

struct printer {
  struct buffer out;
  struct second second;
  struct format **formats;
  size_t format_count;
  const struct map *names; /* of the event's trace */
};

typedef struct {
  PyObject_HEAD
  PyObject *described_formats, *region; /* the traces' filters point into the second */
  struct printer printer;
  struct trace *traces;
  size_t trace_count;
  struct cursor *heap;
  size_t heap_count;
  long long begin, end;
} Lister;

/* ---- Formats, which Python adds to a list as it compiles event classes */

static void load_piece(struct piece *piece, PyObject *dict, const char *key) {
  struct bytes text = get_bytes(dict, key);
  if (PyErr_Occurred())
    return;
  *piece = (struct piece){malloc(text.size + 1), text.size};
  if (piece->bytes)
    memcpy(piece->bytes, text.start, text.size);
  else
    PyErr_NoMemory();
}

static const struct format *earlier(const struct printer *printer, Py_ssize_t index) {
  return index >= 0 && (size_t)index < printer->format_count ? printer->formats[index] : NULL;
}

static bool load_format(struct printer *printer, PyObject *described) {
  PyObject *items = get_tuple(described, "items");
  if (!items)
    return false;
  struct format *format = calloc(1, sizeof *format + PyTuple_Size(items) * sizeof *format->items);
  if (!format)
    return PyErr_NoMemory();
  format->kind = get_integer(described, "kind");
  format->size = get_integer(described, "size");
  format->is_signed = get_bool(described, "signed");
  format->inner = earlier(printer, get_index(described, "inner"));
  load_piece(&format->open, described, "open");
  load_piece(&format->close, described, "close");
  printer->formats[printer->format_count++] = format;
  for (Py_ssize_t i = 0; i < PyTuple_Size(items); i++) {
    PyObject *each = PyTuple_GetItem(items, i);
    struct item *item = &format->items[format->item_count++];
    item->first = get_integer(each, "first");
    item->last = get_integer(each, "last");
    item->format = earlier(printer, get_index(each, "format"));
    load_piece(&item->text, each, "text");
  }
  return !PyErr_Occurred();
}

static bool load_new_formats(Lister *self) {
  struct printer *printer = &self->printer;
  size_t count = PyList_Size(self->described_formats);
  if (count <= printer->format_count)
    return true;
  struct format **formats = realloc(printer->formats, count * sizeof *formats);
  if (!formats)
    return PyErr_NoMemory();
  printer->formats = formats;
  while (printer->format_count < count)
    if (!load_format(printer, PyList_GetItem(self->described_formats, printer->format_count)))
      return false;
  return true;
}

static void free_format(struct format *format) {
  for (size_t i = 0; i < format->item_count; i++)
    free(format->items[i].text.bytes);
  free(format->open.bytes);
  free(format->close.bytes);
  free(format);
}

/* ---- Lines */

void show(const struct machine *m, const struct instruction *i) {
  struct buffer *out = &m->printer->out;
  const struct format *format = m->printer->formats[i->a];
  const uint64_t *r = m->registers;
  if (format->kind == KIND_NAME && !i->b)
    put_name(out, format, r[i->r], map_get(m->printer->names, r[i->r]));
  else if (format->kind <= KIND_FLAGS && !i->b)
    put_number(out, format, r[i->r]);
  else if (format->kind <= KIND_CLOSE && !i->b)
    put_literal(out, format);
  else if (i->shape)
    put_elements(out, format, m->origin, r[i->r], r[i->r + 1], i->shape);
  else
    put_memory(out, format, (const uint8_t *)(m->origin + r[i->r] / 8), r[i->r + 1], r[i->c]);
}

static void list_event(Lister *self, struct cursor cursor) {
  const struct event *event = cursor.stream->next_event;
  struct machine start = cursor.stream->kept_machine;
  start.at = event->at;
  /* The first run is silent, since a field's format may depend on a later field. */
  struct machine m = start;
  run(&m, event->program);
  if (!passes(&cursor.trace->filter, event->program, &m, event->pid, event->tid) || event->time < self->begin)
    return;
  start.printer = &self->printer;
  self->printer.names = &cursor.trace->filter.texts;
  put_time(&self->printer.out, &self->printer.second, event->time);
  run(&start, event->program);
}

/* ---- Merging. Equal times go by trace, and then by stream. */

static bool precedes(struct cursor a, struct cursor b) {
  int64_t first = a.stream->next_event->time, second = b.stream->next_event->time;
  return first != second ? first < second : a.trace != b.trace ? a.trace < b.trace : a.stream < b.stream;
}

static void sift_down(Lister *self, size_t at) {
  struct cursor *heap = self->heap;
  for (size_t child; (child = 2 * at + 1) < self->heap_count; at = child) {
    child += child + 1 < self->heap_count && precedes(heap[child + 1], heap[child]);
    if (!precedes(heap[child], heap[at]))
      break;
    struct cursor parent = heap[at];
    heap[at] = heap[child];
    heap[child] = parent;
  }
}

/* After decoding, which may have met new event classes. */
static bool caught_up(Lister *self, const struct trace *trace) {
  if (trace->frontend->python_failed)
    return false;
  return trace->core.out_of_memory || trace->filter.out_of_memory ? !!PyErr_NoMemory() : load_new_formats(self);
}

static bool open_trace(Lister *self, PyObject *description, struct event_filter filter) {
  struct trace *trace = &self->traces[self->trace_count++];
  core_init(&trace->core, 0, 0, false);
  trace->filter = filter;
  struct frontend *frontend = trace->frontend = frontend_open(&trace->core, description);
  char error[ERROR_SIZE];
  if (!frontend || frontend_read(frontend, 0, error) == PROGRESS_ERROR || !caught_up(self, trace))
    return false;
  struct cursor *heap = realloc(self->heap, (self->heap_count + frontend->heap_count + 1) * sizeof *heap);
  if (!heap)
    return PyErr_NoMemory();
  self->heap = heap;
  for (size_t i = 0; i < frontend->heap_count; i++)
    heap[self->heap_count++] = (struct cursor){trace, frontend->heap[i]};
  return true;
}

/* ---- The Lister type */

static PyObject *lister_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
  Lister *self = (Lister *)PyType_GenericAlloc(type, 0);
  if (!self)
    return NULL;
  refuse_positional(arguments);
  PyObject *traces = get_tuple(keywords, "traces");
  self->described_formats = Py_XNewRef(get_instance(keywords, "formats", &PyList_Type));
  self->region = Py_XNewRef(get_object(keywords, "region"));
  self->begin = get_integer(keywords, "begin");
  self->end = get_integer(keywords, "end");
  struct bytes region = self->region == Py_None ? (struct bytes){0} : get_bytes(keywords, "region");
  struct event_filter filter = {.region = region.start,
                                .region_length = region.size,
                                .hidden_backends = get_integer(keywords, "hidden_backends")};
  bool ok = !PyErr_Occurred();
  if (ok && !(self->traces = calloc(PyTuple_Size(traces) + 1, sizeof *self->traces)))
    ok = PyErr_NoMemory();
  for (Py_ssize_t i = 0; ok && i < PyTuple_Size(traces); i++)
    ok = open_trace(self, PyTuple_GetItem(traces, i), filter);
  for (size_t i = self->heap_count; ok && i--;)
    sift_down(self, i);
  tzset();
  if (!ok)
    Py_CLEAR(self);
  return (PyObject *)self;
}

static void lister_dealloc(PyObject *object) {
  Lister *self = (Lister *)object;
  PyTypeObject *type = Py_TYPE(object);
  for (struct trace *trace = self->traces; trace < self->traces + self->trace_count; trace++) {
    if (trace->frontend)
      frontend_close(trace->frontend);
    core_free(&trace->core);
    free_event_filter(&trace->filter);
  }
  for (size_t i = 0; i < self->printer.format_count; i++)
    free_format(self->printer.formats[i]);
  free(self->printer.formats);
  free(self->printer.out.bytes);
  free(self->traces);
  free(self->heap);
  Py_XDECREF(self->described_formats);
  Py_XDECREF(self->region);
  PyObject_Free(object);
  Py_DECREF(type);
}

static bool has_more(const Lister *self) {
  return self->heap_count && (self->heap->stream->next_event->time < self->end || self->end == INT64_MAX);
}

static PyObject *lister_read(PyObject *object, PyObject *arguments, PyObject *keywords) {
  Lister *self = (Lister *)object;
  struct buffer *out = &self->printer.out;
  refuse_positional(arguments);
  size_t size = get_integer(keywords, "size");
  if (PyErr_Occurred())
    return NULL;
  if (!has_more(self))
    Py_RETURN_NONE;
  out->length = 0;
  for (int count = 0; count < MOST_EVENTS_AT_ONCE && out->length < size && has_more(self); count++) {
    struct cursor first = *self->heap;
    list_event(self, first);
    if (++first.stream->next_event == first.stream->events_end) {
      if (!refill(first.trace->frontend, first.stream)) {
        free_stream(first.stream);
        *self->heap = self->heap[--self->heap_count];
      }
      if (!caught_up(self, first.trace)) {
        self->heap_count = 0;
        return NULL;
      }
    }
    sift_down(self, 0);
  }
  return out->out_of_memory ? PyErr_NoMemory() : PyBytes_FromStringAndSize(out->bytes, out->length);
}

static PyObject *lister_losses(PyObject *object, PyObject *arguments, PyObject *keywords) {
  Lister *self = (Lister *)object;
  refuse_positional(arguments);
  size_t index = get_integer(keywords, "trace");
  if (PyErr_Occurred())
    return NULL;
  if (index >= self->trace_count)
    return PyErr_Format(PyExc_IndexError, "there is no trace %zu", index);
  const struct counters *counters = &self->traces[index].core.counters;
  PyObject *counts = Py_BuildValue("{sKsKsK}", "lost_events", counters->lost_events, "lost_packets",
                                   counters->lost_packets, "unmeasured_losses", counters->unmeasured_losses);
  if (!counts)
    return NULL;
  return Py_BuildValue("{sNsN}", "counters", counts, "damage", frontend_damage(self->traces[index].frontend));
}

static PyMethodDef lister_methods[] = {
    KEYWORD_METHOD("read", lister_read), KEYWORD_METHOD("losses", lister_losses), {0}};

static PyType_Slot lister_slots[] = {
    {Py_tp_new, lister_new}, {Py_tp_dealloc, lister_dealloc}, {Py_tp_methods, lister_methods}, {0}};

static PyType_Spec lister_spec = {
    .name = "thapi_py.base.extensions._listing.Lister", .basicsize = sizeof(Lister), .slots = lister_slots};

static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_listing", .m_size = -1};

PyMODINIT_FUNC PyInit__listing(void) {
  PyObject *module = PyModule_Create(&definition);
  PyObject *type = module ? PyType_FromSpec(&lister_spec) : NULL;
  if (!type || PyModule_AddObjectRef(module, "Lister", type))
    Py_CLEAR(module);
  Py_XDECREF(type);
  return module;
}
