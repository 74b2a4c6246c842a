//! Runs the scheduler for as long as this node leads.

use std::convert::Infallible;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::scheduler::Scheduler;
use super::{Command, Site};
use crate::raft::Time;

/// How often the scheduler looks at the clock, and this node at whether it leads.
const TICK: Duration = Duration::from_millis(50);
const IDLE_TICK: Duration = Duration::from_millis(250);

pub(super) async fn run(site: &Site) -> Infallible {
    loop {
        while !site.log.is_leading() {
            sleep(TICK).await;
        }
        let deposed = async {
            while site.log.is_leading() {
                sleep(IDLE_TICK).await;
            }
        };
        tokio::select! {
            () = lead(site) => {}
            () = deposed => {}
        }
    }
}

async fn lead(site: &Site) {
    // The state is up to date once this is applied, and holds the name that it is recorded under.
    site.log.wait_for(|state| state.nodes.get(&site.me()).map(drop)).await;
    site.log.propose(vec![Command::Lead { node: site.me() }]).await;
    let (mut scheduler, mut changes) = (Scheduler::default(), site.log.subscribe());
    let is_connected = |node| site.net.as_ref().is_none_or(|net| net.is_connected(node));
    while site.log.is_leading() {
        let commands = scheduler.plan(&changes.borrow_and_update(), Time::now(), &is_connected);
        site.log.propose(commands).await;
        let is_idle = changes.borrow().active.is_empty();
        let _ = timeout(if is_idle { IDLE_TICK } else { TICK }, changes.changed()).await;
    }
}
