//! The engine's limits, each with its unit and reason.

/// Bytes in one input line. A line is held whole, so this bounds what a file with no line ends costs.
pub const LINE: usize = 64 << 20;

/// Bytes in one emitted key and value together. It leaves room for a longest line in each.
pub const RECORD: usize = 2 * LINE;

/// Bytes of text in a side file, or in a file that a job reads whole.
pub const FILE: usize = 256 << 20;

/// Bytes that one record may emit while bad records are skipped, since they are held until it has succeeded.
pub const HELD: usize = LINE;
pub(crate) const TOO_MUCH_HELD: &str =
    "one record emits over 64 MiB, too much to hold back; leave out --skip-bad-records";

/// Reducers in one job. Every map output ends in a table with a row for each.
pub const REDUCERS: u32 = 10_000;

/// Counter names in one task or job. Counters travel through the replicated log.
pub const COUNTERS: usize = 1_000;

/// Bytes in a counter's name, for the same reason.
pub const COUNTER_NAME: usize = 256;

/// Bytes in all the bounds of a sorted job, which travel through the replicated log.
pub const BOUNDS: usize = 2 << 20;

/// Bytes in one message between a node and a runner. The longest lists a segment per map task.
pub const MESSAGE: usize = 256 << 20;

/// The error for a line that is longer than [`LINE`].
pub fn long_line(file: &str, line: u64) -> String {
    format!("{file}:{line}: the line is longer than the limit of {} MiB; break it up", LINE >> 20)
}
