"""Decides, for each function, what its wrapper does and what its two events hold."""

from __future__ import annotations

import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Literal

from .annotations import Annotations, Rule
from .model import Model, Parameter, Signature, pointee, unqualified

_DIRECTION = re.compile(r"(in|out|inout|status|text|none)(?:\[(.+)\])?")
POLL_ARGUMENTS, POLL_NAME_SIZE = 6, 48


class AnnotationError(Exception):
    """The annotations do not fit the model."""


@dataclass(frozen=True)
class Field:
    """One field of an event. ``value`` and ``length`` are C expressions in the wrapper."""

    name: str
    form: Literal["integer", "integer_hex", "float", "sequence", "sequence_hex", "sequence_text"]
    type: str
    value: str
    length: str | None = None


@dataclass(frozen=True)
class Event:
    provider: str
    name: str
    fields: list[Field]


@dataclass(frozen=True)
class Supplied:
    """An output that we ask for ourselves, under ``condition``, when the program passes NULL."""

    name: str
    type: str
    condition: str


@dataclass(frozen=True)
class Poll:
    """C conditions: before the call, whether it is a poll; and after it, whether it found nothing."""

    condition: str
    fruitless: str


@dataclass(frozen=True)
class Wrapper:
    name: str
    signature: Signature
    entry: Event
    exit: Event
    status: Field | None  # the one field of the exit that `-m timing` keeps
    succeeded: str
    absent: str
    call: str | None
    supplied: list[Supplied]
    before: list[str]
    after: list[str]
    last: list[str]
    callback: Callback | None
    admit: str | None
    aliases: dict[str, str]  # other symbols of the function, and the C function that serves each
    poll: Poll | None


@dataclass(frozen=True)
class Callback:
    """A function of the program that the runtime calls back, with ``user_data`` last."""

    parameter: str
    once: bool
    wrapper: Wrapper


@dataclass(frozen=True)
class Symbol:
    name: str
    served_by: str
    wrapper: Wrapper


def symbols(wrappers: list[Wrapper]) -> list[Symbol]:
    """What is exported, sorted by name: the preloaded library searches them by halves."""
    found: dict[str, Symbol] = {}
    for wrapper in wrappers:
        for name, served_by in [(wrapper.name, ""), *wrapper.aliases.items()]:
            if name in found:
                raise AnnotationError(f"{name} stands for {found[name].wrapper.name} and {wrapper.name}")
            found[name] = Symbol(name, served_by or f"traced_{wrapper.name}", wrapper)
    return [found[name] for name in sorted(found)]


def lower(model: Model, annotations: Annotations) -> list[Wrapper]:
    signatures = model.functions | model.callbacks
    for rule in annotations.rules:
        _check(rule, {name: each for name, each in signatures.items() if rule.selects(name, each)})
    return [_wrapper(model, annotations, name) for name in sorted(model.functions)]


def _check(rule: Rule, selected: dict[str, Signature]) -> None:
    """A misspelt name would otherwise leave something unrecorded, with no sign."""
    if not selected:
        raise AnnotationError(f"this rule selects no function: {rule}")
    for pattern in rule.functions:
        if not any(fnmatchcase(name, pattern) for name in selected):
            raise AnnotationError(f"{pattern} selects no function in this rule: {rule}")
    present = {each.name for signature in selected.values() for each in signature.parameters}
    for name in (*rule.parameters, *rule.supply, *rule.repeat):
        if name not in present and name != "*":
            raise AnnotationError(f"no function of this rule has a parameter {name}: {rule}")


def _wrapper(model: Model, annotations: Annotations, name: str) -> Wrapper:
    signature = model.functions.get(name) or model.callbacks[name]
    rules = [rule for rule in annotations.rules if rule.selects(name, signature)]
    types = {each.name: each.type for each in signature.parameters}
    directions = {key: value for rule in rules for key, value in rule.parameters.items()}
    supply = {key: value for rule in rules for key, value in rule.supply.items() if key in types}
    forms = {key: value for rule in rules for key, value in rule.recorded_as.items()}

    entry = [
        _by_value(model, each.name, each.type, forms.get(each.type, "{}").format(each.name))
        for each in signature.parameters
    ]
    exit_ = []
    if signature.returns != "void":
        exit_.append(_by_value(model, _last(rules, "result_field") or "_retval", signature.returns, "result"))
    for each in signature.parameters:
        unless_text = directions.get("*") if each.type != "const char *" else None
        inputs, outputs = _behind(model, each, directions.get(each.name) or each.direction or unless_text)
        entry += inputs
        exit_ += outputs
    for repeated in (each for rule in rules for each in rule.repeat if each in types):
        exit_.append(_by_value(model, f"_{repeated}", types[repeated], repeated))

    # A count that is both asked and answered says how much was written only if there was room.
    counts = sorted({name for field in exit_ for name in re.findall(r"room_in_(\w+)", field.length or "")})
    preamble = [f"size_t room_in_{count} = {count} ? *{count} : 0;" for count in counts]
    if table := _last(rules, "slots"):
        members = model.records[model.resolve(str(pointee(types[table])))].members
        listed = ", ".join(f'"{member.type}"' for member in members)
        preamble.append(f"static const char *const slots[] = {{{listed}, NULL}};")

    callback = None
    if lifetime := _last(rules, "callback"):
        parameter = next(each for each in signature.parameters if each.type in model.callbacks)
        callback = Callback(parameter.name, lifetime == "once", _wrapper(model, annotations, parameter.type))

    status = next(
        (each for each in exit_ if each.name == _last(rules, "status_field") and each.form == "integer"), None
    )
    provider = _last(rules, "provider")
    if provider is None:
        raise AnnotationError(f"no rule gives {name} a provider")
    poll = None
    if fruitless := _last(rules, "fruitless"):
        _check_poll(f"{provider}:{name}", entry, status)
        poll = Poll(_last(rules, "polls_if") or "true", fruitless)
    return Wrapper(
        name=name,
        signature=signature,
        entry=Event(provider, f"{name}_entry", entry),
        exit=Event(provider, f"{name}_exit", exit_),
        status=status,
        succeeded=_last(rules, "succeeded") or "true",
        absent=_last(rules, "absent") or "0",
        call=_last(rules, "call"),
        supplied=[Supplied(key, str(pointee(types[key])), value) for key, value in supply.items()],
        before=preamble + [rule.before for rule in rules if rule.before],
        after=[rule.after for rule in rules if rule.after],
        last=[rule.last for rule in rules if rule.last],
        callback=callback,
        admit=_last(rules, "admit"),
        aliases=_aliases(name, rules),
        poll=poll,
    )


def _check_poll(name: str, entry: list[Field], status: Field | None) -> None:
    """A held poll must fit its slot: see runtime/polls.h."""
    if len(entry) > POLL_ARGUMENTS or any(not each.form.startswith("integer") for each in entry):
        raise AnnotationError(f"{name} cannot be folded: its entry must be {POLL_ARGUMENTS} integers at most")
    if not status or len(name) >= POLL_NAME_SIZE:
        raise AnnotationError(f"{name} cannot be folded: it has no status, or too long a name")


def _aliases(name: str, rules: list[Rule]) -> dict[str, str]:
    stem = re.fullmatch(_last(rules, "stem") or "(.*)", name)
    if stem is None:
        raise AnnotationError(f"{name} does not match its stem pattern")
    return {
        pattern.format(name=name, stem=stem[1], lower=stem[1].lower()): served_by
        for rule in rules
        for pattern, served_by in rule.aliases.items()
    }


def _last(rules: list[Rule], setting: str) -> str | None:
    return next((value for rule in reversed(rules) if (value := getattr(rule, setting))), None)


def _by_value(model: Model, name: str, type_: str, value: str) -> Field:
    match model.kind(type_):
        case "pointer":
            return Field(name, "integer_hex", "uint64_t", f"(uintptr_t)({value})")
        case "record":
            return Field(name, "sequence", "uint8_t", f"&{value}", f"sizeof {value}")
        case "float":
            return Field(name, "float", model.resolve(type_), value)
        case _:
            return Field(name, "integer", model.resolve(type_).replace("_Bool", "uint8_t"), value)


def _default_direction(model: Model, target: str) -> str:
    if target == "const char":
        return "text"
    kind = model.kind(target)
    if kind == "void" or target == "char":
        return "none"
    if target.startswith("const "):
        return "in" if kind == "record" else "none"
    return "out"


def _behind(model: Model, parameter: Parameter, annotated: str | None) -> tuple[list[Field], list[Field]]:
    """The entry's and the exit's fields for the data behind a pointer parameter."""
    name, target = parameter.name, pointee(parameter.type)
    if target is None:
        return [], []
    parsed = _DIRECTION.fullmatch(annotated or _default_direction(model, target))
    if parsed is None:
        raise AnnotationError(f"{name}: cannot read the direction {annotated!r}")
    direction, count = parsed.groups()
    if direction == "out" and count and re.fullmatch(r"\*\w+", count):
        count = f"room_in_{count[1:]} ? thapi_min(room_in_{count[1:]}, {count}) : 0"
    if model.kind(target) == "record" and model.resolve(target) not in model.records:
        return [], []
    if direction == "text":
        return [Field(f"{name}_val", "sequence_text", "char", name, f"thapi_text_length({name})")], []

    def read(condition: str) -> list[Field]:
        return [_dereferenced(model, name, unqualified(target), count, condition)]

    # A failed call leaves its outputs undefined, except for the one that holds its status.
    inputs = read(name) if direction in ("in", "inout") else []
    if direction in ("out", "inout"):
        return inputs, read(f"ok && {name}")
    return inputs, read(name) if direction == "status" else []


def _dereferenced(model: Model, name: str, target: str, count: str | None, condition: str) -> Field:
    kind = model.kind(target)
    if count is None and kind not in ("record", "void"):
        return _by_value(model, f"{name}_val", target, f"{condition} ? *{name} : 0")
    field_name = f"{name}_vals" if count else f"{name}_val"
    if kind in ("record", "void"):
        size = "1" if kind == "void" else f"sizeof *{name}"
        length = f"{condition} ? thapi_capped({count or 1}, {size}) * {size} : 0"
        return Field(field_name, "sequence", "uint8_t", name, length)
    length = f"{condition} ? thapi_capped({count}, sizeof *{name}) : 0"
    if kind == "pointer":
        return Field(field_name, "sequence_hex", "uint64_t", name, length)
    # LTTng has no sequences of floats: they are stored as their bit patterns.
    element = model.resolve(target)
    element = {"float": "uint32_t", "double": "uint64_t", "_Bool": "uint8_t"}.get(element, element)
    return Field(field_name, "sequence", element, name, length)
