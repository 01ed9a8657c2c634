/* The Reader type of _direct and _babeltrace, which joins a front end to the core. thapi_py/base/extensions.py has its
 * interface. */
#include "frontend.h"

#include <stdlib.h>
#include <string.h>

#include "record_sums.h"

typedef struct {
  PyObject_HEAD
  struct core core;
  struct frontend *frontend;
  enum progress progress;
} Reader;

bool fail(PyObject *type, const char *message) {
  PyObject *text = PyUnicode_DecodeFSDefault(message);
  if (text)
    PyErr_SetObject(type, text);
  Py_XDECREF(text);
  return false;
}

/* ---- Batches, as the capsules of Arrow's Python protocol */

static void drop_schema(PyObject *capsule) {
  struct ArrowSchema *schema = PyCapsule_GetPointer(capsule, "arrow_schema");
  if (schema->release)
    schema->release(schema);
  free(schema);
}

static void drop_array(PyObject *capsule) {
  struct ArrowArray *array = PyCapsule_GetPointer(capsule, "arrow_array");
  if (array->release)
    array->release(array);
  free(array);
}

static PyObject *export(struct table *table) {
  struct ArrowSchema *schema = malloc(sizeof *schema);
  struct ArrowArray *array = malloc(sizeof *array);
  if (schema && array && table_export(table, schema, array))
    return Py_BuildValue("NN", PyCapsule_New(schema, "arrow_schema", drop_schema),
                         PyCapsule_New(array, "arrow_array", drop_array));
  free(schema);
  free(array);
  return PyErr_NoMemory();
}

/* Returns a list of the table's columns and of its sums', if it has any. */
static PyObject *export_records(struct table *table) {
  if (!table->sums)
    return Py_BuildValue("[N]", export(table));
  record_sums_restart(table->sums);
  return Py_BuildValue("[NN]", export(table), export(&table->sums->figures));
}

static PyObject *export_batch(struct core *core) {
  if (core_failed(core))
    return PyErr_NoMemory();
  PyObject *records = PyList_New(core->record_count);
  for (size_t i = 0; records && i < core->record_count; i++) {
    PyObject *capsules = export_records(&core->records[i]);
    if (!capsules || PyList_SetItem(records, i, capsules))
      Py_CLEAR(records);
  }
  if (!records)
    return NULL;
  return Py_BuildValue("{sNsNsNsNsN}", "calls", export(&core->calls), "polls", export(&core->polls), "totals",
                       export(&core->sums.totals), "returns", export(&core->presences.returns), "records", records);
}

/* ---- The Reader type */

static PyObject *reader_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
  refuse_positional(arguments);
  PyObject *trace = get_object(keywords, "trace"), *settings = get_object(keywords, "settings");
  PyObject *tables = get_tuple(settings, "tables"), *rules = get_tuple(settings, "rules");
  uint64_t first_call = get_integer(settings, "first_call"), clock_offset = get_integer(settings, "clock_offset");
  bool totals_only = get_bool(settings, "totals_only");
  if (PyErr_Occurred())
    return NULL;
  Reader *self = (Reader *)PyType_GenericAlloc(type, 0);
  if (!self)
    return NULL;
  core_init(&self->core, first_call, clock_offset, totals_only);
  if (!load_tables(&self->core, tables) || !load_rules(&self->core, rules) ||
      !(self->frontend = frontend_open(&self->core, trace)))
    Py_CLEAR(self);
  return (PyObject *)self;
}

static void reader_dealloc(PyObject *object) {
  PyTypeObject *type = Py_TYPE(object);
  if (((Reader *)object)->frontend)
    frontend_close(((Reader *)object)->frontend);
  core_free(&((Reader *)object)->core);
  PyObject_Free(object);
  Py_DECREF(type);
}

static size_t row_count(const struct core *core) {
  size_t rows = core->calls.length + core->polls.length + core->presences.returns.length;
  for (size_t i = 0; i < core->record_count; i++)
    rows += core->records[i].length;
  return rows;
}

#ifdef DIRECT
enum { EVENTS_PER_ROW = 128 };
#else
enum { EVENTS_PER_ROW = 32 };
#endif

/* What a batch costs in Python goes by its rows, and most events may give none. The limit on events
 * keeps the caller's progress bar and Ctrl-C alive. */
static enum progress fill_batch(Reader *self, size_t rows, char *error) {
  struct core *core = &self->core;
  uint64_t step = rows < 4096 ? rows : 4096, most_events = core->counters.events + EVENTS_PER_ROW * rows;
  enum progress progress;
  do
    progress = frontend_read(self->frontend, core->counters.events + step, error);
  while (progress == PROGRESS_MORE && row_count(core) < rows && core->counters.events < most_events);
  return progress;
}

static PyObject *reader_read(PyObject *object, PyObject *arguments, PyObject *keywords) {
  Reader *self = (Reader *)object;
  struct core *core = &self->core;
  refuse_positional(arguments);
  size_t rows = get_integer(keywords, "rows");
  if (PyErr_Occurred())
    return NULL;
  if (self->progress != PROGRESS_MORE)
    Py_RETURN_NONE;

  char error[ERROR_SIZE];
  PyThreadState *state = PyEval_SaveThread();
  self->progress = fill_batch(self, rows, error);
  PyEval_RestoreThread(state);
  if (self->progress == PROGRESS_END)
    core_finish(core);
  if (self->progress == PROGRESS_ERROR) {
    if (*error)
      fail(PyExc_RuntimeError, error);
    return NULL;
  }
  return export_batch(core);
}

#ifdef DIRECT
static PyObject *reader_resume(PyObject *object, PyObject *arguments, PyObject *keywords) {
  Reader *self = (Reader *)object;
  struct core *core = &self->core;
  refuse_positional(arguments);
  struct bytes spans = get_bytes(keywords, "coverage");
  char error[ERROR_SIZE];
  if (PyErr_Occurred() || frontend_read(self->frontend, 0, error) == PROGRESS_ERROR)
    return NULL;
  core_forget_counts(core);
  struct stored_span stored;
  for (size_t at = 0; at + sizeof stored <= spans.size; at += sizeof stored)
    core->out_of_memory |= !coverages_restore(&core->coverages, memcpy(&stored, spans.start + at, sizeof stored));
  return export_batch(core);
}

static PyObject *reader_leave_cores(PyObject *object, PyObject *arguments, PyObject *keywords) {
  refuse_positional(arguments);
  frontend_leave_cores(((Reader *)object)->frontend, get_integer(keywords, "count"));
  return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

static PyObject *reader_cut(PyObject *object, PyObject *arguments, PyObject *keywords) {
  Reader *self = (Reader *)object;
  refuse_positional(arguments);
  PyObject *held = get_tuple(keywords, "held"), *cut = held ? frontend_cut(self->frontend, held) : NULL;
  if (!cut)
    return NULL;
  core_finish(&self->core);
  return Py_BuildValue("NN", cut, export_batch(&self->core));
}
#endif

static PyObject *reader_texts(PyObject *object, PyObject *arguments, PyObject *keywords) {
  const struct texts *texts = &((Reader *)object)->core.texts;
  refuse_positional(arguments);
  size_t first = get_integer(keywords, "first");
  PyObject *list = PyErr_Occurred() ? NULL : PyList_New(first < texts->count ? texts->count - first : 0);
  for (size_t id = first; list && id < texts->count; id++) {
    PyObject *bytes = PyBytes_FromStringAndSize(texts->by_id[id]->bytes, texts->by_id[id]->length);
    if (!bytes || PyList_SetItem(list, id - first, bytes))
      Py_CLEAR(list);
  }
  return list;
}

static PyObject *reader_counters(PyObject *object, PyObject *unused) {
  (void)unused;
  const struct counters *counters = &((Reader *)object)->core.counters;
  return Py_BuildValue("{sKsKsKsKsKsK}", "events", counters->events, "bytes", counters->bytes, "unmatched_exits",
                       counters->unmatched_exits, "lost_events", counters->lost_events, "lost_packets",
                       counters->lost_packets, "unmeasured_losses", counters->unmeasured_losses);
}

static PyObject *reader_coverage(PyObject *object, PyObject *unused) {
  (void)unused;
  size_t ranks;
  unsigned long long time = covered_time(&((Reader *)object)->core.coverages, &ranks);
  return Py_BuildValue("{sKsn}", "time", time, "ranks", (Py_ssize_t)ranks);
}

static PyObject *reader_damage(PyObject *object, PyObject *unused) {
  (void)unused;
  return frontend_damage(((Reader *)object)->frontend);
}

static PyMethodDef reader_methods[] = {
    KEYWORD_METHOD("read", reader_read),
    KEYWORD_METHOD("texts", reader_texts),
#ifdef DIRECT
    KEYWORD_METHOD("resume", reader_resume),
    KEYWORD_METHOD("cut", reader_cut),
    KEYWORD_METHOD("leave_cores", reader_leave_cores),
#endif
    {"counters", reader_counters, METH_NOARGS, NULL},
    {"coverage", reader_coverage, METH_NOARGS, NULL},
    {"damage", reader_damage, METH_NOARGS, NULL},
    {0},
};

static PyType_Slot reader_slots[] = {
    {Py_tp_new, reader_new}, {Py_tp_dealloc, reader_dealloc}, {Py_tp_methods, reader_methods}, {0}};

static PyType_Spec reader_spec = {
    .name = "thapi_py.reader." MODULE_NAME ".Reader", .basicsize = sizeof(Reader), .slots = reader_slots};

static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = MODULE_NAME, .m_size = -1};

PyMODINIT_FUNC MODULE_INIT(void) {
  PyObject *module = PyModule_Create(&definition);
  PyObject *type = module ? PyType_FromSpec(&reader_spec) : NULL;
  if (!type || PyModule_AddObjectRef(module, "Reader", type))
    Py_CLEAR(module);
  Py_XDECREF(type);
  return module;
}
