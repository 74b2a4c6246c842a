//! Merges sorted streams of records with a tree of losers.

use std::hint::{black_box, select_unpredictable};
use std::io::Read;

use anyhow::{Result, ensure};

use super::record::{self, Layout, MAX_HEADER};
use super::region::prefetch;
use super::rules::Rules;
use crate::limits;

/// A sorted stream of records, and how many bytes of it to buffer.
pub(super) type Source<'a> = (Box<dyn Read + 'a>, usize);

/// Bytes of key in a head.
const WIDTH: usize = 11;
/// The head of a stream that has ended.
const END: Head = Head(u64::MAX, u64::MAX);
/// Room after the buffered bytes, so that a key's prefix is one load.
const SLACK: usize = 16;

/// What a stream competes with: a prefix of its key, then its index in the low 32 bits. It is in halves because the
/// compiler makes a branch of any choice between wider numbers, and who wins is a toss-up.
#[derive(Clone, Copy)]
struct Head(u64, u64);

impl Head {
    #[inline(always)]
    fn number(self) -> u128 {
        u128::from(self.0) << 64 | u128::from(self.1)
    }

    #[inline(always)]
    fn index(self) -> usize {
        self.1 as u32 as usize
    }

    /// Whether only the keys can tell the two apart. `black_box` keeps this one branch, which is seldom taken.
    #[inline(always)]
    fn ties(self, other: Self) -> bool {
        black_box(self.0 ^ other.0 | (self.1 ^ other.1) >> 32 | (self.1 >> 32 & 0xff ^ (WIDTH as u64 + 1))) == 0
    }
}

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
                // The buffers of a wide merge do not all fit in a core's cache.
                let next = self.buffer.as_ptr().wrapping_add(record.end);
                prefetch(next);
                prefetch(next.wrapping_add(64));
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
/// Most matches are decided by one comparison of heads.
pub(super) struct Merge<'a> {
    rules: &'a Rules<'a>,
    cursors: Vec<Cursor<'a>>,
    /// The winner, then the loser at each inner node of the tree.
    heads: Vec<Head>,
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
    fn next_head(&mut self, index: usize) -> Result<Head> {
        let cursor = &mut self.cursors[index];
        if !cursor.advance()? {
            return Ok(END);
        }
        // In an order of the job's own, every prefix is the same and says nothing.
        let prefix = match self.rules.shape.compares {
            true => WIDTH as u128 + 1,
            false => record::prefix(cursor.key(), &cursor.buffer, WIDTH),
        };
        Ok(Head((prefix >> 32) as u64, (prefix as u64) << 32 | index as u64))
    }

    /// The winner and the loser of a match.
    #[inline(always)]
    fn play(&self, a: Head, b: Head) -> (Head, Head) {
        let a_wins = if a.ties(b) { self.wins_on_keys(a, b) } else { a.number() < b.number() };
        let winner = Head(select_unpredictable(a_wins, a.0, b.0), select_unpredictable(a_wins, a.1, b.1));
        (winner, Head(a.0 ^ b.0 ^ winner.0, a.1 ^ b.1 ^ winner.1))
    }

    #[inline(never)]
    fn wins_on_keys(&self, a: Head, b: Head) -> bool {
        let key = |head: Head| self.cursors[head.index()].key();
        self.rules.compare(key(a), key(b)).then(a.1.cmp(&b.1)).is_lt()
    }

    /// The current record's key and value, or `None` at the end.
    #[inline(always)]
    pub fn peek(&self) -> Option<(&[u8], &[u8])> {
        let cursor = self.cursors.get(self.heads[0].index())?;
        Some((cursor.key(), &cursor.buffer[cursor.record.value()]))
    }

    /// A number that is the same for equal keys. It is for [`Self::is_at`].
    #[inline(always)]
    pub fn prefix(&self) -> u128 {
        self.heads[0].number() >> 32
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
        let index = self.heads[0].index();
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
