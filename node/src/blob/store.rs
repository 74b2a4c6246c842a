//! Blobs on this node's disk, and the pins that keep them there.
//!
//! A blob is the file `blobs/HASH`, and a pin on it the empty file `pins/PIN/HASH`. A blob with no pin
//! is cache. Every method waits on the disk.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, Instant, SystemTime};

use mr_job::protocol::Hash;
use mr_job::segments::{self, Segment};
use tempfile::TempPath;
use tokio::sync::Notify;

use super::discards::Discards;
use super::loans::Loans;
use crate::{disk, limits};

/// How long a file that looks untouched is believed to match its name.
const TRUST: Duration = Duration::from_secs(600);

/// A reason to keep blobs, which is given up for all of them at once. It must do as a file name.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Pin(pub String);

pub struct Store {
    folder: PathBuf,
    /// Bytes of unpinned blobs to keep.
    cache: u64,
    /// Whether pins are on disk too. A store that ends with its process needs them only in memory.
    lasts: bool,
    index: Mutex<Index>,
    missed: Notify,
    pub loans: Loans,
    pub discards: Discards,
}

#[derive(Default)]
struct Index {
    blobs: HashMap<Hash, Entry>,
    /// A pin outlives a damaged copy, so that it holds for the copy that takes its place.
    pins: HashMap<Pin, HashSet<Hash>>,
}

struct Entry {
    len: u64,
    used: SystemTime,
    /// When it was last known to match its name, and its modification time then.
    checked: Option<(Instant, SystemTime)>,
}

impl Entry {
    fn is_trusted(&self, now: &Metadata) -> bool {
        let unchanged = |modified| now.len() == self.len && now.modified().is_ok_and(|now| now == modified);
        self.checked.is_some_and(|(at, modified)| at.elapsed() < TRUST && unchanged(modified))
    }
}

impl Store {
    pub fn open(folder: &Path, cache: u64) -> io::Result<Self> {
        let store = Self {
            folder: folder.to_owned(),
            cache,
            lasts: true,
            index: Mutex::default(),
            missed: Notify::new(),
            discards: Discards::default(),
            loans: Loans::default(),
        };
        if store.folder.join("tmp").exists() {
            fs::remove_dir_all(store.folder.join("tmp"))?;
        }
        ["blobs", "pins", "tmp"].iter().try_for_each(|name| disk::make_folder(&folder.join(name)))?;
        let mut index = Index::default();
        for hash in hashes_in(&folder.join("blobs"))? {
            let file = fs::metadata(store.path(hash))?;
            index.blobs.insert(hash, Entry { len: file.len(), used: file.modified()?, checked: None });
        }
        for pin in fs::read_dir(folder.join("pins"))? {
            let pin = pin?;
            if pin.file_type()?.is_dir() {
                index.pins.insert(Pin(pin.file_name().to_string_lossy().into_owned()), hashes_in(&pin.path())?);
            }
        }
        *store.index.lock().unwrap() = index;
        Ok(store)
    }

    /// A store that ends with its process, and keeps every blob until then.
    pub fn temporary(folder: &Path) -> io::Result<Self> {
        Ok(Self { lasts: false, ..Self::open(folder, u64::MAX)? })
    }

    pub fn path(&self, hash: Hash) -> PathBuf {
        self.folder.join(format!("blobs/{hash}"))
    }

    fn pin_folder(&self, pin: &Pin) -> PathBuf {
        self.folder.join("pins").join(&pin.0)
    }

    /// A name for a file that may become a blob. It touches no disk until it is dropped.
    pub fn draft(&self) -> TempPath {
        let path = self.folder.join(format!("tmp/{:016x}", rand::random::<u64>()));
        TempPath::try_from_path(path).expect("the path is absolute")
    }

    /// Takes in a file that is known to have this name, in place of any older copy.
    pub fn insert(&self, draft: TempPath, hash: Hash, pin: &Pin) -> io::Result<()> {
        let file = fs::metadata(&draft)?;
        // An older copy may be flushed already, and a flushed copy must not give way to one that is not.
        if self.keep(hash, pin, |entry| fs::metadata(self.path(hash)).is_ok_and(|old| entry.is_trusted(&old)))? {
            return Ok(());
        }
        if self.has(hash) {
            disk::flush(&draft)?;
        }
        let mut index = self.index.lock().unwrap();
        let path = self.path(hash);
        draft.persist(&path)?;
        self.discards.forget(&path);

        let checked = Some((Instant::now(), file.modified()?));
        index.blobs.insert(hash, Entry { len: file.len(), used: SystemTime::now(), checked });
        self.pin(&mut index, hash, pin)
    }

    /// Whether `claim` would have nothing to do. It hardly waits on the disk.
    pub fn is_at_hand(&self, hash: Hash, pin: &Pin) -> bool {
        let Ok(file) = fs::metadata(self.path(hash)) else { return self.loans.get(hash, pin).is_some() };
        let index = self.index.lock().unwrap();
        index.pins.get(pin).is_some_and(|pinned| pinned.contains(&hash))
            && index.blobs.get(&hash).is_some_and(|entry| entry.is_trusted(&file))
    }

    /// Pins a whole blob and returns `true`, if a sound copy is here.
    pub fn claim(&self, hash: Hash, pin: &Pin) -> io::Result<bool> {
        Ok(self.keep(hash, pin, |_| true)? && self.read(hash, false)?.is_some())
    }

    fn keep(&self, hash: Hash, pin: &Pin, accept: impl Fn(&Entry) -> bool) -> io::Result<bool> {
        let mut index = self.index.lock().unwrap();
        let Some(entry) = index.blobs.get_mut(&hash).filter(|entry| accept(entry)) else { return Ok(false) };
        entry.used = SystemTime::now();
        self.pin(&mut index, hash, pin).map(|()| true)
    }

    fn pin(&self, index: &mut Index, hash: Hash, pin: &Pin) -> io::Result<()> {
        if !index.pins.contains_key(pin) {
            disk::make_folder(&self.pin_folder(pin))?;
        }
        let pinned = index.pins.entry(pin.clone()).or_default();
        if self.lasts && !pinned.contains(&hash) {
            File::create(self.pin_folder(pin).join(hash.to_string()))?;
        }
        pinned.insert(hash);
        Ok(())
    }

    /// Makes a pinned blob survive a power cut.
    pub fn flush(&self, hash: Hash, pin: &Pin) -> io::Result<()> {
        let paths = [self.path(hash), self.folder.join("blobs"), self.pin_folder(pin), self.folder.join("pins")];
        paths.iter().try_for_each(|path| disk::flush(path))
    }

    pub fn has(&self, hash: Hash) -> bool {
        self.index.lock().unwrap().blobs.contains_key(&hash)
    }

    /// Opens a whole blob, if a sound copy is here. `doubt` has it checked even if it was lately.
    pub fn read(&self, hash: Hash, doubt: bool) -> io::Result<Option<File>> {
        self.checked(hash, |mut file, trusted| {
            if doubt || !trusted {
                let modified = file.metadata()?.modified()?;
                check(&file, 0, u64::MAX, hash)?;
                file.rewind()?;
                let mut index = self.index.lock().unwrap();
                index.blobs.entry(hash).and_modify(|entry| entry.checked = Some((Instant::now(), modified)));
            }
            Ok(file)
        })
    }

    /// Finds a segment of a map's output, if a sound copy is here.
    pub fn segment(&self, hash: Hash, part: u32, doubt: bool) -> io::Result<Option<Segment>> {
        self.checked(hash, |file, trusted| {
            let segment = segments::find(&file, (doubt || !trusted).then_some(hash), part)?;
            if segment.len > 0 && self.discards.has(&self.path(hash), segment.offset) {
                return Err(ErrorKind::InvalidData.into());
            }
            if doubt || !trusted {
                check(&file, segment.offset, segment.len, segment.hash)?;
            }
            Ok(segment)
        })
    }

    /// Opens a blob for `inspect`, and drops the copy if it proves missing or damaged.
    fn checked<T>(&self, hash: Hash, inspect: impl FnOnce(File, bool) -> io::Result<T>) -> io::Result<Option<T>> {
        let outcome = File::open(self.path(hash)).and_then(|file| {
            let now = file.metadata()?;
            let trusted = self.index.lock().unwrap().blobs.get(&hash).is_some_and(|entry| entry.is_trusted(&now));
            inspect(file, trusted)
        });
        match outcome {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::InvalidData) => {
                let mut index = self.index.lock().unwrap();
                // It may have arrived since it was looked for.
                let is_bad = error.kind() == ErrorKind::InvalidData || !self.path(hash).exists();
                if is_bad && index.blobs.remove(&hash).is_some() {
                    tracing::warn!("dropping the blob {hash:?}: {error}");
                    let _ = fs::remove_file(self.path(hash));
                }
                self.note_miss();
                Ok(None)
            }
            outcome => outcome.map(Some),
        }
    }

    pub(super) fn note_miss(&self) {
        self.missed.notify_one();
    }

    /// Ends once a blob that was expected here has proved missing or damaged.
    pub async fn missed(&self) {
        self.missed.notified().await;
    }

    pub fn pins(&self) -> Vec<Pin> {
        self.index.lock().unwrap().pins.keys().cloned().chain(self.loans.pins()).collect()
    }

    /// Gives up a pin. Blobs that it alone kept become cache, or go at once if they are not `worth_caching`.
    pub fn release(&self, pin: &Pin, worth_caching: bool) -> io::Result<()> {
        self.loans.release(pin);
        let mut index = self.index.lock().unwrap();
        let Some(released) = index.pins.remove(pin) else { return Ok(()) };
        let doomed = self.trim(&mut index, self.cache, |hash| worth_caching || !released.contains(hash));
        // Deleting is slow, so it happens under other names and outside the lock.
        let old_pins = self.draft().keep()?;
        fs::rename(self.pin_folder(pin), &old_pins)?;
        drop(index);
        drop(doomed);
        fs::remove_dir_all(old_pins)
    }

    /// Takes out the unpinned blobs that are not `worth_caching`, and the oldest of those past `cache` bytes.
    fn trim(&self, index: &mut Index, cache: u64, worth_caching: impl Fn(&Hash) -> bool) -> Vec<TempPath> {
        let pinned: HashSet<_> = index.pins.values().flatten().collect();
        let unpinned = index.blobs.iter().filter(|(hash, _)| !pinned.contains(hash));
        let mut cached: Vec<_> = unpinned.map(|(&hash, entry)| (entry.used, entry.len, hash)).collect();
        cached.sort_unstable();
        let (mut doomed, mut size, mut count) = (Vec::new(), 0, 0);
        for (_, len, hash) in cached.into_iter().rev() {
            if size + len <= cache && (count < limits::CACHED_BLOBS || !self.lasts) && worth_caching(&hash) {
                (size, count) = (size + len, count + 1);
            } else {
                doomed.push(self.evict(index, hash));
            }
        }
        doomed
    }

    /// Bytes in all its blobs.
    pub fn size(&self) -> u64 {
        self.index.lock().unwrap().blobs.values().map(|entry| entry.len).sum()
    }

    pub fn space(&self) -> disk::Space {
        disk::space(&self.folder)
    }

    /// Fails unless `len` more bytes would leave the disk's reserve alone, if need be without the cache.
    pub fn make_room(&self, len: u64) -> io::Result<()> {
        let is_tight = || self.space().free < len.saturating_add(limits::DISK_RESERVE);
        if is_tight() {
            let doomed = self.trim(&mut self.index.lock().unwrap(), 0, |_| false);
            drop(doomed);
        }
        if is_tight() {
            Err(io::Error::new(ErrorKind::StorageFull, "its disk is full; free some space there"))
        } else {
            Ok(())
        }
    }

    fn evict(&self, index: &mut Index, hash: Hash) -> TempPath {
        let doomed = self.draft();
        index.blobs.remove(&hash);
        let _ = fs::rename(self.path(hash), &doomed);
        doomed
    }
}

fn hashes_in(folder: &Path) -> io::Result<HashSet<Hash>> {
    let names = fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()?;
    Ok(names.iter().filter_map(|name| blake3::Hash::from_hex(name.as_encoded_bytes()).ok()).map(Hash::from).collect())
}

fn check(mut file: &File, offset: u64, len: u64, expected: Hash) -> io::Result<()> {
    file.seek(SeekFrom::Start(offset))?;
    let actual = blake3::Hasher::new().update_reader(file.take(len))?.finalize();
    if Hash::from(actual) == expected { Ok(()) } else { Err(io::Error::new(ErrorKind::InvalidData, "it is damaged")) }
}
