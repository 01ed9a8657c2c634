/* The _self_time extension. thapi_py/reader/_self_time.pyi has the interface. */
#include "../arguments.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "../arrow.h"
#include "self_time.h"

static const char capsule_name[] = "thapi_py.self_time";

static void destroy(PyObject *capsule) {
  struct self_timer *timer = PyCapsule_GetPointer(capsule, capsule_name);
  self_time_free(timer);
  free(timer);
}

static PyObject *create(PyObject *module, PyObject *arguments, PyObject *keywords) {
  (void)module;
  refuse_positional(arguments);
  int file = get_integer(keywords, "file");
  if (PyErr_Occurred())
    return NULL;
  struct self_timer *timer = calloc(1, sizeof *timer);
  if (!timer)
    return PyErr_NoMemory();
  timer->file = file;
  PyObject *capsule = PyCapsule_New(timer, capsule_name, destroy);
  if (!capsule)
    free(timer);
  return capsule;
}

static int add_all(struct self_timer *timer, size_t count, const uint64_t *threads, const int64_t *starts,
                   const int64_t *durations, int64_t *self_times) {
  int error = 0;
  for (size_t i = 0; i < count && !error; i++) {
    int64_t end;
    if (durations[i] <= 0 || __builtin_add_overflow(starts[i], durations[i], &end))
      self_times[i] = durations[i];
    else
      error = self_time_add(timer, threads[i], starts[i], end, &self_times[i]);
  }
  return error;
}

static bool has_spans(const struct ArrowSchema *schema) {
  return schema->n_children == 3 && !strcmp(schema->children[0]->format, "L") &&
         !strcmp(schema->children[1]->format, "l") && !strcmp(schema->children[2]->format, "l");
}

static const void *column(const struct ArrowArray *rows, int index) {
  return (const int64_t *)rows->children[index]->buffers[1] + rows->children[index]->offset + rows->offset;
}

static int add_stream(struct self_timer *timer, struct ArrowArrayStream *stream, int64_t *self_times, int64_t room) {
  struct ArrowSchema schema;
  if (stream->get_schema(stream, &schema))
    return EINVAL;
  int error = has_spans(&schema) ? 0 : EINVAL;
  schema.release(&schema);
  struct ArrowArray rows;
  while (!error && !(error = stream->get_next(stream, &rows)) && rows.release) {
    if (rows.length > room) {
      error = EINVAL;
    } else if (rows.length) {
      error = add_all(timer, rows.length, column(&rows, 0), column(&rows, 1), column(&rows, 2), self_times);
      self_times += rows.length;
      room -= rows.length;
    }
    rows.release(&rows);
  }
  return !error && room ? EINVAL : error;
}

static PyObject *add(PyObject *module, PyObject *arguments, PyObject *keywords) {
  (void)module;
  refuse_positional(arguments);
  struct self_timer *timer = get_capsule(keywords, "timer", capsule_name);
  PyObject *destination = get_object(keywords, "self_times"), *owner;
  struct ArrowArrayStream *stream = get_arrow_stream(keywords, "spans", &owner);
  Py_buffer self_times;
  if (!stream || PyObject_GetBuffer(destination, &self_times, PyBUF_WRITABLE)) {
    Py_XDECREF(owner);
    return NULL;
  }
  PyThreadState *thread = PyEval_SaveThread();
  int error = add_stream(timer, stream, self_times.buf, self_times.len / sizeof(int64_t));
  PyEval_RestoreThread(thread);
  PyBuffer_Release(&self_times);
  Py_DECREF(owner);
  return PyLong_FromLong(error);
}

static PyObject *failure(int error) { return errno = error, PyErr_SetFromErrno(PyExc_OSError); }

static PyObject *restore(PyObject *module, PyObject *arguments, PyObject *keywords) {
  (void)module;
  refuse_positional(arguments);
  struct self_timer *timer = get_capsule(keywords, "timer", capsule_name);
  struct bytes spans = get_bytes(keywords, "spans");
  if (PyErr_Occurred())
    return NULL;
  int error = 0;
  struct stored_span stored;
  for (size_t at = 0; !error && at + sizeof stored <= spans.size; at += sizeof stored)
    error = self_time_restore(timer, memcpy(&stored, spans.start + at, sizeof stored));
  return error ? failure(error) : Py_NewRef(Py_None);
}

/* Appends a thread's spans in order of time. */
static bool store_thread(struct self_timer *timer, uint64_t thread, int64_t now, PyObject *open, PyObject *list) {
  PyObject *key = PyLong_FromUnsignedLongLong(thread), *starts = key ? PyDict_GetItem(open, key) : NULL;
  Py_XDECREF(key);
  const int64_t *times = starts ? (const int64_t *)PyBytes_AsString(starts) : NULL;
  size_t count = times ? PyBytes_Size(starts) / sizeof *times : 0;
  Py_ssize_t first = PyList_Size(list);
  struct stored_span stored = {.owner = thread};
  int error = 0;
  while (!PyErr_Occurred() && !(error = self_time_take(timer, thread, now, times, count, &stored.span))) {
    PyObject *item = PyBytes_FromStringAndSize((const char *)&stored, sizeof stored);
    if (item)
      PyList_Insert(list, first, item);
    Py_XDECREF(item);
  }
  return !PyErr_Occurred() && (error == ENOENT || failure(error));
}

static PyObject *store(PyObject *module, PyObject *arguments, PyObject *keywords) {
  (void)module;
  refuse_positional(arguments);
  struct self_timer *timer = get_capsule(keywords, "timer", capsule_name);
  PyObject *open = get_instance(keywords, "open", &PyDict_Type);
  int64_t now = get_integer(keywords, "now");
  PyObject *list = PyErr_Occurred() ? NULL : PyList_New(0);
  for (size_t i = 0; list && i < timer->threads.capacity; i++)
    if (timer->threads.slots[i].value && !store_thread(timer, timer->threads.slots[i].key, now, open, list))
      Py_CLEAR(list);
  return list;
}

static PyMethodDef methods[] = {KEYWORD_METHOD("create", create),
                                KEYWORD_METHOD("add", add),
                                KEYWORD_METHOD("store", store),
                                KEYWORD_METHOD("restore", restore),
                                {0}};
static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_self_time", .m_methods = methods};

PyMODINIT_FUNC PyInit__self_time(void) { return PyModule_Create(&definition); }
