"""Where the stored runs, the examples and the real data lie."""

from pathlib import Path

#: The `format_*` folders in it are runs of released versions.
TESTS = Path(__file__).parents[1]
ROOT = TESTS.parent
EXAMPLES = ROOT / "examples"
SHARED = ROOT.parent / "shared"
