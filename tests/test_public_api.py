import importlib.metadata
import re

from helpers import ROOT

import opbook


def test_every_public_name_is_listed_and_in_the_reference():
    # opbook.mx is there only once it has been imported, and has a page of its own.
    public = {name for name in dir(opbook) if not name.startswith("_")} - {"mx"}
    assert public == set(opbook.__all__)
    reference = (ROOT / "docs" / "reference" / "python.md").read_text()
    top, *sections = re.split(r"\.\. module:: opbook\.(?=\w)", reference)
    documented = {section.split()[0]: section for section in sections}
    assert public == set(re.findall(r"\.\. auto\w+:: (\w+)", top)) | set(documented)
    for module in (opbook.sim, opbook.cuda):
        names = {name for name in dir(module) if not name.startswith("_")}
        section = documented[module.__name__.removeprefix("opbook.")]
        assert names == set(module.__all__) == set(re.findall(r"\.\. auto\w+:: (\w+)", section))


def test_the_two_versions_agree():
    assert opbook.__version__ == importlib.metadata.version("opbook")
