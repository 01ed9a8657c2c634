/* The size and the ends of each copy and fill. Structs are read only once the runtime has accepted them. */
#include "tracer.h"

static enum thapi_memory memory_at(const void *address, bool said_to_be_device) {
  if (address == HIP_ON_DEVICE)
    return THAPI_MEMORY_DEVICE;
  enum thapi_memory kind = thapi_memory_at(&hip_allocations, address);
  return kind == THAPI_MEMORY_PAGEABLE && said_to_be_device ? THAPI_MEMORY_DEVICE : kind;
}

static void transfer(const struct hip_command *command, uint64_t id, enum thapi_memory to, enum thapi_memory from,
                     uint64_t bytes) {
  struct thapi_command description = {0};
  thapi_describe_transfer(&description, command->function, bytes, from, to);
  hip_issue(command, &description, id);
}

void hip_copy(const struct hip_command *command, const void *to, const void *from, uint64_t bytes, int kind) {
  bool within = kind == hipMemcpyDeviceToDevice || kind == hipMemcpyDeviceToDeviceNoCU;
  transfer(command, command->id, memory_at(to, within || kind == hipMemcpyHostToDevice),
           memory_at(from, within || kind == hipMemcpyDeviceToHost), bytes);
}

void hip_fill(const struct hip_command *command, const void *to, uint64_t bytes) {
  transfer(command, command->id, memory_at(to, true), THAPI_MEMORY_NONE, bytes);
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

void hip_copy_3d(const struct hip_command *command, const struct hipMemcpy3DParms *copy) {
  hip_copy(command, copy->dstArray ? HIP_ON_DEVICE : copy->dstPtr.ptr,
           copy->srcArray ? HIP_ON_DEVICE : copy->srcPtr.ptr,
           bytes_in(copy->extent, copy->srcArray, copy->dstArray), copy->kind);
}

void hip_copy_3d_peer(const struct hip_command *command, const hipMemcpy3DPeerParms *copy) {
  hip_copy(command, copy->dstArray ? HIP_ON_DEVICE : copy->dstPtr.ptr,
           copy->srcArray ? HIP_ON_DEVICE : copy->srcPtr.ptr,
           bytes_in(copy->extent, copy->srcArray, copy->dstArray), hipMemcpyDeviceToDevice);
}

/* ROCm 6 renumbered hipMemoryType, and widened the numbers in HIP_MEMCPY3D. */
static bool is_rocm5(void) { return hip_runtime_major() < 6; }

struct rocm5_copy_3d {
  unsigned srcXInBytes, srcY, srcZ, srcLOD;
  hipMemoryType srcMemoryType;
  const void *srcHost, *srcDevice, *srcArray;
  unsigned srcPitch, srcHeight, dstXInBytes, dstY, dstZ, dstLOD;
  hipMemoryType dstMemoryType;
  const void *dstHost, *dstDevice, *dstArray;
  unsigned dstPitch, dstHeight, WidthInBytes, Height, Depth;
};

static enum thapi_memory typed_end(hipMemoryType type, const void *host, const void *device) {
  static const hipMemoryType from_rocm5[] = {hipMemoryTypeHost, hipMemoryTypeDevice, hipMemoryTypeArray,
                                             hipMemoryTypeUnified};
  if (is_rocm5())
    type = from_rocm5[thapi_min(type, 3)];
  if (type == hipMemoryTypeArray)
    return THAPI_MEMORY_DEVICE;
  return memory_at(type == hipMemoryTypeHost ? host : device, type == hipMemoryTypeDevice);
}

#define TYPED_TRANSFER(command, copy, depth)                                                                \
  transfer(command, (command)->id, typed_end((copy)->dstMemoryType, (copy)->dstHost, (copy)->dstDevice),    \
           typed_end((copy)->srcMemoryType, (copy)->srcHost, (copy)->srcDevice),                            \
           (uint64_t)(copy)->WidthInBytes * (copy)->Height * (depth))

void hip_driver_copy_2d(const struct hip_command *command, const hip_Memcpy2D *copy) {
  TYPED_TRANSFER(command, copy, 1);
}

void hip_driver_copy_3d(const struct hip_command *command, const HIP_MEMCPY3D *copy) {
  const struct rocm5_copy_3d *old = (const void *)copy;
  if (is_rocm5())
    TYPED_TRANSFER(command, old, old->Depth);
  else
    TYPED_TRANSFER(command, copy, copy->Depth);
}

/* A batch is timed as one command, and each of its copies is traffic. */
void hip_copy_batch(const struct hip_command *command, void **to, void **from, const size_t *sizes, size_t count) {
  hip_other(command);
  for (size_t i = 0; i < count; i++)
    transfer(command, 0, memory_at(to[i], false), memory_at(from[i], false), sizes[i]);
}

static hipArray_t array_of(const hipMemcpy3DOperand *end) {
  return end->type == hipMemcpyOperandTypeArray ? end->op.array.array : NULL;
}

static enum thapi_memory operand(const hipMemcpy3DOperand *end) {
  return memory_at(array_of(end) ? HIP_ON_DEVICE : end->op.ptr.ptr, false);
}

void hip_copy_3d_batch(const struct hip_command *command, const struct hipMemcpy3DBatchOp *copies, size_t count) {
  hip_other(command);
  for (const struct hipMemcpy3DBatchOp *each = copies; each < copies + count; each++)
    transfer(command, 0, operand(&each->dst), operand(&each->src),
             bytes_in(each->extent, array_of(&each->src), array_of(&each->dst)));
}
