/* Converts rocprofiler-sdk's records to activities. */
#include "tool.h"

/* By kernel id, under the lock. Ids are never reused, and a record may come after its kernel was unloaded. */
static struct thapi_map names;

void note_kernel(const struct sdk_kernel_symbol *symbol) {
  static const char suffix[] = ".kd";
  char *name = symbol->kernel_name ? strdup(symbol->kernel_name) : NULL;
  if (!name)
    return;
  size_t length = strlen(name);
  if (length >= strlen(suffix) && !strcmp(name + length - strlen(suffix), suffix))
    name[length - strlen(suffix)] = '\0';
  thapi_lock();
  if (thapi_map_get(&names, symbol->kernel_id) || !thapi_map_put(&names, symbol->kernel_id, name))
    free(name);
  thapi_unlock();
}

static bool starts_with(const char *text, const char *prefix) { return text && !strncmp(text, prefix, strlen(prefix)); }

/* HIP does its fills, and some of its copies, with kernels of its own. */
bool describe_dispatch(struct thapi_activity *activity, const struct sdk_dispatch_info *dispatch) {
  struct thapi_command *work = &activity->work;
  thapi_lock();
  const char *name = thapi_map_get(&names, dispatch->kernel_id);
  thapi_unlock();
  work->device = device_of_agent(dispatch->agent_id);
  work->queue = dispatch->queue_id + 1;
  work->kind = starts_with(name, "__amd_rocclr_copy")   ? THAPI_COPY
               : starts_with(name, "__amd_rocclr_fill") ? THAPI_FILL
                                                        : THAPI_KERNEL;
  if (work->kind != THAPI_KERNEL) {
    work->bytes = THAPI_UNKNOWN_SIZE;
    return true;
  }
  activity->name = name;
  for (int i = 0; i < 3; i++) { /* the SDK's grid counts work items */
    uint32_t items = dispatch->grid_size[i], size = work->block[i] = dispatch->workgroup_size[i];
    work->grid[i] = size ? items / size + (items % size != 0) : 0;
  }
  return starts_with(name, "__amd_rocclr_");
}

/* A copy engine reaches only pinned memory on the host. */
static void describe_copy(struct thapi_command *work, const struct sdk_copy *copy) {
  uint32_t direction = copy->record.operation;
  bool within = direction == SDK_MEMORY_COPY_DEVICE_TO_DEVICE;
  bool from_device = within || direction == SDK_MEMORY_COPY_DEVICE_TO_HOST;
  work->kind = THAPI_COPY;
  work->bytes = copy->bytes;
  work->source = from_device ? THAPI_MEMORY_DEVICE : THAPI_MEMORY_HOST;
  work->destination = within || direction == SDK_MEMORY_COPY_HOST_TO_DEVICE ? THAPI_MEMORY_DEVICE : THAPI_MEMORY_HOST;
  work->device = device_of_agent(from_device ? copy->src_agent_id : copy->dst_agent_id);
}

/* The SDK's clock, CLOCK_BOOTTIME, gains on ours only while the machine is suspended. So the last offset stands as
 * long as a new reading allows it, and records of different batches keep their distances. Batches never overlap. */
static int64_t clock_offset(void) {
  enum { TRIES = 8, CLOSE_ENOUGH = 1000 };
  static int64_t offset;
  for (int64_t tries = 0, narrowest = INT64_MAX; tries < TRIES && narrowest > CLOSE_ENOUGH; tries++) {
    uint64_t before = thapi_now(), theirs;
    if (sdk.get_timestamp(&theirs))
      break;
    int64_t least = theirs - thapi_now(), most = theirs - before;
    if (offset < least || offset > most)
      offset = least + (most - least) / 2;
    narrowest = most - least;
  }
  return offset;
}

size_t add_records(struct thapi_activities *activities, struct sdk_record_header **headers, size_t count) {
  int64_t offset = clock_offset();
  size_t awaited = 0;
  for (size_t i = 0; i < count; i++) {
    const struct sdk_record *record = headers[i]->payload;
    bool is_copy = headers[i]->kind == SDK_BUFFER_TRACING_MEMORY_COPY;
    if (headers[i]->category != SDK_BUFFER_CATEGORY_TRACING ||
        (is_copy ? !record->external_id : headers[i]->kind != SDK_BUFFER_TRACING_KERNEL_DISPATCH))
      continue;
    struct thapi_activity activity = {0};
    if (record->start_timestamp)
      activity.start = record->start_timestamp - offset, activity.end = record->end_timestamp - offset;
    if (is_copy) {
      describe_copy(&activity.work, headers[i]->payload);
      thapi_activity_add(activities, record->external_id, &activity);
      awaited++;
    } else {
      const struct sdk_dispatch *dispatch = headers[i]->payload;
      describe_dispatch(&activity, &dispatch->info);
      awaited += thapi_activity_add_dispatch(activities, dispatch->info.dispatch_id, &activity);
    }
  }
  return awaited;
}
