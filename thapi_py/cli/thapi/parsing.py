"""Where ``thapi`` departs from typer's defaults: the spellings it takes, and how it reports bad usage."""

import contextlib
import re
from collections import deque
from collections.abc import Iterator
from typing import Any, ClassVar

import typer
from typer.core import TyperCommand, TyperGroup, TyperOption

from thapi_py.base.errors import ThapiError

Context = Any  # typer passes a base class of typer.Context that it does not export

_NEGATIVE_NUMBER = re.compile(r"-\d*\.?\d+")


class Group(TyperGroup):
    def parse_args(self, ctx: Context, args: list[str]) -> list[str]:
        with _reporting(ctx):
            return super().parse_args(ctx, args)


class Command(TyperCommand):
    """Adds three rules to typer's grammar.

    - ``-o=FILE`` means ``-o FILE``.
    - A negative number is not an option, nor is a text with a space, such as SQL that starts with a comment.
    - An option never takes the next option as its value: ``-o --json`` is an error, and names no file.
    """

    variadic: ClassVar[tuple[str, ...]] = ()  # these options take every value up to the next option

    def parse_args(self, ctx: Context, args: list[str]) -> list[str]:
        with _reporting(ctx):
            options, positionals = self.split(ctx, args)
            return super().parse_args(ctx, [*options, "--", *positionals])

    def split(self, ctx: Context, args: list[str]) -> tuple[list[str], list[str]]:
        """Returns the options with their values, spelt as typer expects, and the positional arguments."""
        takes_value = {
            name: not each.is_flag
            for each in self.get_params(ctx)
            if isinstance(each, TyperOption)
            for name in each.opts
        }
        pending, options, positionals = deque(args), list[str](), list[str]()

        def has_value() -> bool:
            return bool(pending) and not _is_option(pending[0], takes_value)

        while pending and pending[0] != "--":
            if has_value():
                if not self.allow_interspersed_args:
                    break
                positionals.append(pending.popleft())
                continue
            word = pending.popleft()
            name, equals, value = word.partition("=")
            if equals and takes_value.get(name):
                options += [name, value]
            elif not _awaits_value(word, takes_value):
                options.append(word)
            elif has_value():
                options += [word, pending.popleft()]
                while word in self.variadic and has_value():
                    options += [word, pending.popleft()]
            elif not ctx.resilient_parsing:  # in completion, the value is what is being typed
                ctx.fail(f"option {word!r} requires an argument")
        if pending and self.allow_interspersed_args:
            pending.popleft()  # the --
        return options, [*positionals, *pending]


class ProgramCommand(Command):
    """A command whose options end at a program's name.

    Its positional arguments keep a leading ``--``, so that it can tell a program from a keyword of its own.
    """

    allow_interspersed_args = False


def program_in(words: list[str]) -> list[str]:
    """Returns the program and its arguments, from the positional arguments of a ``ProgramCommand``."""
    return words[1:] if words[:1] == ["--"] else words


def _is_option(word: str, takes_value: dict[str, bool]) -> bool:
    if word[:2] in takes_value or word.partition("=")[0] in takes_value:
        return True
    return word.startswith("-") and word != "-" and " " not in word and not _NEGATIVE_NUMBER.fullmatch(word)


def _awaits_value(word: str, takes_value: dict[str, bool]) -> bool:
    """Whether the next word is this option's value: true of ``-o`` and ``-qo``, false of ``-oFILE``."""
    *leading, last = [word] if word.startswith("--") else [f"-{letter}" for letter in word[1:]]
    return takes_value.get(last, False) and not any(takes_value.get(each, True) for each in leading)


def usage_error(error: typer.TyperException, ctx: Context = None) -> ThapiError:
    """Returns typer's error as one line that points to the command's help."""
    ctx = getattr(error, "ctx", None) or ctx
    message = error.format_message().removesuffix(".")
    command = ctx.command_path if ctx else "thapi"
    see = " See" if message.endswith("?") else "; see"
    return ThapiError(f"{message[:1].lower()}{message[1:]}{see} `{command} --help`")


@contextlib.contextmanager
def _reporting(ctx: Context) -> Iterator[None]:
    """Handles what can fail during parsing, which is also when typer writes help and completion scripts."""
    try:
        yield
    except typer.TyperException as error:
        raise usage_error(error, ctx) from None
    except BrokenPipeError:  # as under `| head`
        raise typer.Exit from None
    except SystemExit as error:  # rich exits by itself on a broken pipe
        if isinstance(error.__context__, BrokenPipeError):
            raise typer.Exit from None
        raise
    except OSError as error:
        raise ThapiError(f"cannot write {error.filename or 'to stdout'}: {error.strerror}") from None
