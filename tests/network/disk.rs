//! A node whose disk is really full: a small tmpfs.

use std::path::PathBuf;
use std::process::Command;

use crate::support::*;

struct Disk(PathBuf);

impl Disk {
    fn mount(lab: &Lab, name: &str, size: &str) -> Self {
        std::fs::create_dir(lab.path(name)).unwrap();
        let mounted = Command::new("mount")
            .args(["-t", "tmpfs", "-o", &format!("size={size}"), "none"])
            .arg(lab.path(name))
            .status();
        assert!(mounted.unwrap().success());
        Self(lab.path(name))
    }

    fn fill(&self, leaving: u64) {
        let disk = rustix::fs::statvfs(&self.0).unwrap();
        let _full = std::fs::write(self.0.join("filler"), vec![1; (disk.f_bavail * disk.f_frsize - leaving) as usize]);
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("--lazy").arg(&self.0).status();
    }
}

#[test]
fn a_job_finishes_on_the_others_when_one_disk_fills() {
    // With a little room the node lives on, and turns work down. With none, its log fails and it stops.
    for leaving in [8 << 20, 0] {
        let mut lab = Lab::new();
        let disk = Disk::mount(&lab, "c", "100M");
        ["a", "b", "c"].iter().for_each(|name| lab.start(name, "--slots 1"));
        lab.settle();
        let expected = lab.words(1200);
        let id = lab.submit("a", &format!("{} --split-lines 100 --reducers 6", lab.gated("words")));
        lab.reach(&id, 0, 3);
        disk.fill(leaving);
        lab.open("all");
        assert_eq!(sorted(&lab.on("a", &format!("result {id}")).ok()), expected);
        if leaving > 0 {
            lab.on("c", "submit wordcount words").is_refused(3, &["c has room for 0", "free some disk space"]);
        }
    }
}

#[test]
fn input_that_cannot_fit_is_refused_at_once_and_the_cache_makes_way_for_what_can() {
    let mut lab = Lab::new();
    let _disk = Disk::mount(&lab, "a", "100M");
    lab.start("a", "--cache 1G");
    std::fs::File::create(lab.path("huge")).unwrap().set_len(1 << 40).unwrap();
    lab.on("a", "submit sort huge").is_refused(3, &["the input is 1048576 MiB", "free some disk space"]);
    assert_eq!(lab.on("a", "jobs --json").json(), serde_json::json!([]));
    for round in 0..6 {
        lab.write("lines", format!("line {round}\n").repeat(2 << 20) + "last\n");
        assert_eq!(lab.on("a", "run grep -p pattern=last lines").ok(), "last\n");
    }
}
