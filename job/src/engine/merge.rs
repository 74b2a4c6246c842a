//! Merges sorted streams of records with a tree of losers.

use std::hint::select_unpredictable;
use std::io::Read;

use anyhow::{Result, ensure};

use super::record::{self, Layout, MAX_HEADER};
use super::rules::Rules;
use crate::limits;

/// A sorted stream of records, and how many bytes of it to buffer.
pub(super) type Source<'a> = (Box<dyn Read + 'a>, usize);

/// Bytes of key in a head.
const WIDTH: usize = 11;
/// The head of a stream that has ended.
const END: u128 = u128::MAX;
/// Room after the buffered bytes, so that a key's prefix is one load.
const SLACK: usize = 16;

/// One stream's current record.
struct Cursor<'a> {
    source: Box<dyn Read + 'a>,
    buffer: Vec<u8>,
    filled: usize,
    record: Layout,
}

impl Cursor<'_> {
    /// Moves to the next record, and returns whether there is one.
    #[inline(always)]
    fn advance(&mut self) -> Result<bool> {
        let start = self.record.end;
        match Layout::read(&self.buffer[start..self.filled]).map(|layout| layout.at(start)) {
            Some(record) if record.end <= self.filled => {
                self.record = record;
                Ok(true)
            }
            _ => self.refill(),
        }
    }

    #[cold]
    fn refill(&mut self) -> Result<bool> {
        self.buffer.copy_within(self.record.end..self.filled, 0);
        self.filled -= self.record.end;
        self.record = Layout::default();
        loop {
            let layout = Layout::read(&self.buffer[..self.filled]);
            if let Some(record) = layout.filter(|record| record.end <= self.filled) {
                self.record = record;
                return Ok(true);
            }
            let needed = layout.map_or(MAX_HEADER, |record| record.end);
            ensure!(needed <= limits::RECORD + MAX_HEADER, "a key and its value are too long to merge");
            if self.buffer.len() < needed + SLACK {
                self.buffer.resize(needed + SLACK, 0);
            }
            let room = self.filled..self.buffer.len() - SLACK;
            match self.source.read(&mut self.buffer[room])? {
                0 => {
                    ensure!(self.filled == 0, "a sorted run ends in the middle of a record");
                    return Ok(false);
                }
                len => self.filled += len,
            }
        }
    }

    #[inline(always)]
    fn key(&self) -> &[u8] {
        &self.buffer[self.record.key()]
    }
}

/// The records of many streams in order, with ties going to the earlier stream.
///
/// Streams compete by their *heads*: a prefix of the key, then the stream's index in the low 32 bits.
/// Most matches are so decided by one comparison of numbers.
pub(super) struct Merge<'a> {
    rules: &'a Rules<'a>,
    cursors: Vec<Cursor<'a>>,
    /// The winner, then the loser at each inner node of the tree.
    heads: Vec<u128>,
}

impl<'a> Merge<'a> {
    pub fn new(rules: &'a Rules<'a>, sources: Vec<Source<'a>>) -> Result<Self> {
        let cursor = |(source, size): Source<'a>| Cursor {
            source,
            buffer: vec![0; size + SLACK],
            filled: 0,
            record: Layout::default(),
        };
        let count = sources.len();
        let cursors = sources.into_iter().map(cursor).collect();
        let mut merge = Self { rules, cursors, heads: vec![END; count.max(1)] };
        let mut winners = vec![END; 2 * count.max(1)];
        for index in 0..count {
            winners[count + index] = merge.next_head(index)?;
        }
        for node in (1..count).rev() {
            (winners[node], merge.heads[node]) = merge.play(winners[2 * node], winners[2 * node + 1]);
        }
        merge.heads[0] = winners[1];
        Ok(merge)
    }

    #[inline(always)]
    fn next_head(&mut self, index: usize) -> Result<u128> {
        let cursor = &mut self.cursors[index];
        if !cursor.advance()? {
            return Ok(END);
        }
        // In an order of the job's own, every prefix is the same and says nothing.
        let prefix = match self.rules.shape.compares {
            true => WIDTH as u128 + 1,
            false => record::prefix(cursor.key(), &cursor.buffer, WIDTH),
        };
        Ok(prefix << 32 | index as u128)
    }

    /// The winner and the loser of a match.
    #[inline(always)]
    fn play(&self, a: u128, b: u128) -> (u128, u128) {
        if a >> 32 == b >> 32 && record::is_cut(a >> 32, WIDTH) && a != END {
            return self.play_on_keys(a, b);
        }
        let a_wins = a < b;
        (select_unpredictable(a_wins, a, b), select_unpredictable(a_wins, b, a))
    }

    #[inline(never)]
    fn play_on_keys(&self, a: u128, b: u128) -> (u128, u128) {
        let key = |head: u128| self.cursors[head as u32 as usize].key();
        if self.rules.compare(key(a), key(b)).then(a.cmp(&b)).is_lt() { (a, b) } else { (b, a) }
    }

    /// The current record's key and value, or `None` at the end.
    #[inline(always)]
    pub fn peek(&self) -> Option<(&[u8], &[u8])> {
        let cursor = self.cursors.get(self.heads[0] as u32 as usize)?;
        Some((cursor.key(), &cursor.buffer[cursor.record.value()]))
    }

    /// A number that is the same for equal keys. It is for [`Self::is_at`].
    #[inline(always)]
    pub fn prefix(&self) -> u128 {
        self.heads[0] >> 32
    }

    /// Whether the current record has `key`, which had `prefix` when it was current.
    #[inline(always)]
    pub fn is_at(&self, prefix: u128, key: &[u8]) -> bool {
        prefix == self.prefix()
            && (!record::is_cut(prefix, WIDTH) || self.peek().is_some_and(|(current, _)| current == key))
    }

    /// Moves past the current record, which there must be.
    #[inline]
    pub fn advance(&mut self) -> Result<()> {
        let index = self.heads[0] as u32 as usize;
        let mut winner = self.next_head(index)?;
        let mut node = (self.cursors.len() + index) / 2;
        while node > 0 {
            (winner, self.heads[node]) = self.play(winner, self.heads[node]);
            node /= 2;
        }
        self.heads[0] = winner;
        Ok(())
    }
}
