import importlib.metadata
import re

from helpers import ROOT

import opbook


def test_every_public_name_is_listed_and_in_the_reference():
    public = {name for name in dir(opbook) if not name.startswith("_")}
    assert public == set(opbook.__all__)
    reference = (ROOT / "docs" / "reference" / "python.md").read_text()
    assert public == set(re.findall(r"\.\. (?:auto\w+:: |module:: opbook\.)(\w+)", reference))


def test_the_two_versions_agree():
    assert opbook.__version__ == importlib.metadata.version("opbook")
