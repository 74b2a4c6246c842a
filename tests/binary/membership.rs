//! People switch machines on and off, and the cluster organizes itself.

use std::fs;
use std::process::Command;
use std::time::Duration;

use rustix::process::Signal;

use crate::support::*;

fn voters(lab: &Lab) -> Vec<String> {
    let status = lab.status(&lab.any_node());
    list(&status["nodes"]).filter(|node| node["voter"] == true).map(|node| text(&node["name"]).to_owned()).collect()
}

#[test]
fn five_nodes_go_down_to_three_by_force_and_to_one_by_leaving() {
    let mut lab = Lab::with(&["a", "b", "c", "d", "e"]);
    let (expected, mut ids) = (lab.words(600), Vec::new());
    for size in (2..=5).rev() {
        // The leader goes each time, in the middle of a job that it took.
        let leader = lab.settle();
        fs::remove_dir_all(lab.path("gate")).ok();
        ids.push(lab.submit(&leader, &lab.gated("words --split-lines 100 --reducers 2")));
        lab.reach(ids.last().unwrap(), 0, size);
        if size > 3 {
            lab.kill(&leader);
        } else {
            lab.on(&leader, "leave").ok();
            assert!(lab.nodes.remove(&leader).unwrap().wait().err.contains("has left"));
            assert_eq!(lab.names(&leader), ["format", "lock"]);
        }
        lab.open("all");
        lab.settle();
        let node = lab.any_node();
        ids.iter().for_each(|id| assert_eq!(sorted(&lab.on(&node, &format!("result {id}")).ok()), expected));
        until("lost copies to be replaced", || lab.status(&node)["short"] == 0);
        let wanted = if size > 3 { 3 } else { 1 };
        until("the voters to follow", || {
            voters(&lab).len() == wanted && voters(&lab).iter().all(|v| lab.nodes.contains_key(v))
        });
    }
    let last = lab.any_node();
    assert_eq!(lab.on(&last, "run wordcount words").ok(), expected);
    assert_eq!(list(&lab.status(&last)["nodes"]).count(), 3, "the killed are missing, and those that left are not");
    lab.on(&last, "leave").is_refused(2, &["no other node"]);
    assert_eq!(lab.on(&last, "run wordcount words").ok(), expected);
}

#[test]
fn a_node_that_is_stopped_hands_over_first() {
    let mut lab = Lab::with(&["a", "b", "c", "d"]);
    let expected = lab.words(400);
    let id = lab.submit("a", &lab.gated("words --split-lines 100"));
    lab.reach(&id, 0, 4);
    let leader = lab.settle();
    lab.stop(&leader, Signal::TERM);

    // All this is so by the time that it has exited.
    let status = lab.status(&lab.any_node());
    assert!(status["leader"].as_str().is_some_and(|now| now != leader), "{status}");
    assert_eq!(voters(&lab), lab.nodes.keys().cloned().collect::<Vec<_>>());
    assert!(attempts(&lab.job(&id)).all(|attempt| attempt["node"] != *leader || attempt["state"] == "lost"));
    lab.open("all");
    assert_eq!(lab.on(&lab.any_node(), &format!("result {id}")).ok(), expected);
}

#[test]
fn either_of_two_nodes_goes_on_when_the_other_is_stopped() {
    let mut lab = Lab::with(&["a", "b"]);
    let expected = lab.words(10);
    for _ in 0..2 {
        let leader = lab.settle();
        lab.stop(&leader, Signal::INT);
        assert_eq!(lab.on(&lab.any_node(), "run wordcount words").ok(), expected);
        lab.start(&leader, "");
    }
}

#[test]
fn clusters_that_start_apart_become_one_that_serves_every_result() {
    for groups in [&[&["a", "b"][..], &["c", "d", "e"]][..], &[&["a"], &["b", "c"], &["d"]]] {
        let (mut lab, mut results) = (Lab::new(), Vec::new());
        let mut running = Vec::new();
        for (index, group) in groups.iter().enumerate() {
            fs::create_dir(lab.path(&format!("room{index}"))).unwrap();
            group
                .iter()
                .for_each(|name| lab.launch(name, &format!("--socket-dir room{index} --key-file key --cache 0")));
            lab.settle();
            let expected = lab.words(100 + index);
            let id = lab.submit(group[0], "wordcount words --reducers 3 --sorted");
            assert_eq!(lab.on(group[0], "result last").ok(), expected);
            results.push((id, expected));
            running.extend(std::mem::take(&mut lab.nodes));
        }
        lab.nodes.extend(running);

        // They all meet at once, while each is collecting the blobs of a job that has just ended.
        groups.iter().for_each(|group| _ = lab.on(group[0], "run sort words").ok());
        for (from, to) in (0..groups.len()).flat_map(|from| (0..from).map(move |to| (from, to))) {
            for socket in lab.names(&format!("room{from}")) {
                let [from, to] = [from, to].map(|room| lab.path(&format!("room{room}/{socket}")));
                std::os::unix::fs::symlink(from, to).unwrap();
            }
        }
        lab.settle();
        for node in lab.nodes.keys() {
            until("every record", || list(&lab.on(node, "jobs --json").json()).count() == 2 * groups.len());
            results.iter().for_each(|(id, expected)| assert_eq!(lab.on(node, &format!("result {id}")).ok(), *expected));
        }
    }
}

#[test]
fn after_recover_the_majority_merges_back_and_cancelled_jobs_stay_cancelled() {
    let mut lab = Lab::new();
    // The gated jobs must leave a slot free wherever they land.
    ["a", "b", "c"].iter().for_each(|name| lab.start(name, "--slots 2"));
    lab.settle();
    let expected = lab.words(10);
    let [here, there, neither] = [(); 3].map(|()| lab.submit("a", &lab.gated("words")));
    lab.on("a", "recover").is_refused(2, &["has a majority"]);

    lab.kill("a");
    lab.on("b", &format!("cancel {there}")).ok();
    let theirs = lab.submit("b", "wordcount words");
    lab.on("b", "wait last").ok();
    lab.nodes.clear();

    lab.start("a", "");
    lab.on("a", "submit wordcount words").is_refused(3, &["no majority without b, c", "mr-node recover"]);
    lab.on("a", "recover").ok();
    lab.on("a", &format!("cancel {here}")).ok();
    let ours = lab.submit("a", "wordcount words");
    lab.open("all");
    lab.on("a", &format!("wait {there}")).ok();
    let recovered = lab.status("a")["cluster"].clone();

    ["b", "c"].iter().for_each(|name| lab.start(name, ""));
    lab.settle();
    assert_eq!(lab.status("c")["cluster"], recovered);
    for id in [here, there] {
        lab.on("c", &format!("result {id}")).is_refused(1, &["was cancelled"]);
    }
    for id in [neither, ours, theirs] {
        assert_eq!(lab.on("c", &format!("result {id}")).ok(), expected);
    }
}

#[test]
fn a_worker_and_then_the_leader_sleep_for_a_minute() {
    let mut lab = Lab::with(&["a", "b", "c", "d"]);
    let (expected, leader) = (lab.words(800), lab.settle());
    let worker = voters(&lab).into_iter().find(|voter| *voter != leader).unwrap();
    let id = lab.submit(&leader, &lab.gated("words --split-lines 100 --reducers 2"));
    lab.reach(&id, 0, 4);

    let mut asleep = Vec::new();
    for name in [&worker, &leader] {
        lab.nodes[name].signal(Signal::STOP);
        asleep.push(lab.nodes.remove_entry(name).unwrap());
        until("the others to go on", || {
            let status = lab.status(&lab.any_node());
            let is_written_off = list(&status["nodes"]).any(|node| node["name"] == **name && node["alive"] == false);
            is_written_off && status["leader"].is_string() && status["short"] == 0 && !voters(&lab).contains(&worker)
        });
    }
    lab.on(&worker, "status").is_refused(3, &["does not answer", "suspended"]);
    // Their runners finish too, and have results to report on waking.
    lab.open("map");
    std::thread::sleep(Duration::from_secs(55));
    asleep.iter().for_each(|(_, node)| node.signal(Signal::CONT));
    lab.nodes.extend(asleep);
    lab.settle();

    lab.open("all");
    assert_eq!(sorted(&lab.on(&worker, &format!("result {id}")).ok()), expected);
    assert_eq!(lab.on(&leader, &format!("job {id} --json")).json()["counters"]["lines"], 800);
}

#[test]
fn a_copied_or_wiped_data_folder_is_a_new_node_of_the_same_cluster() {
    let mut lab = Lab::with(&["a", "b", "c"]);
    let (expected, leader) = (lab.words(50), lab.settle());
    let id = lab.submit("a", "wordcount words");
    lab.on("a", "wait last").ok();
    let identity = |lab: &Lab, name: &str| {
        list(&lab.status(name)["nodes"]).find(|node| node["name"] == name).unwrap()["id"].clone()
    };
    let (cluster, original) = (lab.status("a")["cluster"].clone(), identity(&lab, &leader));
    let check = |lab: &Lab, name: &str| {
        lab.settle();
        assert_eq!(lab.status(name)["cluster"], cluster);
        assert_eq!(list(&lab.status(name)["nodes"]).count(), 4, "no ghost is listed");
        assert_eq!(lab.on(name, &format!("result {id}")).ok(), expected);
        until("lost copies to be replaced", || lab.status(name)["short"] == 0);
    };

    lab.kill(&leader);
    assert!(Command::new("cp").arg("-Rp").args([lab.path(&leader), lab.path("copy")]).status().unwrap().success());
    [&leader, "copy"].iter().for_each(|name| lab.start(name, ""));
    check(&lab, "copy");
    assert_eq!(identity(&lab, &leader), original);
    assert_ne!(identity(&lab, "copy"), original);

    for lost in [format!("{leader}/raft"), leader.clone()] {
        lab.kill(&leader);
        fs::remove_dir_all(lab.path(&lost)).unwrap();
        lab.start(&leader, "");
        check(&lab, &leader);
    }
    assert_ne!(identity(&lab, &leader), original);
}

#[test]
fn a_lone_nodes_folder_that_is_restored_from_a_copy_keeps_its_results() {
    let mut lab = Lab::with(&["a"]);
    let expected = lab.words(50);
    lab.submit("a", "wordcount words");
    lab.on("a", "wait last").ok();
    lab.kill("a");
    assert!(Command::new("cp").arg("-Rp").args([lab.path("a"), lab.path("b")]).status().unwrap().success());
    lab.start("b", "");
    lab.settle();
    until("it to report its blobs", || {
        list(&lab.on("b", "jobs --json").json()).count() == 1 && lab.status("b")["short"] == 0
    });
    assert_eq!(lab.on("b", "result last").ok(), expected);
}

#[test]
fn a_backup_that_is_restored_in_place_takes_a_new_seat() {
    let mut lab = Lab::with(&["a", "b"]);
    let (expected, voter) = (lab.words(5), lab.settle());
    let copy = |lab: &Lab, from: &str, to: &str| {
        assert!(
            Command::new("cp").arg("-Rp").args([lab.path(from).join("."), lab.path(to)]).status().unwrap().success()
        );
    };
    lab.kill(&voter);
    fs::remove_file(lab.path(&voter).join("api.sock")).unwrap();
    copy(&lab, &voter, "backup");
    lab.start(&voter, "");
    lab.settle();
    let before = lab.submit(&voter, "wordcount words");
    lab.on(&voter, "wait last").ok();
    lab.nodes.clear();

    copy(&lab, "backup", &voter);
    lab.start(&voter, "");
    let after = lab.submit(&voter, "wordcount words");
    lab.start(if voter == "a" { "b" } else { "a" }, "");
    lab.settle();
    for node in ["a", "b"] {
        until("both records", || list(&lab.on(node, "jobs --json").json()).count() == 2);
        [&before, &after].iter().for_each(|id| assert_eq!(lab.on(node, &format!("result {id}")).ok(), expected));
    }
}

#[test]
fn a_leader_and_one_follower_of_five_both_know_that_they_are_a_minority() {
    let mut lab = Lab::with(&["a", "b", "c", "d", "e"]);
    let (expected, leader) = (lab.words(5), lab.settle());
    let others: Vec<_> = lab.nodes.keys().filter(|name| **name != leader).cloned().collect();
    others[1..].iter().for_each(|name| lab.kill(name));
    for node in [&leader, &others[0]] {
        until("it to know", || lab.status(node)["leader"].is_null());
    }
    lab.on(&others[0], "submit sort words").is_refused(3, &["no majority without", &others[1..].join(", ")]);

    // A new node is not drawn into a cluster that cannot work. It draws those two into one that can.
    lab.start("f", "");
    lab.settle();
    assert_eq!(lab.on(&leader, "run wordcount words").ok(), expected);
}

#[test]
fn leave_waits_for_an_attached_run_while_jobs_are_accepted_and_can_be_called_off() {
    let lab = Lab::with(&["a", "b", "c"]);
    let expected = lab.words(5);
    let run = lab.spawn(&format!("run {} --data-dir a", lab.gated("words")));
    lab.runner_of("map-0.1");
    let leave = lab.spawn("leave --data-dir a");
    until("leave to say why it waits", || leave.console().contains("whose command is attached"));
    lab.submit("b", "wordcount words");
    assert_eq!(lab.on("b", "result last").ok(), expected);

    leave.signal(Signal::INT);
    leave.wait().fails(130, &["interrupted"]);
    until("it to take tasks again", || {
        list(&lab.status("b")["nodes"]).all(|node| node["slots"] == 1 && node["voter"] == true)
    });
    lab.open("all");
    assert_eq!(run.wait().ok(), expected);
}

#[test]
fn a_dead_voter_is_missing_even_if_another_node_has_its_name() {
    let lab = Lab::new();
    let mut nodes =
        Vec::from(["a", "b", "c"].map(|node| lab.spawn(&format!("--socket-dir sockets --name pi --data-dir {node}"))));
    let count = |word| lab.on("a", "status").out.matches(word).count();
    until("three voters", || count("alive  voter") == 3);
    nodes.pop();
    until("one to be missing", || count("missing") == 1 && count("led by") == 1);
}

#[test]
fn a_node_that_cannot_store_holds_nothing_up() {
    let lab = Lab::with(&["a", "b", "c"]);
    let expected = lab.words(60_000);
    fs::remove_dir(lab.path("c/store/tmp")).unwrap();
    lab.submit("a", "wordcount words --split-size 64K --reducers 8 --sorted");
    assert_eq!(lab.on("a", "result last").ok(), expected);
}

#[test]
fn doctor_tells_what_is_at_an_address() {
    let mut lab = Lab::new();
    let friend = lab.start_tcp("a", "--key-file key");
    lab.start_tcp("b", &format!("--key-file key --peer {friend}"));
    lab.settle();
    let healthy = lab.on("b", &format!("doctor {friend}")).ok();
    assert!(healthy.contains("a and this node can dial each other") && healthy.contains("this one's key"), "{healthy}");

    let stranger = lab.start_tcp("c", "");
    let other_program = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let foreign = other_program.local_addr().unwrap().to_string();
    std::thread::spawn(move || other_program.incoming().for_each(drop));
    lab.kill("a");
    for (address, phrase) in
        [(stranger, "another cluster key"), (foreign, "other program"), (friend, "refuses connections")]
    {
        let ran = lab.on("b", &format!("doctor {address}"));
        assert!(ran.code == Some(1) && ran.out.contains(phrase) && ran.out.contains("a is missing"), "{ran:?}");
    }
}

#[test]
fn the_demo_outlives_its_leader() {
    let mut demo = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/examples/demo.sh"));
    let shown = Process::start(demo.env("BUILT", std::path::Path::new(PROGRAM).parent().unwrap())).wait().ok();
    assert!(shown.contains("lost") && shown.contains("The result is right"), "{shown}");
}
