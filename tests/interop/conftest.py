"""Marks and fixtures that all the cases share."""

import uuid

import pytest

from mesh import BROKER, Mesh


def pytest_collection_modifyitems(items):
    if BROKER != "activemq":
        return
    for item in items:
        if mark := item.get_closest_marker("beyond_activemq"):
            item.add_marker(pytest.mark.xfail(reason=mark.args[0]))
        if item.get_closest_marker("ferrymq_only"):
            item.add_marker(pytest.mark.skip(reason="ActiveMQ has no such interface"))


@pytest.fixture(scope="session")
def node():
    """One default node for the cases that don't restart it; they keep apart by `name`."""
    with Mesh() as mesh:
        yield mesh.nodes["a"]


@pytest.fixture
def name():
    """A destination name that no other case uses."""
    return "t" + uuid.uuid4().hex[:12]
