//! Prints what commands report, as tables or as JSON.

use std::io::{self, BufWriter, IsTerminal, Write};

use anyhow::Result;
use qrcode::QrCode;
use qrcode::render::unicode::Dense1x2;
use serde::Serialize;

use super::text::{counted, duration, plain, table};
use crate::api::{Error, Finding, JobView, Links, LogView, StatusView};
use crate::raft::Time;

/// The most attempts that `job` lists for people. Those that are not simply done come first.
const ATTEMPTS: usize = 30;

type Out = BufWriter<io::StdoutLock<'static>>;

pub fn print<T: Serialize + ?Sized>(
    value: &T,
    json: bool,
    for_people: impl FnOnce(&mut Out) -> io::Result<()>,
) -> Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    if json { writeln!(out, "{}", serde_json::to_string_pretty(value)?) } else { for_people(&mut out) }?;
    Ok(out.flush()?)
}

macro_rules! row {
    ($($cell:expr),*) => { vec![$($cell.to_string()),*] };
}

fn took(start: Time, end: Option<Time>) -> String {
    duration(end.unwrap_or_else(Time::now).since(start))
}

/// The job's state, maps and reduces.
fn summary(job: &JobView) -> [String; 3] {
    let [maps, reduces] = [job.maps, job.reduces].map(|count| format!("{}/{}", count.done, count.total));
    [format!("{:?}", job.state).to_lowercase(), maps, reduces]
}

pub fn status(status: &StatusView, json: bool) -> Result<()> {
    print(status, json, |out| {
        let alive = status.nodes.iter().filter(|node| node.alive).count() as u64;
        let headline = match (&status.cluster, &status.leader) {
            (None, _) => format!("{} is looking for a cluster.", status.node),
            (Some(id), Some(leader)) => {
                format!("Cluster {id}: {} alive, led by {leader}.", counted(alive, "node"))
            }
            (Some(id), None) => {
                format!("Cluster {id} has no leader. Switch most of its voters on, or run `mr-node recover`.")
            }
        };
        writeln!(out, "{}\n", plain(&headline))?;
        let rows = status.nodes.iter().map(|node| {
            let state = match (node.alive, node.connected) {
                (true, true) => "alive",
                (true, false) => "unreachable",
                (false, _) => "missing",
            };
            let role = if node.voter { "voter" } else { "learner" };
            let has_namesake = status.nodes.iter().any(|other| other.name == node.name && other.id != node.id);
            let name = if has_namesake { format!("{} ({:.4})", node.name, node.id) } else { node.name.clone() };
            row![name, state, role, format!("{}/{}", node.running, node.slots), node.platform]
        });
        table(out, [row!["NODE", "STATE", "ROLE", "BUSY", "PLATFORM"]].into_iter().chain(rows))?;
        if status.nodes.iter().any(|node| node.alive && !node.connected) {
            writeln!(out, "\nThe leader hears from a node that this one cannot reach; see `mr-node doctor`.")?;
        }
        if status.short > 0 {
            writeln!(out, "\nSubmitted jobs are short of a copy of {}.", counted(status.short as u64, "blob"))?;
        }
        status.strangers.iter().try_for_each(|stranger| {
            writeln!(out, "\n{} {}; {}.", plain(&stranger.address), stranger.reason, stranger.remedy)
        })
    })
}

pub fn links(links: &Links, json: bool) -> Result<()> {
    print(links, json, |out| {
        let reach = if links.shared {
            "open to the LAN until --unshare"
        } else {
            "this machine only; --share opens it to the LAN"
        };
        table(out, [row!["dashboard", links.dashboard], row!["volunteers", format!("{} ({reach})", links.worker)]])?;
        if links.shared {
            let code = QrCode::new(&links.worker).expect("a link fits in a QR code").render::<Dense1x2>().build();
            // Black on white, whatever the terminal's own colours, since not every camera reads it inverted.
            let (start, end) = if io::stdout().is_terminal() { ("\x1B[30;107m", "\x1B[0m") } else { ("", "") };
            code.lines().try_for_each(|line| writeln!(out, "{start}{line}{end}"))?;
        }
        Ok(())
    })
}

/// Fails if any of them is a problem.
pub fn findings(findings: &[Finding], json: bool) -> Result<()> {
    print(findings, json, |out| {
        table(out, findings.iter().map(|finding| row![if finding.problem { "problem" } else { "ok" }, finding.text]))
    })?;
    match findings.iter().filter(|finding| finding.problem).count() {
        0 => Ok(()),
        count => Err(Error::Failed(format!("found {}", counted(count as u64, "problem"))).into()),
    }
}

pub fn log(out: &mut impl Write, LogView { task, attempt, node, text }: &LogView) -> io::Result<()> {
    let text = text.as_deref().unwrap_or("[its node is away, or has not kept this]");
    writeln!(out, "== {task}, attempt {attempt}, on {}", plain(node))?;
    text.lines().try_for_each(|line| writeln!(out, "{}", line.split('\t').map(plain).collect::<Vec<_>>().join("\t")))
}

pub fn jobs(jobs: &[JobView], json: bool) -> Result<()> {
    print(jobs, json, |out| {
        let rows = jobs.iter().map(|job| {
            let [state, maps, reduces] = summary(job);
            row![job.id, job.name, state, maps, reduces, took(job.start, None) + " ago", took(job.start, job.end)]
        });
        table(out, [row!["ID", "JOB", "STATE", "MAPS", "REDUCES", "STARTED", "TOOK"]].into_iter().chain(rows))
    })
}

pub fn job(job: &JobView, json: bool) -> Result<()> {
    print(job, json, |out| {
        let [state, maps, reduces] = summary(job);
        let mut facts = vec![row!["job", format!("{} ({})", job.id, job.name)], row!["state", state]];
        facts.extend(job.waiting.iter().map(|reason| row!["waiting for", reason]));
        facts.extend(
            job.sitting_out
                .iter()
                .map(|node| row!["sitting out", format!("{node}, whose failures succeeded elsewhere")]),
        );
        facts.extend(job.quiet.iter().map(|task| row!["slow", task]));
        facts.extend(job.error.iter().map(|error| row!["cause", error]));
        facts.extend([row!["maps", maps], row!["reduces", reduces], row!["time", took(job.start, job.end)]]);
        table(out, facts)?;
        if !job.counters.is_empty() {
            writeln!(out)?;
            let rows = job.counters.iter().map(|(name, count)| row![name, count]);
            table(out, [row!["COUNTER", "COUNT"]].into_iter().chain(rows))?;
        }
        let mut attempts: Vec<_> = job.attempts.iter().flatten().collect();
        if attempts.is_empty() {
            return Ok(());
        }
        let unlisted = attempts.len().saturating_sub(ATTEMPTS);
        attempts.sort_by_key(|attempt| (attempt.state != "running", attempt.state == "done"));
        attempts.truncate(ATTEMPTS);
        attempts.sort_by_key(|attempt| attempt.start);
        let rows = attempts.iter().map(|attempt| {
            let error = attempt.error.as_deref().unwrap_or_default();
            row![attempt.task, attempt.node, attempt.state, took(attempt.start, attempt.end), error]
        });
        writeln!(out)?;
        table(out, [row!["TASK", "NODE", "STATE", "TIME", ""]].into_iter().chain(rows))?;
        if unlisted > 0 { writeln!(out, "and {unlisted} more, which --json lists") } else { Ok(()) }
    })
}
