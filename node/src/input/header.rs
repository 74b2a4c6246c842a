//! Finds a CSV file's delimiter and column names, and refuses to guess where it cannot be sure.

use std::collections::HashSet;

use anyhow::{Result, bail, ensure};
use mr_job::protocol::Lines;
use mr_job::reading::{self, Csv, Rows};

const DELIMITERS: [u8; 3] = [b',', b';', b'\t'];

/// The start of a file, as it reads with one delimiter.
struct Reading {
    csv: Csv,
    line: u64,
    /// Bytes and lines up to the end of the header.
    end: (u64, u64),
    /// The width of the row below, if there is one.
    below: Option<usize>,
}

impl Reading {
    fn width(&self) -> usize {
        self.csv.columns.len()
    }

    fn fits(&self) -> bool {
        self.below.is_none_or(|width| width == self.width())
    }
}

fn read(lines: &Lines, delimiter: u8) -> Result<Option<Reading>> {
    let mut rows = Rows::open(lines, delimiter)?;
    let Some(line) = rows.next_row()? else { return Ok(None) };
    let name = |field| reading::text(field, &lines.file, line).map(|name| name.trim().to_owned());
    let columns = rows.fields().map(name).collect::<Result<_>>()?;
    let end = (rows.offset, rows.line);
    let below = rows.next_row().ok().flatten().map(|_| rows.fields().len());
    Ok(Some(Reading { csv: Csv { delimiter, columns }, line, end, below }))
}

/// Takes the header off `lines`, and notes what it says in their form.
pub(super) fn take(lines: &mut Lines, delimiter: Option<u8>) -> Result<()> {
    let tried = delimiter
        .as_ref()
        .map_or(&DELIMITERS[..], std::slice::from_ref)
        .iter()
        .map(|&delimiter| read(lines, delimiter));
    // A quote may look unclosed under the wrong delimiter.
    let (readings, errors): (Vec<_>, Vec<_>) = tried.partition(Result::is_ok);
    if let Some(Err(error)) = errors.into_iter().next().filter(|_| readings.is_empty()) {
        return Err(error);
    }
    let mut readings: Vec<_> = readings.into_iter().flatten().flatten().collect();
    let rank = |reading: &Reading| (reading.width() > 1, reading.fits(), reading.width());
    readings.sort_by_key(rank);
    let Some(best) = readings.pop() else {
        lines.form.csv = Some(Csv { delimiter: delimiter.unwrap_or(b','), columns: Vec::new() });
        return Ok(());
    };
    let (place, columns) = (format!("{}:{}", lines.file, best.line), &best.csv.columns);
    let is_tie = best.width() > 1 && readings.last().is_some_and(|other| rank(other) == rank(&best));
    ensure!(!is_tie, "{place}: it is unclear what separates the columns; give --delimiter");

    let named = columns.iter().filter(|name| !name.is_empty()).count();
    let is_lone_cell = named == 1 && !columns[0].is_empty();
    if is_lone_cell && (best.width() > 1 || readings.iter().chain([&best]).any(|reading| !reading.fits())) {
        bail!("{place}: {:.60?} looks like a title, not a header; give --skip-lines, or else --delimiter", columns[0]);
    }
    let mut seen = HashSet::new();
    if let Some(twice) = columns.iter().find(|name| !name.is_empty() && !seen.insert(*name)) {
        bail!("{place}: two columns are named {twice:?}; rename one or, if this is not the header, give --skip-lines");
    }
    (lines.form.skip, lines.first_line) = (lines.form.skip + best.end.0, best.end.1);
    lines.form.csv = Some(best.csv);
    Ok(())
}
