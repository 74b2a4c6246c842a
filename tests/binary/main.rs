//! Tests that drive the real program. Nodes meet over Unix sockets, or on loopback without mDNS.

mod admission;
mod alone;
mod cluster;
mod errors;
mod examples;
mod failover;
mod faults;
mod impostor;
mod javascript;
mod lab;
mod limits;
mod manual;
mod membership;
mod reading;
mod shell;
mod streaming;
mod support;
