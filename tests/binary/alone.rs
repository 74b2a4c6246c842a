//! `run` with no node: the built-in jobs, users' executables, input and output.

use std::fs;

use rustix::process::Signal;

use crate::support::*;

#[test]
fn run_works_alone_when_there_is_no_node_and_says_so() {
    let lab = Lab::new();
    let expected = lab.words(3000);
    let ran = lab.run("run wordcount words");
    assert!(ran.err.contains("alone, since no node is running"), "{}", ran.err);
    assert_eq!(ran.ok(), expected);
    assert_eq!(lab.names(""), ["words"], "it leaves nothing behind");
}

#[test]
fn the_result_is_the_same_however_it_is_split() {
    let lab = Lab::new();
    let expected = lab.words(400);
    for options in ["--split-size 1", "--split-size 1K --reducers 7", "--split-lines 9 --reducers 257", "--whole-files"]
    {
        assert_eq!(sorted(&lab.run(&format!("run --local wordcount words {options}")).ok()), expected, "{options}");
        assert_eq!(lab.run(&format!("run --local wordcount words {options} --sorted")).ok(), expected, "{options}");
    }
    let job = lab.run("run --local wordcount words --split-lines 9 --reducers 3 -o out --json").json();
    assert_eq!(
        [&job["state"], &job["maps"]["done"], &job["reduces"]["total"]].map(|v| v.to_string()),
        ["\"done\"", "45", "3"]
    );
}

#[test]
fn index_names_each_file_once_in_byte_order() {
    let lab = Lab::new();
    lab.write("z", "one two\none\n");
    lab.write("in/b", "two\n");
    lab.write("in/a b", "one two é");
    lab.write("in/deep/数据", "two\n");
    lab.write("in/.hidden", "no\n");
    lab.write("in/_SUCCESS", "no\n");
    lab.write("in/_c", "e\u{301}\n");
    let expected = "one\t2 in/a b,z\ntwo\t4 in/a b,in/b,in/deep/数据,z\né\t2 in/_c,in/a b\n";
    assert_eq!(lab.run("run index z in z --split-size 5").ok(), expected);
}

#[test]
fn grep_matches_within_a_line_and_keeps_input_order() {
    let lab = Lab::new();
    lab.write("text", "b 1\n\na 22\nb\nab\n");
    let grep = |pattern: &str| lab.run(&format!("run grep text -p pattern={pattern} --split-size 6")).ok();
    assert_eq!(grep("b"), "b 1\nb\nab\n");
    assert_eq!(grep("^b"), "b 1\nb\n");
    assert_eq!(grep(r"\d\z"), "b 1\na 22\n");
    assert_eq!(grep("^$"), "\n");
    assert_eq!(grep(r"b\s+a|2[^x]b|b\na"), "");
    assert_eq!(grep(""), "b 1\n\na 22\nb\nab\n");
}

#[test]
fn sort_takes_any_bytes_and_spills_within_its_memory() {
    let lab = Lab::new();
    let line = |n: u32| [&blake3::hash(&(n % 90_000).to_le_bytes()).to_hex().as_bytes()[..60], b"\xFF\t\0\n"].concat();
    let mut lines: Vec<_> = (0..100_000).map(line).collect();
    lab.write("lines", lines.concat());
    lab.run("run --local sort lines --whole-files --reducers 4 --slots 1 --memory 28M -o out").ok();

    assert_eq!(lab.names("out"), ["_SUCCESS", "part-00000", "part-00001", "part-00002", "part-00003"]);
    let parts = [0, 1, 2, 3].map(|part| fs::read(lab.path(&format!("out/part-0000{part}"))).unwrap());
    lines.sort();
    assert!(parts.concat() == lines.concat());
    assert!(parts.iter().all(|part| (20_000..30_000).contains(&(part.len() / 64))), "the parts are even");
}

#[test]
fn a_failed_job_says_where_and_delivers_nothing() {
    let lab = Lab::new();
    let run = |job: &str, input: &[u8]| {
        lab.write("input", input);
        lab.run(&format!("run {job} input --split-lines 2 -o out"))
    };
    run("wordcount", b"a\nb\nc\n\xD6\xD0\n").fails(1, &["input:4", "--encoding", "attempt 4"]);
    run(&example("gate"), b"a\nb\n!panic\n").fails(1, &["input:3", r"a \u{1b}[31mbad line", "map-1"]);
    run(&example("gate"), b"!abort\n").fails(1, &["SIGABRT", "last words"]);
    assert_eq!(lab.names(""), ["input"]);
}

#[test]
fn a_retried_task_counts_once() {
    let lab = Lab::new();
    lab.write("input", "a\n!flaky\n");
    let job = lab.run(&format!("run {} input -o out --json", example("gate"))).json();
    assert_eq!(attempts(&job).map(|attempt| text(&attempt["state"])).collect::<Vec<_>>(), ["failed", "done", "done"]);
    assert_eq!(job["counters"]["lines"], 2);
    assert_eq!(fs::read_to_string(lab.path("out/part-00000")).unwrap(), "!flaky\t1\na\t1\n");
    lab.run(&format!("run {} input --max-attempts 1", example("gate"))).fails(1, &["input:2: the first try fails"]);
}

#[test]
fn an_interrupt_leaves_no_runner_and_no_files() {
    let lab = Lab::new();
    lab.words(1);
    let run = lab.spawn(&format!("run --local {} -o out", lab.gated("words")));
    let runner = lab.runner_of("map-0.1");
    run.signal(Signal::INT);
    run.wait().fails(130, &["interrupted"]);
    until("the runner to end", || command_line(runner).is_none());
    assert_eq!(lab.names(""), ["gate", "words"]);
}
