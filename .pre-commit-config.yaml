# Both hooks use the tool versions that scripts/lint_requirements.txt pins.
repos:
  - repo: local
    hooks:
      - id: format
        name: clang-format and ruff format
        entry: ./dev format
        language: system
        types_or: [c, c++, cuda, python, pyi]
        pass_filenames: false
      - id: lint
        name: clang-tidy, ruff and mypy
        entry: ./dev lint
        language: system
        pass_filenames: false
        stages: [pre-push]
default_install_hook_types: [pre-commit, pre-push]
