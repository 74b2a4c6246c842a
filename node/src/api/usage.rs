//! How much of each node's machine is in use. It is asked for when it is shown, and never enters the log.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::join_all;
use serde::{Deserialize, Serialize};
use sysinfo::System;
use tokio::time::timeout;

use super::Server;
use crate::p2p::{NodeId, Service};
use crate::wire;

const PATIENCE: Duration = Duration::from_millis(250);

/// Sizes are in bytes.
#[derive(Serialize, Deserialize)]
pub struct Usage {
    /// The load average over a minute.
    pub load: f64,
    pub cores: usize,
    pub memory_used: u64,
    pub memory_total: u64,
    pub disk_free: u64,
    pub disk_total: u64,
    pub blobs: u64,
}

impl Server {
    pub fn usage(&self) -> Usage {
        let (mut system, store) = (System::new(), &self.site.blobs.store);
        system.refresh_memory();
        let disk = store.space();
        Usage {
            load: System::load_average().one,
            cores: std::thread::available_parallelism().map_or(1, usize::from),
            memory_used: system.used_memory(),
            memory_total: system.total_memory(),
            disk_free: disk.free,
            disk_total: disk.total,
            blobs: store.size(),
        }
    }

    /// That of each node that answers in time, by its id.
    pub async fn usages(&self) -> BTreeMap<String, Usage> {
        let ask = async |node: NodeId| {
            if node == self.site.me() {
                return Some(self.usage());
            }
            wire::receive(&mut self.site.net.as_ref()?.open(node, Service::Usage).await.ok()?).await.ok()
        };
        let nodes: Vec<_> = self.site.log.read(|state| state.living().map(|(id, _)| id).collect());
        let answers = join_all(nodes.iter().map(|&node| timeout(PATIENCE, ask(node)))).await;
        nodes.iter().zip(answers).filter_map(|(node, usage)| Some((node.to_string(), usage.ok()??))).collect()
    }
}
