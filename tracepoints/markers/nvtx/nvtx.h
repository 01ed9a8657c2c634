/* The parts of NVTX's injection interface that we use. Versions 2 and 3 share them. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum { MESSAGE_ASCII = 1, MESSAGE_WIDE = 2, MESSAGE_REGISTERED = 3 };

struct attributes {
  uint16_t version, size;
  uint32_t category;
  int32_t color_type;
  uint32_t color;
  int32_t payload_type, reserved;
  uint64_t payload;
  int32_t message_type;
  const void *message;
};

typedef void (*function)(void);

enum { EXPORT_TABLE_CALLBACKS = 1 };
enum { MODULE_CORE = 1, MODULE_CORE2 = 5 };

struct callbacks {
  size_t size;
  int (*get_module_table)(int module, function ***slots, unsigned *count);
};

typedef const void *(*get_export_table)(uint32_t id);

enum { EXTENSION_PAYLOAD = 2, PAYLOAD_LAYOUT = 0x0104 };

struct extension {
  uint16_t nvtx_version, size, module, compatibility;
  size_t segment_count;
  struct {
    size_t id, slot_count;
    function *slots;
  } *segments;
};
