//! Nodes in network namespaces of their own, given only the key. They need root, iproute2 and nftables:
//! `cargo test --test network`. Nothing that they send leaves the namespaces.

mod chaos;
mod disk;
mod lan;
mod meeting;
#[allow(dead_code)]
#[path = "../binary/support.rs"]
mod support;
