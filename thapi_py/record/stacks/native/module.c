/* The _unwind extension. ../_unwind.pyi has the interface. */
#include "arguments.h"
#include "unwind.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_FRAMES = 256 };

static const char capsule_name[] = "thapi_py.record.stacks.Space";

static void free_space(struct space *space) {
  if (space->unwinder)
    unw_destroy_addr_space(space->unwinder);
  free(space->mappings);
  free(space);
}

static void drop_space(PyObject *capsule) { free_space(PyCapsule_GetPointer(capsule, capsule_name)); }

static PyObject *new_space(PyObject *module, PyObject *arguments, PyObject *keywords) {
  (void)module;
  refuse_positional(arguments);
  PyObject *mappings = get_tuple(keywords, "mappings"), *capsule = NULL;
  if (!mappings)
    return NULL;
  struct space *space = calloc(1, sizeof *space);
  if (!space)
    return PyErr_NoMemory();
  space->count = PyTuple_Size(mappings);
  if (!(space->mappings = calloc(space->count + 1, sizeof *space->mappings)) || !space_init(space))
    PyErr_NoMemory();
  for (size_t i = 0; !PyErr_Occurred() && i < space->count; i++) {
    PyObject *item = PyTuple_GetItem(mappings, i);
    space->mappings[i] = (struct mapping){get_integer(item, "start"), get_integer(item, "end"),
                                          get_integer(item, "bias"), get_integer(item, "descriptor")};
  }
  if (PyErr_Occurred() || !(capsule = PyCapsule_New(space, capsule_name, drop_space)))
    free_space(space);
  return capsule;
}

static PyObject *unwind(PyObject *module, PyObject *arguments, PyObject *keywords) {
  (void)module;
  refuse_positional(arguments);
  struct space *space = get_capsule(keywords, "space", capsule_name);
  struct bytes registers = get_bytes(keywords, "registers"), stack = get_bytes(keywords, "stack");
  struct sample sample = {.stack = stack.start, .stack_size = stack.size};
  if (PyErr_Occurred())
    return NULL;
  if (registers.size != sizeof sample.registers)
    return PyErr_Format(PyExc_ValueError, "a sample has %d registers", REGISTER_COUNT);
  memcpy(sample.registers, registers.start, registers.size);
  uint64_t addresses[MOST_FRAMES + 1];
  bool is_whole;
  size_t count = unwind_sample(space, &sample, addresses, MOST_FRAMES, &is_whole);
  addresses[count] = 0;
  return PyBytes_FromStringAndSize((const char *)addresses, (count + !is_whole) * sizeof *addresses);
}

static PyMethodDef methods[] = {KEYWORD_METHOD("new_space", new_space), KEYWORD_METHOD("unwind", unwind), {0}};
static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_unwind", .m_methods = methods};

PyMODINIT_FUNC PyInit__unwind(void) { return PyModule_Create(&definition); }
