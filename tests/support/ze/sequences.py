"""Random scripts for fixtures/ze/play.c that are valid Level Zero programs and cannot deadlock.

Steps are proposed at random, and kept if a model of what happens before what accepts them. Each command is
a bit, and a set of commands is an integer. The model relies only on the order that the API promises.
"""

import random
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field, replace

TIMED = ("kernel", "copy", "fill", "barrier", "ranges_barrier", "timestamp", "query")
BARRIERS = ("barrier", "ranges_barrier")
EVENTS = [f"e{number}" for number in range(8)]
MEMORY = {"m": "M", "h": "H", "d": "D", "s": "S"}


class Rejected(Exception):
    pass


def require(condition):
    if not condition:
        raise Rejected


def within(commands, others):
    return not commands & ~others


@dataclass(frozen=True)
class Command:
    verb: str
    operands: str = ""
    signal: str | None = None
    waits: tuple[str, ...] = ()
    resets: str | None = None
    queries: str | None = None
    number: int = 0
    recorded_after: frozenset[int] = frozenset()  # the signals appended since its event's last reset

    def text(self, name):
        if self.verb not in TIMED:
            return f"{self.verb} {name} {self.signal or self.resets or self.waits[0]}"
        signal = [f"signal={self.signal}"] if self.signal else []
        return " ".join([self.verb, name, self.operands, *signal, *(f"wait={each}" for each in self.waits)])


@dataclass(frozen=True)
class Event:
    pool: str
    signalled: bool = False  # once everything submitted has run
    owed: bool = False  # commands wait for it, and the host is yet to signal it
    reset: int = 0  # the last reset
    implies: int = 0  # what has ended once it is seen signalled after that reset
    writes: int = 0
    waits: int = 0
    signallers: frozenset[int] = frozenset()  # timed commands, since the last host reset
    spoilt: bool = False  # their timings may be lost
    appended: frozenset[int] = frozenset()  # signals appended since the last reset was
    latest: int = 0  # the number of the last command to signal it
    converts: bool = True  # an in-order immediate list would make it counter-based
    converted: bool = False


@dataclass(frozen=True)
class Stream:
    """An immediate list, a regular list or a queue."""

    kind: str
    traits: tuple[str, ...]
    device: str
    submitted: int = 0
    floor: int = 0  # ends before the next command starts
    body: tuple[Command, ...] | None = None  # of a closed regular list
    queue: str | None = None  # where a regular list last ran
    fenced: int | None = None  # what the queue's fence stands for


@dataclass
class Model:
    lossy: bool
    events: dict[str, Event] = field(default_factory=dict)
    streams: dict[str, Stream] = field(default_factory=dict)
    ended: int = 0  # as far as the host knows
    next_bit: int = 1
    executed: frozenset[int] = frozenset()
    may_lose: frozenset[int] = frozenset()
    lines: tuple[str, ...] = ()

    def branch(self):
        other = copy(self)
        other.events, other.streams = dict(self.events), dict(self.streams)
        return other

    def say(self, *lines):
        self.lines += lines

    def set_event(self, name, **changes):
        event = self.events[name] = replace(self.events[name], **changes)
        if event.spoilt:
            self.allow_loss(event.signallers)

    def set_stream(self, name, **changes):
        self.streams[name] = replace(self.streams[name], **changes)

    def allow_loss(self, numbers):
        require(self.lossy)
        self.may_lose |= frozenset(numbers)

    def wait_for(self, name, before):
        event = self.events[name]
        require(within(event.reset, before))
        if not event.signalled:
            require(within(event.writes, self.ended))
            self.set_event(name, owed=True)
        return event.implies

    def signal(self, name, before, this, numbers=()):
        event = self.events[name]
        require(within(event.reset, before))
        changes = {"signallers": event.signallers | frozenset(numbers)}
        if not within(event.writes, before):
            require(within(event.waits, self.ended))
            changes |= {"spoilt": True, "implies": 0}
        elif not event.signalled:
            changes |= {"implies": this}
        self.set_event(name, signalled=True, owed=False, writes=event.writes | this, **changes)

    def convert(self, stream, command):
        """A converted event leaves its pool's state behind, so regular lists keep away from it."""
        if stream.kind == "regular":
            names = {command.signal, command.resets, *command.waits} - {None}
            require(not any(self.events[each].converted for each in names))
        elif command.signal and "in_order" in stream.traits:
            self.set_event(command.signal, converted=self.events[command.signal].converts)
            return
        else:
            names = {command.signal, command.resets} - {None}
        for each in names:
            self.set_event(each, converts=False, converted=False)

    def append(self, name, command):
        """The command, with what came before it in the order of appending."""
        self.convert(self.streams[name], command)
        if command.resets:
            self.set_event(command.resets, appended=frozenset())
        if not command.signal:
            return command
        earlier = self.events[command.signal].appended
        self.set_event(command.signal, appended=earlier | {command.number})
        return replace(command, recorded_after=earlier)

    def run(self, name, command):
        stream = self.streams[name]
        blocks = stream.kind == "immediate" and "synchronous" in stream.traits
        computes = "copy_only" not in stream.traits
        in_order = blocks or "in_order" in stream.traits
        before = self.ended | (stream.submitted if in_order or command.verb in BARRIERS else stream.floor)
        for each in command.waits:
            before |= self.wait_for(each, before)
        this, self.next_bit = before | self.next_bit, self.next_bit << 1
        for each in command.waits:
            self.set_event(each, waits=self.events[each].waits | this)
        numbers = {command.number} if command.verb in TIMED else set()
        self.executed |= numbers

        if command.queries:
            require(self.events[command.queries].pool == "stamped")
        if command.signal:
            event = self.events[command.signal]
            require(not event.owed and command.signal not in command.waits)
            # Only a compute list can save the earlier timestamps, and a regular one must have seen it coming.
            foreseen = stream.kind == "immediate" or event.latest in command.recorded_after
            if event.signalled and not within(event.writes, self.ended):
                self.set_event(command.signal, spoilt=event.spoilt or not (computes and foreseen))
            self.signal(command.signal, before, this, numbers)
            self.set_event(command.signal, latest=command.number)
        if command.resets:
            event = self.events[command.resets]
            require(not event.owed and within(event.writes | event.waits, before))
            spoilt = event.spoilt or not computes
            self.set_event(command.resets, signalled=False, reset=this, writes=this, implies=0, spoilt=spoilt)
        floor = this if command.verb in (*BARRIERS, "wait") else 0
        self.set_stream(name, submitted=stream.submitted | this, floor=stream.floor | floor)
        if blocks:
            self.block_until(this)

    def execute(self, queue, name):
        stream, earlier = self.streams[name], self.streams[queue].submitted
        require(stream.body is not None and stream.device == self.streams[queue].device)
        require(("copy_only" in stream.traits) == ("copy_only" in self.streams[queue].traits))
        if not within(stream.submitted, self.ended):
            require(stream.queue == queue)
            self.allow_loss(each.number for each in stream.body)
            for event in {each.signal or each.resets for each in stream.body} - {None}:
                self.set_event(event, spoilt=True)
        self.set_stream(name, submitted=earlier, floor=earlier, queue=queue)
        for command in stream.body:
            self.run(name, command)
        self.set_stream(queue, submitted=self.streams[name].submitted)

    def block_until(self, commands):
        require(not any(event.owed for event in self.events.values()))
        self.ended |= commands

    def host_signal(self, name):
        require(not self.events[name].converted)
        self.signal(name, self.ended, self.ended)
        self.say(f"host_signal {name}")

    def pay_what_is_owed(self):
        for name, event in self.events.items():
            if event.owed:
                self.host_signal(name)

    def require_unused(self, name):
        event = self.events[name]
        require(within(event.writes | event.waits, self.ended))


class Generator:
    def __init__(self, seed, lossy, converts):
        self.converts = converts
        self.random = random.Random(seed)
        self.model = Model(lossy)
        self.numbers = 0
        self.model.say("function alpha", "function beta", "memory results S 64")
        self.model.say(*(f"memory {name} {kind} 256" for name, kind in MEMORY.items()))
        if seed % 4 == 3:
            self.model.say("immediate first in_order", "pool plain")  # so that the pool gets no timestamps
        self.devices = self.random.sample(["0", "0.0", "0.1", "1", "1.1"], 2)
        for number, traits in enumerate([(), (), ("synchronous",), ("copy_only",)]):
            for device in self.devices:
                name = f"q{number}_{device}"
                self.create_stream(name, Stream("queue", traits, device))
                self.model.say(f"fence {name}_fence {name}")
        for number in range(4):
            self.create_list(f"r{number}", "regular")
            self.create_list(f"i{number}", "immediate")
        for name in EVENTS:
            self.create_event(name)

    def chance(self, probability):
        return self.random.random() < probability

    def pick(self, *kinds):
        return self.random.choice([name for name, each in self.model.streams.items() if each.kind in kinds])

    def create_event(self, name):
        pool = self.random.choice(["plain", "plain", "stamped", "stamped", "ipc"])
        self.model.events[name] = Event(pool, converts=self.converts and pool != "ipc")
        self.model.say(f"event {name} {pool}")

    def create_stream(self, name, stream):
        self.model.streams[name] = stream
        self.model.say(f"device {stream.device}", " ".join([stream.kind, name, *stream.traits]))

    def create_list(self, name, kind):
        odds = {"in_order": 0.4, "copy_only": 0.2, "synchronous": 0.2 if kind == "immediate" else 0}
        traits = tuple(trait for trait, probability in odds.items() if self.chance(probability))
        self.create_stream(name, Stream(kind, traits, self.random.choice(self.devices)))

    def command(self, name):
        choice = self.random.choice
        computes = "copy_only" not in self.model.streams[name].traits
        verbs = ["copy", "fill", *BARRIERS, "timestamp", "signal", "wait", "reset", "reset"]
        verb = choice(verbs + ["kernel", "kernel", "query"] * computes)
        event = choice(EVENTS)
        self.numbers += 1
        if verb == "signal":
            return Command(verb, signal=event, number=self.numbers)
        if verb == "wait":
            return Command(verb, waits=(event,))
        if verb == "reset":
            return Command(verb, resets=event)
        to, source, size = choice([*MEMORY]), choice([*MEMORY]), self.random.randint(1, 128)
        operands = {
            "kernel": choice(["alpha", "beta"]),
            "copy": f"{to} {source}+128 {size}",
            "fill": f"{to} {size}",
            "timestamp": "results+32",
            "query": f"{event} results",
        }.get(verb, "")
        queries = event if verb == "query" else None
        waits = (event,) if queries else tuple(self.random.sample(EVENTS, choice([0, 0, 0, 1, 2])))
        signal = choice(EVENTS) if self.chance(0.7) else None
        return Command(verb, operands, signal, waits, queries=queries, number=self.numbers)

    def append_to_immediate(self):
        name = self.pick("immediate")
        command = self.model.append(name, self.command(name))
        self.model.run(name, command)
        self.model.say(command.text(name))

    def queue_for(self, name):
        stream = self.model.streams[name]
        number = 3 if "copy_only" in stream.traits else self.random.choice([0, 0, 1, 2])
        return f"q{number}_{stream.device}"

    def record(self):
        """Fills a regular list with commands that could run now."""
        name = self.pick("regular")
        stream = self.model.streams[name]
        require(stream.body is None)
        trial, body = self.model.branch(), []
        for _ in range(self.random.randint(1, 12)):
            with suppress(Rejected):
                command, attempt = self.command(name), trial.branch()
                attempt.run(name, attempt.append(name, command))
                trial, body = attempt, [*body, self.model.append(name, command)]
        require(body)
        self.model.set_stream(name, body=tuple(body))
        self.model.say(*(command.text(name) for command in body), f"close {name}")
        if self.chance(0.8):
            self.execute(name)

    def execute(self, name=None):
        model, name = self.model, name or self.pick("regular")
        queue = self.queue_for(name)
        names = [name, self.pick("regular")] if self.chance(0.2) else [name]
        for each in names:
            model.execute(queue, each)
        submitted, fence = model.streams[queue].submitted, ""
        if model.streams[queue].fenced is None and self.chance(0.5):
            model.set_stream(queue, fenced=submitted)
            fence = f" fence={queue}_fence"
        if "synchronous" in model.streams[queue].traits:
            model.block_until(submitted)
        model.say(f"execute {queue} {' '.join(names)}{fence}")

    def wait_on_host(self, name, commands):
        self.model.pay_what_is_owed()
        self.model.block_until(commands)
        self.model.say(f"{self.random.choice(['sync', 'sync', 'poll'])} {name}")

    def await_event(self):
        name = self.random.choice(EVENTS)
        event = self.model.events[name]
        require(event.signalled and within(event.reset, self.model.ended))
        self.wait_on_host(name, event.implies)

    def await_stream(self):
        name = self.pick("queue", "immediate")
        stream = self.model.streams[name]
        if stream.fenced is None:
            require(not within(stream.submitted, self.model.ended))
            self.wait_on_host(name, stream.submitted)
        else:
            self.wait_on_host(f"{name}_fence", stream.fenced)
            self.model.say(f"host_reset {name}_fence")
            self.model.set_stream(name, fenced=None)

    def host_signal(self):
        self.model.host_signal(self.random.choice(EVENTS))

    def host_reset(self):
        name = self.random.choice(EVENTS)
        self.model.require_unused(name)
        event = self.model.events[name]
        self.model.events[name] = Event(event.pool, converts=event.converts)
        self.model.say(f"host_reset {name}")

    def replace_event(self):
        name = self.random.choice(EVENTS)
        self.model.require_unused(name)
        self.model.say(f"destroy {name}")
        self.create_event(name)
        for user, stream in self.model.streams.items():
            if any(name in (each.signal, each.resets, *each.waits) for each in stream.body or ()):
                self.replace_list(user)

    def replace_list(self, name=None):
        name = name or self.pick("regular", "immediate")
        stream = self.model.streams[name]
        if not within(stream.submitted, self.model.ended):
            require(stream.queue)
            self.wait_on_host(stream.queue, self.model.streams[stream.queue].submitted)
        if stream.kind == "regular" and self.chance(0.6):
            self.model.streams[name] = Stream(stream.kind, stream.traits, stream.device)
            self.model.say(f"clear {name}")
        else:
            self.model.say(f"destroy {name}")
            self.create_list(name, stream.kind)

    def step(self):
        weights = {
            self.append_to_immediate: 12,
            self.record: 5,
            self.execute: 10,
            self.await_event: 5,
            self.await_stream: 10,
            self.host_signal: 1,
            self.host_reset: 6,
            self.replace_event: 2,
            self.replace_list: 2,
        }
        before, self.model = self.model, self.model.branch()
        try:
            self.random.choices([*weights], [*weights.values()])[0]()
        except Rejected:
            self.model = before


def sequence(seed, steps, lossy, converts):
    """A script, and the commands whose timing it may lose, numbered as in ``assert_timings``."""
    generator = Generator(seed, lossy, converts)
    for _ in range(steps):
        generator.step()
    model = generator.model
    model.pay_what_is_owed()
    model.say(*(f"sync {name}" for name, each in model.streams.items() if each.kind != "regular"))
    if generator.chance(0.5):
        model.say("clean_up")
    may_lose = {rank for rank, number in enumerate(sorted(model.executed)) if number in model.may_lose}
    return "\n".join(model.lines), may_lose
