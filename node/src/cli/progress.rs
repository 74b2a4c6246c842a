//! Shows how a job is doing: a bar on a terminal, and elsewhere a line whenever it has to wait.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use tokio_util::task::AbortOnDropHandle;

use super::text::{note, plain};
use crate::api::JobView;

/// How long a wait lasts before it is worth a line.
const BRIEF: Duration = Duration::from_secs(2);

pub struct Meter {
    bar: ProgressBar,
    /// What it waits for, and the task that will say so.
    waiting: Option<(String, AbortOnDropHandle<()>)>,
}

impl Meter {
    fn new(template: &str, length: u64) -> Self {
        let style = ProgressStyle::with_template(template).expect("the template is valid").progress_chars("=> ");
        Self { bar: ProgressBar::new(length).with_style(style), waiting: None }
    }

    pub fn for_input(bytes: u64) -> Self {
        Self::new("sending [{bar:30}] {bytes}/{total_bytes} {wide_msg}", bytes)
    }

    pub fn for_waiting() -> Self {
        Self::new("{wide_msg}", 0)
    }

    pub fn for_tasks() -> Self {
        let meter = Self::new("{prefix:7} [{bar:30}] {pos}/{len} {elapsed}, about {eta} left {wide_msg}", 0);
        if !meter.bar.is_hidden() {
            meter.bar.enable_steady_tick(Duration::from_millis(500));
        }
        meter
    }

    pub fn sent(&self, bytes: u64) {
        self.bar.inc(bytes);
    }

    pub fn show(&mut self, job: &JobView) {
        let is_reducing = job.maps.done == job.maps.total && job.reduces.total > 0;
        let (phase, count) = if is_reducing { ("reduce", job.reduces) } else { ("map", job.maps) };
        self.bar.set_prefix(phase);
        self.bar.update(|bar| {
            bar.set_len(count.total.into());
            bar.set_pos(count.done.into());
        });
        // Its time would make a new line each second.
        let quiet = job.quiet.as_ref().map(|_| format!("a slow task; see `mr-node job {}`", job.id));
        self.wait(job.waiting.as_deref().or(quiet.as_deref()));
    }

    pub fn wait(&mut self, reason: Option<&str>) {
        if reason == self.waiting.as_ref().map(|(reason, _)| reason.as_str()) {
            return;
        }
        self.bar.set_message("");
        self.waiting = reason.map(|reason| {
            let (bar, line) = (self.bar.clone(), format!("waiting for {reason}"));
            let say = async move {
                tokio::time::sleep(BRIEF).await;
                if bar.is_hidden() { note(line) } else { bar.set_message(plain(&line)) }
            };
            (reason.to_owned(), AbortOnDropHandle::new(tokio::spawn(say)))
        });
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
