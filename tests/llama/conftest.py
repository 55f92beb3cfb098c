from pathlib import Path


def pytest_addoption(parser):
    parser.addoption("--llama", type=Path, required=True, help="what scripts/llama prints")
