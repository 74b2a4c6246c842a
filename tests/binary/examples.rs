//! Each example, against an answer that is worked out here.

use std::collections::BTreeMap;
use std::fs;

use crate::support::*;

fn script(name: &str) -> String {
    format!("{}/examples/{name}.js", env!("CARGO_MANIFEST_DIR"))
}

#[test]
fn word_count_and_revenue_in_both_languages() {
    let lab = Lab::new();
    let expected = lab.words(500);
    lab.write("visits", "10.0.0.2,/a,2026-01-01,5,DE\n10.0.0.1,/b,2026-01-01,7,US\n10.0.0.2,/c,2026-01-02,30,DE\n");
    for program in [example, script] {
        assert_eq!(lab.run(&format!("run {} words --split-size 1K", program("wordcount"))).ok(), expected);
        assert_eq!(lab.run(&format!("run {} visits", program("revenue"))).ok(), "10.0.0.1\t7\n10.0.0.2\t35\n");
    }
}

/// Writes gzipped logs into a folder, and adds their successful requests to `hits`.
fn logs(lab: &Lab, folder: &str, files: usize, hits: &mut BTreeMap<String, u32>) {
    for file in 0..files {
        let (mut text, start) = (String::new(), hits.values().sum::<u32>() as usize);
        for n in start..start + 500 {
            let (page, status) = (format!("/p/{}", n * n % 43), if n % 9 == 0 { 404 } else { 200 });
            text += &format!("10.0.0.1 - - [02/Jan/2027:10:00:00 +0000] \"GET {page}?q={n} HTTP/1.1\" {status} 512\n");
            if status == 200 {
                *hits.entry(page).or_default() += 1;
            }
        }
        lab.write(&format!("{folder}/access.{file}.gz"), gzip(text));
    }
}

#[test]
fn top_pages_of_gzipped_logs_as_two_jobs() {
    let (lab, mut hits) = (Lab::with(&["a"]), BTreeMap::new());
    logs(&lab, "logs", 3, &mut hits);
    lab.submit("a", &format!("{} logs/*.gz --reducers 3", script("page_hits")));
    let top = lab.on("a", &format!("run {} job:last -p top=5 --split-size 50", script("top_pages"))).ok();

    let mut ranked = Vec::from_iter(hits);
    ranked.sort_by_key(|(_, hits)| std::cmp::Reverse(*hits));
    assert_eq!(top, ranked[..5].iter().map(|(page, hits)| format!("{page}\t{hits}\n")).collect::<String>());
}

#[test]
fn logs_on_three_machines_are_mapped_mostly_there_and_totalled() {
    let (lab, mut hits) = (Lab::with(&["a", "b", "c"]), BTreeMap::new());
    let nodes = ["a", "b", "c"];
    // Slots that are busy until all three jobs are in, as on machines that each have work of their own.
    lab.words(3);
    let blocker = lab.submit("a", &lab.gated("words --split-lines 1"));
    lab.reach(&blocker, 0, 3);
    let ids = nodes.map(|node| {
        logs(&lab, &format!("logs-{node}"), 12, &mut hits);
        lab.submit(node, &format!("{} logs-{node} --whole-files", script("page_hits")))
    });
    lab.on("a", &format!("cancel {blocker}")).ok();

    let totals = lab.on("b", &format!("run {} job:{}", script("totals"), ids.join(" job:"))).ok();
    assert_eq!(totals, hits.iter().map(|(page, hits)| format!("{page}\t{hits}\n")).collect::<String>());
    for (id, node) in ids.iter().zip(nodes) {
        let job = lab.job(id);
        let there = attempts(&job)
            .filter(|one| text(&one["task"]).starts_with("map") && one["node"] == node && one["state"] == "done");
        assert!(there.count() > 6, "{node}: {job}");
    }
}

#[test]
fn sales_from_a_csv_joined_with_a_side_file() {
    let lab = Lab::new();
    lab.write("sales.csv", "day,store,cents\n1,\"Mill St, east\",1050\n1,Quay,200\n2,Hill,7\n2,Quay,1\n3,Fair,99\n");
    lab.write("tables/regions.json", r#"{"Mill St, east": "north", "Quay": "south", "Hill": "north"}"#);
    let ran = lab.run(&format!("run {} sales.csv --csv --file tables/regions.json", script("sales_by_region")));
    assert!(ran.err.contains("sales in unknown stores: 1"), "{}", ran.err);
    assert_eq!(ran.ok(), "north: 10.57\nsouth: 2.01\nunknown: 0.99\n");
}

#[test]
fn a_secondary_sort_keeps_each_station_together_and_in_order() {
    let lab = Lab::new();
    let readings: Vec<_> = (0..300i32).map(|day| (format!("s{}", day % 7), day * 37 % 29 - 10, day)).collect();
    lab.write(
        "readings",
        readings.iter().map(|(station, degrees, day)| format!("{station} {day} {degrees}\n")).collect::<String>(),
    );
    lab.run(&format!("run {} readings --reducers 3 --split-size 200 -o out", script("hottest_first"))).ok();

    let mut days = BTreeMap::<_, BTreeMap<_, Vec<_>>>::new();
    readings.iter().for_each(|(station, degrees, day)| {
        days.entry(station).or_default().entry(-degrees).or_default().push(day.to_string())
    });
    let mut parts = [0, 1, 2].map(|part| fs::read_to_string(lab.path(&format!("out/part-0000{part}"))).unwrap());
    for (station, days) in days {
        let lines: String =
            days.iter().map(|(cold, days)| format!("{station}\t{} on {}\n", -cold, days.join(", "))).collect();
        let part = parts.iter_mut().find(|part| part.starts_with(&lines)).expect(&lines);
        part.drain(..lines.len());
    }
    assert_eq!(parts.concat(), "");
}

#[test]
fn pi_from_seeds_on_standard_input() {
    let lab = Lab::new();
    let printed = lab.feed("1\n2\n3\n4\n", &format!("run {} - --split-lines 1 -p darts=20000", script("pi"))).ok();
    let hits = |line: u64| {
        let mut seed = line * 1_000_003;
        let mut square = || {
            seed = seed * 48_271 % 2_147_483_647;
            (seed as f64 / 2_147_483_647.0).powi(2)
        };
        (0..20_000).filter(|_| square() + square() < 1.0).count()
    };
    let estimate = 4.0 * (1..=4).map(hits).sum::<usize>() as f64 / 80_000.0;
    assert_eq!(printed, format!("pi\t{estimate}\n"));
    assert!((estimate - std::f64::consts::PI).abs() < 0.03);
}

#[test]
fn four_rounds_of_pagerank() {
    let lab = Lab::with(&["a", "b"]);
    let links: Vec<Vec<usize>> = (0..20).map(|page| (0..page % 4).map(|n| (page * 3 + n * n) % 20).collect()).collect();
    let line = |(page, links): (usize, &Vec<usize>)| {
        format!("{page}\t{{\"rank\":1,\"links\":{:?}}}\n", links.iter().map(usize::to_string).collect::<Vec<_>>())
    };
    lab.write("graph", links.iter().enumerate().map(line).collect::<String>());
    let mut ranks = vec![1.0; 20];
    for input in ["graph", "job:last", "job:last", "job:last"] {
        lab.submit("a", &format!("{} {input} --reducers 2", script("pagerank")));
        let mut next = vec![0.15; 20];
        (0..20).for_each(|page| {
            links[page].iter().for_each(|&to| next[to] += 0.85 * ranks[page] / links[page].len() as f64)
        });
        ranks = next;
    }
    let result = lab.on("a", "result last").ok();
    assert_eq!(result.lines().count(), 20);
    for (page, json) in result.lines().map(|line| line.split_once('\t').unwrap()) {
        let rank = serde_json::from_str::<serde_json::Value>(json).unwrap()["rank"].as_f64().unwrap();
        assert!((rank - ranks[page.parse::<usize>().unwrap()]).abs() < 1e-12, "{page}: {json}");
    }
}

fn shell_example(name: &str) -> String {
    format!("{}/examples/shell/{name}", env!("CARGO_MANIFEST_DIR"))
}

/// Runs the command that an example's opening comment shows, from a folder that holds the examples.
fn as_it_says(lab: &Lab, name: &str) -> Ran {
    std::os::unix::fs::symlink(concat!(env!("CARGO_MANIFEST_DIR"), "/examples"), lab.path("examples")).unwrap();
    let text = fs::read_to_string(shell_example(name)).unwrap();
    let command: Vec<_> = text.lines().filter_map(|line| line.strip_prefix("#   ")).collect();
    lab.quoted(command.join("\n").strip_prefix("mr-node").unwrap())
}

#[test]
fn word_count_in_python() {
    let lab = Lab::new();
    let expected = lab.words(500);
    fs::rename(lab.path("words"), lab.path("books")).unwrap();
    assert_eq!(as_it_says(&lab, "wordcount.py").ok(), expected);
}

#[test]
fn a_parameter_sweep() {
    let lab = Lab::new();
    lab.write("rates.txt", "2.5\n3.2\n");
    // The logistic map settles at 1 - 1/r, or swings between (r + 1 ± √((r - 3)(r + 1))) / 2r.
    assert_eq!(as_it_says(&lab, "logistic.py").ok(), "2.5\t0.6000 0.6000\n3.2\t0.5130 0.7995\n");
}

#[test]
fn converting_a_folder_of_binary_files() {
    let lab = Lab::new();
    lab.write("photos/a b.pgm", b"P5\n2 2\n255\n\x00\x0A\x0D\xFF");
    lab.write("photos/c.pgm", b"P5\n1 1\n255\n\x20");
    as_it_says(&lab, "negative.py").ok();
    assert_eq!(fs::read(lab.path("negatives/files/a b.pgm")).unwrap(), b"P5\n2 2\n255\n\xFF\xF5\xF2\x00");
    assert_eq!(fs::read(lab.path("negatives/files/c.pgm")).unwrap(), b"P5\n1 1\n255\n\xDF");
}

#[test]
fn a_secondary_sort_as_in_hadoop() {
    let lab = Lab::new();
    lab.write("readings.txt", "a 1 9\nb 1 -3\na 2 10\nb 2 -20\na 3 -1\nc 1 0.5\nb 3 -2.5\n");
    as_it_says(&lab, "hottest.sh").ok();
    // The hashes of a, b and c are 97, 98 and 99.
    assert_eq!(
        [lab.read("hottest/part-00000"), lab.read("hottest/part-00001")],
        ["b\t-2.5 on day 3\n", "a\t10 on day 2\nc\t0.5 on day 1\n"]
    );
}
