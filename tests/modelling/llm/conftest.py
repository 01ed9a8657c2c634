import json

import pytest
from support import FIXTURES

MODELS = json.loads((FIXTURES / "llm/full_size.json").read_text())["models"]


@pytest.fixture
def config(tmp_path):
    """Writes config.json for a model of full_size.json, with these changes. ``...`` removes a key."""

    def write(name="Llama-3.1-8B", **changes):
        values = {key: each for key, each in (MODELS[name]["config"] | changes).items() if each is not ...}
        (tmp_path / "config.json").write_text(json.dumps(values))
        return tmp_path / "config.json"

    return write


@pytest.fixture
def answer(in_process):
    return lambda *arguments: json.loads(in_process("llm-memory", "--json", *arguments).out)
