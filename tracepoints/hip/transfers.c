/* Works out the size, source and destination of each copy and fill. Structs are read only once the runtime has
 * accepted them. */
#include "tracer.h"

static struct hip_end memory_at(const void *address, bool said_to_be_device) {
  if (address == HIP_ON_DEVICE)
    return (struct hip_end){address, THAPI_MEMORY_DEVICE};
  enum thapi_memory kind = thapi_memory_at(&hip_allocations, address);
  return (struct hip_end){address, kind == THAPI_MEMORY_PAGEABLE && said_to_be_device ? THAPI_MEMORY_DEVICE : kind};
}

/* The SDK has no record of what the host does itself, as between pageable ends or through a large BAR. */
static void transfer(struct hip_command *command, uint64_t id, struct hip_end to, struct hip_end from, uint64_t bytes) {
  const char *function = command->function;
  if (command->timing && from.kind)
    hip_stop_events(command, bytes && hip_copy_blocks(function, to, from));
  else if (command->timing)
    hip_stop_events(command, bytes && hip_fill_blocks(function, to));
  struct thapi_command description = {0};
  thapi_describe_transfer(&description, function, bytes, from.kind, to.kind);
  command->flags = THAPI_MAY_BE_EMPTY;
  if (command->node)
    hip_node_described(command->executable, command->node, &description);
  else
    hip_issue(command, &description, id);
}

void hip_copy(struct hip_command *command, const void *to, const void *from, uint64_t bytes, int kind) {
  bool within = kind == hipMemcpyDeviceToDevice || kind == hipMemcpyDeviceToDeviceNoCU;
  transfer(command, command->id, memory_at(to, within || kind == hipMemcpyHostToDevice),
           memory_at(from, within || kind == hipMemcpyDeviceToHost), bytes);
}

void hip_fill(struct hip_command *command, const void *to, uint64_t bytes) {
  transfer(command, command->id, memory_at(to, true), (struct hip_end){0}, bytes);
}

/* The width is in elements if an array takes part, and otherwise in bytes. */
static uint64_t bytes_in(hipExtent extent, hipArray_t one, hipArray_t other) {
  uint64_t count = extent.width * extent.height * extent.depth;
  if (!one && !other)
    return count;
  hipChannelFormatDesc bits;
  if (REAL(hipGetChannelDesc)(&bits, one ? one : other) != hipSuccess)
    return THAPI_UNKNOWN_SIZE;
  int element_size = (bits.x + bits.y + bits.z + bits.w) / 8;
  return element_size > 0 ? count * element_size : THAPI_UNKNOWN_SIZE;
}

void hip_copy_3d(struct hip_command *command, const struct hipMemcpy3DParms *copy) {
  hip_copy(command, copy->dstArray ? HIP_ON_DEVICE : copy->dstPtr.ptr,
           copy->srcArray ? HIP_ON_DEVICE : copy->srcPtr.ptr, bytes_in(copy->extent, copy->srcArray, copy->dstArray),
           copy->kind);
}

void hip_copy_3d_peer(struct hip_command *command, const hipMemcpy3DPeerParms *copy) {
  hip_copy(command, copy->dstArray ? HIP_ON_DEVICE : copy->dstPtr.ptr,
           copy->srcArray ? HIP_ON_DEVICE : copy->srcPtr.ptr, bytes_in(copy->extent, copy->srcArray, copy->dstArray),
           hipMemcpyDeviceToDevice);
}

/* ROCm 6 renumbered hipMemoryType, and widened the numbers in HIP_MEMCPY3D. */
static bool is_rocm5(void) { return hip_runtime_version() < HIP_VERSION(6, 0); }

struct rocm5_copy_3d {
  unsigned srcXInBytes, srcY, srcZ, srcLOD;
  hipMemoryType srcMemoryType;
  const void *srcHost, *srcDevice, *srcArray;
  unsigned srcPitch, srcHeight, dstXInBytes, dstY, dstZ, dstLOD;
  hipMemoryType dstMemoryType;
  const void *dstHost, *dstDevice, *dstArray;
  unsigned dstPitch, dstHeight, WidthInBytes, Height, Depth;
};

static struct hip_end typed_end(hipMemoryType type, const void *host, const void *device) {
  static const hipMemoryType from_rocm5[] = {hipMemoryTypeHost, hipMemoryTypeDevice, hipMemoryTypeArray,
                                             hipMemoryTypeUnified};
  if (is_rocm5())
    type = from_rocm5[thapi_min(type, 3)];
  if (type == hipMemoryTypeArray)
    return memory_at(HIP_ON_DEVICE, true);
  return memory_at(type == hipMemoryTypeHost ? host : device, type == hipMemoryTypeDevice);
}

/* clang-format off */
#define TYPED_TRANSFER(command, copy, depth)                                                                \
  transfer(command, (command)->id, typed_end((copy)->dstMemoryType, (copy)->dstHost, (copy)->dstDevice),    \
           typed_end((copy)->srcMemoryType, (copy)->srcHost, (copy)->srcDevice),                            \
           (uint64_t)(copy)->WidthInBytes * (copy)->Height * (depth))
/* clang-format on */

void hip_driver_copy_2d(struct hip_command *command, const hip_Memcpy2D *copy) { TYPED_TRANSFER(command, copy, 1); }

void hip_driver_copy_3d(struct hip_command *command, const HIP_MEMCPY3D *copy) {
  const struct rocm5_copy_3d *old = (const void *)copy;
  if (is_rocm5())
    TYPED_TRANSFER(command, old, old->Depth);
  else
    TYPED_TRANSFER(command, copy, copy->Depth);
}

/* A batch is timed as one command, and each of its copies is traffic. */
void hip_copy_batch(struct hip_command *command, void **to, void **from, const size_t *sizes, size_t count) {
  hip_other(command);
  for (size_t i = 0; i < count; i++)
    transfer(command, 0, memory_at(to[i], false), memory_at(from[i], false), sizes[i]);
}

static hipArray_t array_of(const hipMemcpy3DOperand *end) {
  return end->type == hipMemcpyOperandTypeArray ? end->op.array.array : NULL;
}

static struct hip_end operand(const hipMemcpy3DOperand *end) {
  return memory_at(array_of(end) ? HIP_ON_DEVICE : end->op.ptr.ptr, false);
}

void hip_copy_3d_batch(struct hip_command *command, const struct hipMemcpy3DBatchOp *copies, size_t count) {
  hip_other(command);
  for (const struct hipMemcpy3DBatchOp *each = copies; each < copies + count; each++)
    transfer(command, 0, operand(&each->dst), operand(&each->src),
             bytes_in(each->extent, array_of(&each->src), array_of(&each->dst)));
}
