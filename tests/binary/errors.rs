//! Mistakes get one line that names the next step, and change nothing.

use std::fs;

use crate::support::*;

#[test]
fn mistakes_are_refused_before_any_work() {
    let lab = Lab::with(&["a"]);
    lab.words(10);
    lab.write("used/keep", "mine");
    lab.write("packed", b"\x1F\x8B\x08\0");
    fs::create_dir(lab.path("loop")).unwrap();
    std::os::unix::fs::symlink(".", lab.path("loop/again")).unwrap();
    let before = lab.names("");

    for command in ["run -o new/out --local", "run -o new/out", "submit"] {
        let refused = |job: &str, phrases| lab.on("a", &format!("{command} {job}")).is_refused(2, phrases);
        refused("wordcount words missing", &["missing does not exist", "check the path"]);
        refused("wordcount loop", &["loop/again", "remove the link"]);
        refused("sort packed", &["cannot decompress packed"]);
        refused("sort *.none", &["*.none matches no file"]);
        refused("wordcuont words", &["no job wordcuont", "wordcount, index, grep, sort"]);
        refused("grep words", &["add -p pattern="]);
        refused("grep words -p pattern=(", &["not a regular expression", "unclosed group"]);
        refused("grep words -p pattern=a --sorted", &["leave out"]);
    }
    for command in ["run --local wordcount words", "run wordcount words", "result last"] {
        lab.on("a", &format!("{command} -o used")).is_refused(2, &["used is not empty", "choose another -o"]);
        lab.on("a", &format!("{command} -o words")).is_refused(2, &["words", "choose another -o"]);
    }
    for command in ["job", "wait", "result", "cancel", "rm"] {
        lab.on("a", &format!("{command} 0123")).is_refused(2, &["no job 0123", "`mr-node jobs`"]);
        lab.on("a", &format!("{command} last")).is_refused(2, &["no job was started", "`mr-node jobs`"]);
    }
    assert_eq!(lab.names(""), before);
    assert_eq!(lab.names("used"), ["keep"]);
    assert_eq!(lab.on("a", "jobs --json").json(), serde_json::json!([]));
}

#[test]
fn a_second_node_on_a_data_folder_leaves_the_first_alone() {
    let lab = Lab::with(&["a"]);
    let (expected, before) = (lab.words(10), [lab.names(""), lab.names("a"), lab.names("sockets")]);
    lab.run("--data-dir a --socket-dir others").is_refused(2, &["a node already runs", "its own --data-dir"]);
    assert_eq!([lab.names(""), lab.names("a"), lab.names("sockets")], before);
    assert_eq!(lab.on("a", "run wordcount words").ok(), expected);
}

#[test]
fn a_data_folder_of_an_unknown_format_is_refused() {
    let lab = Lab::new();
    lab.write("a/format", "99\n");
    lab.run("--data-dir a --socket-dir sockets").is_refused(2, &["format 99", "upgrade"]);
}

#[test]
fn a_folder_with_other_things_under_a_nodes_names_is_left_alone() {
    let lab = Lab::new();
    lab.write("a/store/tmp/mine", "keep");
    lab.run("--data-dir a --socket-dir sockets").is_refused(2, &["store is in a node's way", "new or empty folder"]);
    assert_eq!([lab.names("a"), lab.names("a/store/tmp")], [["store"], ["mine"]]);
}

#[test]
fn a_named_node_that_is_not_running_is_exit_3() {
    let lab = Lab::new();
    lab.words(1);
    for command in ["run wordcount words", "submit wordcount words", "status", "jobs"] {
        lab.on("a", command).is_refused(3, &["no node is running", "`mr-node --data-dir a`"]);
    }
    assert_eq!(lab.names(""), ["words"]);
}

#[test]
fn an_executable_that_cannot_be_a_job_is_never_run() {
    let lab = Lab::with(&["a"]);
    lab.words(1);
    let job = fs::read(example("wordcount")).unwrap();
    let label = [mr_job::label::MAGIC, &[1, 0], mr_job::label::PLATFORM.as_bytes()].concat();
    let version = memchr::memmem::find(&job, &label).unwrap() + mr_job::label::MAGIC.len();
    let patched = |at: usize, bytes: &[u8]| [&job[..at], bytes, &job[at + bytes.len()..]].concat();
    lab.write("newer", patched(version, &[9]));
    lab.write("foreign", patched(version + 2, b"riscv64-freebsd\0\0"));
    lab.write("script", "#!/bin/sh\ntouch ran\n");

    for command in ["run --local", "run", "submit"] {
        let refused = |job: &str, phrases| lab.on("a", &format!("{command} {job} words")).is_refused(2, phrases);
        refused("script", &["not built on mr-job", "mr_job::run"]);
        refused(PROGRAM, &["not built on mr-job"]);
        refused("newer", &["protocol 9", "build it again"]);
        refused("foreign", &["built for riscv64-freebsd", mr_job::label::PLATFORM]);
    }
    assert_eq!(lab.on("a", "jobs --json").json(), serde_json::json!([]));

    let by_hand = Process::start(&mut std::process::Command::new(example("wordcount"))).wait();
    by_hand.is_refused(2, &["mr-node run"]);
}
