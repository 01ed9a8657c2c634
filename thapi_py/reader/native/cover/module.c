/* cover.h for Python; _cover.pyi has the interface. */
#include <Python.h>

#include <errno.h>
#include <stdlib.h>

#include "cover.h"

static const char capsule_name[] = "thapi_py.cover";

static void destroy(PyObject *capsule) {
  struct cover *cover = PyCapsule_GetPointer(capsule, capsule_name);
  cover_free(cover);
  free(cover);
}

static PyObject *create(PyObject *module, PyObject *arguments) {
  (void)module;
  int file;
  if (!PyArg_ParseTuple(arguments, "i", &file))
    return NULL;
  struct cover *cover = calloc(1, sizeof *cover);
  if (!cover)
    return PyErr_NoMemory();
  cover->file = file;
  PyObject *capsule = PyCapsule_New(cover, capsule_name, destroy);
  if (!capsule)
    free(cover);
  return capsule;
}

static int add_all(struct cover *cover, size_t count, const uint64_t *threads, const int64_t *starts,
                   const int64_t *durations, int64_t *self_times) {
  int error = 0;
  for (size_t i = 0; i < count && !error; i++) {
    int64_t end;
    if (durations[i] <= 0 || __builtin_add_overflow(starts[i], durations[i], &end))
      self_times[i] = durations[i];
    else
      error = cover_add(cover, threads[i], starts[i], end, &self_times[i]);
  }
  return error;
}

static PyObject *add(PyObject *module, PyObject *arguments) {
  (void)module;
  PyObject *capsule;
  Py_buffer threads, starts, durations, self_times;
  if (!PyArg_ParseTuple(arguments, "Oy*y*y*w*", &capsule, &threads, &starts, &durations, &self_times))
    return NULL;
  struct cover *cover = PyCapsule_GetPointer(capsule, capsule_name);
  Py_ssize_t size = self_times.len;
  int error = EINVAL;
  if (cover && threads.len == size && starts.len == size && durations.len == size) {
    Py_BEGIN_ALLOW_THREADS
    error = add_all(cover, size / sizeof(int64_t), threads.buf, starts.buf, durations.buf, self_times.buf);
    Py_END_ALLOW_THREADS
  }
  PyBuffer_Release(&threads);
  PyBuffer_Release(&starts);
  PyBuffer_Release(&durations);
  PyBuffer_Release(&self_times);
  return cover ? PyLong_FromLong(error) : NULL;
}

static PyMethodDef methods[] = {{"create", create, METH_VARARGS, NULL}, {"add", add, METH_VARARGS, NULL}, {0}};
static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_cover", .m_methods = methods};

PyMODINIT_FUNC PyInit__cover(void) { return PyModule_Create(&definition); }
