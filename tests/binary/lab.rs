//! The seven tests of MIT's 6.5840 MapReduce lab, with one slot on each node and one task for each file.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::support::*;

const BOOKS: usize = 8;

/// Book `n` holds the words `w`, `ww` and so on, up to `n + 1` letters.
fn library(nodes: &[&str]) -> Lab {
    let lab = Lab::with(nodes);
    (0..BOOKS).for_each(|n| {
        lab.write(&format!("books/{n}"), (1..=n + 1).map(|len| "w".repeat(len) + "\n").collect::<String>())
    });
    lab
}

fn counts() -> String {
    (1..=BOOKS).map(|len| format!("{}\t{}\n", "w".repeat(len), BOOKS + 1 - len)).collect()
}

const COUNT: &str = r#"uniq -c | while read n word; do printf "%s\t%s\n" $word $n; done"#;

fn job(mapper: &str, reducer: &str) -> String {
    format!("shell books --data-dir a --mapper '{mapper}; cat' --reducer '{reducer}; {COUNT}' --reducers 10")
}

#[test]
fn wc_and_indexer() {
    let lab = library(&["a", "b", "c"]);
    assert_eq!(lab.on("a", "run wordcount books --whole-files").ok(), counts());
    let files = |len: usize| (len - 1..BOOKS).map(|n| format!("books/{n}")).collect::<Vec<_>>().join(",");
    let index: String =
        (1..=BOOKS).map(|len| format!("{}\t{} {}\n", "w".repeat(len), BOOKS + 1 - len, files(len))).collect();
    assert_eq!(lab.on("a", "run index books --whole-files").ok(), index);
}

#[test]
fn map_and_reduce_parallelism() {
    let lab = library(&["a", "b"]);
    // Neither node's first task of a phase can end until the other's has begun.
    let meet = |phase| {
        format!(
            "touch {0}.$MR_TASK_NODE; until [ -e {0}.a -a -e {0}.b ]; do sleep 0.02; done",
            lab.path(phase).display()
        )
    };
    assert_eq!(sorted(&lab.quoted(&format!("run {}", job(&meet("map"), &meet("reduce")))).ok()), counts());
}

#[test]
fn job_count() {
    let lab = library(&["a", "b", "c", "d"]);
    let mapper = format!("echo $MR_TASK_ID >>{}; sleep $((2 + ${{MR_TASK_ID#map-}} % 4))", lab.path("ran").display());
    lab.quoted(&format!("run {}", job(&mapper, ":"))).ok();
    assert_eq!(sorted(&lab.read("ran")), (0..BOOKS).map(|n| format!("map-{n}\n")).collect::<String>());
}

#[test]
fn early_exit() {
    let lab = library(&["a", "b", "c"]);
    lab.quoted(&format!("run {} -o out", job(":", "case $MR_TASK_ID in *[147]) sleep 3; esac"))).ok();
    assert_eq!(
        sorted(&lab.names("out").iter().map(|part| lab.read(&format!("out/{part}"))).collect::<String>()),
        counts()
    );
}

#[test]
fn crash() {
    let mut lab = library(&["a", "b", "c"]);
    let note_id = |lab: &Lab, name: &str| lab.write(&format!("{name}.id"), lab.nodes[name].id().to_string());
    lab.nodes.keys().for_each(|name| note_id(&lab, name));
    // By turns, an attempt kills its node, stalls for up to 10 s, or just works.
    let folder = lab.path("");
    let turn = format!(
        "n=${{MR_TASK_ID#*-}}; t={}$MR_TASK_ID; echo >>$t; case $(((n + $(wc -l <$t) - 1) % 3)) in",
        folder.display()
    );
    let trouble = format!(
        "until [ -e {0}go ]; do sleep 0.02; done; {turn} 0) kill -9 $(cat {0}$MR_TASK_NODE.id); sleep 60;; 1) sleep $((n + 1));; esac",
        folder.display()
    );
    let id = lab.quoted(&format!("submit {}", job(&trouble, &trouble))).ok();
    lab.write("go", "");

    let (start, mut dead, mut crashes) = (Instant::now(), BTreeMap::new(), 0);
    let mut waiting = lab.spawn(&format!("result {id} --data-dir a"));
    loop {
        assert!(start.elapsed() < Duration::from_secs(120));
        dead.extend(lab.nodes.extract_if(.., |_, node| node.has_ended()).map(|(name, _)| (name, Instant::now())));
        for (name, _) in dead.extract_if(.., |_, since| since.elapsed() > Duration::from_secs(1)) {
            lab.start(&name, "--slots 1");
            note_id(&lab, &name);
            crashes += 1;
        }
        if waiting.has_ended() {
            let ran = std::mem::replace(&mut waiting, lab.spawn(&format!("result {id} --data-dir a"))).wait();
            if ran.code != Some(3) {
                assert_eq!(sorted(&ran.ok()), counts());
                return assert!(crashes + dead.len() >= 6);
            }
        }
        std::thread::sleep(Duration::from_millis(50));
    }
}
