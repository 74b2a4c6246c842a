//! Runs the attempts that this node's copy of the state has in its queue, and no others.

use std::collections::{HashMap, HashSet, VecDeque};
use std::convert::Infallible;
use std::pin::pin;
use std::time::Duration;

use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{Instant, sleep};

use super::runner::Pool;
use super::state::Outcome;
use super::tab::Tab;
use super::{AttemptId, Command, Intent, NodeInfo, Nonce, Site, State, attempt};

/// How long runners are kept with nothing to do. Starting one takes milliseconds.
const IDLE: Duration = Duration::from_secs(3);
/// How long a report waits for others to go with it.
const LINGER: Duration = Duration::from_millis(40);

pub(super) async fn run(site: &Site) -> Infallible {
    let (node, mut intents) = (site.me(), site.intent.subscribe());
    loop {
        // A new session voids whatever an earlier one was given or has yet to report.
        let (session, leaving) =
            (Nonce::random(), matches!(*intents.borrow_and_update(), Intent::Drain | Intent::Leave));
        let info = NodeInfo { leaving, slots: if leaving { 0 } else { site.info.slots }, ..site.info.clone() };
        site.log.propose(vec![Command::Enter { node, session, info }]).await;
        tokio::select! {
            () = work(site, None, session) => {}
            _ = intents.changed() => {}
        }
        if *intents.borrow() == Intent::Stop {
            site.log.propose(vec![Command::Lose { node, session }]).await;
            std::future::pending().await
        }
    }
}

/// Works through this node's queue, or a tab's, until the state no longer has this session alive.
pub(super) async fn work(site: &Site, tab: Option<&Tab>, session: Nonce) {
    let (me, slots) = tab.map_or((site.me(), site.info.slots), |tab| (tab.id, tab.slots));
    let (pool, mut changes) = (Pool::new(tab.cloned()), site.log.subscribe());
    let queue = |state: &State| {
        state.nodes.get(&me).filter(|node| node.alive && node.session == session).map(|node| node.queue.clone())
    };
    // An attempt stays in `started` until its end is committed, but holds a slot only while it is in `busy`.
    let (mut started, mut busy) = (HashMap::<AttemptId, AbortHandle>::new(), JoinSet::new());
    let (mut waiting, mut finished, mut reports) = (VecDeque::new(), Vec::new(), JoinSet::new());
    let mut report_by = pin!(sleep(Duration::ZERO));
    let mut has_changed = true;
    loop {
        if std::mem::take(&mut has_changed) {
            let Some(queue) = queue(&changes.borrow_and_update()) else { return };
            let current: HashSet<_> = queue.iter().collect();
            started.extract_if(|id, _| !current.contains(id)).for_each(|(_, attempt)| attempt.abort());
            waiting = queue.into_iter().filter(|id| !started.contains_key(id)).collect();
        }
        while busy.len() < slots as usize
            && let Some(id) = waiting.pop_front()
        {
            let (site, pool) = (site.clone(), pool.clone());
            started.insert(id, busy.spawn(async move { (id, attempt::run(&site, &pool, id).await) }));
        }
        // Tasks share a commit, as long as enough work is left to last until more has come.
        let will_last =
            busy.len() == slots as usize && (finished.len() < waiting.len() || finished.iter().all(was_long));
        if !finished.is_empty() && (!will_last || report_by.is_elapsed()) {
            let (site, commands) = (site.clone(), std::mem::take(&mut finished));
            reports.spawn(async move { site.log.propose(commands).await });
        }
        tokio::select! {
            biased;
            _ = changes.changed() => has_changed = true,
            Some(ended) = busy.join_next() => match ended {
                Ok((attempt, (outcome, log))) => {
                    if finished.is_empty() {
                        report_by.as_mut().reset(Instant::now() + LINGER);
                    }
                    finished.push(Command::Finish { attempt, session, outcome, log });
                }
                Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
                Err(_aborted) => {}
            },
            Some(_) = reports.join_next() => {}
            () = &mut report_by, if !finished.is_empty() => {}
            () = sleep(IDLE), if pool.has_idle() => pool.dismiss_idle(),
        }
    }
}

/// Whether it took so long that the next is likely to outlast a wait and two commits.
fn was_long(finish: &Command) -> bool {
    matches!(finish, Command::Finish { outcome: Outcome::Done(_, micros), .. } if Duration::from_micros(*micros) > 10 * LINGER)
}
