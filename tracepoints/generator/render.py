"""Writes the C files of one API from the templates."""

from __future__ import annotations

from collections import defaultdict
from pathlib import Path

import jinja2

from .annotations import Annotations
from .lower import Wrapper, lower, symbols
from .model import Model, Parameter, base_name


def render(folder: Path, bit: int, output: Path) -> None:
    """``bit`` is the API's own bit in the per-thread mask of calls in progress."""
    model = Model.load(folder / "model.json")
    annotations = Annotations.load(folder / "annotations.toml")
    wrappers = lower(model, annotations)
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(declared=_declared, passed=_passed)
    providers = _wrappers_by_provider(wrappers)
    context = {
        "api": folder.name,
        "bit": bit,
        "model": model,
        "tags": _tags(model),
        "records": _records_in_order(model),
        "wrappers": wrappers,
        "symbols": symbols(wrappers),
        "providers": providers,
        "identity": annotations.identity,
        "leaves_alone": annotations.leaves_alone,
        "binds_together": annotations.binds_together,
        "classes": _classes(providers) if annotations.shared_classes else {},
    }
    output.mkdir(parents=True, exist_ok=True)

    def write(template: str, name: str, **extra: object) -> None:
        text = environment.get_template(f"{template}.j2").render(context | extra)
        (output / name).write_text(text, encoding="utf-8")

    for name in ("api.h", "exports.c", "providers.c", "wrappers.c"):
        write(name, name)
    for provider, traced in providers.items():
        events = [event for each in traced for event in (each.entry, each.exit)]
        statuses = sorted({each.status.name for each in traced if each.status})
        write(
            "provider.h", f"{provider}.h", provider=provider, traced=traced, events=events, statuses=statuses
        )


def _declared(parameters: list[Parameter]) -> str:
    return ", ".join(f"{each.type} {each.name}" for each in parameters) or "void"


def _passed(parameters: list[Parameter]) -> str:
    return ", ".join(each.name for each in parameters)


def _wrappers_by_provider(wrappers: list[Wrapper]) -> dict[str, list[Wrapper]]:
    providers: dict[str, list[Wrapper]] = defaultdict(list)
    for wrapper in wrappers:
        for each in (wrapper, wrapper.callback.wrapper) if wrapper.callback else (wrapper,):
            providers[each.entry.provider].append(each)
    return providers


def _classes(providers: dict[str, list[Wrapper]]) -> dict[str, str]:
    """For each event, the first one with the same fields. The two can share their code."""
    first: dict[object, str] = {}
    return {
        event.name: first.setdefault(
            (provider, event is wrapper.entry, *((each.name, each.form, each.type) for each in event.fields)),
            event.name,
        )
        for provider, wrappers in providers.items()
        for wrapper in wrappers
        for event in (wrapper.entry, wrapper.exit)
    }


def _tags(model: Model) -> list[str]:
    """Every struct and union that is named anywhere, the opaque ones too."""
    return sorted(
        {name for name in map(base_name, model.spellings()) if name.startswith(("struct ", "union "))}
    )


def _records_in_order(model: Model) -> list[str]:
    """Each record comes after those that it holds by value."""
    ordered: dict[str, None] = {}

    def visit(name: str) -> None:
        if name in model.records and name not in ordered:
            for member in model.records[name].members:
                visit(model.resolve(member.type))
            ordered[name] = None

    for name in model.records:
        visit(name)
    return list(ordered)
