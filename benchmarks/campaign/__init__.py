"""The command that runs the tests' oracle on many random models."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[2] / "tests"))  # As pytest does, to find `oracle`.
