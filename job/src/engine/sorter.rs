//! Sorts records in memory by part, then key, then arrival.
//!
//! One region holds the records from its front and an entry for each from its back, so the two share
//! the budget. An entry is a `u128` that sorts as a number: the part (16 bits), a prefix of the key
//! (80 bits) and the record's offset (32 bits). Records themselves never move.

use std::io::{self, Read};
use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use memmap2::MmapMut;

use super::record::{self, Layout, MAX_HEADER};
use super::region::{allocate, prefetch};
use super::rules::Rules;

const ENTRY: usize = size_of::<u128>();
/// Bytes of key in an entry.
const WIDTH: usize = 9;
/// Offsets take 32 bits, and larger buffers sort no faster.
const LARGEST: usize = 1 << 30;
/// How many records ahead of a read to prefetch.
const AHEAD: usize = 16;
const FEW: usize = 8;

pub(super) struct Sorter {
    region: MmapMut,
    /// Records fill `..front`, and entries `back..`.
    front: usize,
    back: usize,
}

impl Sorter {
    /// An empty sorter of about `memory` bytes, in the memory of `spare` if that is the same size.
    pub fn new(memory: usize, spare: Option<Self>) -> io::Result<Self> {
        let len = memory.clamp(ENTRY, LARGEST).next_multiple_of(ENTRY);
        let spare = spare.map(|spare| spare.region).filter(|region| region.len() == len);
        Ok(Self { region: spare.map_or_else(|| allocate(len), Ok)?, front: 0, back: len })
    }

    /// The bytes that a sorter needs for one record.
    #[inline(always)]
    pub fn room_for(key: &[u8], value: &[u8]) -> usize {
        MAX_HEADER + key.len() + value.len() + ENTRY
    }

    /// Adds a record, or returns `false` if there is no room.
    #[inline(always)]
    pub fn push(&mut self, part: u16, key: &[u8], value: &[u8]) -> bool {
        if Self::room_for(key, value) > self.back - self.front {
            return false;
        }
        let prefix = record::prefix(key, key, WIDTH);
        let entry = u128::from(part) << 112 | prefix << 32 | self.front as u128;
        let free = &mut self.region[self.front..self.back];
        let header = record::write_header(key.len(), value.len(), free);
        let (key_bytes, rest) = free[header..].split_at_mut(key.len());
        key_bytes.copy_from_slice(key);
        if !value.is_empty() {
            rest[..value.len()].copy_from_slice(value);
        }
        *rest.last_chunk_mut().expect("there is room") = entry.to_ne_bytes();
        self.front += header + key.len() + value.len();
        self.back -= ENTRY;
        true
    }

    pub fn is_empty(&self) -> bool {
        self.front == 0
    }

    pub fn clear(&mut self) {
        (self.front, self.back) = (0, self.region.len());
    }

    /// Sorts the records, and returns them in order.
    pub fn sort(&mut self, rules: &Rules) -> Sorted<'_> {
        let (records, entries) = self.region.split_at_mut(self.back);
        let entries: &mut [u128] = cast_slice_mut(entries);
        sort_bytewise(records, entries);
        if rules.shape.compares {
            reorder(records, entries, rules);
        }
        let (records, entries) = self.region.split_at(self.back);
        Sorted { records, entries: cast_slice(entries), partial: &[] }
    }
}

#[inline(always)]
fn part(entry: u128) -> u16 {
    (entry >> 112) as u16
}

#[inline(always)]
fn offset(entry: u128) -> usize {
    entry as u32 as usize
}

#[inline(always)]
fn layout(records: &[u8], entry: u128) -> Layout {
    Layout::read(&records[offset(entry)..]).expect("the sorter wrote this record").at(offset(entry))
}

#[inline(always)]
fn key(records: &[u8], entry: u128) -> &[u8] {
    &records[layout(records, entry).key()]
}

/// Sorts by prefix, then each group of ties by its keys' next bytes, and so on.
fn sort_bytewise(records: &[u8], entries: &mut [u128]) {
    // Each is a range that is sorted by the prefix at a depth, and may still hold ties.
    let mut unfinished: Vec<(Range<usize>, usize)> = vec![(0..entries.len(), 0)];
    entries.sort_unstable();
    while let Some((range, depth)) = unfinished.pop() {
        let tied = |pair: &[u128]| pair[0] >> 32 == pair[1] >> 32 && record::is_cut(pair[0] >> 32, WIDTH);
        let Some(skip) = entries[range.clone()].windows(2).position(tied) else { continue };
        let start = range.start + skip;
        let end = start + 1 + entries[start..range.end].windows(2).take_while(|pair| tied(pair)).count();
        if end < range.end {
            unfinished.push((end..range.end, depth));
        }
        let depth = depth + WIDTH;
        // A few long keys are compared whole sooner than they are gone through step by step.
        if end - start <= FEW {
            entries[start..end].sort_unstable_by_key(|&entry| (&key(records, entry)[depth..], offset(entry)));
            continue;
        }
        let depth = depth + shared_len(entries[start..end].iter().map(|&entry| &key(records, entry)[depth..]));
        for entry in &mut entries[start..end] {
            let prefix = record::prefix(&key(records, *entry)[depth..], records, WIDTH);
            *entry = u128::from(part(*entry)) << 112 | prefix << 32 | offset(*entry) as u128;
        }
        entries[start..end].sort_unstable();
        unfinished.push((start..end, depth));
    }
}

/// How many bytes all of `keys` begin with.
fn shared_len<'a>(mut keys: impl Iterator<Item = &'a [u8]>) -> usize {
    let mut shared = keys.next().unwrap_or_default();
    while !shared.is_empty()
        && let Some(key) = keys.next()
    {
        if !key.starts_with(shared) {
            shared = &shared[..shared.iter().zip(key).take_while(|(a, b)| a == b).count()];
        }
    }
    shared.len()
}

/// Puts entries that are in byte order into the job's own. Its `compare` is slow, so each key is sorted once
/// however many records it has, by a sort that makes use of any likeness between the two orders.
fn reorder(records: &[u8], entries: &mut [u128], rules: &Rules) {
    let is_same = |&a: &u128, &b: &u128| part(a) == part(b) && key(records, a) == key(records, b);
    let mut groups: Vec<_> = entries.chunk_by(is_same).collect();
    groups.sort_by(|a, b| {
        part(a[0]).cmp(&part(b[0])).then_with(|| rules.compare(key(records, a[0]), key(records, b[0])))
    });
    let reordered = groups.concat();
    entries.copy_from_slice(&reordered);
}

/// Records in order, which read as the bytes of a segment.
pub(super) struct Sorted<'a> {
    records: &'a [u8],
    entries: &'a [u128],
    /// What the last read left of a record.
    partial: &'a [u8],
}

impl<'a> Sorted<'a> {
    /// Takes off the front the records for which `belongs(part, key)` holds. They must come first.
    pub fn take_while(&mut self, belongs: impl Fn(u16, &[u8]) -> bool) -> Self {
        let len = self.entries.partition_point(|&entry| belongs(part(entry), key(self.records, entry)));
        let entries = self.entries.split_off(..len).expect("a partition point is in range");
        Self { records: self.records, entries, partial: &[] }
    }

    /// The next record's bytes, header and all.
    #[inline(always)]
    pub fn next_record(&mut self) -> Option<&'a [u8]> {
        if let Some(&later) = self.entries.get(AHEAD) {
            let start = self.records.as_ptr().wrapping_add(offset(later));
            // A record of 100 bytes lies in three cache lines more often than not.
            [0, 64, 112].into_iter().for_each(|ahead| prefetch(start.wrapping_add(ahead)));
        }
        let entry = *self.entries.split_off_first()?;
        Some(&self.records[offset(entry)..layout(self.records, entry).end])
    }
}

impl Read for Sorted<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut len = self.partial.read(buffer)?;
        while len < buffer.len()
            && let Some(record) = self.next_record()
        {
            self.partial = record;
            len += self.partial.read(&mut buffer[len..])?;
        }
        Ok(len)
    }
}
