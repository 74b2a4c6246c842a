//! Chunks that stay in the files of a `run` command on this machine, in place of a copy in the store.
//!
//! A loan serves one job, and is forgotten at a restart. A peer that fetches one checks it against its hash as
//! usual. Tasks here do not, so the command confirms that its files are unchanged before it takes the result.

use std::collections::HashMap;
use std::sync::Mutex;

use mr_job::protocol::{Extent, Hash};

use super::Pin;

#[derive(Default)]
pub struct Loans(Mutex<HashMap<Pin, HashMap<Hash, Vec<Extent>>>>);

impl Loans {
    /// The blob is `extents`, end to end. It is refused if the job has lent the same bytes, cut into other files.
    pub fn add(&self, blob: Hash, pin: &Pin, extents: Vec<Extent>) -> bool {
        let (mut loans, lens) = (self.0.lock().unwrap(), Vec::from_iter(extents.iter().map(|extent| extent.len)));
        let lent = loans.entry(pin.clone()).or_default().entry(blob).or_insert(extents);
        lent.iter().map(|extent| extent.len).eq(lens)
    }

    pub fn get(&self, blob: Hash, pin: &Pin) -> Option<Vec<Extent>> {
        self.0.lock().unwrap().get(pin)?.get(&blob).cloned()
    }

    pub(super) fn any(&self, blob: Hash) -> Option<Vec<Extent>> {
        self.0.lock().unwrap().values().find_map(|loans| loans.get(&blob)).cloned()
    }

    /// For one whose files have proved changed or missing.
    pub(super) fn cancel(&self, blob: Hash) {
        self.0.lock().unwrap().values_mut().for_each(|loans| drop(loans.remove(&blob)));
    }

    pub(super) fn pins(&self) -> Vec<Pin> {
        self.0.lock().unwrap().keys().cloned().collect()
    }

    pub(super) fn release(&self, pin: &Pin) {
        self.0.lock().unwrap().remove(pin);
    }
}
