//! Runs the `sh` blocks of the README and the manual, and follows their links.
//!
//! Blocks that need root, Docker or systemd are marked `bash`.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use crate::support::*;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// The test is itself what `cargo build` and `cargo test` lead to. Nodes run until the page ends.
const PRELUDE: &str = r#"set -e
export PATH=$PWD/target/release:$PATH MR_SOCKET_DIR=$PWD/sockets MR_HTTP=127.0.0.1:0
cargo() { case $1 in run) shift 3; mr-node "$@";; build | test) ;; *) false;; esac; }
node() { "$@" & echo $! >>nodes; until mr-node jobs; do sleep 0.1; done; }
trap 'kill $(cat nodes 2>/dev/null; jobs -p) 2>/dev/null || true' EXIT
"#;

fn pages() -> impl Iterator<Item = (PathBuf, String)> {
    let docs = fs::read_dir(Path::new(ROOT).join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let pages = docs.chain([Path::new(ROOT).join("README.md")]).filter(|path| path.is_file());
    pages.map(|path| (path.clone(), fs::read_to_string(path).unwrap()))
}

/// What a reader does in another terminal, or on another device.
fn as_script(line: &str) -> String {
    match line.split(" #").next().unwrap().trim() {
        "mr-node" => "node mr-node".into(),
        "mr-node join KEY" => "node env HOME=$PWD/other $(mr-node invite)".into(),
        _ => line.into(),
    }
}

#[test]
fn every_command_works() {
    let mut blocks = 0;
    for (page, text) in pages() {
        let lab = Lab::new();
        fs::create_dir(lab.path("target")).unwrap();
        symlink(Path::new(PROGRAM).parent().unwrap(), lab.path("target/release")).unwrap();
        ["README.md", "docs", "examples"]
            .iter()
            .for_each(|name| symlink(Path::new(ROOT).join(name), lab.path(name)).unwrap());
        let code = text.split("```sh\n").skip(1).map(|rest| rest.split("```").next().unwrap()).inspect(|_| blocks += 1);
        let script: Vec<_> = code.flat_map(str::lines).map(as_script).collect();
        // A page that starts no node of its own may take one for granted.
        let given =
            if text.contains("mr-node dashboard") && !text.contains("join KEY") { "node mr-node\n" } else { "" };
        lab.write("page.sh", format!("{PRELUDE}{given}{}\n", script.join("\n")));
        let ran = lab.shell("exec bash page.sh").wait();
        assert_eq!(ran.code, Some(0), "{}: {}", page.display(), ran.err);
    }
    assert!(blocks >= 10);
}

#[test]
fn every_link_leads_somewhere() {
    for (page, text) in pages() {
        let links = text.split("](").skip(1).map(|rest| rest.split(')').next().unwrap());
        for link in links.filter(|link| !link.starts_with("http")) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_heading = || {
                let headings =
                    fs::read_to_string(&target).unwrap().to_lowercase().replace(['`', ','], "").replace(' ', "-");
                headings.lines().any(|line| line.starts_with('#') && line.trim_start_matches(['#', '-']) == heading)
            };
            assert!(target.exists() && (heading.is_empty() || has_heading()), "{}: {link}", page.display());
        }
    }
}
