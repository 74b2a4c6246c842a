#!/usr/bin/env python3
# A parameter sweep: for each growth rate, the least and greatest value that the logistic map settles into.
#
#   mr-node run shell rates.txt --file examples/shell/logistic.py --each 'logistic.py "$1"' --keep-going

import sys

rate = float(sys.argv[1])
values = [0.5]
for _ in range(10_000):
    values.append(rate * values[-1] * (1 - values[-1]))
settled = values[-1000:]
print(f"{rate}\t{min(settled):.4f} {max(settled):.4f}")
