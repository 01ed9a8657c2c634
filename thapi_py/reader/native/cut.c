/* Ends the direct decoder's reading at a cut, and says what a later reader needs to go on from there. */
#include "direct.h"

#include <stdlib.h>

static bool append(PyObject *list, PyObject *item) {
  bool ok = item && !PyList_Append(list, item);
  Py_XDECREF(item);
  return ok;
}

static PyObject *positions(const struct frontend *self) {
  PyObject *list = PyList_New(0);
  for (const struct stream *stream = self->streams; list && stream < self->streams + self->stream_count; stream++) {
    struct position at = stream->position;
    at.events -= stream->events_end - stream->next_event;
    at.bits = stream->next_event == stream->events_end ? at.bits : 0;
    if (at.sequence != UINT64_MAX && !stream->files_end[-1].is_carried &&
        !append(list, Py_BuildValue("{sKsKsKsKsK}", "bits", at.bits, "stream", at.stream, "packet", at.sequence,
                                    "events", at.events, "discarded", stream->discarded)))
      Py_CLEAR(list);
  }
  return list;
}

static PyObject *carried_event(struct frontend *self, const struct noted *event) {
  struct file file = *event->place.file;
  if (fill_window(self, &file, event->place.offset, event->place.size) < event->place.size)
    return PyErr_Format(PyExc_RuntimeError, "%s has changed", file.path);
  return Py_BuildValue("{sIsLsIsy#}", "id", event->place.id, "time", (long long)event->time, "phase",
                       (unsigned)event->place.phase, "body", self->window, (Py_ssize_t)event->place.size);
}

static PyObject *carried_events(struct frontend *self, PyObject *held) {
  struct carry *carry = self->carry;
  carry_what_is_open(carry, self->core);
  for (Py_ssize_t i = 0; i < PyTuple_Size(held); i++)
    carry_record(carry, PyLong_AsUnsignedLongLong(PyTuple_GetItem(held, i)));
  PyObject *list = PyErr_Occurred() ? NULL : PyList_New(0);
  for (const struct noted *event = carry->events; list && event < carry->events + carry->count; event++)
    if (event->is_carried && !append(list, carried_event(self, event)))
      Py_CLEAR(list);
  return list;
}

PyObject *frontend_cut(struct frontend *self, PyObject *held) {
  const struct carry *carry = self->carry;
  if (!carry)
    return PyErr_Format(PyExc_ValueError, "this reader was not asked to cut");
  long long first = carry->count ? carry->events->time : 0,
            last = carry->count ? carry->events[carry->count - 1].time : 0;
  long long reached = self->heap_count ? self->heap[0]->next_event->time : INT64_MAX;
  reached = reached < self->until ? reached : self->until;
  size_t count;
  struct stored_span *spans = coverages_store(&self->core->coverages, last, &count);
  PyObject *events = spans ? carried_events(self, held) : PyErr_NoMemory();
  PyObject *cut = events ? Py_BuildValue("{sLsKsNsNsLsLsKsy#}", "reached", reached, "new_events",
                                         (unsigned long long)carry->count - self->carried_count, "carried", events,
                                         "positions", positions(self), "first", first, "last", last, "next_call",
                                         self->core->next_call, "coverage", spans, (Py_ssize_t)(count * sizeof *spans))
                         : NULL;
  free(spans);
  return cut;
}
