//! Commands, progress and printing. Results go to standard output, and all else to standard error.

mod args;
mod connect;
mod jobs;
mod node;
mod output;
mod plan;
mod program;
mod progress;
mod report;
mod route;
mod run;
mod sender;
mod sources;
mod streaming;
mod text;

use std::future::poll_fn;
use std::io::{self, ErrorKind, IsTerminal, Write};
use std::task::{Context, Poll};
use std::time::Duration;

use anyhow::Result;
use clap::parser::ValueSource;
use clap::{Args, CommandFactory, FromArgMatches};
use mr_job::protocol::RUNNER_FLAG;
use tokio::signal::unix::{SignalKind, signal};

use crate::api;
use args::{Cli, Command, NodeArgs};
use text::note;

/// How a command went wrong. What went wrong has been printed.
#[derive(Debug, thiserror::Error)]
#[error("{self:?}")]
pub enum Failure {
    Job,
    Usage,
    Unavailable,
    Interrupted,
}

#[derive(Debug, thiserror::Error)]
#[error("interrupted")]
struct Interrupted;

pub fn main() -> Result<(), Failure> {
    if std::env::args_os().nth(1).is_some_and(|flag| flag == RUNNER_FLAG) {
        crate::task::serve_as_runner();
    }
    let cli = parse();
    // A node's own work is light; the cores are for its runners.
    let threads = std::thread::available_parallelism().map_or(2, usize::from).clamp(2, 4);
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build();
    let outcome = runtime.map_err(Into::into).and_then(|runtime| {
        let outcome = runtime.block_on(dispatch(cli));
        // A thread may still be waiting on standard input.
        runtime.shutdown_timeout(Duration::from_millis(200));
        outcome
    });
    let Err(error) = outcome else { return Ok(()) };
    // Whoever reads the output has all that they want, as with `| head`.
    if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe) {
        return Ok(());
    }
    Err(error.downcast().unwrap_or_else(|error| tell(&error)))
}

/// Prints an error.
fn tell(error: &anyhow::Error) -> Failure {
    note(format!("mr-node: {error:#}"));
    match error.downcast_ref() {
        Some(api::Error::Failed(_)) => Failure::Job,
        Some(api::Error::Unavailable(_) | api::Error::Disconnected) => Failure::Unavailable,
        _ if error.is::<Interrupted>() => Failure::Interrupted,
        _ => Failure::Usage,
    }
}

/// Refuses a node's options before a command, where they would have no effect.
fn parse() -> Cli {
    let mut parser = Cli::command();
    let matches = parser.get_matches_mut();
    let for_nodes = NodeArgs::augment_args(clap::Command::new(""));
    let typed = |arg: &&clap::Arg| matches.value_source(arg.get_id().as_str()) == Some(ValueSource::CommandLine);
    if let Some(command) = matches.subcommand_name()
        && let Some(flag) = for_nodes.get_arguments().find(typed).and_then(clap::Arg::get_long)
    {
        let message = format!("--{flag} has no effect before `{command}`; see `mr-node {command} --help`");
        parser.error(clap::error::ErrorKind::ArgumentConflict, message).exit();
    }
    Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit())
}

async fn dispatch(Cli { command, node, target }: Cli) -> Result<()> {
    let Some(command) = command else { return node::start(&target, node).await };
    match command {
        Command::Run { job, output, local, share } => run::run(&target, job, output, local, share).await,
        Command::Submit(job) => run::submit(&target, job).await,
        Command::Streaming { flags } => streaming::run(target, flags).await,
        Command::Wait(job) => interruptible(jobs::wait(&target, &job)).await,
        Command::Result { job, output } => interruptible(jobs::result(&target, &job, output)).await,
        Command::Jobs => report::jobs(&target.connect().await?.jobs().await?, target.json),
        Command::Job(job) => {
            let (mut client, id) = target.find(&job).await?;
            report::job(&client.job(id).await?, target.json)
        }
        Command::Logs(job) => jobs::logs(&target, &job).await,
        Command::Cancel(job) => {
            let (mut client, id) = target.find(&job).await?;
            client.cancel(id).await
        }
        Command::Rm(job) => {
            let (mut client, id) = target.find(&job).await?;
            client.remove(id).await
        }
        Command::Status => report::status(&target.connect().await?.status().await?, target.json),
        Command::Leave => {
            let mut meter = progress::Meter::for_waiting();
            interruptible(target.connect().await?.leave(|reason| meter.wait(Some(reason)))).await?;
            drop(meter);
            note("The node has handed everything over, and stopped.");
            Ok(())
        }
        Command::Recover => {
            target.connect().await?.recover().await?;
            note("This node has founded a new cluster from its records. The others merge into it when they return.");
            Ok(())
        }
        Command::Doctor { host } => report::findings(&target.connect().await?.doctor(host).await?, target.json),
        Command::Dashboard { share, unshare } => {
            let links = target.connect().await?.dashboard((share || unshare).then_some(share)).await?;
            report::links(&links, target.json)
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "mr-node", &mut script);
            Ok(io::stdout().write_all(&script)?)
        }
        Command::Invite => node::invite(&target).await,
        Command::Join { key, node } => node::join(&target, key, node).await,
    }
}

/// Ends on Ctrl-C, a request to terminate, or the terminal closing.
fn interruption() -> io::Result<impl Future<Output = ()>> {
    let mut kinds = vec![SignalKind::interrupt(), SignalKind::terminate()];
    // With no terminal to close, a hang-up keeps its inherited effect, which under `nohup` is none.
    kinds.extend(io::stderr().is_terminal().then(SignalKind::hangup));
    let mut signals = kinds.into_iter().map(signal).collect::<io::Result<Vec<_>>>()?;
    let mut any = move |context: &mut Context| signals.iter_mut().any(|signal| signal.poll_recv(context).is_ready());
    Ok(poll_fn(move |context| if any(context) { Poll::Ready(()) } else { Poll::Pending }))
}

/// Drops `work` on an interruption, so that it cleans up after itself.
async fn interruptible<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let interrupted = interruption()?;
    tokio::select! {
        outcome = work => outcome,
        () = interrupted => Err(Interrupted.into()),
    }
}
