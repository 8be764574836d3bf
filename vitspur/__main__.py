"""`python -m vitspur` is `vitspur`."""

import sys

from vitspur.commands.cli import main

if __name__ == "__main__":
    sys.exit(main())
