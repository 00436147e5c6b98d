"""`python -m fusewright FILE` prints a saved program's inputs, guards, steps and memory plans."""

import sys

import fusewright as fw

if len(sys.argv) != 2:
    sys.exit("usage: python -m fusewright FILE")
try:
    print(fw._core._SavedProgram(sys.argv[1]).describe(), end="")
except fw.Error as error:
    sys.exit(str(error))
