/* Loads the plan that Python gives the core, from dicts to structs. thapi_py/base/extensions.py has the dicts. */
#include "frontend.h"

#include <stdlib.h>
#include <string.h>

#include "record_sums.h"

static void *allocate(size_t count, size_t size) {
  void *memory = calloc(count + 1, size);
  return memory ? memory : (void *)PyErr_NoMemory();
}

static char *copy_text(const char *text) {
  char *copy = strdup(text);
  return copy ? copy : (void *)PyErr_NoMemory();
}

/* NULL unless it is among the first `count`, and has a column of its own. */
static struct table *table_with_ids(struct core *core, Py_ssize_t index, Py_ssize_t count) {
  return index >= 0 && index < count && core->records[index].column_count > RECORD_ID ? &core->records[index] : NULL;
}

static bool load_measure(struct record_sums *sums, PyObject *item) {
  struct measure *measure = &sums->measures[sums->measure_count++];
  Py_ssize_t column = get_index(item, "column"), less = get_index(item, "less"), count = sums->rows->column_count;
  *measure = (struct measure){column, less};
  for (int i = 0; i < 3; i++)
    table_add_column(&sums->figures, get_text(item, (const char *[]){"total", "min", "max"}[i]) ?: "", 'l');
  return column >= 0 && column < count && less < count;
}

static bool load_sums(struct core *core, struct table *table, PyObject *item) {
  if (item == Py_None)
    return true;
  PyObject *keys = get_tuple(item, "keys"), *measures = get_tuple(item, "measures");
  Py_ssize_t divider = get_index(item, "divider");
  struct record_sums *sums = table->sums = PyErr_Occurred() ? NULL : allocate(0, sizeof *sums);
  if (!sums)
    return false;
  sums->rows = table;
  table_add_column(&sums->figures, "count", 'l');
  bool valid = PyTuple_Size(keys) <= MOST_COLUMNS && PyTuple_Size(measures) <= MOST_MEASURES &&
               divider < table - core->records && table->column_count > RECORD_ID;
  for (Py_ssize_t i = 0; valid && i < PyTuple_Size(keys); i++)
    valid = (sums->keys[sums->key_count++] = PyLong_AsLong(PyTuple_GetItem(keys, i))) < table->column_count;
  for (Py_ssize_t i = 0; valid && i < PyTuple_Size(measures); i++)
    valid = load_measure(sums, PyTuple_GetItem(measures, i));
  if (valid && divider >= 0)
    core->records[divider].divides = sums;
  return !PyErr_Occurred() && (valid || fail(PyExc_ValueError, "the sums do not fit their table"));
}

bool load_tables(struct core *core, PyObject *tables) {
  Py_ssize_t count = PyTuple_Size(tables);
  if (!(core->records = allocate(count, sizeof *core->records)) ||
      !(core->matchers = allocate(count, sizeof *core->matchers)))
    return false;
  for (Py_ssize_t t = 0; t < count; t++) {
    struct table *table = &core->records[core->record_count++];
    core_start_record_table(table);
    PyObject *item = PyTuple_GetItem(tables, t), *columns = get_tuple(item, "columns");
    Py_ssize_t answers = get_index(item, "answers"), parts = get_index(item, "parts");
    uint64_t in_parts = get_integer(item, "in_parts");
    if (PyErr_Occurred())
      return false;
    if (table_with_ids(core, answers, t))
      core->matchers[t] = (struct matcher){.asking = table,
                                           .answers = &core->records[answers],
                                           .parts = table_with_ids(core, parts, t),
                                           .in_parts = in_parts};
    for (Py_ssize_t c = 0; c < PyTuple_Size(columns); c++) {
      PyObject *column = PyTuple_GetItem(columns, c);
      const char *name = get_text(column, "name"), *format = get_text(column, "format");
      if (PyErr_Occurred())
        return false;
      table_add_column(table, name, *format);
    }
    if (table->column_count > MOST_COLUMNS)
      return fail(PyExc_ValueError, "a table has too many columns");
    if (!load_sums(core, table, get_object(item, "sums")))
      return false;
  }
  return !PyErr_Occurred();
}

static bool load_selector(struct selector *selector, PyObject *item) {
  const char *field = get_text(item, "field");
  selector->part = get_integer(item, "part");
  selector->offset = get_integer(item, "offset");
  selector->size = get_integer(item, "size");
  if (PyErr_Occurred())
    return false;
  if (selector->size > 8)
    return fail(PyExc_ValueError, "a selector takes at most 8 bytes");
  return (selector->field = copy_text(field));
}

static bool load_output(const struct core *core, const struct rule *rule, struct output *output, PyObject *item) {
  output->table = get_integer(item, "table");
  output->waits_for_call = get_bool(item, "waits_for_call");
  PyObject *sources = get_tuple(item, "sources");
  if (PyErr_Occurred())
    return false;
  Py_ssize_t count = PyTuple_Size(sources);
  size_t width = RECORD_HEADER_COLUMNS + (output->source_count = count);
  bool valid = output->table < core->record_count && count <= MOST_SELECTORS;
  for (size_t i = 0; valid && i < core->record_count; i++) {
    struct matcher *matcher = &core->matchers[i];
    const struct table *table = &core->records[output->table];
    if (matcher->asking == table || matcher->answers == table || matcher->parts == table)
      output->matcher = matcher;
    if (matcher->asking && i == output->table)
      width += answer_width(matcher);
  }
  valid = valid && width == core->records[output->table].column_count;
  for (Py_ssize_t i = 0; valid && i < count; i++) {
    long source = PyLong_AsLong(PyTuple_GetItem(sources, i));
    valid = source > SOURCE_HEADER - RECORD_HEADER_COLUMNS && source < (long)rule->selector_count;
    output->sources[i] = source;
  }
  return valid ? !PyErr_Occurred() : fail(PyExc_ValueError, "an output does not fit its table or its rule");
}

static bool load_rule(const struct core *core, struct rule *rule, PyObject *item) {
  const char *event = get_text(item, "event");
  rule->role = get_integer(item, "role");
  rule->function = get_integer(item, "function");
  rule->kept = get_integer(item, "kept");
  rule->stack = get_index(item, "stack");
  rule->covers = get_bool(item, "covers");
  rule->attends = get_bool(item, "attends");
  PyObject *selectors = get_tuple(item, "selectors"), *outputs = get_tuple(item, "outputs");
  if (PyErr_Occurred())
    return false;
  Py_ssize_t selector_count = PyTuple_Size(selectors), output_count = PyTuple_Size(outputs);
  if (selector_count > MOST_SELECTORS || rule->kept > MOST_SAVED || rule->kept > selector_count ||
      rule->stack >= selector_count)
    return fail(PyExc_ValueError, "a rule selects too many fields");
  if (!(rule->event = copy_text(event)) || !(rule->selectors = allocate(selector_count, sizeof *rule->selectors)) ||
      !(rule->outputs = allocate(output_count, sizeof *rule->outputs)))
    return false;
  for (Py_ssize_t i = 0; i < selector_count; i++)
    if (!load_selector(&rule->selectors[rule->selector_count++], PyTuple_GetItem(selectors, i)))
      return false;
  for (Py_ssize_t i = 0; i < output_count; i++)
    if (!load_output(core, rule, &rule->outputs[rule->output_count++], PyTuple_GetItem(outputs, i)))
      return false;
  return true;
}

static int compare_rules(const void *a, const void *b) {
  return strcmp(((const struct rule *)a)->event, ((const struct rule *)b)->event);
}

bool load_rules(struct core *core, PyObject *rules) {
  Py_ssize_t count = PyTuple_Size(rules);
  if (!(core->rules = allocate(count, sizeof *core->rules)))
    return false;
  for (Py_ssize_t i = 0; i < count; i++)
    if (!load_rule(core, &core->rules[core->rule_count++], PyTuple_GetItem(rules, i)))
      return false;
  qsort(core->rules, count, sizeof *core->rules, compare_rules);
  return true;
}
