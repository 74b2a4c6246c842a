//! Finds a CSV file's delimiter and column names, and refuses to guess where it cannot be sure.

use std::collections::HashSet;

use anyhow::{Result, bail, ensure};
use mr_job::protocol::Lines;
use mr_job::reading::{self, Csv, Rows};

const DELIMITERS: [u8; 3] = [b',', b';', b'\t'];

/// Rows below the header that are looked at.
const ROWS: usize = 20;

/// The start of a file, as it reads with one delimiter.
struct Reading {
    csv: Csv,
    line: u64,
    /// Bytes and lines up to the end of the header.
    end: (u64, u64),
    /// For each of the first rows, which of its fields hold something.
    below: Vec<Vec<bool>>,
}

impl Reading {
    fn width(&self) -> usize {
        self.csv.columns.len()
    }

    fn fitting_rows(&self) -> usize {
        self.below.iter().filter(|row| row.len() == self.width()).count()
    }

    /// The first column may go unnamed, as an index often does.
    fn has_unnamed_data(&self) -> bool {
        let mut unnamed = (1..self.width()).filter(|&column| self.csv.columns[column].is_empty());
        unnamed.any(|column| self.below.iter().any(|row| row.get(column) == Some(&true)))
    }
}

fn read(lines: &Lines, delimiter: u8) -> Result<Option<Reading>> {
    let mut rows = Rows::open(lines, delimiter)?;
    let Some(line) = rows.next_row()? else { return Ok(None) };
    let name = |field| reading::text(field, &lines.file, line).map(|name| name.trim().to_owned());
    let columns = rows.fields().map(name).collect::<Result<_>>()?;
    let end = (rows.cursor.offset, rows.cursor.line);
    let next = || rows.next_row().ok()?.map(|_| rows.fields().map(|field| !field.is_empty()).collect());
    let below = std::iter::from_fn(next).take(ROWS).collect();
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

    let mut readings: Vec<_> = readings.into_iter().flatten().flatten().collect();
    if let Some(Err(error)) = errors.into_iter().next().filter(|_| readings.iter().all(|reading| reading.width() == 1))
    {
        return Err(error);
    }
    let rank = |reading: &Reading| (reading.width() > 1, reading.fitting_rows(), reading.width());
    readings.sort_by_key(rank);
    let Some(mut best) = readings.pop() else {
        lines.form.csv = Some(Csv { delimiter: delimiter.unwrap_or(b','), columns: Vec::new() });
        return Ok(());
    };
    let (place, columns) = (format!("{}:{}", lines.file, best.line), &best.csv.columns);
    let is_tie = best.width() > 1 && readings.last().is_some_and(|other| rank(other) == rank(&best));
    ensure!(!is_tie, "{place}: it is unclear what separates the columns; give --delimiter");

    let has_wide_rows = |reading: &Reading| reading.below.iter().any(|row| row.len() > 1);
    let is_over_a_table = best.width() == 1 && delimiter.is_none() && readings.iter().chain([&best]).any(has_wide_rows);
    if is_over_a_table || best.has_unnamed_data() {
        let otherwise = if is_over_a_table { "--delimiter" } else { "a name to each column" };
        bail!("{place}: {:.60?} looks like a title, not a header; give --skip-lines, or else {otherwise}", columns[0]);
    }
    let mut seen = HashSet::new();
    if let Some(twice) = columns.iter().find(|name| !name.is_empty() && !seen.insert(*name)) {
        bail!("{place}: two columns are named {twice:?}; rename one or, if this is not the header, give --skip-lines");
    }
    // So that no field hides another.
    for (name, number) in best.csv.columns.iter_mut().zip(1..).skip(1).filter(|(name, _)| name.is_empty()) {
        *name = format!("column {number}");
    }
    (lines.form.skip, lines.first_line) = (lines.form.skip + best.end.0, best.end.1);
    lines.form.csv = Some(best.csv);
    Ok(())
}
