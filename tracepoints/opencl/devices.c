/* Gives each device an id that is the same in every process. Its handle is only an address. */
#include "tracer.h"

enum { MOST_DEVICES = 256 };

static cl_device_id root_of(cl_device_id device) {
  cl_device_id parent = NULL;
  cl_int status = REAL(clGetDeviceInfo)(device, CL_DEVICE_PARENT_DEVICE, sizeof parent, &parent, NULL);
  return status == CL_SUCCESS && parent && parent != device ? root_of(parent) : device;
}

static uint64_t hash_of_place(cl_device_id device) {
  cl_platform_id platform = NULL;
  char names[2][256] = {0};
  REAL(clGetDeviceInfo)(device, CL_DEVICE_PLATFORM, sizeof platform, &platform, NULL);
  REAL(clGetPlatformInfo)(platform, CL_PLATFORM_NAME, sizeof names[0], names[0], NULL);
  REAL(clGetDeviceInfo)(device, CL_DEVICE_NAME, sizeof names[1], names[1], NULL);

  cl_device_id siblings[MOST_DEVICES];
  cl_uint count = 0, position = 0;
  REAL(clGetDeviceIDs)(platform, CL_DEVICE_TYPE_ALL, MOST_DEVICES, siblings, &count);
  while (position < thapi_min(count, MOST_DEVICES) && siblings[position] != device)
    position++;
  return thapi_hash(names, sizeof names, position);
}

/* A UUID holds even when each process is shown a different subset of the host's devices. */
static uint64_t hash_of(cl_device_id device) {
  static const char blank[CL_UUID_SIZE_KHR];
  char uuid[CL_UUID_SIZE_KHR] = {0};
  REAL(clGetDeviceInfo)(device, CL_DEVICE_UUID_KHR, sizeof uuid, uuid, NULL);
  return memcmp(uuid, blank, sizeof uuid) ? thapi_hash(uuid, sizeof uuid, 0) : hash_of_place(device);
}

struct opencl_device opencl_identify(cl_device_id device) {
  cl_device_id root = root_of(device);
  uint64_t id = hash_of(root) >> 16 | 1; /* not zero, and exact as a JSON number */
  char name[256] = {0};
  REAL(clGetDeviceInfo)(root, CL_DEVICE_NAME, sizeof name, name, NULL);
  thapi_device_named(id, name, sizeof name);
  return (struct opencl_device){id, root == device ? id : (uintptr_t)device};
}
