"""`python -m ccopt` is the `ccopt` command."""

import sys

from ccopt.cli import main

if __name__ == "__main__":
    sys.exit(main())
