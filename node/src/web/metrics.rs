//! `/metrics`, in Prometheus's text format. No name or label holds a user's text.

use axum::extract::State;

use super::dashboard::Dashboard;
use crate::api::{Error, JobState};

pub(super) async fn report(State(Dashboard { server, .. }): State<Dashboard>) -> Result<String, Error> {
    let (status, usage, me) = (server.own_status()?, server.usage(), server.site.me());
    let head = |name: &str, help: &str| format!("# HELP mr_{name} {help}\n# TYPE mr_{name} gauge\n");
    Ok(server.site.log.read(|state| {
        let own = state.nodes.get(&me).map_or(0, |node| node.running());
        let gauges = [
            ("leader", "Whether this node leads.", u64::from(server.site.log.is_leading())),
            ("has_leader", "Whether this node is in touch with a leader.", status.leader.is_some().into()),
            ("term", "The Raft term, which goes up with each election.", status.term),
            ("nodes_alive", "Nodes that are alive.", status.nodes.iter().filter(|node| node.alive).count() as u64),
            ("nodes_missing", "Nodes that are missing.", status.nodes.iter().filter(|node| !node.alive).count() as u64),
            ("volunteers", "Tabs that this node serves.", state.tabs_of(me).count() as u64),
            ("slots", "This node's slots.", server.site.info.slots.into()),
            ("slots_busy", "This node's slots that are running a task.", own.into()),
            (
                "tasks_pending",
                "Tasks that have yet to start.",
                state.active_jobs().map(|(_, job)| job.pending.len() as u64).sum(),
            ),
            ("blobs_short", "Blobs of submitted jobs that are short of a copy.", status.short as u64),
            ("blob_bytes", "Bytes in this node's blobs.", usage.blobs),
            ("disk_free_bytes", "Free bytes on this node's disk.", usage.disk_free),
        ];
        let mut text = gauges.map(|(name, help, value)| format!("{}mr_{name} {value}\n", head(name, help))).concat();
        text += &head("jobs", "Jobs that the cluster remembers, by state.");
        for wanted in [JobState::Queued, JobState::Running, JobState::Done, JobState::Failed, JobState::Cancelled] {
            let count = state.jobs.values().filter(|job| JobState::of(job) == wanted).count();
            text += &format!("mr_jobs{{state={}}} {count}\n", serde_json::json!(wanted));
        }
        text
    }))
}
