from pathlib import Path

from opbook.testing import fixtures

built, ops, move = fixtures(Path(__file__).parent.parent, "sparse_ops")
