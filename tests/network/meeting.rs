//! How nodes find each other, lose each other and say why.

use std::time::{Duration, Instant};

use crate::lan::{HOSTS, Lan};
use crate::support::*;

#[test]
fn nodes_meet_within_five_seconds_whether_they_start_together_or_one_by_one() {
    for rounds in [&[&HOSTS[..]][..], &[&["a"], &["b"], &["c"]]] {
        let mut lan = Lan::new();
        for hosts in rounds {
            let start = Instant::now();
            hosts.iter().for_each(|host| lan.start(host, ""));
            lan.lab.settle();
            assert!(start.elapsed() < Duration::from_secs(5), "it took {:?}", start.elapsed());
        }
        lan.runs_a_job("a");
        until("a clean bill of health", || lan.lab.on("a", "doctor").code == Some(0));
    }
}

#[test]
fn a_node_with_only_loopback_works_alone_and_finds_its_peers_when_it_is_plugged_in() {
    let mut lan = Lan::unplugged();
    let (expected, mut ids) = (lan.lab.words(100), Vec::new());
    for host in HOSTS {
        lan.start(host, "");
        ids.push(lan.lab.submit(host, "wordcount words"));
        assert_eq!(lan.lab.on(host, "result last").ok(), expected);
        lan.doctor_finds(host, "", "loopback only");
    }
    HOSTS.iter().for_each(|host| lan.plug(host));
    lan.lab.settle();
    until("every record", || list(&lan.lab.on("c", "jobs --json").json()).count() == 3);
    ids.iter().for_each(|id| assert_eq!(lan.lab.on("c", &format!("result {id}")).ok(), expected));
}

#[test]
fn nodes_on_new_addresses_are_the_same_cluster_whether_they_restart_or_not() {
    let mut lan = Lan::running();
    let (expected, cluster) = (lan.lab.words(100), lan.lab.status("a")["cluster"].clone());
    let id = lan.lab.submit("a", "wordcount words");
    for (network, restart) in [(1, true), (2, false)] {
        if restart {
            lan.lab.nodes.clear();
        }
        for host in HOSTS {
            lan.shell(
                host,
                &format!("ip address flush dev eth0; ip address add {}/24 dev eth0", Lan::address(host, network)),
            );
        }
        HOSTS.iter().filter(|_| restart).for_each(|host| lan.start(host, ""));
        // A commit shows that they are in touch now, and not just that they were.
        until("a commit", || lan.lab.on("b", "submit wordcount words").code == Some(0));
        lan.lab.settle();
        assert_eq!(lan.lab.status("c")["cluster"], cluster);
        assert_eq!(lan.lab.on("c", &format!("result {id}")).ok(), expected);
    }
}

#[test]
fn a_leader_that_is_cut_off_accepts_nothing_and_says_why() {
    let lan = Lan::running();
    let (lab, leader) = (&lan.lab, lan.lab.settle());
    let others: Vec<_> = HOSTS.into_iter().filter(|host| *host != leader).collect();
    let expected = lab.words(100);
    lan.shell("switch", &format!("ip link set to-{leader} nomaster"));

    // The first comes while it may still think that it leads.
    lab.on(&leader, "submit wordcount words").is_refused(3, &["no majority without", &others.join(", "), "recover"]);
    lab.on(&leader, "run wordcount words").is_refused(3, &["no majority"]);
    assert!(lab.status(&leader)["leader"].is_null());
    let id = lab.submit(others[0], "wordcount words");

    lan.shell("switch", &format!("ip link set to-{leader} master lan"));
    lab.settle();
    assert_eq!(lab.on(&leader, &format!("result {id}")).ok(), expected);
    assert_eq!(list(&lab.on(&leader, "jobs --json").json()).count(), 1);
}

#[test]
fn a_node_that_cannot_be_dialled_works_and_two_such_are_told_why_not() {
    let mut lan = Lan::new();
    lan.block("c", "tcp dport 7460");
    HOSTS.iter().for_each(|host| lan.start(host, ""));
    lan.lab.settle();
    lan.runs_a_job("a");
    lan.doctor_finds("c", "", "allow TCP port 7460 in this machine's firewall");
    lan.doctor_finds("a", "", "cannot dial c");

    lan.lab.nodes.clear();
    lan.block("b", "tcp dport 7460");
    lan.start("a", "");
    lan.start("b", "");
    // Of three voters, only the one in the middle can be sure to be heard by all.
    while lan.lab.settle() != "a" {
        lan.lab.stop("b", rustix::process::Signal::TERM);
        lan.start("b", "");
    }
    lan.start("c", "");
    until("status to say so", || lan.lab.on("b", "status").ok().contains("unreachable"));
    lan.doctor_finds("b", "", "c reaches the leader but not this node");
    lan.doctor_finds("b", &Lan::address("c", 0), "does not answer");
}

#[test]
fn doctor_notices_that_multicast_is_blocked_and_one_peer_gets_around_it() {
    let mut lan = Lan::new();
    HOSTS.iter().for_each(|host| lan.block(host, "udp dport 5353"));
    ["a", "b"].iter().for_each(|host| lan.start(host, ""));
    lan.doctor_finds("b", "", "no other node is heard");
    lan.doctor_finds("b", &Lan::address("a", 0), "multicast does not get through");

    lan.start("c", &format!("--peer {} --peer {}", Lan::address("a", 0), Lan::address("b", 0)));
    lan.lab.settle();
    lan.doctor_finds("c", "", "a is not heard by mDNS");
}

#[test]
fn neighbours_with_another_key_are_told_how_to_become_one_cluster() {
    let mut lan = Lan::new();
    lan.start("a", "");
    lan.start("b", "--key-file other");
    for (host, other) in [("a", "b"), ("b", "a")] {
        let line = format!("{} holds another cluster key", Lan::address(other, 0));
        until("the console to say so", || lan.lab.nodes[host].console().contains(&line));
        assert!(lan.lab.on(host, "status").ok().contains(&line));
        lan.doctor_finds(host, "", "mr-node invite");
    }
    let invitation = lan.lab.on("a", "invite").ok();
    lan.lab.on("b", invitation.strip_prefix("mr-node").unwrap()).ok();
    lan.lab.settle();
    assert_eq!(lan.lab.status("a")["strangers"], serde_json::json!([]));
}

#[test]
fn a_machine_cloned_from_a_disk_image_stops_and_then_joins_as_a_new_node() {
    let mut lan = Lan::new();
    lan.start("a", "");
    lan.lab.settle();
    // An image keeps even the folder's inode, as here, where one folder gets a second lock and socket.
    let lab = &mut lan.lab;
    for name in ["lock", "cluster", "raft", "store", "api.sock"] {
        std::fs::rename(lab.path(&format!("a/{name}")), lab.path(&format!("a-{name}"))).unwrap();
    }
    let clone = || lan.spawn("b", "--data-dir a --name b --key-file key");
    clone().wait().fails(2, &["a copy of this node's data folder", "start this one again"]);
    let _again = clone();
    until("both", || lan.lab.on("a", "status").out.contains("2 nodes alive"));
}
