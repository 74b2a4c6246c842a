//! Input past each stated limit is refused, within a cap on memory and processor time.

use crate::support::*;

/// Runs a job alone, with each process held to 1 GiB of data and 20 s of processor time.
#[track_caller]
fn capped(lab: &Lab, job: &str) -> Ran {
    let run = format!(
        "ulimit -d 1048576; ulimit -t 20; exec {PROGRAM} run --local --slots 1 --memory 700M --max-attempts 1 {job}"
    );
    lab.shell(&run).wait()
}

fn sparse(lab: &Lab, name: &str, len: u64) {
    std::fs::File::create(lab.path(name)).unwrap().set_len(len).unwrap();
}

#[test]
fn input_past_a_limit() {
    let lab = Lab::new();
    lab.write("line", "x\n");
    sparse(&lab, "endless", 1 << 40);
    lab.write("whole.js", "export function read() {} export function map() {}");
    lab.write("side.js", "export function map(n, line, emit, task) { task.sideFile('large'); }");
    sparse(&lab, "large", 257 << 20);
    (0..2001).for_each(|number| lab.write(&format!("many/{number}"), ""));
    let long = (0..11).map(|number| format!("-p p{number}=$(printf %0100000d 0)")).collect::<Vec<_>>().join(" ");

    capped(&lab, "sort endless").fails(2, &["endless:1", "64 MiB"]);
    capped(&lab, "side.js endless --csv").fails(2, &["endless:1", "64 MiB"]);
    capped(&lab, "whole.js endless").fails(1, &["256 MiB"]);
    capped(&lab, "side.js line --file large").fails(1, &["256 MiB"]);
    capped(&lab, "side.js line --file many").fails(2, &["more than 2000 side files"]);
    capped(&lab, "endless line").fails(2, &["too large for a job"]);
    capped(&lab, "sort line --reducers 10001").fails(2, &["10000"]);
    capped(&lab, &format!("sort line {long}")).fails(2, &["over 1024 KiB"]);
    lab.write("lines", "\n".repeat(1_000_001));
    capped(&lab, "shell lines --each true").fails(2, &["more than 1000000 map tasks"]);
}

#[test]
fn what_a_job_makes_past_a_limit() {
    let lab = Lab::new();
    lab.write("line", "x\n");
    for (body, phrase) in [
        ("emit('k'.repeat(129 << 20), 1)", "over 128 MiB"),
        ("for (let n = 0; n < 1e6; n++) task.count('c' + n)", "more than 1000 counters"),
        ("task.count('c'.repeat(257))", "over 256 bytes"),
        ("let a = []; for (let n = 0; n < 65; n++) a = [a]; emit(1, a)", "more than 64 deep"),
    ] {
        lab.write(
            "job.js",
            format!("export function map(n, line, emit, task) {{ {body} }} export function reduce() {{}}"),
        );
        capped(&lab, "job.js line").fails(1, &[phrase]);
    }
    capped(&lab, "shell line --mapper 'cat /dev/zero'").fails(1, &["a line of over 64 MiB"]);
}

#[test]
fn a_message_past_the_limit_ends_its_connection_and_nothing_else() {
    use std::io::{Read, Write};
    let lab = Lab::with(&["a"]);
    let mut socket = std::os::unix::net::UnixStream::connect(lab.path("a/api.sock")).unwrap();
    socket.write_all(&u32::MAX.to_be_bytes()).unwrap();
    assert_eq!(socket.read_to_end(&mut Vec::new()).unwrap(), 5, "its version, and no more");
    assert_eq!(lab.status("a")["leader"], "a");
}
