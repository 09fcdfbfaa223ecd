# pre-commit install. The hook calls the script that CI calls, so tool versions have one source.
repos:
  - repo: local
    hooks:
      - id: lint
        name: ruff, mypy and clang-format
        entry: scripts/lint
        language: unsupported_script
        types_or: [python, pyi, c++, toml]
        pass_filenames: false
