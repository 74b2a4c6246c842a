//! What a node asks of the file system. The small files written here are private to the user, and survive a power
//! cut whole or not at all.

use std::fs::{self, DirBuilder, File, Metadata};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Component, Path};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

/// Makes a folder, and any missing above it, for this user alone.
pub fn make_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Flushes a file's bytes, or a folder's names.
pub fn flush(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

/// The folder that `path` is in, which for a bare name is the current one.
pub fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Whether a name, joined to a folder, leads to something within it.
pub fn stays_inside(name: &Path) -> bool {
    name.components().all(|part| matches!(part, Component::Normal(_)))
}

/// A file's bytes, or `None` if there is no such file.
pub fn read(path: &Path) -> io::Result<Option<Vec<u8>>> {
    fs::read(path).map(Some).or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(None) } else { Err(error) })
}

/// Writes a file in place of any that is there.
pub fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    draft(path, bytes)?.persist(path)?;
    flush(parent(path))
}

/// A file's bytes, after writing `make()` there if it is missing. Of several racers, one wins.
pub fn read_or_make(path: &Path, make: impl FnOnce() -> Vec<u8>) -> io::Result<Vec<u8>> {
    if let Some(bytes) = read(path)? {
        return Ok(bytes);
    }
    match draft(path, &make())?.persist_noclobber(path) {
        Err(failure) if failure.error.kind() != ErrorKind::AlreadyExists => return Err(failure.error),
        _ => flush(parent(path))?,
    }
    fs::read(path)
}

fn draft(path: &Path, bytes: &[u8]) -> io::Result<NamedTempFile> {
    make_folder(parent(path))?;
    let mut file = NamedTempFile::new_in(parent(path))?;
    file.write_all(bytes)?;
    file.as_file().sync_all()?;
    Ok(file)
}

/// Runs work that waits on the disk, off the threads that answer heartbeats.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await {
        Ok(outcome) => outcome,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        Err(_shutting_down) => std::future::pending().await,
    }
}

/// What tells a file or folder from a copy of it.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Fingerprint {
    inode: u64,
    created: Option<SystemTime>,
}

impl Fingerprint {
    pub fn of(file: &Metadata) -> Self {
        Self { inode: file.ino(), created: file.created().ok() }
    }
}

pub fn fingerprint(path: &Path) -> io::Result<Fingerprint> {
    fs::metadata(path).map(|file| Fingerprint::of(&file))
}

/// Bytes on a file system.
#[derive(Clone, Copy)]
pub struct Space {
    pub free: u64,
    pub total: u64,
}

/// One that does not tell its size is taken to have room.
pub fn space(path: &Path) -> Space {
    let told = rustix::fs::statvfs(path).ok().filter(|disk| disk.f_blocks > 0);
    let [free, total] =
        told.map_or([u64::MAX; 2], |disk| [disk.f_bavail, disk.f_blocks].map(|n| n.saturating_mul(disk.f_frsize)));
    Space { free, total }
}

/// Frees a range of a file, and leaves the file looking untouched.
#[cfg(target_os = "linux")]
pub fn punch_hole(path: &Path, offset: u64, len: u64) -> io::Result<()> {
    use rustix::fs::{FallocateFlags, fallocate};
    let file = File::options().write(true).open(path)?;
    let modified = file.metadata()?.modified()?;
    fallocate(&file, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, offset, len)?;
    file.set_modified(modified)
}

#[cfg(not(target_os = "linux"))]
pub fn punch_hole(_: &Path, _: u64, _: u64) -> io::Result<()> {
    Err(ErrorKind::Unsupported.into())
}

/// Hints that a range of a file will not be read again, so that other data may have its place in the page cache.
pub fn uncache(path: &Path, offset: u64, len: u64) {
    #[cfg(target_os = "linux")]
    if let (Ok(file), len @ Some(_)) = (File::open(path), len.try_into().ok()) {
        let _ = rustix::fs::fadvise(file, offset, len, rustix::fs::Advice::DontNeed);
    }
    let _ = (path, offset, len);
}
