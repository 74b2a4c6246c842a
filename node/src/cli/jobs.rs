//! `wait`, `result` and `logs`, and following a job to its result.

use std::io;

use anyhow::Result;

use super::args::{JobRef, OutputArgs, Target};
use super::output::Output;
use super::progress::Meter;
use super::report;
use super::text::note;
use crate::api::{Client, Error, JobState, JobView, Manifest, Progress};
use crate::task::JobId;

/// Shows a job's progress until it ends or, with `until_parts`, until its result can be fetched.
pub async fn follow(client: &mut Client, job: JobId, until_parts: bool) -> Result<Progress> {
    let mut meter = Meter::for_tasks();
    client.watch(job, until_parts, |view| meter.show(view)).await
}

/// What there is to deliver, or why there is nothing.
pub fn manifest(Progress { job, result, .. }: &Progress) -> Result<&Manifest> {
    result.as_ref().ok_or_else(|| failure(job))
}

fn failure(JobView { id, state, error, .. }: &JobView) -> anyhow::Error {
    Error::ended(id, *state == JobState::Cancelled, error.as_deref().unwrap_or_default()).into()
}

/// As `manifest`, but if tasks were given up, it lists them and fails.
pub fn whole(progress: &Progress) -> Result<&Manifest> {
    let manifest = manifest(progress)?;
    manifest.failures.iter().for_each(|cause| note(format!("Failed: {cause}")));
    if manifest.failures.is_empty() { Ok(manifest) } else { Err(failure(&progress.job)) }
}

pub async fn wait(target: &Target, job: &JobRef) -> Result<()> {
    let (mut client, id) = target.find(job).await?;
    let progress = follow(&mut client, id, false).await?;
    if target.json {
        report::job(&client.job(id).await?, true)?;
    }
    whole(&progress).map(drop)
}

pub async fn result(target: &Target, job: &JobRef, args: OutputArgs) -> Result<()> {
    let mut output = Output::prepare(args.folder.as_deref())?;
    let (mut client, id) = target.find(job).await?;
    let progress = follow(&mut client, id, false).await?;
    output.gather(&mut client, id, manifest(&progress)?, None).await?;
    output.publish().await?;
    if target.json && args.folder.is_some() {
        report::job(&client.job(id).await?, true)?;
    }
    whole(&progress).map(drop)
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
    if client.job(id).await?.attempts.iter().flatten().any(|attempt| attempt.state == "running") {
        note("What a running attempt prints is shown once it ends.");
    }
    report::print(&all, target.json, |_| Ok(()))
}
