# Run scripts/setup --dev, then .venv/bin/pre-commit install.
# The hooks use the tools in .venv, so they need no network and agree with scripts/lint.
repos:
  - repo: local
    hooks:
      - id: ruff
        name: ruff
        entry: .venv/bin/ruff check --fix --force-exclude
        language: system
        types_or: [python, pyi]
        files: &python \.pyi?$|^scripts/ # as pyproject.toml has it, which leaves out the stand-in tools
      - id: ruff-format
        name: ruff format
        entry: .venv/bin/ruff format --force-exclude
        language: system
        types_or: [python, pyi]
        files: *python
      - id: mypy
        name: mypy
        entry: .venv/bin/mypy
        language: system
        types_or: [python, pyi]
        pass_filenames: false
      - id: clang-format
        name: clang-format
        entry: .venv/bin/clang-format -i
        language: system
        files: ^(thapi_py|tracepoints|fixtures)/.*\.(c|h|cu|cuh|hip)$
