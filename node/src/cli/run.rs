//! `run` and `submit`.

use std::io::{self, Write};
use std::time::Instant;

use anyhow::{Result, ensure};

use super::args::{JobArgs, OutputArgs, ShareArgs, Target};
use super::jobs::{follow, manifest, whole};
use super::output::Output;
use super::plan::Plan;
use super::progress::Meter;
use super::route::Route;
use super::sender::Sender;
use super::text::{counted, duration, note};
use super::{interruptible, report, tell};
use crate::api::{Client, Error, Progress};
use crate::app::{Alone, Share};
use crate::blob::Store;
use crate::limits;
use crate::task::{Browsers, JobId};

/// How often `run` asks for a result whose parts are lost before it has fetched them all.
const TRIES: usize = 5;

pub async fn run(target: &Target, job: JobArgs, output: OutputArgs, local: bool, share: ShareArgs) -> Result<()> {
    ensure!(!target.json || output.folder.is_some(), "--json needs -o, to keep the report apart from the result");
    let start = Instant::now();
    let (id, mut opened, mut logs) = (JobId::random(), None, Vec::new());
    let work = async {
        let mut output = Output::prepare(output.folder.as_deref())?;
        let plan = Plan::new(target, job, false).await?;
        let progress = match choose(target, local).await? {
            Ok(mut client) => {
                let route = opened.insert(Route::new(target, &mut client).await?);
                let progress = on_cluster(target, route, client, Sender::new(plan, id, false)?, &mut output).await?;
                if progress.job.logs > 0 {
                    writeln!(logs, "Its tasks printed something; see `mr-node logs {id}`.")?;
                }
                progress
            }
            Err(reason) => {
                ensure!(
                    plan.spec.browsers != Some(Browsers::Only),
                    "--browsers=only needs a node, whose link they open; start one with `mr-node`"
                );
                let share = Share { name: None, slots: share.slots, memory: share.memory, exec: true };
                let alone = Alone::start(share, &output.workspace())?;
                let outcome = on_this_machine(target, &alone, reason, Sender::new(plan, id, true)?, &mut output).await;
                logs = last_logs(&alone, id).await.unwrap_or_default();
                outcome?
            }
        };
        opened = None;
        output.publish().await?;
        whole(&progress)?;
        Ok(progress.job)
    };
    // The cause of a failure comes before the logs.
    let outcome = interruptible(work).await.map_err(|error| if logs.is_empty() { error } else { tell(&error).into() });
    let _ = io::stderr().write_all(&logs);
    if let Some(route) = opened {
        route.withdraw(id).await;
    }
    let view = outcome?;
    let (maps, reduces) = (counted(view.maps.total, "map"), counted(view.reduces.total, "reduce"));
    note(format!("Done in {}: {maps}, {reduces}.", duration(start.elapsed())));
    view.counters.iter().for_each(|(name, count)| note(format!("  {name}: {count}")));
    if target.json { report::job(&view, true) } else { Ok(()) }
}

async fn on_cluster(
    target: &Target,
    route: &mut Route<'_>,
    mut client: Client,
    mut sender: Sender,
    output: &mut Output,
) -> Result<Progress> {
    let mut is_new = true;
    loop {
        let outcome = async {
            sender.send(&mut client).await?;
            if std::mem::take(&mut is_new) {
                target.remember(sender.id);
                note(format!("Running job {} on the cluster.", sender.id));
            }
            collect(&mut client, &sender, output, None, target.json).await
        };
        match outcome.await {
            Err(error) if matches!(error.downcast_ref(), Some(Error::Disconnected)) => {
                note("Its node is out of touch; looking for another to carry on through.");
                client = route.reconnect().await?;
            }
            outcome => return outcome,
        }
    }
}

async fn on_this_machine(
    target: &Target,
    alone: &Alone,
    reason: &str,
    mut sender: Sender,
    output: &mut Output,
) -> Result<Progress> {
    let mut client = alone.connect().await?;
    sender.send(&mut client).await?;
    target.forget_last();
    note(format!("Running on this machine alone{reason}."));
    collect(&mut client, &sender, output, Some(alone.store()), target.json).await
}

/// A node whose cluster can work, or else why this machine works alone.
async fn choose(target: &Target, local: bool) -> Result<Result<Client, &'static str>> {
    if local {
        return Ok(Err(""));
    }
    if target.is_explicit() {
        let mut client = target.connect().await?;
        return client.ready(limits::MAJORITY).await.map(|()| Ok(client));
    }
    let mut client = match target.connect_here().await {
        Ok(Some(client)) => client,
        Ok(None) => return Ok(Err(", since no node is running")),
        Err(_) => return Ok(Err(", since its node does not answer")),
    };
    let ready = client.ready(limits::MAJORITY_FOR_RUN).await;
    Ok(ready.map(|()| client).map_err(|_| ", since its node's cluster has no majority"))
}

/// What each task's last attempt printed, up to a limit. No node will be there to ask afterwards.
async fn last_logs(alone: &Alone, id: JobId) -> Result<Vec<u8>> {
    let (mut text, mut last) = (Vec::new(), (String::new(), 0));
    let mut client = alone.connect().await?;
    let shown = client.logs(id, |log| {
        if log.task == last.0 {
            text.truncate(last.1);
        }
        if text.len() > limits::LOG {
            writeln!(text, "== More is not shown; on a node, `mr-node logs` has it all")?;
            return Err(io::ErrorKind::WriteZero.into());
        }
        last = (log.task.clone(), text.len());
        report::log(&mut text, &log)
    });
    let _cut_short = shown.await;
    Ok(text)
}

/// Fetches the whole result, and only then lets the job end: a part that is lost until then is made again.
async fn collect(
    client: &mut Client,
    sender: &Sender,
    output: &mut Output,
    own: Option<&Store>,
    details: bool,
) -> Result<Progress> {
    let (id, mut tries) = (sender.id, 1..TRIES);
    let mut progress = loop {
        let progress = follow(client, id, true).await?;
        if !progress.lost.is_empty() {
            sender.replace(client, &progress.lost).await?;
            continue;
        }
        sender.confirm()?;
        match output.gather(client, id, manifest(&progress)?, own).await {
            Ok(()) => break progress,
            Err(error) if error.is::<Error>() && tries.next().is_some() => {}
            Err(error) => return Err(error),
        }
    };
    // The result is here, whether or not the cluster can be told.
    let delivered = client.deliver(id).await;
    if details && delivered.is_ok() {
        progress.job = client.job(id).await?;
    }
    Ok(progress)
}

pub async fn submit(target: &Target, job: JobArgs) -> Result<()> {
    let plan = interruptible(Plan::new(target, job, true)).await?;
    let (id, mut client) = (JobId::random(), target.connect().await?);
    let route = Route::new(target, &mut client).await?;
    let work = async {
        match Sender::new(plan, id, false)?.send(&mut client).await {
            // A job that fails before it is all sent has still been submitted, and `job` tells why.
            Err(error) if matches!(error.downcast_ref(), Some(Error::Failed(_))) => {}
            outcome => outcome?,
        }
        let mut meter = Meter::for_waiting();
        client.secure(|reason| meter.wait(Some(reason))).await
    };
    if let Err(error) = interruptible(work).await {
        route.withdraw(id).await;
        return Err(error);
    }
    target.remember(id);
    let line = if target.json { serde_json::json!({ "id": id.to_string() }).to_string() } else { id.to_string() };
    Ok(writeln!(io::stdout(), "{line}")?)
}
