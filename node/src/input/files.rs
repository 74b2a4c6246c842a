//! Finds the files that a user's arguments stand for, and checks each before any work starts.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use mr_job::protocol::{Extent, Lines};
use walkdir::{DirEntry, WalkDir};

const UTF_8_BOM: &[u8] = b"\xEF\xBB\xBF";

/// First bytes of files that would give a wrong result if they were read as plain lines.
const NOT_PLAIN: [(&[u8], &str); 5] = [
    (b"\x1F\x8B", "is compressed with gzip; decompress it first"),
    (b"\x28\xB5\x2F\xFD", "is compressed with zstd; decompress it first"),
    (b"\xFD7zXZ\0", "is compressed with xz; decompress it first"),
    (b"\xFF\xFE", "is UTF-16 text; save it as UTF-8"),
    (b"\xFE\xFF", "is UTF-16 text; save it as UTF-8"),
];

/// All the lines of each file, in order, up to the length that it has now. Empty files are left out.
pub fn list(arguments: &[PathBuf]) -> Result<Vec<Lines>> {
    let mut files = Vec::new();
    for argument in arguments {
        let walk = WalkDir::new(argument).follow_links(true).sort_by_file_name();
        for entry in walk.into_iter().filter_entry(|entry| entry.depth() == 0 || !is_skipped(entry)) {
            let entry = entry.map_err(|error| unreadable(&error, argument))?;
            if !entry.file_type().is_dir() {
                let name = entry.path().display();
                ensure!(
                    entry.file_type().is_file(),
                    "the input {name} is not a file or folder; save it to a file first"
                );
                files.push(examine(entry.path())?);
            }
        }
    }
    files.retain(|file| file.extent.len > 0);
    Ok(files)
}

fn is_skipped(entry: &DirEntry) -> bool {
    entry.file_name().as_encoded_bytes().starts_with(b".") || entry.file_name() == "_SUCCESS"
}

fn unreadable(error: &walkdir::Error, argument: &Path) -> anyhow::Error {
    let path = error.path().unwrap_or(argument).display();
    match error.io_error() {
        Some(error) if error.kind() == std::io::ErrorKind::NotFound => {
            anyhow!("the input {path} does not exist; check the path")
        }
        Some(error) => anyhow!("cannot read the input {path}: {error}"),
        None => anyhow!("the input {path} is a link to a folder that holds it; remove the link"),
    }
}

fn examine(path: &Path) -> Result<Lines> {
    let name = path.to_string_lossy().into_owned();
    let look = || {
        let (file, mut start) = (File::open(path)?, Vec::with_capacity(16));
        let len = file.metadata()?.len();
        file.take(10).read_to_end(&mut start)?;
        std::io::Result::Ok((len, start, std::path::absolute(path)?))
    };
    let (len, start, path) = look().with_context(|| format!("cannot read the input {name}"))?;
    if let Some((_, trouble)) = NOT_PLAIN.iter().find(|(magic, _)| start.starts_with(magic)) {
        bail!("the input {name} {trouble}");
    }
    let is_bzip2 = start.starts_with(b"BZh") && start.ends_with(b"1AY&SY");
    ensure!(!is_bzip2, "the input {name} is compressed with bzip2; decompress it first");
    ensure!(len > 0 || start.is_empty(), "the input {name} does not tell its size; save it to a file first");
    let offset = if start.starts_with(UTF_8_BOM) { UTF_8_BOM.len() as u64 } else { 0 };
    Ok(Lines { extent: Extent { path, offset, len: len.saturating_sub(offset) }, file: name, first_line: 1 })
}
