//! Finds the files that a user's arguments stand for.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use walkdir::{DirEntry, WalkDir};

/// A file, and what the job calls it.
pub struct Found {
    pub path: PathBuf,
    pub name: String,
}

/// The files under a path, or under each match of a glob, in name order. A name that exists is no glob.
pub fn find(argument: &Path) -> Result<Vec<Found>> {
    let pattern =
        argument.to_str().filter(|text| text.contains(['*', '?', '[']) && argument.symlink_metadata().is_err());
    let Some(pattern) = pattern else { return walk(argument) };
    let options = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
    // At the end, `**` would match only folders. `*` matches all, and folders are read recursively anyway.
    let widened = pattern.strip_suffix("**").map(|start| format!("{start}*"));
    let matches = glob::glob_with(widened.as_deref().unwrap_or(pattern), options)
        .with_context(|| format!("the input {pattern} is no file, and no glob"))?;
    let mut matches = matches.collect::<Result<Vec<_>, _>>()?;
    ensure!(!matches.is_empty(), "the input {pattern} matches no file; check the pattern");
    // With `**`, a folder matches along with what is in it.
    matches.sort();
    matches.dedup_by(|later, earlier| later.starts_with(earlier));
    Ok(matches.iter().map(|path| walk(path)).collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
}

fn walk(root: &Path) -> Result<Vec<Found>> {
    let mut files = Vec::new();
    let walk = WalkDir::new(root).follow_links(true).sort_by_file_name();
    for entry in walk.into_iter().filter_entry(|entry| entry.depth() == 0 || !is_skipped(entry)) {
        let entry = entry.map_err(|error| unreadable(&error, root))?;
        let name = entry.path().to_string_lossy().into_owned();
        if !entry.file_type().is_dir() {
            ensure!(entry.file_type().is_file(), "the input {name} is not a file or folder; move it away");
            files.push(Found { path: entry.into_path(), name });
        }
    }
    Ok(files)
}

fn is_skipped(entry: &DirEntry) -> bool {
    entry.file_name().as_encoded_bytes().starts_with(b".") || entry.file_name() == "_SUCCESS"
}

fn unreadable(error: &walkdir::Error, root: &Path) -> anyhow::Error {
    let path = error.path().unwrap_or(root).display();
    match error.io_error() {
        Some(error) if error.kind() == std::io::ErrorKind::NotFound => {
            anyhow!("the input {path} does not exist; check the path")
        }
        Some(error) => anyhow!("cannot read the input {path}: {error}"),
        None => anyhow!("the input {path} is a link to a folder that holds it; remove the link"),
    }
}
