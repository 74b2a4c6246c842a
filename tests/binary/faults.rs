//! Slow tasks, lost input, and a `run` whose own node dies.

use std::fs;

use rustix::process::Signal;

use crate::support::*;

const NODES: [&str; 3] = ["a", "b", "c"];

#[test]
fn backups_race_every_fifth_first_attempt_and_each_record_and_counter_comes_once() {
    let mut lab = Lab::new();
    NODES.iter().for_each(|name| lab.start(name, "--slots 2"));
    lab.settle();
    lab.write("ids", (100..300).map(|id| format!("{id}\n")).collect::<String>());
    // A slow attempt has printed and counted everything, and would end at about the time that its backup does.
    let slow = r#"cat; echo reporter:counter:all,tasks,1 >&2; case $MR_TASK_ID.$MR_TASK_ATTEMPT in *0.1) sleep 10;; *5.1) sleep 600;; esac"#;
    lab.write("slow.sh", slow);
    let job = "shell ids --split-lines 10 --file slow.sh --mapper 'sh slow.sh' --reducer cat --reducers 2";
    let id = lab.quoted(&format!("submit {job} --data-dir a")).ok();
    assert_eq!(sorted(&lab.on("b", &format!("result {id}")).ok()), lab.read("ids"));
    let job = lab.job(&id);
    assert_eq!(job["counters"]["all.tasks"], 20);
    let states = |task: &str| {
        attempts(&job).filter(|one| one["task"] == task).map(|one| text(&one["state"])).collect::<Vec<_>>()
    };
    assert_eq!([states("map-5"), states("map-15")], [["cancelled", "done"]; 2]);
    assert_eq!(attempts(&job).filter(|one| one["state"] == "done").count(), 22);
}

#[test]
fn no_backups_and_each_never_run_a_task_twice_and_job_points_out_the_slow_one() {
    let mut lab = Lab::new();
    NODES.iter().for_each(|name| lab.start(name, "--slots 2"));
    lab.settle();
    lab.write("times", "0\n0\n600\n");
    let jobs = [r#"--mapper 'sleep $(cat)' --split-lines 1 --no-backups"#, r#"--each 'sleep $1'"#];
    for id in jobs.map(|job| lab.quoted(&format!("submit shell times {job} --data-dir a")).ok()) {
        until("a word on the slow task", || {
            lab.job(&id)["quiet"].as_str().is_some_and(|text| text.starts_with("map-2 has run on"))
        });
        assert_eq!(
            attempts(&lab.job(&id)).filter(|one| one["task"] == "map-2" && one["state"] != "cancelled").count(),
            1
        );
    }
}

#[test]
fn run_carries_on_through_another_node_and_sends_lost_input_again() {
    for (is_leader, is_paused) in [(true, false), (false, false), (false, true)] {
        let lab = Lab::with(&NODES);
        let leader = lab.settle();
        let own = NODES.into_iter().find(|&node| (node == leader) == is_leader).unwrap();
        // Enough for several chunks, of which the later ones are only on the command's own node.
        let expected = lab.words(100_000);
        let run = lab.spawn(&format!("run {} --data-dir {own}", lab.gated("words --split-size 128K --reducers 3")));
        until("the job", || run.console().contains("on the cluster"));
        lab.open("map-0 map-1");
        lab.reach(&lab.read(&format!("{own}/last-job")), 2, 3);

        lab.nodes[own].signal(if is_paused { Signal::STOP } else { Signal::KILL });
        lab.open("all");
        let ran = run.wait();
        assert!(ran.err.contains("looking for another") && ran.err.contains("lines: 100000\n"), "{}", ran.err);
        assert_eq!(sorted(&ran.ok()), expected);
    }
}

#[test]
fn run_replaces_damaged_input_unless_its_file_has_changed() {
    for is_changed in [false, true] {
        let lab = Lab::with(&["a"]);
        let expected = lab.words(20);
        let run = lab.spawn(&format!("run {} --data-dir a", lab.gated("words --split-lines 10")));
        until("the job", || run.console().contains("on the cluster"));
        lab.runner_of("map-0.1");
        let words = lab.read("words");
        let chunk = lab.path("a/store/blobs").join(blake3::hash(words.as_bytes()).to_string());
        // Past the first split, which is being read.
        let damaged = format!("{}X\n", &words[..words.len() - 2]);
        fs::write(chunk, &damaged).unwrap();
        if is_changed {
            lab.write("words", &damaged);
        }
        lab.open("all");
        match run.wait() {
            ran if is_changed => ran.fails(2, &["an input file changed"]),
            ran => assert_eq!(ran.ok(), expected),
        }
    }
}

/// `tests/fixtures/format-1.tar.gz` holds the data folder of a lone node with `--slots 0`. It has finished a word
/// count and a shell job on `a b a`, and has yet to run a JavaScript job that orders `2`, `3` and `1`.
#[test]
fn a_data_folder_of_the_first_format_opens_whole() {
    let mut lab = Lab::new();
    let archive = flate2::read::GzDecoder::new(&include_bytes!("../fixtures/format-1.tar.gz")[..]);
    tar::Archive::new(archive).unpack(lab.path("old")).unwrap();
    lab.start("old", "--slots 0");
    let jobs = lab.on("old", "jobs --json").json();
    assert_eq!(list(&jobs).map(|job| text(&job["state"])).collect::<Vec<_>>(), ["done", "done", "queued"]);
    let ids: Vec<_> = list(&jobs).map(|job| text(&job["id"])).collect();

    lab.start("new", "--slots 1");
    let result = |id: &str| lab.on("old", &format!("result {id}")).ok();
    assert_eq!([result(ids[0]), result(ids[1]), result(ids[2])], ["a\t2\nb\t1\n", "A B A\n", "1\n2\n3\n"]);
    assert_eq!(lab.job(ids[1])["counters"]["all.lines"], 1);
    assert!(lab.on("old", &format!("logs {}", ids[1])).ok().contains("a note"));
}

#[test]
fn a_node_reads_its_own_users_large_files_in_place_and_a_rewritten_one_is_an_error() {
    for is_rewritten in [false, true] {
        let lab = Lab::with(&["a", "b"]);
        let expected = lab.words(300_000);
        let run = lab.spawn(&format!("run {} --data-dir a", lab.gated("words --split-size 2M")));
        until("the job", || run.console().contains("on the cluster"));
        let id = lab.read("a/last-job").trim().to_owned();
        lab.runner_of("map-1.1");
        // Each has the executable, and the other node a copy of the one chunk that it maps.
        lab.runner_of("map-0.1");
        assert_eq!(["a", "b"].map(|node| lab.names(&format!("{node}/store/pins/{id}.input")).len()), [1, 2]);
        if is_rewritten {
            // It looks like a file that has only grown.
            lab.write("words", lab.read("words").replace("\nbaaaaa ", "\nBAAAAA ") + "more\n");
        }
        lab.open("all");
        match run.wait() {
            ran if is_rewritten => {
                ran.fails(2, &["changed"]);
                lab.on("b", &format!("result {id}")).is_refused(1, &["cancelled"]);
            }
            ran => assert_eq!(ran.ok(), expected),
        }
    }
}

#[test]
fn the_same_bytes_in_one_file_and_in_two_both_count() {
    let lab = Lab::with(&["a"]);
    let (one, two) = ("one\n".repeat(140_000), "two\n".repeat(140_000));
    [("d/all", &format!("{one}{two}")), ("d/p1", &one), ("d/p2", &two)]
        .iter()
        .for_each(|(name, text)| lab.write(name, text));
    for input in ["d", "d/p1 d/p2 d/all"] {
        assert_eq!(lab.on("a", &format!("run wordcount {input} --whole-files")).ok(), "one\t280000\ntwo\t280000\n");
    }
}
