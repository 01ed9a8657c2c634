"""Formats for what OpenCL's headers leave untyped: the answers to queries, and lists of properties."""

from __future__ import annotations

import re
from dataclasses import replace

from thapi_py.base.extensions import Kind
from thapi_py.listing.model import Model
from thapi_py.reader.formats import Format, Item
from thapi_py.reader.lines import EventFormat

RESULT = "result codes"

# The first pattern that matches the end of a query's name gives its type. Others are integers.
_ANSWERS = {
    "char": "_NAMES?|_VENDOR|PROFILE|EXTENSIONS|(PLATFORM|DEVICE|DRIVER|_C|_IL)_VERSION(_KHR)?|_PASSED"
    "|SUFFIX_KHR|ICDL_\\w+|SPIR_VERSIONS|BUILT_IN_KERNELS|_SOURCE|_OPTIONS|_LOG|KERNEL_ATTRIBUTES|_AMD_BOARD",
    "cl_name_version": "_WITH_VERSION(_KHR)?|_ALL_VERSIONS|_C_FEATURES",
    "cl_version": "NUMERIC_VERSION(_KHR)?",
    "void": "[UL]UID_KHR|PROGRAM_IL(_KHR)?|_INFO_KHR|TOPOLOGY_AMD|FAMILY_PROPERTIES_INTEL",
    "cl_uint": "_NUM_DEVICES|MAX_SUB_DEVICES",
    "void *": "_PLATFORM|_DEVICES?|_CONTEXT|_PROGRAM|_QUEUE|_PTR(_INTEL)?|MEMOBJECT|BINARIES|IMAGE_BUFFER"
    "|QUEUE_DEVICE_DEFAULT",
    "size_t": "_SIZES(_INTEL)?|COMPILE_WORK_GROUP_SIZE|GLOBAL_WORK_SIZE|PROPERTIES_ARRAY|PARTITION_TYPE"
    "|(CONTEXT|MEM|SAMPLER|PIPE)_PROPERTIES",
    "cl_device_partition_property": "PARTITION_PROPERTIES",
    "cl_bool": "_AVAILABLE|_SUPPORT|ENDIAN_LITTLE|UNIFIED_MEMORY|USER_SYNC|FORWARD_PROGRESS|NORMALIZED_COORDS"
    "|USES_SVM_POINTER|[CD]TORS_PRESENT",
    "cl_device_type": "CL_DEVICE_TYPE",
    "cl_device_fp_config": "_FP_CONFIG",
    "cl_device_affinity_domain": "AFFINITY_DOMAIN",
    "cl_device_svm_capabilities": "SVM_CAPABILITIES",
    "cl_device_atomic_capabilities": "ATOMIC_(MEMORY|FENCE)_CAPABILITIES",
    "cl_device_device_enqueue_capabilities": "ENQUEUE_CAPABILITIES",
    "cl_device_exec_capabilities": "EXECUTION_CAPABILITIES",
    "cl_device_mem_cache_type": "CACHE_TYPE",
    "cl_device_local_mem_type": "LOCAL_MEM_TYPE",
    "cl_command_queue_properties": "QUEUE_(ON_HOST_|ON_DEVICE_)?PROPERTIES",
    "cl_mem_object_type": "CL_MEM_TYPE",
    "cl_mem_flags": "CL_MEM_FLAGS",
    "cl_image_format": "IMAGE_FORMAT",
    "cl_addressing_mode": "ADDRESSING_MODE",
    "cl_filter_mode": "FILTER_MODE",
    "cl_build_status": "BUILD_STATUS",
    "cl_program_binary_type": "BINARY_TYPE",
    "cl_kernel_arg_address_qualifier": "ADDRESS_QUALIFIER",
    "cl_kernel_arg_access_qualifier": "ACCESS_QUALIFIER",
    "cl_kernel_arg_type_qualifier": "TYPE_QUALIFIER",
    "cl_command_type": "COMMAND_TYPE",
    "cl_int": "EXECUTION_STATUS",
}
_VERSION = Format(Kind.VERSION, 4, items=(Item(22, 10), Item(12, 10, "."), Item(0, 12, ".")))
_NAME_VERSION = Format(
    Kind.STRUCT,
    68,
    items=(Item(4, 64, "name: ", Format(Kind.BARE_TEXT)), Item(0, 4, ", version: ", _VERSION)),
)
# No function's signature has these, and so neither has the model.
_UNMODELLED = {
    "char": Format(Kind.TEXT),
    "cl_version": _VERSION,
    "cl_name_version": Format(Kind.LIST, open="[ ", close=" ]", inner=_NAME_VERSION),
}
_LISTS = re.compile(r"(CONTEXT|PROGRAM)_DEVICES|BINARIES|PARTITION_PROPERTIES")
_PROPERTIES = {
    "cl_context_properties": "cl_context_properties",
    "cl_queue_properties": "cl_command_queue_info",
    "cl_sampler_properties": "cl_sampler_info",
}


def answer(model: Model, query_type: str) -> Format:
    queries = model.enums.get(query_type, {})
    items = (Item(value, value, format=_answer(model, name)) for name, value in queries.items())
    return Format(Kind.CHOICE, inner=Format(Kind.BYTES), items=tuple(items))


def _answer(model: Model, query: str) -> Format:
    type_ = next((key for key, pattern in _ANSWERS.items() if re.search(f"({pattern})$", query)), None)
    if type_ is None:
        return Format(Kind.ANY_INTEGER)
    if type_ in _UNMODELLED:
        return _UNMODELLED[type_]
    format_ = model.format(type_)
    if format_ is None:
        return Format(Kind.BYTES)
    is_list = type_ == "size_t" or _LISTS.search(query)
    return Format(Kind.LIST, open="[ ", close=" ]", inner=format_) if is_list else format_


def properties(model: Model, event_format: EventFormat, element_type: str) -> Format | None:
    """Returns the format for a list of alternating keys and values, or None for other element types."""
    if (keys := _PROPERTIES.get(element_type.removeprefix("const "))) is None:
        return None
    items = tuple(Item(value, value, f'"{name}"') for name, value in model.enums[keys].items())
    return replace(event_format.list_of(Format(Kind.DECIMAL, 8), Kind.PROPERTIES), items=items)
