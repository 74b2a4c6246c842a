//! What a mapper reads on its standard input.

use std::io::{self, BufWriter, Write};

use anyhow::Result;
use mr_job::engine::Blocks;
use mr_job::protocol::Lines;
use mr_job::reading::{self, Csv, Rows};

/// Writes a file to a mapper: as lines, as CSV under its header, or as it is.
pub(super) fn feed(file: &Lines, to: &mut impl Write) -> Result<()> {
    if let Some(csv) = &file.form.csv {
        return feed_rows(file, csv, &mut BufWriter::with_capacity(64 << 10, to));
    }
    if file.form.binary {
        return Ok(io::copy(&mut reading::open(file)?, to).map(drop)?);
    }
    let mut buffer = Vec::new();
    let mut blocks = Blocks::open(file, &mut buffer)?;
    while let Some(block) = blocks.next_block()? {
        to.write_all(block.bytes)?;
    }
    Ok(())
}

/// Each row ends in LF, and has quotes only where it needs them.
fn feed_rows(file: &Lines, Csv { delimiter, columns }: &Csv, to: &mut impl Write) -> Result<()> {
    let mut write = |fields: &mut dyn Iterator<Item = &[u8]>| {
        for (index, field) in fields.enumerate() {
            to.write_all(&[*delimiter][..index.min(1)])?;
            if field.iter().any(|byte| [b'"', b'\n', b'\r', *delimiter].contains(byte)) {
                let doubled = Vec::from_iter(field.split(|&byte| byte == b'"')).join(&b"\"\""[..]);
                to.write_all(&[b"\"", &doubled[..], b"\""].concat())?;
            } else {
                to.write_all(field)?;
            }
        }
        to.write_all(b"\n")
    };
    write(&mut columns.iter().map(String::as_bytes))?;
    let mut rows = Rows::open(file, *delimiter)?;
    while let Some(line) = rows.next_row()? {
        rows.check_width(line, columns.len())?;
        write(&mut rows.fields())?;
    }
    Ok(to.flush()?)
}
