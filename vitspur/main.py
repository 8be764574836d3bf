"""`python -m vitspur.main` is `vitspur train`."""

import sys

from vitspur.commands.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
