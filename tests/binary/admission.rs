//! The cluster key: who gets in, who is told why not, and where the key must never show.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::support::*;

fn key_of(lab: &Lab, node: &str) -> String {
    lab.on(node, "invite").ok().strip_prefix("mr-node join ").unwrap().trim_end().to_owned()
}

#[test]
fn another_key_gets_nothing_and_is_told_why_until_it_joins() {
    let mut lab = Lab::new();
    let expected = lab.words(10);
    let address = lab.start_tcp("a", "");
    let id = lab.submit("a", "wordcount words");
    lab.start_tcp("b", &format!("--peer {address}"));

    for command in ["status", "jobs", "submit sort words", &format!("result {id}"), &format!("rm {id}")] {
        let ran = lab.run(&format!("{command} --node {address} --key-file b/key"));
        ran.is_refused(3, &["holds another cluster key", "mr-node invite", "mr-node join"]);
    }
    for node in ["a", "b"] {
        until("the console to say so", || lab.nodes[node].console().contains("holds another cluster key"));
        let status = lab.status(node);
        assert_eq!((list(&status["nodes"]).count(), list(&status["strangers"]).count()), (1, 1), "{status}");
    }
    assert_eq!(lab.on("b", "jobs --json").json(), serde_json::json!([]));
    assert_eq!(list(&lab.on("a", "jobs --json").json()).count(), 1);

    lab.on("b", &format!("join {}", key_of(&lab, "a"))).ok();
    lab.settle();
    assert_eq!(lab.on("b", &format!("result {id}")).ok(), expected);
}

#[test]
fn join_starts_a_node_that_keeps_the_key_to_itself() {
    let mut lab = Lab::new();
    let address = lab.start_tcp("a", "--slots 0");
    let key = key_of(&lab, "a");
    lab.start_tcp("b", &format!("join {key} --peer {address}"));
    lab.settle();
    let command_line = command_line(lab.nodes["b"].id()).unwrap();
    assert!(command_line.contains("--peer") && !command_line.contains(&key), "{command_line}");
    assert!(lab.nodes.values().all(|node| !node.console().contains(&key)));
    for private in ["b", "b/key", "b/api.sock"] {
        assert_eq!(fs::metadata(lab.path(private)).unwrap().permissions().mode() & 0o077, 0, "{private}");
    }

    // From then on it needs neither the key nor the address.
    lab.kill("b");
    lab.start_tcp("b", "");
    lab.settle();
}

#[test]
fn a_key_from_the_environment_never_reaches_a_task() {
    let mut lab = Lab::new();
    let key = lab.run("invite --key-file key").ok().split_whitespace().last().unwrap().to_owned();
    let mut node = lab.command("--data-dir a --socket-dir sockets --name a");
    lab.nodes.insert("a".into(), Process::start(node.env("MR_KEY", &key)));
    until("the node", || lab.on("a", "status").code == Some(0));
    assert_eq!(key_of(&lab, "a"), key);

    lab.write("input", "!environment\n");
    let names = lab.on("a", &format!("run {} input", example("gate"))).ok();
    assert!(names.contains("HOME") && !names.contains("MR_KEY"), "{names}");
}

#[test]
fn a_key_cannot_be_made_up_or_mistyped() {
    let lab = Lab::new();
    let key = lab.run("invite --key-file key").ok().split_whitespace().last().unwrap().to_owned();
    let mistyped = format!("{}{}", &key[..key.len() - 1], if key.ends_with('0') { '1' } else { '0' });
    lab.run("join secret --socket-dir sockets").is_refused(2, &["not a cluster key", "mr-node invite"]);
    lab.run(&format!("join {mistyped} --socket-dir sockets")).is_refused(2, &["a mistake", "mr-node invite"]);
    assert_eq!(lab.names(""), ["key"]);
}

#[test]
fn processes_that_start_together_make_one_key() {
    let lab = Lab::new();
    let racers: Vec<_> = (0..8).map(|_| lab.spawn("invite --key-file shared/key")).collect();
    let mut invitations: Vec<_> = racers.into_iter().map(|racer| racer.wait().ok()).collect();
    invitations.dedup();
    assert_eq!(invitations.len(), 1);
}
