"""For comparing a committed model of an API with the system's headers, which may be of another release."""


def assert_agree(ours, theirs, at_least):
    """Only the names that both have compare."""
    common = ours.keys() & theirs.keys()
    assert len(common) >= at_least
    assert {name: ours[name] for name in common} == {name: theirs[name] for name in common}
