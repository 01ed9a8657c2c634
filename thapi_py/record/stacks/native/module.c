/* The _unwind extension. ../_unwind.pyi has the interface. */
#include "arguments.h"
#include "unwind.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_FRAMES = 256 };

static const char capsule_name[] = "thapi_py.record.stacks.Space";

/* The views keep the files' images mapped. */
struct held_space {
  struct space space;
  Py_buffer *views;
};

static void free_space(struct held_space *held) {
  for (size_t i = 0; i < held->space.count; i++)
    PyBuffer_Release(&held->views[i]);
  if (held->space.unwinder)
    unw_destroy_addr_space(held->space.unwinder);
  free(held->space.mappings);
  free(held->views);
  free(held);
}

static void drop_space(PyObject *capsule) { free_space(PyCapsule_GetPointer(capsule, capsule_name)); }

static bool add_mapping(struct held_space *held, PyObject *item) {
  uint64_t start = get_integer(item, "start"), end = get_integer(item, "end"), bias = get_integer(item, "bias");
  PyObject *image = get_object(item, "image");
  Py_buffer *view = &held->views[held->space.count];
  if (!image || PyObject_GetBuffer(image, view, PyBUF_SIMPLE))
    return false;
  held->space.mappings[held->space.count++] = (struct mapping){start, end, bias, view->buf, view->len};
  return true;
}

static PyObject *new_space(PyObject *module, PyObject *arguments, PyObject *keywords) {
  (void)module;
  refuse_positional(arguments);
  PyObject *mappings = get_tuple(keywords, "mappings"), *capsule = NULL;
  if (!mappings)
    return NULL;
  Py_ssize_t count = PyTuple_Size(mappings), added = 0;
  struct held_space *held = calloc(1, sizeof *held);
  if (!held)
    return PyErr_NoMemory();
  held->views = calloc(count + 1, sizeof *held->views);
  held->space.mappings = calloc(count + 1, sizeof *held->space.mappings);
  if (!held->views || !held->space.mappings || !space_init(&held->space))
    PyErr_NoMemory();
  while (!PyErr_Occurred() && added < count && add_mapping(held, PyTuple_GetItem(mappings, added)))
    added++;
  if (PyErr_Occurred() || !(capsule = PyCapsule_New(held, capsule_name, drop_space)))
    free_space(held);
  return capsule;
}

static PyObject *unwind(PyObject *module, PyObject *arguments, PyObject *keywords) {
  (void)module;
  refuse_positional(arguments);
  struct held_space *held = get_capsule(keywords, "space", capsule_name);
  struct bytes registers = get_bytes(keywords, "registers"), stack = get_bytes(keywords, "stack");
  struct sample sample = {.stack = stack.start, .stack_size = stack.size};
  if (PyErr_Occurred())
    return NULL;
  if (registers.size != sizeof sample.registers)
    return PyErr_Format(PyExc_ValueError, "a sample has %d registers", REGISTER_COUNT);
  memcpy(sample.registers, registers.start, registers.size);
  uint64_t addresses[MOST_FRAMES + 1];
  bool is_whole;
  size_t count = unwind_sample(&held->space, &sample, addresses, MOST_FRAMES, &is_whole);
  addresses[count] = 0;
  return PyBytes_FromStringAndSize((const char *)addresses, (count + !is_whole) * sizeof *addresses);
}

static PyMethodDef methods[] = {KEYWORD_METHOD("new_space", new_space), KEYWORD_METHOD("unwind", unwind), {0}};
static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_unwind", .m_methods = methods};

PyMODINIT_FUNC PyInit__unwind(void) { return PyModule_Create(&definition); }
