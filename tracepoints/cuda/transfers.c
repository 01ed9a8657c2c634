/* Works out the size, source and destination of each copy and fill.
 *
 * The driver says what each address is. A table of our own would miss what cudart allocates privately, a graph's
 * allocations, and pools and mappings that lie in host memory. */
#include "tracer.h"

enum thapi_memory cuda_memory_at(struct cuda_end end) {
  if (end.type == CU_MEMORYTYPE_ARRAY)
    return THAPI_MEMORY_DEVICE;
  /* Unlike cuPointerGetAttribute, this is no error for ordinary memory. */
  CUpointer_attribute asked[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED};
  unsigned type = 0, managed = 0;
  if (REAL(cuPointerGetAttributes)(2, asked, (void *[]){&type, &managed}, end.address) != CUDA_SUCCESS)
    type = managed = 0;
  if (managed)
    return THAPI_MEMORY_SHARED;
  if (type == CU_MEMORYTYPE_HOST)
    return THAPI_MEMORY_HOST;
  return type || end.type == CU_MEMORYTYPE_DEVICE ? THAPI_MEMORY_DEVICE : THAPI_MEMORY_PAGEABLE;
}

static void transfer(const struct cuda_command *command, uint64_t id, struct cuda_end to, enum thapi_memory from,
                     uint64_t bytes) {
  struct thapi_command description = {0};
  thapi_describe_transfer(&description, command->function, bytes, from, cuda_memory_at(to));
  cuda_note_transfer(command, from, description.destination);
  cuda_issue(command, &description, id);
}

void cuda_copy(const struct cuda_command *command, struct cuda_end to, struct cuda_end from, uint64_t bytes) {
  transfer(command, command->id, to, cuda_memory_at(from), bytes);
}

void cuda_fill(const struct cuda_command *command, CUdeviceptr to, uint64_t bytes) {
  transfer(command, command->id, CUDA_DEVICE(to), THAPI_MEMORY_NONE, bytes);
}

/* Zero for the packed, planar and compressed formats. */
static uint64_t element_size(CUarray array) {
  CUDA_ARRAY3D_DESCRIPTOR descriptor;
  if (REAL(cuArray3DGetDescriptor_v2)(&descriptor, array) != CUDA_SUCCESS)
    return 0;
  switch (descriptor.Format) {
  case CU_AD_FORMAT_UNSIGNED_INT8:
  case CU_AD_FORMAT_SIGNED_INT8: return descriptor.NumChannels;
  case CU_AD_FORMAT_UNSIGNED_INT16:
  case CU_AD_FORMAT_SIGNED_INT16:
  case CU_AD_FORMAT_HALF: return 2 * descriptor.NumChannels;
  case CU_AD_FORMAT_UNSIGNED_INT32:
  case CU_AD_FORMAT_SIGNED_INT32:
  case CU_AD_FORMAT_FLOAT: return 4 * descriptor.NumChannels;
  default: return 0;
  }
}

static struct cuda_end end_of(const CUmemcpy3DOperand *operand) {
  return operand->type == CU_MEMCPY_OPERAND_TYPE_ARRAY ? CUDA_ARRAY : CUDA_ANY(operand->op.ptr.ptr);
}

/* The extent is in elements if an array takes part, and otherwise in bytes. */
static void copy_3d(const struct cuda_command *command, uint64_t id, const CUDA_MEMCPY3D_BATCH_OP *copy) {
  const CUmemcpy3DOperand *typed = copy->src.type == CU_MEMCPY_OPERAND_TYPE_ARRAY ? &copy->src : &copy->dst;
  uint64_t size = typed->type == CU_MEMCPY_OPERAND_TYPE_ARRAY ? element_size(typed->op.array.array) : 1;
  uint64_t bytes = size ? size * copy->extent.width * copy->extent.height * copy->extent.depth : THAPI_UNKNOWN_SIZE;
  transfer(command, id, end_of(&copy->dst), cuda_memory_at(end_of(&copy->src)), bytes);
}

void cuda_copy_3d(const struct cuda_command *command, const CUDA_MEMCPY3D_BATCH_OP *copy) {
  copy_3d(command, command->id, copy);
}

/* A batch is timed as one command, and each of its copies is traffic. */
void cuda_copy_batch(const struct cuda_command *command, const CUdeviceptr *to, const CUdeviceptr *from,
                     const size_t *sizes, size_t count) {
  cuda_other(command);
  for (size_t i = 0; i < count; i++)
    transfer(command, 0, CUDA_ANY(to[i]), cuda_memory_at(CUDA_ANY(from[i])), sizes[i]);
}

void cuda_copy_3d_batch(const struct cuda_command *command, const CUDA_MEMCPY3D_BATCH_OP *copies, size_t count) {
  cuda_other(command);
  for (size_t i = 0; i < count; i++)
    copy_3d(command, 0, &copies[i]);
}
