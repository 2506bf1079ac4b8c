# The tools are those that `make develop` puts in .venv, so pyproject.toml alone pins their versions.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: .venv/bin/python -m ruff check --fix --force-exclude
        language: system
        types_or: [python, pyi]
      - id: ruff-format
        name: ruff format
        entry: .venv/bin/python -m ruff format --force-exclude
        language: system
        types_or: [python, pyi]
      - id: mypy
        name: mypy
        entry: .venv/bin/python -m mypy
        language: system
        types_or: [python, pyi]
        pass_filenames: false
      - id: clang-format
        name: clang-format
        entry: .venv/bin/python -c "import clang_format; clang_format.clang_format()" -i
        language: system
        files: \.(c|cpp|cu|h)$
