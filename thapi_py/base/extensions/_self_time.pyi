from _typeshed import WriteableBuffer

def create(file: int, /) -> object: ...
def add(timer: object, spans: object, self_times: WriteableBuffer, /) -> int:
    """``spans`` is an Arrow stream of thread, start and duration, with no nulls. Returns an errno, or 0."""
