//! `wait` and `result`, and following a job to its result.

use std::io::{self, Write};

use anyhow::Result;
use mr_job::protocol::Hash;

use super::args::{JobRef, OutputArgs, Target};
use super::output::Output;
use super::progress::Meter;
use super::report;
use crate::api::{Client, Error, JobState, JobView, Progress};
use crate::task::JobId;

/// Shows a job's progress until it ends or, with `until_parts`, until its result can be fetched.
pub async fn follow(client: &mut Client, job: JobId, until_parts: bool) -> Result<Progress> {
    let mut meter = Meter::for_tasks();
    client.watch(job, until_parts, |view| meter.show(view)).await
}

/// The parts to deliver, or why there are none.
pub fn parts_of(progress: &Progress) -> Result<Vec<Option<Hash>>> {
    let Progress { job: JobView { id, state, error, reduces, .. }, parts } = progress;
    let Some(mut parts) = parts.clone() else {
        let ended = if *state == JobState::Cancelled { "was cancelled" } else { "failed" };
        return Err(Error::Failed(format!("job {id} {ended}: {}", error.as_deref().unwrap_or_default())).into());
    };
    // With no reduce there is a part for each map, and most may be empty.
    if reduces.total == 0 {
        parts.retain(Option::is_some);
        parts.resize(parts.len().max(1), None);
    }
    Ok(parts)
}

pub async fn wait(target: &Target, job: &JobRef) -> Result<()> {
    let (mut client, id) = target.find(job).await?;
    let progress = follow(&mut client, id, false).await?;
    if target.json {
        report::job(&client.job(id).await?, true)?;
    }
    parts_of(&progress).map(drop)
}

pub async fn result(target: &Target, job: &JobRef, args: OutputArgs) -> Result<()> {
    let mut output = Output::prepare(args.folder.as_deref())?;
    let (mut client, id) = target.find(job).await?;
    let parts = parts_of(&follow(&mut client, id, false).await?)?;
    output.gather(&mut client, id, &parts, None).await?;
    output.publish().await
}

pub async fn logs(target: &Target, job: &JobRef) -> Result<()> {
    let (mut client, id) = target.find(job).await?;
    let (mut all, mut out) = (Vec::new(), io::stdout());
    client
        .logs(id, |log| {
            if !target.json {
                return report::log(&mut out, &log);
            }
            all.push(log);
            Ok(())
        })
        .await?;
    if target.json { Ok(writeln!(out, "{}", serde_json::to_string_pretty(&all)?)?) } else { Ok(()) }
}
