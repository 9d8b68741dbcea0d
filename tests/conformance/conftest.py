import pytest
from adapters import ChildInThisProcess


@pytest.fixture(autouse=True)
def workers_without_processes(monkeypatch):
    monkeypatch.setattr("rlrun.parallel.asynchronous.Child", ChildInThisProcess)
