//! Tells a file that has only grown from one that was rewritten while a job read it.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;
use std::time::SystemTime;

use anyhow::{Context, Result};

/// Bytes that are compared at each end of a file that has grown.
const END: u64 = 4 << 10;

/// What a file was like when it was listed.
pub struct Witness {
    name: String,
    pub path: PathBuf,
    pub(super) len: u64,
    inode: u64,
    modified: SystemTime,
    ends: blake3::Hash,
}

/// The start of `file`, and a hash of that and the bytes up to `len`.
fn ends(file: &File, len: u64) -> io::Result<(Vec<u8>, blake3::Hash)> {
    let (mut head, mut tail) = (Vec::with_capacity(END as usize), vec![0; len.saturating_sub(END).min(END) as usize]);
    // A file of no length is read all the same, in case it only claims to be empty.
    file.take(len.clamp(1, END)).read_to_end(&mut head)?;
    let start = len - tail.len() as u64;
    file.read_exact_at(&mut tail, start)?;
    let hash = blake3::Hasher::new().update(&head[..head.len().min(len as usize)]).update(&tail).finalize();
    Ok((head, hash))
}

impl Witness {
    /// Also returns the file's first bytes.
    pub(super) fn take(file: &File, path: PathBuf, name: String) -> io::Result<(Self, Vec<u8>)> {
        let now = file.metadata()?;
        let (head, ends) = ends(file, now.len())?;
        Ok((Self { name, path, len: now.len(), inode: now.ino(), modified: now.modified()?, ends }, head))
    }

    /// Fails unless the file is as it was, or seems only to have grown. Returns whether it has.
    pub fn confirm(&self) -> Result<bool> {
        let look = || {
            let now = std::fs::metadata(&self.path).ok().filter(|now| now.ino() == self.inode)?;
            if now.len() == self.len {
                return (now.modified().ok()? == self.modified).then_some(false);
            }
            (now.len() > self.len && ends(&File::open(&self.path).ok()?, self.len).ok()?.1 == self.ends).then_some(true)
        };
        look().with_context(|| changed(&self.name))
    }
}

pub(super) fn changed(name: &str) -> String {
    format!("{name} was changed while the job read it; run the job again")
}
