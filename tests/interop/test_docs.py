"""The manual's topologies are valid, and its links lead somewhere."""

import re
from pathlib import Path

import pytest
import yaml

from pki import ferrymq

pytestmark = [pytest.mark.operations, pytest.mark.ferrymq_only]

ROOT = Path(__file__).parents[2]
PAGES = sorted(page for pattern in ("*.md", "docs/*.md", "*/README.md") for page in ROOT.glob(pattern))
CODE = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def prose(page):
    return CODE.sub("", page.read_text())


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_topology_and_part_of_one_passes_check(tmp_path):
    blocks = [text for page in PAGES for language, text in CODE.findall(page.read_text()) if language == "yaml"]
    topologies = [text for text in blocks if "producers" not in yaml.safe_load(text)]
    assert topologies
    for text in topologies:
        keys = yaml.safe_load(text)
        whole = {"nodes": {"fra": keys}} if "store" in keys else {"nodes": {"fra": None}} | keys
        file = tmp_path / "mesh.yaml"
        file.write_text(yaml.safe_dump(whole))
        checked = ferrymq("check", file, **dict.fromkeys(re.findall(r"\$\{(\w+)\}", text), "secret"))
        assert checked.returncode == 0, f"{text}\n{checked.stderr}"


def test_every_link_leads_to_a_file_and_a_heading():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page))]
    assert links
    for page, link in links:
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), f"{page}: {link}"
        assert not anchor or anchor in anchors(target), f"{page}: {link}"
