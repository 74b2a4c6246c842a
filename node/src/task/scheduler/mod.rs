//! Decides what happens next, from the state, the time and who is connected. It has no IO or clock.
//!
//! All that it remembers is for how long things have been missing and what is crossing the network, so a
//! new leader picks up from the state alone: running tasks keep running, and finished ones do not run again.

mod hauling;
mod liveness;
mod offer;
mod placement;
mod recovery;
mod stragglers;

use super::{Command, State};
use crate::p2p::NodeId;
use crate::raft::Time;

#[derive(Default)]
pub struct Scheduler {
    liveness: liveness::Liveness,
    hauling: hauling::Hauling,
}

impl Scheduler {
    /// The commands to commit. They must be applied to `state` before it is asked again.
    pub fn plan(&mut self, state: &State, now: Time, is_connected: &impl Fn(NodeId) -> bool) -> Vec<Command> {
        let mut commands = self.liveness.plan(state, now, is_connected);
        commands.extend(recovery::plan(state, now));
        // Both of those change what can be placed.
        if commands.is_empty() {
            let mut offers = offer::Offer::all(state, is_connected);
            commands.extend(placement::plan(state, now, &mut offers, &mut self.hauling));
            commands.extend(stragglers::plan(state, now, &mut offers));
        }
        commands
    }
}
