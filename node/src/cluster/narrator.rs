//! Tells the node's console who comes, goes and leads.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use tokio::time::sleep;

use super::Cluster;
use crate::task::{Site, State};

pub async fn narrate(site: &Site, cluster: &Cluster) -> Infallible {
    let (mut leader, mut living) = (None, BTreeMap::new());
    loop {
        sleep(Duration::from_millis(500)).await;
        let Some(now_leading) = cluster.status().leader else {
            if leader.take().is_some() {
                tracing::info!("no leader is in reach");
            }
            continue;
        };
        // A console that is blocked must not hold the state's lock.
        let names = |state: &State| state.living().map(|(id, node)| (id, node.info.name.clone())).collect();
        let now: BTreeMap<_, _> = site.log.read(names);
        now.iter().filter(|(id, _)| !living.contains_key(*id)).for_each(|(_, name)| tracing::info!("{name} is here"));
        living.iter().filter(|(id, _)| !now.contains_key(*id)).for_each(|(_, name)| tracing::info!("{name} is gone"));
        if let Some(name) = now.get(&now_leading)
            && leader.replace(now_leading) != Some(now_leading)
        {
            tracing::info!("{name} leads");
        }
        living = now;
    }
}
