/* The _perfetto extension. thapi_py/base/extensions/_perfetto.pyi has the interface. */
#include "arguments.h"

#include <stdlib.h>

#include "packets.h"

static const char CAPSULE[] = "thapi_py.sequence";

static void destroy(PyObject *capsule) {
  struct sequence *sequence = PyCapsule_GetPointer(capsule, CAPSULE);
  sequence_free(sequence);
  free(sequence);
}

static PyObject *new_sequence(PyObject *Py_UNUSED(module), PyObject *arguments, PyObject *keywords) {
  refuse_positional(arguments);
  uint32_t id = get_integer(keywords, "id");
  if (PyErr_Occurred())
    return NULL;
  struct sequence *sequence = calloc(1, sizeof *sequence);
  if (!sequence)
    return PyErr_NoMemory();
  sequence->id = id;
  PyObject *capsule = PyCapsule_New(sequence, CAPSULE, destroy);
  if (!capsule)
    free(sequence);
  return capsule;
}

static bool add_all(struct sequence *sequence, struct ArrowArrayStream *stream, enum layout layout) {
  struct ArrowSchema schema;
  struct ArrowArray rows;
  if (stream->get_schema(stream, &schema))
    return false;
  bool is_sound = columns_suit(&schema, layout);
  while (is_sound && (is_sound = !stream->get_next(stream, &rows)) && rows.release) {
    sequence_add(sequence, &schema, &rows, layout);
    rows.release(&rows);
  }
  schema.release(&schema);
  return is_sound;
}

static PyObject *bytes_of(const struct buffer *buffer) {
  return PyBytes_FromStringAndSize((const char *)buffer->bytes, buffer->size);
}

static PyObject *encode(PyObject *Py_UNUSED(module), PyObject *arguments, PyObject *keywords) {
  refuse_positional(arguments);
  struct sequence *sequence = get_capsule(keywords, "sequence", CAPSULE);
  int layout = get_integer(keywords, "layout");
  PyObject *owner;
  struct ArrowArrayStream *stream = get_arrow_stream(keywords, "rows", &owner);
  if (!stream) {
    Py_XDECREF(owner);
    return NULL;
  }
  sequence->packets.size = sequence->new_lanes.size = sequence->rows = 0;
  PyThreadState *thread = PyEval_SaveThread();
  bool is_sound = add_all(sequence, stream, layout);
  PyEval_RestoreThread(thread);
  Py_DECREF(owner);
  if (sequence->out_of_memory)
    return PyErr_NoMemory();
  if (!is_sound)
    return PyErr_Format(PyExc_TypeError, "the rows do not have the columns of layout %d", layout);
  return Py_BuildValue("{sNsN}", "packets", bytes_of(&sequence->packets), "new_lanes", bytes_of(&sequence->new_lanes));
}

static PyMethodDef methods[] = {
    KEYWORD_METHOD("new_sequence", new_sequence),
    KEYWORD_METHOD("encode", encode),
    {0},
};
static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_perfetto", .m_methods = methods};

PyMODINIT_FUNC PyInit__perfetto(void) { return PyModuleDef_Init(&definition); }
