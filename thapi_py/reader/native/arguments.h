/* Reads keyword arguments, and the dicts of thapi_py/base/extensions, by name.
 *
 * A getter raises and returns zero if its key is missing or has the wrong type. Once an error is set, every getter
 * returns zero, so a caller reads all its keys and then checks PyErr_Occurred once. Results are borrowed. */
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <stdbool.h>
#include <stdint.h>

#define KEYWORD_METHOD(name, function) {name, (PyCFunction)(void (*)(void))function, METH_VARARGS | METH_KEYWORDS, NULL}

static inline void refuse_positional(PyObject *arguments) {
  if (PyTuple_Size(arguments))
    PyErr_SetString(PyExc_TypeError, "this function takes only keyword arguments");
}

/* `dict` may be NULL, as it is for a call with no keywords. */
static inline PyObject *get_object(PyObject *dict, const char *key) {
  if (PyErr_Occurred())
    return NULL;
  PyObject *value = dict && PyDict_Check(dict) ? PyDict_GetItemString(dict, key) : NULL;
  return value ? value : PyErr_Format(PyExc_TypeError, "'%s' is missing", key);
}

static inline PyObject *get_instance(PyObject *dict, const char *key, PyTypeObject *type) {
  PyObject *value = get_object(dict, key);
  if (value && !PyObject_TypeCheck(value, type))
    return PyErr_Format(PyExc_TypeError, "'%s' must be of %R, not %R", key, type, Py_TYPE(value));
  return value;
}

static inline PyObject *get_tuple(PyObject *dict, const char *key) { return get_instance(dict, key, &PyTuple_Type); }

static inline bool get_bool(PyObject *dict, const char *key) {
  return get_instance(dict, key, &PyBool_Type) == Py_True;
}

/* Modulo 2**64, so it serves signed numbers too. */
static inline uint64_t get_integer(PyObject *dict, const char *key) {
  PyObject *value = get_instance(dict, key, &PyLong_Type);
  return value ? PyLong_AsUnsignedLongLongMask(value) : 0;
}

/* -1 for None. */
static inline Py_ssize_t get_index(PyObject *dict, const char *key) {
  return get_object(dict, key) == Py_None ? -1 : (Py_ssize_t)get_integer(dict, key);
}

static inline const char *get_text(PyObject *dict, const char *key) {
  PyObject *value = get_instance(dict, key, &PyUnicode_Type);
  const char *text = NULL;
  return value && PyArg_Parse(value, "s", &text) ? text : NULL;
}

struct bytes {
  const char *start;
  size_t size;
};

static inline struct bytes get_bytes(PyObject *dict, const char *key) {
  PyObject *value = get_instance(dict, key, &PyBytes_Type);
  return value ? (struct bytes){PyBytes_AsString(value), PyBytes_Size(value)} : (struct bytes){0};
}

static inline void *get_capsule(PyObject *dict, const char *key, const char *capsule_name) {
  PyObject *value = get_object(dict, key);
  return value ? PyCapsule_GetPointer(value, capsule_name) : NULL;
}

/* Exports an ArrowStream. The stream lives until the caller drops `*owner`, which is NULL or a new reference. */
static inline struct ArrowArrayStream *get_arrow_stream(PyObject *dict, const char *key, PyObject **owner) {
  PyObject *value = get_object(dict, key);
  *owner = value ? PyObject_CallMethod(value, "__arrow_c_stream__", NULL) : NULL;
  return *owner ? PyCapsule_GetPointer(*owner, "arrow_array_stream") : NULL;
}
