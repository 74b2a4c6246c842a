#!/bin/sh
# A secondary sort as in Hadoop: each station's hottest day, from lines of `station day degrees`.
# The key is station and degrees. Parts go by the first, and the order by both.
#
#   mr-node streaming -D stream.num.map.output.key.fields=2 \
#     -D mapreduce.partition.keypartitioner.options=-k1,1 \
#     -D mapreduce.job.output.key.comparator.class=org.apache.hadoop.mapreduce.lib.partition.KeyFieldBasedComparator \
#     -D mapreduce.partition.keycomparator.options='-k1,1 -k2,2nr' \
#     -partitioner org.apache.hadoop.mapred.lib.KeyFieldBasedPartitioner -numReduceTasks 2 \
#     -files examples/shell/hottest.sh -mapper 'hottest.sh map' -reducer 'hottest.sh reduce' \
#     -input readings.txt -output hottest

case $1 in
map) awk '{ print $1 "\t" $3 "\t" $2 }' ;;
reduce) awk -F '\t' '$1 != station { station = $1; print $1 "\t" $2 " on day " $3 }' ;;
esac
