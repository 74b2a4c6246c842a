//! Finds the files that a user's arguments stand for.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use glob::{MatchOptions, Pattern};
use walkdir::{DirEntry, WalkDir};

/// A file, and what the job calls it.
#[derive(Clone)]
pub struct Found {
    pub path: PathBuf,
    pub name: String,
    /// It is a part of an earlier job's result, so it is UTF-8 and has no title, whatever the options say.
    pub is_result: bool,
}

/// The files under a path, or under each match of a glob, in name order. A name that exists is no glob.
pub fn find(argument: &Path) -> Result<Vec<Found>> {
    if argument.symlink_metadata().is_ok() || !is_glob(argument.as_os_str()) {
        return walk(argument);
    }
    let mut matches = vec![PathBuf::new()];
    for part in argument {
        matches = matches.iter().map(|start| extend(start, part)).collect::<Result<Vec<_>>>()?.concat();
    }
    // With `**`, a folder matches along with what is in it.
    matches.sort();
    matches.dedup_by(|later, earlier| later.starts_with(earlier));
    ensure!(!matches.is_empty(), "the input {} matches no file; check the pattern", argument.display());
    Ok(matches.iter().map(|path| walk(or_here(path))).collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
}

fn is_glob(text: &OsStr) -> bool {
    text.to_string_lossy().contains(['*', '?', '['])
}

fn or_here(path: &Path) -> &Path {
    if path.as_os_str().is_empty() { Path::new(".") } else { path }
}

/// The paths that one more part of a glob leads to. The glob crate's own walk follows a loop of links.
fn extend(start: &Path, part: &OsStr) -> Result<Vec<PathBuf>> {
    let (root, literal) = (or_here(start), start.join(part));
    if !is_glob(part) || !root.is_dir() || literal.exists() {
        return Ok(Vec::from_iter(literal.exists().then_some(literal)));
    }
    if part == "**" {
        let folders = entries(root).filter(|entry| entry.as_ref().map_or(true, |entry| entry.file_type().is_dir()));
        return folders.map(|entry| Ok(start.join(entry?.path().strip_prefix(root)?))).collect();
    }
    let pattern = Pattern::new(&part.to_string_lossy())
        .with_context(|| format!("{} is no file, and no glob", literal.display()))?;
    let options = MatchOptions { require_literal_leading_dot: true, ..MatchOptions::new() };
    let names =
        root.read_dir().and_then(|names| names.map(|entry| Ok(entry?.file_name())).collect::<Result<Vec<_>, _>>());
    let names = names.with_context(|| format!("cannot read the input {}", root.display()))?.into_iter();
    Ok(names
        .filter(|name| pattern.matches_with(&name.to_string_lossy(), options))
        .map(|name| start.join(name))
        .collect())
}

fn entries(root: &Path) -> impl Iterator<Item = Result<DirEntry>> {
    let walk = WalkDir::new(root).follow_links(true).sort_by_file_name().into_iter();
    walk.filter_entry(|entry| entry.depth() == 0 || !is_skipped(entry))
        .map(|entry| entry.map_err(|error| unreadable(&error, root)))
}

fn walk(root: &Path) -> Result<Vec<Found>> {
    let mut files = Vec::new();
    for entry in entries(root) {
        let entry = entry?;
        let name = entry.path().to_string_lossy().into_owned();
        if !entry.file_type().is_dir() {
            ensure!(entry.file_type().is_file(), "the input {name} is not a file or folder; move it away");
            files.push(Found { path: entry.into_path(), name, is_result: false });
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
