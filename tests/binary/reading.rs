//! Files as people really have them. Each case runs at every split size from one byte up.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;

use crate::support::*;

/// Prints each record after its line number, as JSON.
const ECHO: &str = "export const map = (n, record, emit) => emit(n, [record]);";

fn lab() -> Lab {
    let lab = Lab::new();
    lab.write("echo.js", ECHO);
    lab
}

/// What `job` prints, given that it prints the same at every split size up to the size of `input`.
#[track_caller]
fn at_every_size(lab: &Lab, job: &str, input: impl AsRef<[u8]>) -> String {
    lab.write("input", &input);
    let whole = lab.run(&format!("run {job} input")).ok();
    let options = (1..=input.as_ref().len().min(40)).map(|size| format!("--split-size {size}"));
    let runs: Vec<_> = options.chain(["--split-lines 1".into()]).collect();
    for few in runs.chunks(4) {
        for (option, run) in
            few.iter().map(|option| (option, lab.spawn(&format!("run {job} input {option}")))).collect::<Vec<_>>()
        {
            assert_eq!(run.wait().ok(), whole, "{option}");
        }
    }
    whole
}

fn utf16(text: &str, to_bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(to_bytes).collect()
}

#[test]
fn each_line_comes_once_whatever_ends_it() {
    let lines = at_every_size(&lab(), "echo.js", "é1\r\n数2\r\r4\u{2028}\x0C\nlast, with no end");
    assert_eq!(lines, "1\t[\"é1\"]\n2\t[\"数2\"]\n3\t[\"\"]\n4\t[\"4\u{2028}\\f\"]\n5\t[\"last, with no end\"]\n");
}

#[test]
fn a_byte_order_mark_selects_the_encoding_and_is_dropped() {
    let (lab, marked) = (lab(), "\u{FEFF}a\r\na\n");
    let little = utf16(marked, u16::to_le_bytes);
    for input in [marked.into(), utf16(marked, u16::to_be_bytes), little.clone()] {
        assert_eq!(at_every_size(&lab, "wordcount --encoding gbk", input), "a\t2\n");
    }
    lab.write("packed", gzip(little));
    lab.write("bare", utf16("a\n", u16::to_le_bytes));
    assert_eq!(lab.run("run wordcount packed bare --encoding utf-16le").ok(), "a\t3\n");
}

#[test]
fn gbk_is_an_error_that_names_the_line_until_it_is_named() {
    let (lab, gbk) = (lab(), b"ok\n\xD6\xD0\xCE\xC4 \xD6\xD0\xCE\xC4\r\n\xCA\xFD\n");
    assert_eq!(at_every_size(&lab, "wordcount --encoding gbk", gbk), "ok\t1\n中文\t2\n数\t1\n");
    for job in ["wordcount", "echo.js", &example("wordcount")] {
        lab.run(&format!("run {job} input")).fails(1, &["input:2", "--encoding"]);
    }
    lab.write("input", b"ok\n\xD6\n\xD6\xD0\n");
    lab.run("run wordcount input --encoding gbk").fails(1, &["input:2", "not valid text"]);
    assert_eq!(lab.run("run wordcount input --encoding gbk --skip-bad-records 1").ok(), "ok\t1\n中\t1\n");
}

#[test]
fn every_member_of_a_compressed_file_is_read_and_half_of_one_is_a_failure() {
    // Each is `a⏎b⏎`, from the format's own tool.
    let members = [
        ("GZIP", "1f8b08000000000000034be44ae20200972a571804000000"),
        ("ZSTD", "28b52ffd0458210000610a620a2550b323"),
        ("BZIP2", "425a68393141592653593c854112000001410000103000200030cc0c7a8271772453850903c8541120"),
        (
            "XZ",
            "fd377a585a000004e6d6b4460200210116000000742fe5a3010003610a620a00448e2cb5ada0cdac00011c046f2c9cc11fb6f37d010000000004595a",
        ),
    ];
    let lab = lab();
    for (name, member) in members.map(|(name, member)| (name, hex::decode(member).unwrap())) {
        lab.write(name, member.repeat(2));
        for option in ["", "--split-size 1", "--split-lines 3", "--sorted --reducers 2"] {
            assert_eq!(lab.run(&format!("run wordcount {name} {option}")).ok(), "a\t2\nb\t2\n", "{name}");
        }
        for len in member.len() + 1..2 * member.len() {
            lab.write("half", &member.repeat(2)[..len]);
            let ran = lab.run("run wordcount half --max-attempts 1");
            assert!(ran.code != Some(0) && ran.err.contains("cannot decompress half"), "{name} {len}: {ran:?}");
        }
    }
    assert_eq!(at_every_size(&lab, "sort", [gzip("b\n"), gzip("a")].concat()), "a\nb\n");
}

#[test]
fn odd_names_empty_files_and_twins_all_count() {
    let lab = lab();
    let names = ["[a].txt", "a b.txt", "d,e.txt", "_c.txt", "数据.txt"];
    names.iter().for_each(|name| lab.write(&format!("in/{name}"), "same\n"));
    lab.write("in/empty.txt", "");
    for input in ["in", "in/*.txt", "**/*.txt", "i?/**"] {
        assert_eq!(lab.run(&format!("run wordcount {input} --split-size 1")).ok(), "same\t5\n", "{input}");
    }
    assert_eq!(lab.run("run echo.js in/empty.txt in/[a].txt").ok(), "1\t[\"same\"]\n");
    assert_eq!(lab.run("run echo.js in/empty.txt in/empty.txt").ok(), "");
}

#[test]
fn a_glob_matches_just_what_a_shell_would_and_refuses_a_loop() {
    let lab = lab();
    ["in/a.txt", "in/.b.txt", "in/deep/c.txt", "in/deep/d.log"].iter().for_each(|name| lab.write(name, name));
    fs::write(lab.path("in").join(std::ffi::OsStr::from_bytes(b"\xFF.txt")), "odd").unwrap();
    let read = |glob: &str| lab.run(&format!("run grep -p pattern= {glob}"));
    assert_eq!(read("in/**/*.txt").ok(), "in/a.txt\nin/deep/c.txt\nodd\n");
    assert_eq!(read("in/.*").ok(), "in/.b.txt\n");
    assert_eq!(read("*/*/d.log").ok(), "in/deep/d.log\n");
    std::os::unix::fs::symlink("..", lab.path("in/deep/up")).unwrap();
    read("in/**/*.txt").is_refused(2, &["in/deep/up", "remove the link"]);
}

#[test]
fn options_for_the_users_files_leave_an_earlier_result_alone() {
    let lab = Lab::with(&["a"]);
    lab.write("clean", "café\n");
    lab.write("old", b"title\nth\xE9\n");
    lab.submit("a", "sort clean");
    assert_eq!(lab.on("a", "run --local sort job:last old --encoding windows-1252 --skip-lines 1").ok(), "café\nthé\n");
    lab.on("a", "run sort job:last").is_refused(2, &["the last ran alone"]);
    let mut by_path = lab.command("run sort /dev/stdin");
    assert_eq!(Process::start(by_path.stdin(File::open(lab.path("clean")).unwrap())).wait().ok(), "café\n");
}

#[test]
fn a_line_past_the_limit_is_refused_with_its_place() {
    let lab = lab();
    lab.write("long", "a\n");
    File::options().append(true).open(lab.path("long")).unwrap().set_len(4 << 30).unwrap();
    for option in ["--whole-files", "--split-size 1M"] {
        let ran = lab.run(&format!("run sort long --reducers 1 --max-attempts 1 {option}"));
        assert!(
            ran.code != Some(0) && ran.err.contains("long:2: the line is longer than the limit of 64 MiB"),
            "{ran:?}"
        );
    }
}

#[test]
fn a_growing_file_is_read_as_it_was_and_a_rewritten_one_is_an_error() {
    type Change = fn(&mut File);
    let changes: [(Change, bool); 3] = [
        (|file| file.write_all(b"c\n").unwrap(), true),
        (|file| file.set_len(0).and_then(|()| file.write_all(b"x\ny\n")).unwrap(), false),
        (|file| file.set_len(0).and_then(|()| file.write_all(b"x\ny\nz\n")).unwrap(), false),
    ];
    for (change, is_growth) in changes {
        let lab = lab();
        lab.write("log", "a\nb\n");
        let run = lab.spawn(&format!("run {} --split-lines 1 --slots 1", lab.gated("log")));
        lab.open("map-0");
        lab.runner_of("map-1.1");
        change(&mut File::options().append(true).open(lab.path("log")).unwrap());
        lab.open("all");
        if is_growth { assert_eq!(run.wait().ok(), "a\t1\nb\t1\n") } else { run.wait().fails(2, &["log was changed"]) }
    }
}

#[test]
fn csv_rows_come_once_and_intact_however_the_file_was_saved() {
    let lab = lab();
    let comma = "name,note\r\n\"a,b\",\"say \"\"hi\"\"\r\nbye\"\r\n\r\n,\r\né,\r\n";
    let rows = "2\t[{\"name\":\"a,b\",\"note\":\"say \\\"hi\\\"\\r\\nbye\"}]\n6\t[{\"name\":\"é\",\"note\":\"\"}]\n";
    assert_eq!(at_every_size(&lab, "echo.js --csv", comma), rows);
    let separated = |by| comma.replace(',', by).replace(&format!("a{by}b"), "a,b");
    let utf16 = utf16(&format!("\u{FEFF}{}", separated("\t")), u16::to_le_bytes);
    for input in [separated(";").into(), format!("\u{FEFF}{}", comma.trim_end()).into(), utf16, gzip(comma)] {
        lab.write("input", input);
        ["--split-size 5", "--split-lines 1"]
            .iter()
            .for_each(|by| assert_eq!(lab.run(&format!("run echo.js input --csv {by}")).ok(), rows));
    }

    for title in ["Notes for May", "Notes for May,", "sep=,"] {
        lab.write("input", format!("{title}\n{comma}"));
        lab.run("run echo.js input --csv").is_refused(2, &["input:1", "looks like a title", "--skip-lines"]);
    }
    assert_eq!(
        lab.run("run echo.js input --csv --skip-lines 1").ok(),
        rows.replace("2\t", "3\t").replace("6\t", "7\t")
    );
}

#[test]
fn csv_that_could_be_misread_is_refused_with_the_cause() {
    let lab = lab();
    let run = |text: &str, options: &str| {
        lab.write("input", text);
        lab.run(&format!("run echo.js input --csv {options}"))
    };
    run("a,b\n1,2\n3\n", "").fails(1, &["input:3", "1 field and the header 2", "--delimiter", "--skip-lines"]);
    run("a,b\n1,\"2\n3,4\n", "").fails(1, &["input:2", "never closed"]);
    run("a,b;c\n1,2;3\n", "").is_refused(2, &["give --delimiter"]);
    run("Report\nof today\na,b\n1,2\n", "").is_refused(2, &["looks like a title"]);
    run("Sales,2026,\na,b,c\n1,2,3\n", "--delimiter ,").is_refused(2, &["looks like a title"]);
    run("a,\"b\n1,2\n", "").is_refused(2, &["never closed"]);
    assert_eq!(run("a,\n\u{FEFF}1,\n", "").ok(), "2\t[{\"a\":\"\u{FEFF}1\",\"column 2\":\"\"}]\n");
    run("a,a\n1,2\n", "").is_refused(2, &["two columns are named"]);
    assert_eq!(run("a|b\n1|2\n3\n", "--delimiter | --skip-bad-records 1").ok(), "2\t[{\"a\":\"1\",\"b\":\"2\"}]\n");
    assert_eq!(run("__proto__\n1\n", "").ok(), "2\t[{\"__proto__\":\"1\"}]\n");

    lab.write("input", "n;words\n1;a b\n2;b\n");
    assert_eq!(lab.run(&format!("run {} input --csv", example("gate"))).ok(), "a\t1\nb\t2\n");
}

#[test]
fn standard_input_is_a_file_like_any_other_on_a_cluster_too() {
    let lab = Lab::with(&["a", "b"]);
    assert_eq!(lab.feed(gzip("b\na\n"), "run sort - --data-dir a").ok(), "a\nb\n");
    let id = lab.feed("x y\n", "submit index - --data-dir b").ok();
    assert_eq!(lab.on("a", &format!("result {id}")).ok(), "x\t1 -\ny\t1 -\n");
    assert_eq!(lab.names(""), ["a", "b", "sockets"], "nothing is left of it");
}

#[test]
fn a_hundred_thousand_small_files_make_few_tasks() {
    let lab = Lab::new();
    for folder in (0..100).map(|folder| lab.path(&format!("in/{folder}"))) {
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join("0"), "word\n").unwrap();
        (1..1000).for_each(|file| fs::hard_link(folder.join("0"), folder.join(file.to_string())).unwrap());
    }
    assert_eq!(lab.run("run wordcount in -o out --json").json()["maps"]["total"], 50);
    assert_eq!(fs::read_to_string(lab.path("out/part-00000")).unwrap(), "word\t100000\n");
}
