"""The peers' side of each workload. `peers.py PEER` starts one peer and serves requests until its input ends.

A request is a JSON line of a workload, an input folder and an empty folder for the result, and the answer is the
seconds that it took. Every peer gets all cores, reads the text files and writes its whole result as text.
Libraries are imported by name, so that only those of the peer in use need to be installed, for mypy too.
"""

import json
import os
import subprocess
import sys
import time
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial
from glob import glob
from importlib import import_module
from operator import add
from typing import Any, TextIO

CORES = len(os.sched_getaffinity(0))
GREP = "qu[a-z]+z"
TASKS = 5_000
MAPPER = """awk '{for (i = 1; i <= NF; i++) print $i "\\t1"}'"""
# Joining a field to "" keeps awk from comparing words such as `inf` and `nan` as numbers.
REDUCER = """awk '$1 "" != w {if (NR > 1) print w "\\t" n; w = $1 ""; n = 0} {n += $2} END {if (NR) print w "\\t" n}'"""

Workloads = dict[str, Callable[[str, str], object]]
Fold = Callable[[TextIO], Counter[str]]


def spark(master: str, driver_memory: str) -> Any:
    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable, SPARK_SCALA_VERSION="2.13")
    # Both kinds of Spark are up at once, so their heaps must leave room for the page cache.
    settings = {
        "spark.driver.memory": driver_memory,
        "spark.executor.memory": "3g",
        "spark.sql.shuffle.partitions": str(2 * CORES),
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
    }
    started = import_module("pyspark.sql").SparkSession.builder.master(master).config(map=settings).getOrCreate()
    started.sparkContext.setLogLevel("ERROR")
    return started


def spark_sql(master: str, driver_memory: str) -> Workloads:
    f = import_module("pyspark.sql.functions")
    sql = spark(master, driver_memory)
    words = f.explode(f.split("value", " ")).alias("word")
    name = f.col("_metadata.file_name").alias("name")
    names = f.sort_array(f.collect_set("name"))
    listed = f.concat_ws(" ", f.size(names), f.concat_ws(",", names))
    visits = "ip string, url string, day string, cents long, country string"
    return {
        "wordcount": lambda i, o: sql.read.text(i).select(words).groupBy("word").count().write.csv(o, sep="\t"),
        "index": lambda i, o: sql.read.text(i).select(words, name).groupBy("word").agg(listed).write.csv(o, sep="\t"),
        "grep": lambda i, o: sql.read.text(i).where(f.col("value").rlike(GREP)).write.text(o),
        "sort": lambda i, o: sql.read.text(i).orderBy("value").write.text(o),
        "revenue": lambda i, o: sql.read.csv(i, visits).groupBy("ip").sum("cents").write.csv(o, sep="\t"),
        "tasks": lambda i, o: sql.range(0, TASKS, 1, TASKS).write.format("noop").mode("append").save(),
    }


def visit(line: str) -> tuple[str, int]:
    fields = line.split(",")
    return fields[0], int(fields[3])


def tabbed(pair: tuple[str, int]) -> str:
    return f"{pair[0]}\t{pair[1]}"


def pyspark() -> Workloads:
    lines = spark(f"local[{CORES}]", "4g").sparkContext.textFile

    def total(pairs: Any, target: str) -> None:
        pairs.reduceByKey(add, 2 * CORES).map(tabbed).saveAsTextFile(target)

    return {
        "wordcount": lambda i, o: total(lines(i).flatMap(str.split).map(lambda word: (word, 1)), o),
        "revenue": lambda i, o: total(lines(i).map(visit), o),
    }


def dask() -> Workloads:
    lines = import_module("dask.bag").read_text
    client = import_module("distributed").Client(
        n_workers=CORES, threads_per_worker=1, host="127.0.0.1", dashboard_address=None, silence_logs=50
    )

    def save(pairs: Any, target: str) -> None:
        pairs.map(tabbed).to_textfiles(f"{target}/*.txt", last_endline=True)

    return {
        "wordcount": lambda i, o: save(lines(f"{i}/*").map(str.split).flatten().frequencies(), o),
        "revenue": lambda i, o: save(lines(f"{i}/*").map(visit).foldby(0, lambda n, pair: n + pair[1], 0, add, 0), o),
        "tasks": lambda i, o: client.gather(client.map(abs, range(TASKS), pure=False)),
    }


def count_words(lines: Iterable[str]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for line in lines:
        counts.update(line.split())
    return counts


def count_letter_words(file: TextIO) -> Counter[str]:
    """Counts runs of letters and marks. Blanking all else is faster than a regular expression."""
    text = unicodedata.normalize("NFC", file.read())
    seen = map(chr, range(128)) if text.isascii() else set(text)
    return Counter(text.translate({ord(c): " " for c in seen if unicodedata.category(c)[0] not in "LM"}).split())


def sum_cents(lines: Iterable[str]) -> Counter[str]:
    totals: Counter[str] = Counter()
    for ip, cents in map(visit, lines):
        totals[ip] += cents
    return totals


def fold_file(fold: Fold, path: str) -> Counter[str]:
    with open(path, encoding="utf-8") as file:
        return fold(file)


def ray() -> Workloads:
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    ray = import_module("ray")
    ray.init(num_cpus=CORES, include_dashboard=False, _node_ip_address="127.0.0.1", logging_level="ERROR")
    empty, on_file = ray.remote(lambda: None), ray.remote(fold_file)

    def fold_files(fold: Fold, source: str, target: str) -> None:
        total: Counter[str] = Counter()
        for part in [on_file.remote(fold, path) for path in glob(f"{source}/*")]:
            total.update(ray.get(part))
        with open(target, "w", encoding="utf-8") as file:
            file.writelines(tabbed(pair) + "\n" for pair in total.items())

    return {
        "wordcount": partial(fold_files, count_words),
        "letter-words": partial(fold_files, count_letter_words),
        "revenue": partial(fold_files, sum_cents),
        "tasks": lambda i, o: ray.get([empty.remote() for _ in range(TASKS)]),
    }


def duckdb() -> Workloads:
    db = import_module("duckdb").connect(config={"threads": CORES})
    plain = "delim='\x01', quote='', header=false, auto_detect=false, filename=true"
    lines = f"read_csv('SOURCE/*', columns={{'l':'text'}}, {plain})"
    words = f"(select unnest(string_split(l, ' ')) w from {lines})"
    letter_words = rf"(select unnest(regexp_extract_all(l, '\pL[\pL\pM]*')) w from {lines})"
    places = (
        f"(select distinct * from (select unnest(string_split(l, ' ')) w, parse_filename(filename) n from {lines}))"
    )
    visits = "read_csv('SOURCE/*', header=false, names=['ip','url','day','cents','country'])"
    revenue = f"select ip, sum(cents) from {visits} group by ip"
    queries = {
        "wordcount": f"select w, count(*) from {words} group by w",
        "letter-words": f"select w, count(*) from {letter_words} group by w",
        "index": f"select w, count(*) || ' ' || string_agg(n, ',' order by n) from {places} group by w",
        "grep": f"select l from {lines} where regexp_matches(l, '{GREP}')",
        "sort": f"select l from {lines} order by l",
        "revenue": revenue,
        "revenue-csv": "select ip, sum(cents) from read_csv('SOURCE/*', header=true) group by ip",
        "revenue-by-subnet": f"{revenue} order by split_part(ip, '.', 2)::int % 4, ip",
        "revenue-descending": f"{revenue} order by ip desc",
        "revenue-by-country": f"select country, sum(cents) from {visits} group by country",
        "payments": f"select ip || ' paid ' || cents from {visits}",
    }

    def run(query: str, source: str, target: str) -> None:
        query = query.replace("SOURCE", source.replace("'", "''"))
        db.execute(f"copy ({query}) to ? (format csv, header false, delim '\t', quote '')", [target])

    return {name: partial(run, query) for name, query in queries.items()}


def unix() -> Workloads:
    scripts = {
        "wordcount": """awk '{for (i = 1; i <= NF; i++) n[$i]++} END {for (w in n) print w "\\t" n[w]}' "$0"/*""",
        "grep": f"""grep -hE '{GREP}' "$0"/*""",
        "sort": f"""sort --parallel={CORES} -S 8G "$0"/*""",
        "revenue": """awk -F, '{n[$1] += $4} END {for (k in n) print k "\\t" n[k]}' "$0"/*""",
        "pipeline": f"""{MAPPER} "$0"/* | sort | {REDUCER}""",
        "each": """parallel --keep-order --arg-file "$0"/lines echo""",
    }

    def run(script: str, source: str, target: str) -> None:
        with open(target, "wb") as out:
            subprocess.run(["sh", "-c", script, source], stdout=out, env={**os.environ, "LC_ALL": "C"}, check=True)

    return {name: partial(run, script) for name, script in scripts.items()}


#: How each peer starts, and the modules that it needs.
PEERS: dict[str, tuple[Callable[[], Workloads], list[str]]] = {
    "duckdb": (duckdb, ["duckdb"]),
    "unix": (unix, []),
    "spark-sql": (partial(spark_sql, f"local[{CORES}]", "6g"), ["pyspark"]),
    "spark-cluster": (partial(spark_sql, f"local-cluster[{CORES},1,3072]", "2g"), ["pyspark"]),
    "pyspark": (pyspark, ["pyspark"]),
    "ray": (ray, ["ray"]),
    "dask": (dask, ["dask", "distributed"]),
}


def main() -> None:
    # The libraries and their children must neither read the requests nor print among the answers.
    requests, answers = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    workloads = PEERS[sys.argv[1]][0]()
    for request in requests:
        workload, source, folder = json.loads(request)
        began = time.perf_counter()
        workloads[workload](source, f"{folder}/result")
        print(time.perf_counter() - began, file=answers, flush=True)


if __name__ == "__main__":
    main()
