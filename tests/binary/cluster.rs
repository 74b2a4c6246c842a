//! Nodes form a cluster by themselves, and the commands work through any of them.

use std::collections::BTreeSet;
use std::fs;

use rustix::process::Signal;

use crate::support::*;

#[test]
fn every_node_gives_the_same_result_on_three_nodes_and_on_four() {
    let mut lab = Lab::with(&["a", "b", "c"]);
    let expected = lab.words(5000);
    let jobs = ["wordcount words --reducers 3", "index words", "sort words --reducers 4", "grep words -p pattern=^b"];
    let jobs = jobs.map(|job| format!("{job} --split-size 8K"));
    let alone = jobs.each_ref().map(|job| lab.run(&format!("run --local {job}")).ok());
    assert_eq!(sorted(&alone[0]), expected);

    for size in [3, 4] {
        if size == 4 {
            lab.start("d", "");
            lab.settle();
        }
        let names: Vec<_> = lab.nodes.keys().collect();
        for (index, node) in names.iter().enumerate() {
            for (job, alone) in jobs.iter().zip(&alone) {
                assert!(lab.on(node, &format!("run {job}")).ok() == *alone, "{job} through {node}");
                let id = lab.submit(node, job);
                assert!(lab.on(names[(index + 1) % size], &format!("result {id}")).ok() == *alone, "{job}");
            }
        }
    }
    let status = lab.status("d");
    assert_eq!(list(&status["nodes"]).filter(|node| node["voter"] == true).count(), 3);
}

#[test]
fn every_node_maps_and_a_reducer_gathers_from_them_all() {
    let lab = Lab::with(&["a", "b", "c"]);
    let expected = lab.words(30);
    let id = lab.submit("a", &lab.gated("words --split-lines 10 --reducers 1"));
    lab.reach(&id, 0, 3);
    let status = lab.status("b");
    assert!(list(&status["nodes"]).all(|node| node["running"] == 1 && node["slots"] == 1), "{status}");

    // Nothing reads the user's file, or another node's folder.
    fs::remove_file(lab.path("words")).unwrap();
    lab.open("map");
    let job = lab.reach(&id, 3, 1);
    let maps = attempts(&job).filter(|attempt| attempt["state"] == "done");
    assert_eq!(maps.map(|attempt| text(&attempt["node"])).collect::<BTreeSet<_>>(), ["a", "b", "c"].into());
    let outputs = ["a", "b", "c"].map(|node| lab.names(&format!("{node}/store/pins/{id}.work")));
    assert_eq!(outputs.concat().into_iter().collect::<BTreeSet<_>>().len(), 3, "each holds one output, its own");

    lab.open("all");
    assert_eq!(lab.on("c", &format!("result {id}")).ok(), expected);
    assert_eq!(lab.job(&id)["counters"]["lines"], 30);
}

#[test]
fn a_job_is_listed_waited_for_and_removed_with_its_blobs() {
    let mut lab = Lab::new();
    ["a", "b"].iter().for_each(|name| lab.start(name, "--cache 0"));
    lab.settle();
    let expected = lab.words(100);
    let id = lab.submit("a", &lab.gated("words"));
    let blobs = |node: &str| lab.names(&format!("{node}/store/blobs"));
    assert_eq!((blobs("a").len(), blobs("a")), (2, blobs("b")), "the code and the input have two copies");
    lab.on("b", &format!("rm {id}")).is_refused(2, &["has not ended", "mr-node cancel"]);

    let waiting = lab.spawn(&format!("wait {} --json --data-dir b", &id[..5]));
    lab.open("all");
    assert_eq!(waiting.wait().json()["state"], "done");
    lab.on("a", "result last -o deep/out").ok();
    assert_eq!(lab.names("deep/out"), ["_SUCCESS", "part-00000"]);
    assert_eq!(fs::read_to_string(lab.path("deep/out/part-00000")).unwrap(), expected);
    until("just the result to be left, twice", || blobs("a").len() == 1 && blobs("a") == blobs("b"));

    let jobs = lab.on("b", "jobs --json").json();
    assert_eq!((text(&jobs[0]["id"]), jobs[0].get("attempts")), (id.as_str(), None));
    assert!(lab.on("b", "jobs").ok().contains(&id));
    assert!(lab.on("b", &format!("job {id}")).ok().contains("reduce-0"));
    lab.on("b", &format!("cancel {id}")).is_refused(2, &["already ended"]);
    lab.on("b", &format!("rm {id}")).ok();
    lab.on("a", "result last").is_refused(2, &["no job"]);
    until("the disk to be given back", || blobs("a").is_empty() && blobs("b").is_empty());
}

#[test]
fn cancelling_and_interrupting_stop_the_runners() {
    let lab = Lab::with(&["a"]);
    let expected = lab.words(5);
    let id = lab.submit("a", &lab.gated("words"));
    let runner = lab.runner_of("map-0.1");
    lab.on("a", "cancel last").ok();
    until("the runner to end", || command_line(runner).is_none());
    lab.on("a", &format!("wait {id}")).is_refused(1, &["was cancelled"]);
    lab.on("a", &format!("result {id}")).is_refused(1, &["was cancelled"]);

    fs::remove_file(lab.path("gate/map-0.1")).unwrap();
    let run = lab.spawn(&format!("run {} --data-dir a", lab.gated("words")));
    let runner = lab.runner_of("map-0.1");
    run.signal(Signal::INT);
    run.wait().fails(130, &["interrupted"]);
    until("the runner to end", || command_line(runner).is_none());
    assert_eq!(lab.on("a", "jobs --json").json()[1]["state"], "cancelled");

    lab.write("fatal", "!abort\n");
    lab.on("a", &format!("run {} fatal", example("gate"))).fails(1, &["SIGABRT", "on a"]);
    assert_eq!(lab.on("a", "run wordcount words").ok(), expected, "the node goes on");
}

#[test]
fn a_job_says_what_it_waits_for_and_goes_on_when_that_comes() {
    let mut lab = Lab::new();
    lab.start("a", "--slots 0");
    lab.start("b", "--no-exec");
    lab.settle();
    let expected = lab.words(5);
    let run = lab.spawn(&format!("run {} words --data-dir a", example("wordcount")));
    until("the reason", || run.console().contains("waiting for a node on"));
    let job = lab.on("a", "job last --json").json();
    assert!(job["state"] == "queued" && text(&job["waiting"]).contains("--no-exec"), "{job}");

    lab.start("c", "");
    assert_eq!(run.wait().ok(), expected);
    assert!(attempts(&lab.on("a", "job last --json").json()).all(|attempt| attempt["node"] == "c"));
}

#[test]
fn one_peer_is_enough_over_tcp_and_a_client_can_be_elsewhere() {
    let mut lab = Lab::new();
    let first = lab.start_tcp("a", "--key-file key");
    lab.start_tcp("b", &format!("--key-file key --peer {first}"));
    let last = lab.start_tcp("c", &format!("--key-file key --peer {first}"));
    lab.settle();
    lab.kill("a");

    let expected = lab.words(2000);
    let remote = |command: &str| lab.run(&format!("{command} --node {last} --key-file key"));
    assert_eq!(remote("run wordcount words --split-size 4K").ok(), expected);
    remote("submit wordcount words").ok();
    assert_eq!(remote("result last").ok(), expected);
    assert_eq!(remote("status --json").json()["node"], "c");
    lab.run(&format!("status --node {first} --key-file key")).is_refused(3, &["no node answers"]);
    lab.run(&format!("--data-dir d --no-mdns --listen {last}")).is_refused(2, &["cannot listen", "--listen"]);
}
