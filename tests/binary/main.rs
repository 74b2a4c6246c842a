//! Tests that drive the real program. Nodes meet over Unix sockets, or on loopback without mDNS.

mod admission;
mod alone;
mod cluster;
mod errors;
mod failover;
mod impostor;
mod membership;
mod support;
