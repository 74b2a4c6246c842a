//! mr-node: MapReduce for the machines you already have. `docs/architecture.md` is the tour.
//!
//! Each module imports only from those listed after it.

// The future that a whole node runs in nests deeply.
#![recursion_limit = "256"]

pub mod cli;

mod app;

mod web;

mod folder;

mod api;

mod cluster;

mod task;

mod input;

mod raft;

mod blob;

mod p2p;

mod wire;

mod disk;

mod limits;
