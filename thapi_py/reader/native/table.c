/* Grows tables, and exports them as Arrow arrays. table.h has the interface. */
#include "table.h"

#include <stdlib.h>
#include <string.h>

void table_add_column(struct table *table, const char *name, char format) {
  struct column *columns = realloc(table->columns, (table->column_count + 1) * sizeof *columns);
  if (columns)
    table->columns = columns;
  char *copy = columns ? strdup(name) : NULL;
  if (!copy) {
    table->failed = true;
    return;
  }
  bool wide = format != 'i' && format != 'I';
  columns[table->column_count++] = (struct column){.name = copy, .format = {format}, .wide = wide};
}

void table_free(struct table *table) {
  for (size_t i = 0; i < table->column_count; i++) {
    free(table->columns[i].name);
    free(table->columns[i].values);
    free(table->columns[i].validity);
  }
  free(table->columns);
}

/* Capacities are multiples of 64, so a validity bitmap is always whole words. */
static bool grow_validity(struct column *column, size_t from, size_t to) {
  uint8_t *validity = realloc(column->validity, to / 8);
  if (!validity)
    return false;
  memset(validity + from / 8, 0xff, (to - from) / 8);
  column->validity = validity;
  return true;
}

bool table_grow(struct table *table) {
  size_t capacity = table->capacity ? 2 * table->capacity : table->first_capacity + 64;
  for (size_t i = 0; i < table->column_count && !table->failed; i++) {
    struct column *column = &table->columns[i];
    void *values = realloc(column->values, capacity * (column->wide ? 8 : 4));
    if (values)
      column->values = values;
    table->failed = !values || (column->validity && !grow_validity(column, table->capacity, capacity));
  }
  if (!table->failed)
    table->capacity = capacity;
  return !table->failed;
}

bool table_allow_nulls(struct table *table, struct column *column) {
  table->failed |= !grow_validity(column, 0, table->capacity);
  return column->validity;
}

/* The importer may move a child out and release it long after its parent, so each node owns its
 * own memory. */
static void release_schema(struct ArrowSchema *schema) {
  for (int64_t i = 0; i < schema->n_children; i++) {
    if (schema->children[i] && schema->children[i]->release)
      schema->children[i]->release(schema->children[i]);
    free(schema->children[i]);
  }
  free(schema->children);
  free((void *)schema->format);
  free((void *)schema->name);
  schema->release = NULL;
}

static void release_array(struct ArrowArray *array) {
  for (int64_t i = 0; i < array->n_children; i++) {
    if (array->children[i] && array->children[i]->release)
      array->children[i]->release(array->children[i]);
    free(array->children[i]);
  }
  free(array->children);
  for (int64_t i = 0; i < array->n_buffers; i++)
    free((void *)array->buffers[i]);
  free(array->buffers);
  array->release = NULL;
}

static bool describe(struct ArrowSchema *schema, const char *format, const char *name) {
  *schema = (struct ArrowSchema){
      .format = strdup(format), .name = strdup(name), .flags = ARROW_FLAG_NULLABLE, .release = release_schema};
  return schema->format && schema->name;
}

static bool start_array(struct ArrowArray *array, size_t length, size_t buffer_count) {
  const void **buffers = calloc(buffer_count, sizeof *buffers);
  *array = (struct ArrowArray){
      .length = length, .n_buffers = buffers ? buffer_count : 0, .buffers = buffers, .release = release_array};
  return buffers;
}

static bool export_column(struct column *column, size_t length, struct ArrowSchema **schema,
                          struct ArrowArray **array) {
  *schema = calloc(1, sizeof **schema);
  *array = calloc(1, sizeof **array);
  if (!*schema || !*array || !describe(*schema, column->format, column->name) || !start_array(*array, length, 2))
    return false;
  (*array)->null_count = column->null_count;
  (*array)->buffers[0] = column->validity;
  (*array)->buffers[1] = column->values;
  column->values = column->validity = NULL;
  column->null_count = 0;
  return true;
}

bool table_export(struct table *table, struct ArrowSchema *schema, struct ArrowArray *array) {
  bool ok = describe(schema, "+s", "") & start_array(array, table->length, 1);
  schema->children = calloc(table->column_count, sizeof *schema->children);
  array->children = calloc(table->column_count, sizeof *array->children);
  ok = ok && schema->children && array->children && (table->capacity || table_grow(table));
  if (ok)
    schema->n_children = array->n_children = table->column_count;
  for (size_t i = 0; ok && i < table->column_count; i++)
    ok = export_column(&table->columns[i], table->length, &schema->children[i], &array->children[i]);

  table->first_capacity = (table->length + table->length / 8) / 64 * 64;
  table->length = table->capacity = 0;
  if (!ok) {
    table->failed = true;
    release_schema(schema);
    release_array(array);
  }
  return ok;
}
