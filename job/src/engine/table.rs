//! A hash table from keys to words, which combines pairs before anything is sorted.
//!
//! Keys are staged in batches, and each slot is prefetched as its key is staged, so that the cache
//! misses of a batch overlap. A key of up to 15 bytes lies in its slot.

use std::hash::{BuildHasher, RandomState};
use std::io;

use bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut};
use memmap2::MmapMut;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::record::first_16;
use super::region::{allocate, prefetch};

/// Longer keys are not worth keeping here; they go straight to the sorter.
pub(super) const LONGEST_KEY: usize = 1 << 10;

const BATCH: usize = 128;
/// How many slots ahead a long key is prefetched while the table is read out.
const AHEAD: usize = 32;
const FEWEST_SLOTS: usize = 4 * BATCH;
/// Past this, keys are so many that combining them gains little.
const MOST_SLOTS: usize = 1 << 24;

/// Keys after which it shows whether they repeat. Up to a million that are equally common do.
const TRIAL: usize = (1 << 17) - 2 * BATCH;
/// The last byte of a key that lies elsewhere.
const LONG: u64 = 0xFF << 56;

/// A short key is its bytes, zeros, and last its length plus one. A long key is its hash, then
/// `LONG | length << 32 | offset`. An empty slot is all zeros.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Slot {
    key: [u64; 2],
    word: u64,
}

impl Slot {
    #[inline(always)]
    fn is_long(&self) -> bool {
        self.key[1] >= LONG
    }

    #[inline(always)]
    fn bytes<'a>(&'a self, long_keys: &'a [u8]) -> &'a [u8] {
        if self.is_long() {
            let (offset, len) = (self.key[1] as u32 as usize, (self.key[1] >> 32) as u16);
            return &long_keys[offset..offset + usize::from(len)];
        }
        &cast_slice(&self.key)[..(self.key[1] >> 56) as usize - 1]
    }
}

pub(super) struct Table {
    slots: MmapMut,
    /// The number of slots, less one.
    mask: usize,
    len: usize,
    /// Pairs settled since it was last empty.
    pairs: usize,
    long_keys: Vec<u8>,
    /// Bytes that the slots and long keys may take.
    memory: usize,
    seeds: [u64; 2],
    staged: [(Slot, u64); BATCH],
    staged_len: usize,
    staged_long_keys: Vec<u8>,
}

// A short key's bytes are read out of its two words.
const _: () = assert!(cfg!(target_endian = "little"));

impl Table {
    /// A table with room for about `expected` keys, which grows within `memory` bytes.
    pub fn new(expected: usize, memory: usize) -> io::Result<Self> {
        let mut count = FEWEST_SLOTS;
        while count < 2 * expected && count < MOST_SLOTS && 3 * count * size_of::<Slot>() <= memory {
            count *= 2;
        }
        Ok(Self {
            slots: allocate(count * size_of::<Slot>())?,
            mask: count - 1,
            len: 0,
            pairs: 0,
            long_keys: Vec::new(),
            memory: memory.min(u32::MAX as usize / 2),
            seeds: [0, 1].map(|n| RandomState::new().hash_one(n)),
            staged: [(Slot::zeroed(), 0); BATCH],
            staged_len: 0,
            staged_long_keys: Vec::new(),
        })
    }

    pub fn len(&self) -> usize {
        self.len
    }

    #[inline(always)]
    fn hash(&self, slot: &Slot) -> u64 {
        if slot.is_long() {
            return slot.key[0];
        }
        let fold = |a: u64, b: u64| {
            let product = u128::from(a) * u128::from(b);
            product as u64 ^ (product >> 64) as u64
        };
        // One round leaves keys such as consecutive numbers in clusters.
        fold(fold(slot.key[0] ^ self.seeds[0], slot.key[1] ^ self.seeds[1]), 0x9E37_79B9_7F4A_7C15)
    }

    /// Adds a pair to the batch, and returns whether the batch is full and must be settled.
    #[inline(always)]
    pub fn stage(&mut self, key: &[u8], around: &[u8], word: u64) -> bool {
        let slot = if key.len() < 16 {
            let bytes = first_16(key, around);
            Slot { key: [bytes as u64, (bytes >> 64) as u64 | (key.len() as u64 + 1) << 56], word }
        } else {
            self.stage_long_key(key, word)
        };
        let hash = self.hash(&slot);
        let home = self.slots.as_ptr().wrapping_add((hash as usize & self.mask) * size_of::<Slot>());
        prefetch(home);
        prefetch(home.wrapping_add(2 * size_of::<Slot>() - 1));
        self.staged[self.staged_len % BATCH] = (slot, hash);
        self.staged_len += 1;
        self.staged_len == BATCH
    }

    #[inline(never)]
    fn stage_long_key(&mut self, key: &[u8], word: u64) -> Slot {
        let place = LONG | (key.len() as u64) << 32 | self.staged_long_keys.len() as u64;
        self.staged_long_keys.extend_from_slice(key);
        Slot { key: [xxh3_64_with_seed(key, self.seeds[0]), place], word }
    }

    /// Whether keys so seldom repeat that it had better be emptied than outgrow the processor's cache.
    #[inline]
    pub fn is_futile(&self) -> bool {
        self.len > TRIAL && self.len > self.pairs / 16 * 15
    }

    /// Grows if the batch needs it. Returns `false` if memory forbids, and the table must be emptied.
    #[inline]
    pub fn make_room(&mut self) -> io::Result<bool> {
        let count = self.mask + 1;
        let crowded = self.len + BATCH > count / 2;
        // While it grows, the old slots and the new are both in memory.
        let can_grow = count < MOST_SLOTS && 3 * self.slots.len() + self.long_keys.len() <= self.memory;
        if crowded && can_grow {
            self.grow()?;
            return Ok(true);
        }
        Ok(self.len + BATCH <= count / 4 * 3 && self.long_keys.len() <= self.memory / 3)
    }

    #[cold]
    fn grow(&mut self) -> io::Result<()> {
        let mut grown = allocate(2 * self.slots.len())?;
        let slots: &mut [Slot] = cast_slice_mut(&mut grown);
        let mask = slots.len() - 1;
        for slot in cast_slice::<_, Slot>(&self.slots).iter().filter(|slot| slot.key[1] != 0) {
            let mut at = self.hash(slot) as usize & mask;
            while slots[at].key[1] != 0 {
                at = (at + 1) & mask;
            }
            slots[at] = *slot;
        }
        (self.slots, self.mask) = (grown, mask);
        Ok(())
    }

    /// Moves the batch into the table, in order, once there is room. `merge` is given a way to get
    /// the key, the word stored for it if any, and the staged word. It returns the word to store.
    #[inline(always)]
    pub fn settle(&mut self, mut merge: impl FnMut(Key, Option<u64>, u64) -> u64) {
        let slots: &mut [Slot] = cast_slice_mut(&mut self.slots);
        let mask = slots.len() - 1;
        for (staged, hash) in &self.staged[..self.staged_len] {
            let key = Key { slot: staged, long_keys: &self.staged_long_keys };
            let mut at = *hash as usize;
            loop {
                let slot = &mut slots[at & mask];
                let found = if staged.is_long() {
                    slot.key[0] == staged.key[0] && slot.is_long() && slot.bytes(&self.long_keys) == key.bytes()
                } else {
                    slot.key == staged.key
                };
                if found {
                    slot.word = merge(key, Some(slot.word), staged.word);
                    break;
                }
                if slot.key[1] == 0 {
                    *slot = Slot { key: staged.key, word: merge(key, None, staged.word) };
                    if staged.is_long() {
                        slot.key[1] = (staged.key[1] >> 32 << 32) | self.long_keys.len() as u64;
                        self.long_keys.extend_from_slice(key.bytes());
                    }
                    self.len += 1;
                    break;
                }
                at = at.wrapping_add(1);
            }
        }
        self.pairs += std::mem::take(&mut self.staged_len);
        self.staged_long_keys.clear();
    }

    /// Each settled key and its word, in no fixed order.
    pub fn entries(&self) -> impl Iterator<Item = (&[u8], u64)> {
        let slots: &[Slot] = cast_slice(&self.slots);
        slots.iter().enumerate().filter_map(move |(at, slot)| {
            if let Some(later) = slots.get(at + AHEAD).filter(|later| later.is_long()) {
                let key = later.bytes(&self.long_keys).as_ptr_range();
                prefetch(key.start);
                prefetch(key.end);
            }
            (slot.key[1] != 0).then(|| (slot.bytes(&self.long_keys), slot.word))
        })
    }

    /// Forgets the settled keys, and keeps the batch.
    pub fn clear(&mut self) {
        // One that is emptied early and often must be small, for that to be cheap.
        match (self.len < self.mask / 8).then(|| allocate(self.slots.len() / 4)) {
            Some(Ok(smaller)) if self.mask >= 4 * FEWEST_SLOTS => (self.slots, self.mask) = (smaller, self.mask / 4),
            _ => self.slots.fill(0),
        }
        self.long_keys.clear();
        (self.len, self.pairs) = (0, 0);
    }
}

/// A staged key, whose bytes are worked out only if they are asked for.
#[derive(Clone, Copy)]
pub(super) struct Key<'a> {
    slot: &'a Slot,
    long_keys: &'a [u8],
}

impl<'a> Key<'a> {
    #[inline(always)]
    pub fn bytes(self) -> &'a [u8] {
        self.slot.bytes(self.long_keys)
    }
}
