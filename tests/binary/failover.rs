//! A job gets its right result whichever node is killed, and whenever.

use std::fs;

use rustix::process::Signal;
use serde_json::Value;

use crate::support::*;

const NODES: [&str; 3] = ["a", "b", "c"];

#[derive(PartialEq)]
enum Victim {
    Leader,
    Follower,
}

/// Submits to the victim, and kills it when each node has finished a task of `phase` and runs another.
fn kill_during(phase: &str, victim: Victim, options: &str) -> (String, Value, Value) {
    let mut lab = Lab::with(&NODES);
    let leader = lab.settle();
    let victim = NODES.into_iter().find(|&node| (node == leader) == (victim == Victim::Leader)).unwrap();
    let expected = lab.words(900);
    let id = lab.submit(victim, &lab.gated(&format!("words --split-lines 100 --reducers 9 {options}")));

    let mut done = 0;
    let mut wave = lab.reach(&id, done, 3);
    if phase == "reduce" {
        lab.open("map");
        done = 9;
        wave = lab.reach(&id, done, 3);
    }
    running(&wave).for_each(|attempt| lab.open(text(&attempt["task"])));
    let before = lab.reach(&id, done + 3, 3);
    // A reduce has its input once its runner has started.
    running(&before).for_each(|attempt| _ = lab.runner_of(&format!("{}.1", text(&attempt["task"]))));
    let its_task = running(&before).find(|attempt| attempt["node"] == victim).unwrap();
    let its_runner = lab.runner_of(&format!("{}.1", text(&its_task["task"])));
    assert_eq!(lab.settle(), leader);

    lab.kill(victim);
    until("its runner to die with it", || command_line(its_runner).is_none());
    lab.open("all");
    assert_eq!(sorted(&lab.on(&lab.any_node(), &format!("result {id}")).ok()), expected);
    let after = lab.job(&id);
    assert_eq!(after["counters"]["lines"], 900);
    (victim.to_owned(), before, after)
}

fn running(job: &Value) -> impl Iterator<Item = &Value> {
    attempts(job).filter(|attempt| attempt["state"] == "running")
}

fn states_of<'a>(job: &'a Value, task: &Value) -> Vec<&'a str> {
    attempts(job).filter(|attempt| attempt["task"] == *task).map(|attempt| text(&attempt["state"])).collect()
}

fn only_its_work_is_repeated(phase: &str, victim: Victim) {
    let (victim, before, after) = kill_during(phase, victim, "");
    for attempt in attempts(&before) {
        let (states, is_map) = (states_of(&after, &attempt["task"]), text(&attempt["task"]).starts_with("map"));
        match (attempt["node"] == *victim, text(&attempt["state"])) {
            (false, _) => assert_eq!(states, ["done"], "{attempt} survived, in {after}"),
            (true, "running") => assert_eq!((states[0], states.last()), ("lost", Some(&"done")), "{after}"),
            (true, _) if is_map => {
                assert_eq!(states, ["done", "done"], "{attempt} lost its output, in {after}")
            }
            // A finished part may have had its second copy by then.
            (true, _) => assert_eq!(states.last(), Some(&"done")),
        }
    }
}

#[test]
fn the_leader_dies_in_the_map_phase() {
    only_its_work_is_repeated("map", Victim::Leader);
}

#[test]
fn the_leader_dies_in_the_reduce_phase() {
    only_its_work_is_repeated("reduce", Victim::Leader);
}

#[test]
fn a_follower_dies_in_the_map_phase() {
    only_its_work_is_repeated("map", Victim::Follower);
}

#[test]
fn a_follower_dies_in_the_reduce_phase() {
    only_its_work_is_repeated("reduce", Victim::Follower);
}

#[test]
fn a_map_that_comes_out_differently_restarts_every_reduce() {
    let (_, before, after) = kill_during("reduce", Victim::Follower, "-p scatter=yes");
    for reduce in attempts(&before).filter(|attempt| text(&attempt["task"]).starts_with("reduce")) {
        assert!(states_of(&after, &reduce["task"]).len() > 1, "{after}");
    }
}

#[test]
fn a_submitted_job_and_its_result_outlive_all_three_nodes() {
    let mut lab = Lab::with(&NODES);
    let expected = lab.words(900);
    let id = lab.submit("a", &lab.gated("words --split-lines 100 --reducers 2"));
    lab.open("map-0 map-1 map-2");
    lab.reach(&id, 3, 3);
    fs::remove_file(lab.path("words")).unwrap();
    for _ in ["unfinished", "finished"] {
        lab.nodes.values().for_each(|node| node.signal(Signal::KILL));
        lab.nodes.clear();
        lab.open("all");
        NODES.iter().for_each(|node| lab.start(node, "--slots 1"));
        lab.settle();
        assert_eq!(sorted(&lab.on("b", &format!("result {id}")).ok()), expected);
        assert_eq!(lab.job(&id)["counters"]["lines"], 900);
    }
}

#[test]
fn a_job_outlives_the_node_that_took_it_from_the_moment_that_it_is_accepted() {
    let mut lab = Lab::new();
    let expected = lab.words(900);
    NODES.iter().for_each(|node| lab.start(node, ""));
    let leader = |node| lab.status(node)["leader"].as_str().map(str::to_owned);
    let leader = eventually("a leader", || leader("a"));
    let id = lab.submit(&leader, &lab.gated("words --split-size 1K"));
    lab.kill(&leader);
    lab.open("all");
    assert_eq!(lab.on(&lab.any_node(), &format!("result {id}")).ok(), expected);
}

#[test]
fn run_through_a_follower_outlives_the_leader_and_the_parts_that_it_held() {
    let mut lab = Lab::with(&NODES);
    let leader = lab.settle();
    let follower = NODES.into_iter().find(|&node| node != leader).unwrap();
    let expected = lab.words(300);
    let run = lab.spawn(&format!("run {} --data-dir {follower}", lab.gated("words --split-lines 100 --reducers 4")));
    until("the job", || run.console().contains("on the cluster"));
    let id = fs::read_to_string(lab.path(follower).join("last-job")).unwrap();
    lab.reach(&id, 0, 3);
    lab.open("map");
    lab.reach(&id, 3, 3);
    lab.open("reduce-0 reduce-1 reduce-2");
    lab.reach(&id, 6, 1);

    lab.kill(&leader);
    lab.open("all");
    assert_eq!(sorted(&run.wait().ok()), expected);
}

#[test]
fn without_a_majority_commands_say_who_is_missing() {
    let mut lab = Lab::with(&NODES);
    let expected = lab.words(5);
    lab.kill("b");
    lab.kill("c");
    until("no leader", || lab.status("a")["leader"].is_null());
    assert_eq!(lab.on("a", "status").ok().matches("missing").count(), 2);

    for user_data in ["home/.local/share", "home/Library/Application Support"] {
        fs::create_dir_all(lab.path(user_data)).unwrap();
        std::os::unix::fs::symlink(lab.path("a"), lab.path(user_data).join("mr-node")).unwrap();
    }
    let [submit, named, unnamed] =
        ["submit sort words --data-dir a", "run sort words --data-dir a", "run wordcount words"]
            .map(|run| lab.spawn(run));
    submit.wait().is_refused(3, &["no majority without b, c"]);
    named.wait().is_refused(3, &["no majority without b, c"]);
    let unnamed = unnamed.wait();
    assert!(unnamed.err.contains("alone, since its node's cluster has no majority"), "{}", unnamed.err);
    assert_eq!(unnamed.ok(), expected);

    lab.start("b", "");
    lab.settle();
    assert_eq!(lab.on("b", "jobs --json").json(), serde_json::json!([]), "a refused job does not turn up later");
}

#[test]
fn a_damaged_blob_is_replaced_from_its_other_copy() {
    let lab = Lab::with(&["a", "b"]);
    let expected = lab.words(100);
    let id = lab.submit("a", "wordcount words");
    lab.on("a", "wait last").ok();
    let part = lab.names(&format!("a/store/pins/{id}.result")).remove(0);
    for node in ["a", "b"] {
        let copy = lab.path(&format!("{node}/store/blobs/{part}"));
        fs::write(&copy, expected.replacen('a', "A", 1)).unwrap();
        assert_eq!(lab.on(node, &format!("result {id}")).ok(), expected);
        until("a sound copy", || fs::read_to_string(&copy).is_ok_and(|text| text == expected));
    }
}

#[test]
fn a_part_that_is_damaged_unnoticed_is_not_delivered() {
    let lab = Lab::with(&["a"]);
    let expected = lab.words(100);
    let id = lab.submit("a", "wordcount words");
    assert_eq!(lab.on("a", "result last").ok(), expected);
    let part = lab.path("a/store/blobs").join(lab.names(&format!("a/store/pins/{id}.result")).remove(0));
    let modified = part.metadata().unwrap().modified().unwrap();
    fs::write(&part, expected.replacen('a', "A", 1)).unwrap();
    fs::File::open(&part).unwrap().set_modified(modified).unwrap();
    lab.on("a", "result last -o out").fails(2, &["do not match their hash"]);
    assert!(!lab.path("out").exists());
}

#[test]
fn damaged_map_output_is_computed_again() {
    let lab = Lab::with(&["a"]);
    let expected = lab.words(20);
    let id = lab.submit("a", &lab.gated("words --split-lines 10"));
    lab.open("map-0");
    lab.reach(&id, 1, 1);
    let output = lab.path("a/store/blobs").join(lab.names(&format!("a/store/pins/{id}.work")).remove(0));
    let mut bytes = fs::read(&output).unwrap();
    bytes[2] ^= 1;
    fs::write(&output, bytes).unwrap();

    lab.open("all");
    assert_eq!(lab.on("a", "result last").ok(), expected);
    assert_eq!(states_of(&lab.job(&id), &"map-0".into()), ["done", "done"]);
}
