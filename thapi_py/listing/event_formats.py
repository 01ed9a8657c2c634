"""Chooses each event's format: its backend from its provider, and each field's C type from its name."""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cache

from thapi_py.base.extensions import Kind
from thapi_py.listing import commands, opencl
from thapi_py.listing.model import Model
from thapi_py.reader.formats import Format
from thapi_py.reader.lines import EventFormat, FilterRole, holds_bytes
from thapi_py.reader.tsdl import Array, Number, Type
from thapi_py.registry import (
    BACKENDS,
    PROFILING_PROVIDER,
    REGIONS_PROVIDER,
    SHARED_PROVIDER,
    STACK_FIELD,
    Backend,
)

_MODELLED = ("opencl", "ze", "cuda", "hip", "mpi", "omp")
_ROLES: dict[str, tuple[FilterRole, tuple[str, ...]]] = {
    f"{SHARED_PROVIDER}:name": (FilterRole.NAME, ("name_id", "text")),
    f"{SHARED_PROVIDER}:transfer": (FilterRole.OF_CALL, ()),
    f"{SHARED_PROVIDER}:polling": (FilterRole.OF_CALL, ()),
    f"{SHARED_PROVIDER}:began": (FilterRole.OF_CALL, ()),
    f"{SHARED_PROVIDER}:command": (FilterRole.OPENING, ("command_id", "backend")),
    f"{PROFILING_PROVIDER}:timing": (FilterRole.CLOSING, ("command_id",)),
    f"{PROFILING_PROVIDER}:activity": (FilterRole.PART, ("parent_id", "backend")),
    f"{PROFILING_PROVIDER}:timer": (FilterRole.PART, ("(none)", "backend")),
    f"{PROFILING_PROVIDER}:dropped": (FilterRole.PART, ("(none)", "backend")),
    f"{REGIONS_PROVIDER}:path": (FilterRole.PATH, ("path_id", "parent_id", "name_id")),
    f"{REGIONS_PROVIDER}:in_region": (FilterRole.IN_REGION, ("path_id",)),
    f"{REGIONS_PROVIDER}:begin": (FilterRole.OPENING, ("id", "backend", "name_id")),
    f"{REGIONS_PROVIDER}:end": (FilterRole.CLOSING, ("id",)),
    "lttng_ust_opencl_profiling:event_profiling": (FilterRole.OPENING, ("command_id",)),
    "lttng_ust_opencl_profiling:event_profiling_results": (FilterRole.CLOSING, ("command_id",)),
}
_RESULTS = ("zeResult", "cuResult", "hipResult", "mpiResult", "_retval")

# For what no function's signature covers: by the event's name, less ``lttng_ust_``, and then by field.
_TYPES = {
    "ze_profiling:.*": {"status": "ze_result_t", "timestampStatus": "ze_result_t"},
    "ze_properties:.*": {
        "pDriverProperties_val": "ze_driver_properties_t",
        "pDeviceProperties_val": "ze_device_properties_t",
        "pKernelProperties_val": "ze_kernel_properties_t",
        "pMemAllocProperties_val": "ze_memory_allocation_properties_t",
    },
    "ze_sampling:.*": {
        "pDeviceProperties_val": "zes_device_properties_t",
        "pEngineProperties_val": "zes_engine_properties_t",
        "pEngineStats_val": "zes_engine_stats_t",
        "pPowerProperties_val": "zes_power_properties_t",
        "pEnergyCounter_val": "zes_power_energy_counter_t",
        "pFreqProperties_val": "zes_freq_properties_t",
        "pFreqState_val": "zes_freq_state_t",
        "pFabricPortProperties_val": "zes_fabric_port_properties_t",
        "pFabricPortState_val": "zes_fabric_port_state_t",
        "pFabricPortThroughput_val": "zes_fabric_port_throughput_t",
        "pMemModuleProperties_val": "zes_mem_properties_t",
        "pMemState_val": "zes_mem_state_t",
        "pMemBandwidth_val": "zes_mem_bandwidth_t",
    },
    "ze[a-z]?:.*": {"zeResult": "ze_result_t"},
    "cuda.*": dict.fromkeys(("startStatus", "stopStatus", "status", "cuResult"), "CUresult"),
    "cuda_properties:device": {"uuid": "CUuuid"},
    "opencl:.*": {"errcode_ret_val": opencl.RESULT},
    "opencl_build:.*": {"build_status": "cl_build_status", "binary_type": "cl_program_binary_type"},
    "opencl_arguments:argument_info": {
        name: f"cl_kernel_arg_{name}" for name in ("address_qualifier", "access_qualifier", "type_qualifier")
    },
    "ompt:ompt_callback_parallel_(begin|end)": {"flags": "ompt_parallel_flag_t"},
    "ompt:ompt_callback_(implicit_task|task_create)": {"flags": "ompt_task_flag_t"},
    "ompt:ompt_callback_cancel": {"flags": "ompt_cancel_flag_t"},
    "ompt:.*_intel": {"endpoint": "ompt_scope_endpoint_t", "optype": "ompt_target_data_op_t"},
    "ompt:transfer": {"optype": "ompt_target_data_op_t"},
}


@cache
def _model(api: str) -> Model:
    return Model(api, EventFormat(is_terse=api == "opencl"))


@dataclass(frozen=True)
class _ApiFormat(EventFormat):
    api: str = ""
    event: str = ""

    def hides(self, field: str) -> bool:
        is_ours = field == STACK_FIELD or (self.is_terse and field in ("_param_name", "_duration"))
        return is_ours or super().hides(field)

    def format(self, field: str, declared: Type) -> Format | None:
        model = _model(self.api)
        function = re.sub("_(entry|exit|call|polls)$", "", self.event.partition(":")[2])
        returns, parameters = model.signature(function) or model.signature(f"{function}_t") or (None, {})
        if self.event.endswith("_polls"):  # whose fields are no parameters, though `count` may be one too
            parameters = {}
        if self.is_terse and field == "param_value_vals" and "param_name" in parameters:
            return opencl.answer(model, parameters["param_name"])
        type_ = self._listed_type(field) or (returns if field in _RESULTS else None)
        type_ = type_ or _type_behind(model, parameters, field)
        format_ = model.format(type_) if type_ else None
        if isinstance(declared, Number):
            # Some integers are addresses or handles, which only the trace says.
            return None if format_ and format_.kind == Kind.DECIMAL else format_
        if holds_bytes(declared) and (format_ is None or (format_.is_number and format_.size == 1)):
            return Format(Kind.TEXT if _is_text(declared, type_) else Kind.BYTES)
        if format_ is None or type_ is None:
            return None
        if holds_bytes(declared) and not field.endswith("_vals"):
            return format_
        return opencl.properties(model, self, type_) or self.list_of(format_)

    def _listed_type(self, field: str) -> str | None:
        event = self.event.removeprefix("lttng_ust_")
        if field == "p_val" and re.match("ze[a-z]?_structs:", event):
            return event.partition(":")[2]
        found = (types[field] for key, types in _TYPES.items() if field in types and re.fullmatch(key, event))
        return next(found, None)


def _is_text(declared: Type, type_: str | None) -> bool:
    """Upstream declares all bytes as text, so the C type decides where there is one."""
    if type_:
        return type_.removeprefix("const ") == "char"
    element = declared.element if isinstance(declared, Array) else None
    return isinstance(element, Number) and element.text and element.signed


def _type_behind(model: Model, parameters: dict[str, str], field: str) -> str | None:
    """``p_val`` and ``p_vals`` are behind the pointer ``p``, and ``p__m`` is ``p->m``."""
    if field in parameters:
        return parameters[field]
    if found := re.fullmatch("(.+)_vals?", field):
        pointer = _type_behind(model, parameters, found[1])
        return pointer and model.pointee(pointer)
    owner, _, member = field.rpartition("__")
    record = _type_behind(model, parameters, f"{owner}_val") if owner else None
    return record and model.member(record, member)


def _backend(provider: str) -> Backend | None:
    for backend in BACKENDS:
        stems = (*backend.providers, f"lttng_ust_{backend.name}")
        if any(provider == stem or provider.startswith(f"{stem}_") for stem in stems):
            return backend
    return None


def event_format(event: str, shown: Collection[str]) -> EventFormat:
    """Returns the event's format. ``shown`` names backends; other tracers' events count as ``unknown``."""
    provider = event.partition(":")[0]
    backend = _backend(provider)
    is_call = backend and provider in backend.providers
    role, fields = _ROLES.get(event, (FilterRole.CALL if is_call else FilterRole.PLAIN, ()))
    if provider == PROFILING_PROVIDER or event == f"{SHARED_PROVIDER}:command":
        return commands.CommandFormat(True, role, fields)
    if backend is None:
        return EventFormat(provider.startswith(SHARED_PROVIDER) or "unknown" in shown, role, fields)
    is_chosen = backend.name in shown or (
        backend.name == "omp" and "omp_target" in shown and "target" in event
    )
    if backend.api not in _MODELLED:
        return EventFormat(is_chosen, role, fields)
    return _ApiFormat(is_chosen, role, fields, backend.api == "opencl", "_param_name", backend.api, event)
