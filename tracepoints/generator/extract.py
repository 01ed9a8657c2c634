"""Extracts a model from a vendor's headers with libclang."""

from __future__ import annotations

import linecache
import re
import subprocess
from collections.abc import Sequence
from pathlib import Path

from clang.cindex import Cursor, CursorKind, Diagnostic, Index, TranslationUnit, Type, TypeKind

from . import macros
from .annotations import Headers
from .model import Member, Model, Parameter, Record, Signature

_STANDARD_TYPE = re.compile(r"u?int(8|16|32|64|ptr)_t|size_t")
_ARRAYS = (TypeKind.CONSTANTARRAY, TypeKind.INCOMPLETEARRAY)
_FUNCTIONS = (TypeKind.FUNCTIONPROTO, TypeKind.FUNCTIONNOPROTO)
_MACRO_PROBE = "thapi_value_of_"


class HeaderError(Exception):
    """The headers are missing or do not compile."""


def extract(headers: Headers, include_folders: Sequence[Path]) -> Model:
    source = "".join(f"#include <{name}>\n" for name in headers.files)
    source += f"{headers.declarations}\n"
    flags = [*headers.flags, *(f"-I{folder}" for folder in include_folders)]
    groups = macros.groups(_files(_parse(source, flags), headers)) if headers.enums_in_comments else {}
    # libclang cannot evaluate a macro, but it does evaluate an enumerator that is set to one.
    for name in dict.fromkeys([*headers.constants, *(each for group in groups.values() for each in group)]):
        source += f"#ifdef {name}\nenum {{ {_MACRO_PROBE}{name} = {name} }};\n#endif\n"
    unit = _parse(source, flags)

    builder = _Builder(headers.directions_in_comments)
    enumerators: dict[str, int] = {}
    declarations: dict[str, Cursor] = {}
    typedefs: dict[str, Cursor] = {}
    for cursor in unit.cursor.get_children():
        if cursor.kind == CursorKind.ENUM_DECL:
            for each in cursor.get_children():
                if each.kind == CursorKind.ENUM_CONSTANT_DECL:
                    enumerators[each.spelling.removeprefix(_MACRO_PROBE)] = each.enum_value
        elif cursor.kind == CursorKind.FUNCTION_DECL and headers.wants(cursor.spelling):
            declarations.setdefault(cursor.spelling, cursor)
        elif cursor.kind == CursorKind.TYPEDEF_DECL:
            typedefs[cursor.spelling] = cursor

    model = builder.model
    for name in sorted(declarations):
        model.functions[name] = builder.signature(name, declarations[name], declarations[name].type)
    model.constants = {name: enumerators[name] for name in headers.constants if name in enumerators}
    for name, cursor in typedefs.items():
        target = cursor.underlying_typedef_type.get_canonical().get_pointee()
        if headers.wants_function_type(name) and target.kind in _FUNCTIONS:
            model.callbacks[name] = builder.signature(name, cursor, target)
        # Level Zero passes an integer x_flags_t, whose bits the enumeration x_flag_t names.
        plural = re.sub(r"_flag(_\w+)$", r"_flags\1", name)
        if name in headers.bit_sets or (plural != name and plural in model.types):
            model.flags[name if name in headers.bit_sets else plural] = _enumerators(cursor.type)
    for name, group in groups.items():
        is_bit_set = name in typedefs and typedefs[name].underlying_typedef_type.spelling == "cl_bitfield"
        values = {each: enumerators[each] for each in group if each in enumerators}
        (model.flags if is_bit_set else model.enums)[name] = values
    needed = _needed_records(model, headers)
    model.layouts = {name: record for name, record in model.records.items() if name not in needed}
    model.records = needed
    return model


def _files(unit: TranslationUnit, headers: Headers) -> list[Path]:
    included = dict.fromkeys(each.include.name for each in unit.get_includes())
    return [Path(name) for wanted in headers.files for name in included if name.endswith(wanted)]


def _enumerators(type_: Type) -> dict[str, int]:
    return {
        each.spelling: each.enum_value
        for each in type_.get_canonical().get_declaration().get_children()
        if each.kind == CursorKind.ENUM_CONSTANT_DECL and not each.spelling.endswith("_FORCE_UINT32")
    }


def _needed_records(model: Model, headers: Headers) -> dict[str, Record]:
    """The others stay opaque."""
    pending = [name for name in model.records if headers.wants_struct(name)]
    for returns, parameters in (model.functions | model.callbacks).values():
        pending += [returns, *(each.type for each in parameters)]
    needed = set()
    while pending:
        name = model.resolve(pending.pop())
        if name in model.records and name not in needed:
            needed.add(name)
            pending += [member.type for member in model.records[name].members]
    return {name: record for name, record in model.records.items() if name in needed}


def _documented_direction(parameter: Cursor) -> str:
    """From a trailing comment such as ``///< [in][optional][range(0, count)]``."""
    line = linecache.getline(parameter.location.file.name, parameter.location.line)
    direction = re.search(r"///< *\[(in|out|in, *out)\]", line)
    if not direction or parameter.type.kind != TypeKind.POINTER:
        return ""
    count = re.search(r"\[range\(0, *([*\w]+)\)\]", line)
    word = direction[1] if direction[1] in ("in", "out") else "inout"
    if count:
        return f"{word.replace('inout', 'out')}[{count[1]}]"
    # Without a count, a pointer to bytes is a buffer or a text of unknown length.
    target = parameter.type.get_pointee()
    if target.get_size() <= 1 and target.spelling.removeprefix("const ") in ("void", "char", "uint8_t"):
        return ""
    if target.get_canonical().kind == TypeKind.RECORD:
        return "in" if word == "in" else "out"
    return "none" if word == "in" else word  # an input that is a single value would be passed by value


def _parse(source: str, flags: list[str]) -> TranslationUnit:
    # The libclang wheel ships no stddef.h of its own.
    builtin = subprocess.check_output(["gcc", "-print-file-name=include"], text=True).strip()
    unit = Index.create().parse("api.c", [*flags, "-isystem", builtin], [("api.c", source)])
    errors = [str(each) for each in unit.diagnostics if each.severity >= Diagnostic.Error]
    if errors:
        raise HeaderError("\n".join(errors))
    return unit


class _Builder:
    """Spells clang's types in the model's grammar, and declares each one that it meets."""

    def __init__(self, directions_in_comments: bool) -> None:
        self._directions_in_comments = directions_in_comments
        self.model = Model()
        self._tags: dict[int, str] = {}

    def signature(self, function: str, cursor: Cursor, type_: Type) -> Signature:
        declared = [each for each in cursor.get_children() if each.kind == CursorKind.PARM_DECL]
        parameters = []
        for position, each in enumerate(declared):
            name = each.spelling or f"arg{position}"
            name = "result_" if name == "result" else name  # the wrappers have a variable of that name
            target = each.type.get_pointee() if each.type.kind == TypeKind.POINTER else None
            if target is not None and target.kind in _FUNCTIONS:
                spelled = f"{function}_callback"
                self.model.callbacks[spelled] = self.signature(spelled, each, target)
            elif each.type.kind in _ARRAYS:
                element = each.type.element_type
                spelled = "void *" if element.kind in _ARRAYS else _pointer_to(self._spell(element, name))
            else:
                spelled = self._spell(each.type, name)
            direction = _documented_direction(each) if self._directions_in_comments else ""
            parameters.append(Parameter(name, spelled, direction))
        return Signature(self._spell(type_.get_result(), function), parameters)

    def _spell(self, type_: Type, context: str) -> str:
        """``context`` names a record that has no tag of its own."""
        if type_.kind == TypeKind.POINTER:
            target = type_.get_pointee()
            if target.get_canonical().kind in (*_FUNCTIONS, *_ARRAYS):
                return "void *"
            return _pointer_to(self._spell(target, context))
        base = self._base(type_, context)
        return f"const {base}" if type_.is_const_qualified() and not base.endswith("*") else base

    def _base(self, type_: Type, context: str) -> str:
        if type_.kind == TypeKind.ELABORATED:
            return self._base(type_.get_named_type(), context)
        declaration = type_.get_declaration()
        if type_.kind == TypeKind.TYPEDEF:
            name: str = declaration.spelling
            if not _STANDARD_TYPE.fullmatch(name) and name not in self.model.types:
                if type_.get_canonical().kind == TypeKind.ENUM and not _is_alias(declaration):
                    return self._enum(name, type_)
                self.model.types[name] = self._spell(declaration.underlying_typedef_type, name)
            return name
        if type_.kind == TypeKind.ENUM:
            return self._enum(declaration.spelling if declaration.spelling.isidentifier() else context, type_)
        if type_.kind == TypeKind.RECORD:
            return self._record(declaration, context)
        spelling: str = type_.get_canonical().spelling
        return spelling.removeprefix("const ")

    def _enum(self, name: str, type_: Type) -> str:
        self.model.types[name] = f"int{8 * type_.get_size()}_t"
        self.model.enums[name] = _enumerators(type_)
        return name

    def _record(self, declaration: Cursor, context: str) -> str:
        if declaration.hash in self._tags:
            return self._tags[declaration.hash]
        tag = declaration.spelling if declaration.spelling.isidentifier() else context
        keyword = "union" if declaration.kind == CursorKind.UNION_DECL else "struct"
        name = self._tags[declaration.hash] = f"{keyword} {tag}"
        if declaration.type.get_size() > 0:
            members = [
                self._member(tag, position, each)
                for position, each in enumerate(declaration.type.get_fields())
            ]
            self.model.records[name] = Record(declaration.type.get_size(), members)
        return name

    def _member(self, tag: str, position: int, cursor: Cursor) -> Member:
        name = cursor.spelling if cursor.spelling.isidentifier() else f"unnamed{position}"
        type_, dimensions = cursor.type, []
        while type_.kind == TypeKind.CONSTANTARRAY:
            dimensions.append(type_.element_count)
            type_ = type_.element_type
        spelled = self._spell(type_, f"{tag}_{name}")
        return Member(name, spelled, cursor.get_field_offsetof() // 8, dimensions)


def _is_alias(typedef: Cursor) -> bool:
    return bool(typedef.underlying_typedef_type.get_declaration().kind == CursorKind.TYPEDEF_DECL)


def _pointer_to(type_: str) -> str:
    return type_ + ("*" if type_.endswith("*") else " *")
