//! Text for a terminal. Names, paths and errors come from users, and must stay text.

use std::io::{self, Write};
use std::time::Duration;

/// `text` on one line, with nothing in it that a terminal would obey.
pub fn plain(text: &str) -> String {
    let is_unsafe = |c: char| c.is_control() || matches!(c, '\u{202A}'..='\u{202E}' | '\u{2066}'..='\u{2069}');
    text.chars().map(|c| if is_unsafe(c) { c.escape_default().to_string() } else { c.to_string() }).collect()
}

/// Prints a line on standard error.
pub fn note(line: impl AsRef<str>) {
    let _ = writeln!(io::stderr(), "{}", plain(line.as_ref()));
}

/// Writes rows in aligned columns.
pub fn table(out: &mut impl Write, rows: impl IntoIterator<Item = Vec<String>>) -> io::Result<()> {
    let mut aligned = tabwriter::TabWriter::new(Vec::new());
    for row in rows {
        writeln!(aligned, "{}", row.iter().map(|cell| plain(cell)).collect::<Vec<_>>().join("\t"))?;
    }
    let aligned = aligned.into_inner().map_err(|error| io::Error::other(error.to_string()))?;
    String::from_utf8_lossy(&aligned).lines().try_for_each(|line| writeln!(out, "{}", line.trim_end()))
}

pub fn duration(duration: Duration) -> String {
    match duration.as_secs() {
        0 => format!("{} ms", duration.as_millis()),
        1..120 => format!("{:.1} s", duration.as_secs_f64()),
        seconds @ 120..7_200 => format!("{} min", seconds / 60),
        seconds @ 7_200..172_800 => format!("{} h", seconds / 3_600),
        seconds => format!("{} days", seconds / 86_400),
    }
}

/// `count` and `noun`, in the plural if need be.
pub fn counted(count: impl Into<u64>, noun: &str) -> String {
    let count = count.into();
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
