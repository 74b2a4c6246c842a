//! Works out how a file is to be read, from its first bytes and the user's options.

use std::fs::File;
use std::io::Read;

use anyhow::{Context, Result, ensure};
use encoding_rs::{Encoding, UTF_8};
use mr_job::protocol::{Extent, Lines};
use mr_job::reading::{self, Compression, Cursor, Form};

use super::{Found, Witness, header};

/// The length of a byte order mark once it is UTF-8.
const BOM: u64 = 3;

#[derive(Clone, Copy, Default)]
pub struct Options {
    /// For text with no byte order mark.
    pub encoding: Option<&'static Encoding>,
    pub skip_lines: u64,
    pub csv: bool,
    pub delimiter: Option<u8>,
    /// The bytes are taken as they are.
    pub binary: bool,
    /// The extent stays the whole file, so that it can be copied.
    pub whole: bool,
}

/// All the records of a file, up to the length that it has now.
pub fn examine(Found { path, name, is_result }: Found, options: Options) -> Result<(Lines, Witness)> {
    let options = if is_result { Options { encoding: None, skip_lines: 0, ..options } } else { options };
    let look = || Witness::take(&File::open(&path)?, std::path::absolute(&path)?, name.clone());
    let (witness, mut start) = look().with_context(|| format!("cannot read the input {name}"))?;
    ensure!(witness.len > 0 || start.is_empty(), "the input {name} does not tell its size; pipe it in, and give `-`");
    start.truncate(10);
    let form = Form { compression: Compression::of(&start), ..Form::default() };
    let extent = Extent { path: witness.path.clone(), offset: 0, len: witness.len };
    let mut lines = Lines { extent, file: name, first_line: 1, form };
    if options.binary {
        return Ok((Lines { form: Form { binary: true, ..Form::default() }, ..lines }, witness));
    }
    if lines.form.compression.is_some() {
        start.clear();
        reading::open(&lines)?.take(BOM).read_to_end(&mut start).with_context(|| reading::unreadable(&lines))?;
    }
    let marked = Encoding::for_bom(&start).map(|(encoding, _)| encoding);
    let encoding = marked.or(options.encoding).filter(|&encoding| encoding != UTF_8);
    lines.form.encoding = encoding.map(|encoding| encoding.name().to_owned());
    lines.form.skip = if marked.is_some() { BOM } else { 0 };

    if options.skip_lines > 0 {
        let mut cursor = Cursor::open(&lines, 8 << 10)?;
        cursor.skip_lines(options.skip_lines)?;
        (lines.form.skip, lines.first_line) = (lines.form.skip + cursor.offset, cursor.line);
    }
    if options.csv {
        header::take(&mut lines, options.delimiter)?;
    }
    if lines.form.compression.is_none() && encoding.is_none() && !options.whole {
        let skip = std::mem::take(&mut lines.form.skip).min(lines.extent.len);
        (lines.extent.offset, lines.extent.len) = (skip, lines.extent.len - skip);
    }
    Ok((lines, witness))
}

/// Examines files on all cores, since no task starts until that is done.
pub fn examine_all(found: Vec<Found>, options: Options) -> Result<Vec<(Lines, Witness)>> {
    let share = found.len().div_ceil(std::thread::available_parallelism().map_or(1, usize::from)).max(256);
    let examine_each = |files: &[Found]| files.iter().map(|file| examine(file.clone(), options)).collect::<Vec<_>>();
    std::thread::scope(|scope| {
        let threads: Vec<_> = found.chunks(share).map(|files| scope.spawn(|| examine_each(files))).collect();
        threads.into_iter().flat_map(|thread| thread.join().expect("examining does not panic")).collect()
    })
}

/// Walks through a file's bytes as they are stored, which is where it is cut.
pub(super) fn stored(file: &Lines, buffer: usize) -> Result<Cursor> {
    Cursor::open(&Lines { form: Form::default(), ..file.clone() }, buffer)
}

/// Whether reading can start after any line end in the stored bytes.
pub fn can_be_cut(Lines { form, .. }: &Lines) -> bool {
    let keeps_line_ends =
        |name: &String| Encoding::for_label(name.as_bytes()).is_some_and(Encoding::is_ascii_compatible);
    form.compression.is_none() && form.skip == 0 && !form.binary && form.encoding.iter().all(keeps_line_ends)
}
