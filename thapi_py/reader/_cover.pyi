from _typeshed import ReadableBuffer, WriteableBuffer

def create(file: int, /) -> object: ...
def add(
    cover: object,
    threads: ReadableBuffer,
    starts: ReadableBuffer,
    durations: ReadableBuffer,
    self_times: WriteableBuffer,
    /,
) -> int: ...
