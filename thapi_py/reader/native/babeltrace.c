/* The front end on libbabeltrace2: source.ctf.fs, then the muxer, then a sink that feeds the core. */
#include "frontend.h"

#include <babeltrace2/babeltrace.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Where a named field is in the events of one class. Looking it up by name costs too much per event. */
struct place {
  const bt_field *(*scope)(const bt_event *); /* NULL if the class has no such field */
  uint64_t index;
  bt_field_class_type type, element_type;
};

struct layout {
  const struct rule *rule;
  bool has_clock;
  struct place pid, tid, selected[];
};

struct frontend {
  struct core *core;
  bt_graph *graph;
  struct map layouts;              /* by event class */
  struct map shortfalls;           /* by stream: how far its total of lost events is below its highest */
  bt_message_array_const messages; /* received and not yet handled: a batch may end among them */
  uint64_t message_count;
  uint64_t *elements; /* of the current event's PART_EACH field */
};

static bool is(bt_field_class_type type, bt_field_class_type family) { return bt_field_class_type_is(type, family); }

static struct place find(const bt_event *event, const char *name) {
  static const bt_field *(*const scopes[])(const bt_event *) = {bt_event_borrow_payload_field_const,
                                                                bt_event_borrow_specific_context_field_const,
                                                                bt_event_borrow_common_context_field_const};
  for (size_t s = 0; s < sizeof scopes / sizeof *scopes; s++) {
    const bt_field *scope = scopes[s](event);
    const bt_field_class *members = scope ? bt_field_borrow_class_const(scope) : NULL;
    for (uint64_t i = 0; members && i < bt_field_class_structure_get_member_count(members); i++) {
      const bt_field_class_structure_member *member = bt_field_class_structure_borrow_member_by_index_const(members, i);
      if (strcmp(bt_field_class_structure_member_get_name(member), name))
        continue;
      const bt_field_class *class = bt_field_class_structure_member_borrow_field_class_const(member);
      struct place place = {.scope = scopes[s], .index = i, .type = bt_field_class_get_type(class)};
      if (is(place.type, BT_FIELD_CLASS_TYPE_ARRAY))
        place.element_type = bt_field_class_get_type(bt_field_class_array_borrow_element_field_class_const(class));
      return place;
    }
  }
  return (struct place){0};
}

static const struct layout *layout_of(struct frontend *self, const bt_event *event) {
  const bt_event_class *class = bt_event_borrow_class_const(event);
  struct layout *layout = map_get(&self->layouts, (uintptr_t)class);
  if (layout)
    return layout;

  const char *name = bt_event_class_get_name(class);
  const struct rule *rule = name ? core_rule(self->core, name) : NULL;
  size_t count = rule ? rule->selector_count : 0;
  layout = malloc(sizeof *layout + count * sizeof *layout->selected);
  if (!layout || !map_add(&self->layouts, (uintptr_t)class, layout)) {
    free(layout);
    self->core->out_of_memory = true;
    return NULL;
  }
  layout->rule = rule;
  layout->has_clock = bt_stream_class_borrow_default_clock_class_const(bt_event_class_borrow_stream_class_const(class));
  layout->pid = find(event, "vpid");
  layout->tid = find(event, "vtid");
  for (size_t i = 0; i < count; i++)
    layout->selected[i] = find(event, rule->selectors[i].field);
  return layout;
}

static const bt_field *field_at(const bt_event *event, const struct place *place) {
  return place->scope ? bt_field_structure_borrow_member_field_by_index_const(place->scope(event), place->index) : NULL;
}

static struct value number(const bt_field *field, bt_field_class_type type) {
  struct value value = {.present = true};
  double real;
  if (is(type, BT_FIELD_CLASS_TYPE_SIGNED_INTEGER)) {
    value.bits = bt_field_integer_signed_get_value(field);
  } else if (is(type, BT_FIELD_CLASS_TYPE_UNSIGNED_INTEGER)) {
    value.bits = bt_field_integer_unsigned_get_value(field);
  } else if (is(type, BT_FIELD_CLASS_TYPE_REAL)) {
    real = type == BT_FIELD_CLASS_TYPE_SINGLE_PRECISION_REAL ? bt_field_real_single_precision_get_value(field)
                                                             : bt_field_real_double_precision_get_value(field);
    memcpy(&value.bits, &real, sizeof real);
  } else {
    value.present = false;
  }
  return value;
}

static struct value element(const bt_field *array, const struct place *place, uint64_t index) {
  return number(bt_field_array_borrow_element_field_by_index_const(array, index), place->element_type);
}

static struct value every_element(struct frontend *self, const bt_field *array, const struct place *place,
                                  uint64_t length) {
  uint64_t *elements = realloc(self->elements, length * sizeof *elements);
  if (!elements) {
    self->core->out_of_memory = true;
    return (struct value){0};
  }
  for (uint64_t i = 0; i < length; i++)
    elements[i] = element(array, place, i).bits;
  self->elements = elements;
  return (struct value){.elements = elements, .element_count = length, .present = true};
}

static struct value select_value(struct frontend *self, const bt_event *event, const struct place *place,
                                 const struct selector *selector) {
  struct value value = {0};
  const bt_field *field = field_at(event, place);
  uint64_t length = is(place->element_type, BT_FIELD_CLASS_TYPE_INTEGER) ? bt_field_array_get_length(field) : 0;
  switch (selector->part) {
  case PART_NUMBER: return number(field, place->type);
  case PART_TEXT:
    if (place->type == BT_FIELD_CLASS_TYPE_STRING)
      value = core_text(self->core, bt_field_string_get_value(field), bt_field_string_get_length(field));
    return value;
  case PART_ELEMENT: return selector->offset < length ? element(field, place, selector->offset) : value;
  case PART_BYTES:
    value.present = (uint64_t)selector->offset + selector->size <= length;
    for (uint32_t i = 0; value.present && i < selector->size; i++)
      value.bits |= (element(field, place, selector->offset + i).bits & 0xff) << 8 * i;
    return value;
  case PART_EACH: return length ? every_element(self, field, place, length) : value;
  }
  return value;
}

static void handle_event(struct frontend *self, const bt_message *message) {
  const bt_event *event = bt_message_event_borrow_event_const(message);
  const struct layout *layout = layout_of(self, event);
  if (layout && layout->rule) {
    const struct rule *rule = layout->rule;
    struct value values[MOST_SELECTORS];
    for (size_t i = 0; i < rule->selector_count; i++)
      values[i] = select_value(self, event, &layout->selected[i], &rule->selectors[i]);
    int64_t time = 0;
    if (layout->has_clock &&
        bt_clock_snapshot_get_ns_from_origin(bt_message_event_borrow_default_clock_snapshot_const(message), &time))
      bt_current_thread_clear_error();
    core_event(self->core, rule, time, number(field_at(event, &layout->pid), layout->pid.type).bits,
               number(field_at(event, &layout->tid), layout->tid.type).bits, values);
  }
  self->core->counters.events++;
}

static uint64_t loss(struct counters *counters, bt_property_availability known, const uint64_t *count) {
  counters->unmeasured_losses += known != BT_PROPERTY_AVAILABILITY_AVAILABLE;
  return known != BT_PROPERTY_AVAILABILITY_AVAILABLE || (int64_t)*count < 0 ? 0 : *count;
}

/* babeltrace2 gives the differences between running totals, which can fall: see count_losses in packets.c. */
static void count_lost_events(struct frontend *self, const bt_message *message) {
  struct counters *counters = &self->core->counters;
  uintptr_t stream = (uintptr_t)bt_message_discarded_events_borrow_stream_const(message);
  uint64_t count = 0, *shortfall = map_get(&self->shortfalls, stream);
  if (bt_message_discarded_events_get_count(message, &count) != BT_PROPERTY_AVAILABILITY_AVAILABLE) {
    counters->unmeasured_losses++;
    return;
  }
  if (!shortfall && (!(shortfall = calloc(1, sizeof *shortfall)) || !map_add(&self->shortfalls, stream, shortfall))) {
    free(shortfall);
    self->core->out_of_memory = true;
    return;
  }
  int64_t rise = count - *shortfall;
  counters->lost_events += rise > 0 ? rise : 0;
  *shortfall = rise < 0 ? -(uint64_t)rise : 0;
}

static void handle(struct frontend *self, const bt_message *message) {
  struct counters *counters = &self->core->counters;
  uint64_t count;
  switch (bt_message_get_type(message)) {
  case BT_MESSAGE_TYPE_EVENT: handle_event(self, message); break;
  case BT_MESSAGE_TYPE_DISCARDED_EVENTS: count_lost_events(self, message); break;
  case BT_MESSAGE_TYPE_DISCARDED_PACKETS:
    counters->lost_packets += loss(counters, bt_message_discarded_packets_get_count(message, &count), &count);
    break;
  default: break;
  }
}

static bt_graph_simple_sink_component_consume_func_status receive(bt_message_iterator *iterator, void *data) {
  struct frontend *self = data;
  switch (bt_message_iterator_next(iterator, &self->messages, &self->message_count)) {
  case BT_MESSAGE_ITERATOR_NEXT_STATUS_OK: return BT_GRAPH_SIMPLE_SINK_COMPONENT_CONSUME_FUNC_STATUS_OK;
  case BT_MESSAGE_ITERATOR_NEXT_STATUS_END:
    self->message_count = 0;
    return BT_GRAPH_SIMPLE_SINK_COMPONENT_CONSUME_FUNC_STATUS_END;
  default: self->message_count = 0; return BT_GRAPH_SIMPLE_SINK_COMPONENT_CONSUME_FUNC_STATUS_ERROR;
  }
}

/* The first cause is the innermost, and the only one that says anything about the trace. */
static void explain(char *error, const char *fallback) {
  const bt_error *failure = bt_current_thread_take_error();
  bool has_cause = failure && bt_error_get_cause_count(failure);
  snprintf(error, ERROR_SIZE, "%s",
           has_cause ? bt_error_cause_get_message(bt_error_borrow_cause_by_index(failure, 0)) : fallback);
  if (failure)
    bt_error_release(failure);
}

enum progress frontend_read(struct frontend *self, uint64_t until, char *error) {
  while (self->core->counters.events < until) {
    if (self->message_count) {
      handle(self, *self->messages);
      bt_message_put_ref(*self->messages++);
      self->message_count--;
      continue;
    }
    bt_graph_run_once_status status = bt_graph_run_once(self->graph);
    if (status == BT_GRAPH_RUN_ONCE_STATUS_END)
      return PROGRESS_END;
    if (status != BT_GRAPH_RUN_ONCE_STATUS_OK) {
      explain(error, "babeltrace2 stopped");
      return PROGRESS_ERROR;
    }
  }
  return PROGRESS_MORE;
}

/* Found once and kept, since each search loads every plugin file. Called with the GIL held. */
static const bt_plugin *plugin(const bt_plugin **found, const char *name) {
  if (!*found)
    bt_plugin_find(name, BT_TRUE, BT_FALSE, BT_TRUE, BT_TRUE, BT_FALSE, found);
  /* An unpacked library looks for its plugins where its package would have put them. */
  const bt_plugin_set *beside;
  if (!*found && !bt_plugin_find_all_from_dir(PLUGIN_FOLDER, BT_FALSE, BT_FALSE, &beside)) {
    for (uint64_t i = 0; !*found && i < bt_plugin_set_get_plugin_count(beside); i++) {
      const bt_plugin *each = bt_plugin_set_borrow_plugin_by_index_const(beside, i);
      if (!strcmp(bt_plugin_get_name(each), name))
        bt_plugin_get_ref(*found = each);
    }
    bt_plugin_set_put_ref(beside);
  }
  return *found;
}

static bt_value *source_parameters(PyObject *folders) {
  bt_value *parameters = bt_value_map_create(), *inputs;
  bool ok = parameters && !bt_value_map_insert_empty_array_entry(parameters, "inputs", &inputs);
  for (Py_ssize_t i = 0; ok && i < PyTuple_Size(folders); i++) {
    const char *folder = PyBytes_AsString(PyTuple_GetItem(folders, i));
    ok = folder && !bt_value_array_append_string_element(inputs, folder);
  }
  if (!ok)
    BT_VALUE_PUT_REF_AND_RESET(parameters);
  return parameters;
}

static bool build_graph(struct frontend *self, PyObject *folders, uint64_t protocol) {
  static const bt_plugin *ctf, *utils;
  if (!plugin(&ctf, "ctf") || !plugin(&utils, "utils") || !(self->graph = bt_graph_create(protocol)))
    return false;

  const bt_component_source *source;
  const bt_component_filter *muxer;
  const bt_component_sink *sink;
  bt_value *parameters = source_parameters(folders);
  bool ok =
      parameters &&
      !bt_graph_add_source_component(self->graph, bt_plugin_borrow_source_component_class_by_name_const(ctf, "fs"),
                                     "source", parameters, BT_LOGGING_LEVEL_NONE, &source) &&
      !bt_graph_add_filter_component(self->graph, bt_plugin_borrow_filter_component_class_by_name_const(utils, "muxer"),
                                     "muxer", NULL, BT_LOGGING_LEVEL_NONE, &muxer) &&
      !bt_graph_add_simple_sink_component(self->graph, "sink", NULL, receive, NULL, self, &sink);
  bt_value_put_ref(parameters);

  /* The muxer adds an input port each time one is taken. */
  for (uint64_t i = 0; ok && i < bt_component_source_get_output_port_count(source); i++)
    ok = !bt_graph_connect_ports(self->graph, bt_component_source_borrow_output_port_by_index_const(source, i),
                                 bt_component_filter_borrow_input_port_by_index_const(muxer, i), NULL);
  return ok && !bt_graph_connect_ports(self->graph, bt_component_filter_borrow_output_port_by_index_const(muxer, 0),
                                       bt_component_sink_borrow_input_port_by_index_const(sink, 0), NULL);
}

struct frontend *frontend_open(struct core *core, PyObject *trace) {
  PyObject *folders = get_tuple(trace, "folders");
  bool is_ctf2 = get_bool(trace, "is_ctf2");
  if (PyErr_Occurred())
    return NULL;
  char error[ERROR_SIZE];
  if (is_ctf2 && bt_version_get_major() == 2 && bt_version_get_minor() == 0) {
    snprintf(error, sizeof error, "2.0.%u", bt_version_get_patch());
    fail(PyExc_NotImplementedError, error);
    return NULL;
  }
  struct frontend *self = calloc(1, sizeof *self);
  if (!self)
    return (void *)PyErr_NoMemory();
  self->core = core;
  /* CTF 2 needs version 1 of the protocol between components. */
  if (build_graph(self, folders, is_ctf2))
    return self;
  explain(error, "babeltrace2's ctf and utils plugins were not found");
  fail(PyExc_RuntimeError, error);
  frontend_close(self);
  return NULL;
}

/* babeltrace2 stops at the first damage. */
PyObject *frontend_damage(struct frontend *self) {
  (void)self;
  return PyList_New(0);
}

void frontend_close(struct frontend *self) {
  while (self->message_count--)
    bt_message_put_ref(*self->messages++);
  bt_graph_put_ref(self->graph);
  map_free(&self->layouts, free);
  map_free(&self->shortfalls, free);
  free(self->elements);
  free(self);
}
