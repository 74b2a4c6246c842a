#!/usr/bin/env python3
# Counts the words between spaces.
#
#   mr-node run shell books --file examples/shell/wordcount.py \
#     --mapper 'wordcount.py map' --combiner 'wordcount.py sum' --reducer 'wordcount.py sum'

import sys
from itertools import groupby

if sys.argv[1] == "map":
    sys.stdout.writelines(f"{word}\t1\n" for line in sys.stdin for word in line.split())
else:
    for word, pairs in groupby((line.split("\t") for line in sys.stdin), key=lambda pair: pair[0]):
        print(word, sum(int(count) for _, count in pairs), sep="\t")
