"""The programs in examples/ work as their README says, and with one another."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from activemq_config import LIB
from client import Client
from jms import QUICK_START
from mesh import HOST

pytestmark = pytest.mark.jms

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_each_producer_feeds_another_languages_consumer(node, name, tmp_path):
    shutil.copytree(EXAMPLES, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("node_modules"))
    subprocess.run(["npm", "install", "--no-audit", "--no-fund", "--ignore-scripts"], cwd=tmp_path / "node", check=True)

    def run(language, role, *words):
        url = f"failover:(tcp://{HOST}:{node.openwire})"
        command = {
            "java": ["java", *QUICK_START, "-cp", f"{LIB}/*", f"java/{role.title()}.java", url],
            "node": ["node", f"node/{role}.js", HOST, str(node.stomp)],
            "python": [sys.executable, f"python/{role}.py", HOST, str(node.stomp)],
        }[language]
        return subprocess.check_output([*command, name, *words], cwd=tmp_path, text=True, timeout=120).split()

    for producer, consumer in ("java", "node"), ("node", "python"), ("python", "java"):
        run(producer, "producer", "one", "two", "three")
        assert run(consumer, "consumer", "2") == ["one", "two"]
        with Client(node.stomp) as client:
            client.subscribe(f"/queue/{name}")
            assert client.take(1)[0].body == b"three"
