//! The one set of client requests, their handlers, and the client that makes them.
//!
//! It runs over any byte stream: the local Unix socket, an admitted libp2p stream, or a pipe within the
//! process. Any node answers for any job, from its own copy of the state once that has caught up.

mod client;
mod departure;
mod doctor;
mod jobs;
mod nodes;
mod protocol;
mod server;
mod submission;
mod usage;
mod view;

pub use client::Client;
pub use doctor::Finding;
pub use protocol::{Contacts, Error, Links};
pub use server::{Caller, LinkRequest, Member, Server};
pub use view::{AttemptView, JobState, JobView, LogView, Manifest, Progress, StatusView};
