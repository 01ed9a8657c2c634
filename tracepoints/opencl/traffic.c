/* Records the bytes and directions of transfers. Buffers and images count as device memory. */
#include "tracer.h"

struct thapi_allocations opencl_allocations;

enum thapi_memory opencl_memory_at(const void *address) { return thapi_memory_at(&opencl_allocations, address); }

uint64_t opencl_volume(const size_t region[3]) { return (uint64_t)region[0] * region[1] * region[2]; }

uint64_t opencl_image_bytes(cl_mem image, const size_t region[3]) {
  size_t pixel = 0;
  REAL(clGetImageInfo)(image, CL_IMAGE_ELEMENT_SIZE, sizeof pixel, &pixel, NULL);
  return pixel * opencl_volume(region);
}

void opencl_read(uint64_t bytes, const void *destination) {
  thapi_transfer(bytes, THAPI_MEMORY_DEVICE, opencl_memory_at(destination));
}

void opencl_write(uint64_t bytes, const void *source) {
  thapi_transfer(bytes, opencl_memory_at(source), THAPI_MEMORY_DEVICE);
}

void opencl_copy(uint64_t bytes) { thapi_transfer(bytes, THAPI_MEMORY_DEVICE, THAPI_MEMORY_DEVICE); }

void opencl_fill(uint64_t bytes, enum thapi_memory destination) {
  thapi_transfer(bytes, THAPI_MEMORY_NONE, destination);
}

/* A map or a migration: only the driver knows which way the bytes go, if they move at all. */
void opencl_make_available(uint64_t bytes) { thapi_transfer(bytes, THAPI_MEMORY_NONE, THAPI_MEMORY_NONE); }
