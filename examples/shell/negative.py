#!/usr/bin/env python3
# Converts a folder of binary files: each 8-bit PGM image, with a header of three lines, into its negative.
#
#   mr-node run shell photos --binary --file examples/shell/negative.py --mapper negative.py -o negatives

import os
from pathlib import Path

source = Path(os.environ["MR_INPUT"])
*header, pixels = source.read_bytes().split(b"\n", 3)
Path(os.environ["MR_OUT"], source.name).write_bytes(b"\n".join([*header, bytes(255 - pixel for pixel in pixels)]))
