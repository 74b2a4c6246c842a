//! The commands that start a node, and that share its key.

use std::io::{self, IsTerminal, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use super::args::{NodeArgs, Target};
use super::connect::key_from_environment;
use super::interruption;
use super::text::{counted, note, plain};
use crate::app::{self, Settings, Share, Stopped};
use crate::p2p::{Address, Key, Medium};
use crate::task::NodeInfo;

/// Tells a `join` that has just started itself again that the key is stored.
const JOINED: &str = "MR_JOINED";

fn key_file(target: &Target, args: &NodeArgs) -> Result<PathBuf> {
    match &args.socket_dir {
        Some(sockets) if target.key_file.is_none() => Ok(sockets.join("key")),
        _ => target.key_file(),
    }
}

pub async fn start(target: &Target, args: NodeArgs) -> Result<()> {
    ensure!(target.host.is_none(), "--node is for other commands; to dial a node from this one, use --peer");
    let is_plain = |name: &String| (1..=64).contains(&name.chars().count()) && plain(name) == *name;
    ensure!(args.name.iter().all(is_plain), "--name takes 1 to 64 printable characters");
    let (folder, file, given) = (target.folder()?, key_file(target, &args)?, key_from_environment()?);
    let _lock = folder.lock()?;
    // Nodes that share a key file are meant to be one cluster, whichever of them makes it.
    let is_new = given.is_none() && file == folder.key() && !file.exists();
    let (key, key_file) = match given {
        Some(key) => (key, None),
        None => (Key::load_or_make(&file)?, Some(file)),
    };
    let medium = match args.socket_dir {
        Some(sockets) => Medium::Sockets(sockets),
        None => Medium::Tcp { listen: args.listen, mdns: !args.no_mdns, peers: args.peer, book: folder.book() },
    };
    let share = Share { name: args.name, slots: args.share.slots, memory: args.share.memory, exec: !args.no_exec };
    start_logging()?;
    let greet = |info: &NodeInfo, address: &Address| {
        note(format!("Node {} listens on {address}, with {}.", info.name, counted(info.slots, "slot")));
        if is_new {
            note("It made a new cluster key, so it is in a cluster of its own.");
            note("  To add a device: run `mr-node invite` here, and what that prints there.");
            note("  To join a cluster that you have: run `mr-node invite` there, and what that prints here.");
            note("  To try it: `mr-node run wordcount FILE`, or open the link that `mr-node dashboard` prints.");
        }
    };
    let settings = Settings {
        folder: folder.clone(),
        key,
        key_file,
        medium,
        share,
        cache: args.cache,
        http: args.http.unwrap_or_default(),
    };
    if app::run_node(settings, greet, interruption()?).await? == Stopped::ForGood {
        folder.wipe()?;
        note("This node has left its cluster.");
    }
    Ok(())
}

/// `MR_LOG` takes levels by module, such as `debug` or `mr_node=debug,openraft=info`.
fn start_logging() -> Result<()> {
    let levels = match std::env::var("MR_LOG") {
        Ok(levels) => levels.parse().context("MR_LOG takes a level such as `debug`")?,
        Err(_) => Targets::new().with_target("mr_node", LevelFilter::INFO),
    };
    let lines = tracing_subscriber::fmt::layer().with_writer(io::stderr).with_target(false).log_internal_errors(false);
    Ok(tracing_subscriber::registry().with(lines).with(levels).try_init()?)
}

pub async fn invite(target: &Target) -> Result<()> {
    ensure!(
        target.host.is_none(),
        "`invite` prints this machine's key, so run it on that node's machine, without --node"
    );
    let running = if target.key_file.is_none() { target.connect_here().await? } else { None };
    let key = match running {
        Some(mut node) => node.key().await?,
        None => key_from_environment()?.map_or_else(|| Key::load_or_make(&target.key_file()?), Ok)?,
    };
    note("Run this on the other device. Whoever has this key can run programs on your nodes.");
    Ok(writeln!(io::stdout(), "mr-node join {}", key.reveal())?)
}

pub async fn join(target: &Target, typed: Option<String>, args: NodeArgs) -> Result<()> {
    ensure!(target.host.is_none(), "`join` acts on this machine, so leave out --node; to dial a node, use --peer");
    if std::env::var_os(JOINED).is_some() {
        return start(target, args).await;
    }
    let given = key_from_environment()?;
    let key = match (&typed, &given) {
        (Some(text), _) => text.parse()?,
        (None, Some(key)) => key.clone(),
        (None, None) => ask_for_key()?,
    };
    ensure!(given.is_none_or(|given| given == key), "MR_KEY holds another key, which would come first; unset it");
    if let Some(mut node) = target.connect_here().await? {
        node.rekey(&key).await?;
        note("The running node has switched to this key. `mr-node status` shows whom it finds.");
        if std::env::args_os().any(|word| NodeArgs::is_flag(&word)) {
            note("Its other options are unchanged; restart it to change those.");
        }
        return Ok(());
    }
    key.store(&key_file(target, &args)?)?;
    let Some(typed) = typed else { return start(target, args).await };
    // Anyone on the machine can read a command line, so the node runs under one without the key.
    let mut arguments = std::env::args_os();
    let mut again = std::process::Command::new(std::env::current_exe()?);
    again.arg0(arguments.next().unwrap_or_default()).args(arguments.filter(|argument| *argument != *typed));
    Err(again.env(JOINED, "1").exec()).context("the key is stored, but the node did not start; run `mr-node`")
}

/// Takes the key alone, or the whole line that `invite` printed.
fn ask_for_key() -> Result<Key> {
    if io::stdin().is_terminal() {
        write!(io::stderr(), "Cluster key, from `mr-node invite`: ")?;
    }
    let mut line = String::new();
    io::stdin().read_line(&mut line)?;
    line.split_whitespace().last().unwrap_or_default().parse()
}
