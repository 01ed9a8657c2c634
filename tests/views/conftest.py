import pytest

from thapi_py.store.stacks import PythonFrame, Writer


@pytest.fixture
def write_samples():
    """Writes a host's CPU samples and stacks without recording."""
    return _write_samples


def _write_samples(folder, samples=(), calls=None, rank=None):
    """A sample is (milliseconds, thread, stack, nanoseconds), and ``calls`` has a stack for each tracer's id.

    A stack is outermost first. A frame is (function, file, line), or only a function, in /app/main.py.
    """
    folder.mkdir(parents=True, exist_ok=True)
    writer, frames, stacks = Writer(folder, start_paused=False), {}, {}
    writer.process(1, 100, rank)

    def frame_id(frame):
        if frame not in frames:
            frames[frame] = len(frames) + 1
            place = (frame, "/app/main.py", 1) if isinstance(frame, str) else frame
            writer.frame(frames[frame], PythonFrame(*place, is_entry=False))
        return frames[frame]

    def stack_id(stack):
        if (stack := tuple(stack)) not in stacks:
            stacks[stack] = len(stacks) + 1
            writer.stack(stacks[stack], [frame_id(each) for each in reversed(stack)])
        return stacks[stack]

    for when, tid, stack, duration in samples:
        writer.sample(when * 10**6, 1, tid, stack_id(stack), duration)
    for id_, stack in (calls or {}).items():
        writer.call(id_, stack_id(stack))
    writer.flush()
