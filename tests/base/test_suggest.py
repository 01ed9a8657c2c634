from thapi_py.base.suggest import closest


def test_the_most_similar_name_wins():
    assert closest("duraton", ["duration_us", "duration", "device"]) == "duration"


def test_nothing_is_suggested_below_the_cutoff():
    assert closest("cuxx", ["cuda"], cutoff=0.5) == "cuda"
    assert closest("cuxx", ["cuda"]) is None
    assert closest("cuda", []) is None
