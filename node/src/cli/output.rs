//! Gathers a result's parts out of sight, then hands them over whole or not at all.

use std::collections::HashMap;
use std::fs::{self, File, Permissions};
use std::io::{self, BufReader, ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use mr_job::protocol::Hash;
use tempfile::TempDir;
use tokio::task::{JoinSet, block_in_place};

use super::text::note;
use crate::api::{Client, Error, Manifest};
use crate::blob::{Store, transfer};
use crate::disk;
use crate::task::JobId;

/// How many parts are copied at once from a node on this machine.
const COPIES: usize = 4;
const UNSAVED: &str = "cannot save a part of the result";

pub struct Output {
    /// `None` is standard output.
    folder: Option<PathBuf>,
    /// On the same file system as `folder`, so that parts move there by renaming.
    scratch: TempDir,
    parts: Vec<PathBuf>,
    /// Whether no task was given up.
    is_whole: bool,
    /// The first name in `MR_OUT` that two tasks wrote.
    clash: Option<PathBuf>,
}

impl Output {
    /// Refuses a folder that is in use.
    pub fn prepare(folder: Option<&Path>) -> Result<Self> {
        let folder = folder.map(vacant).transpose()?;
        Ok(Self { scratch: scratch(folder.as_deref())?, folder, parts: Vec::new(), is_whole: false, clash: None })
    }

    /// A folder for a machine that works alone to keep its blobs in.
    pub fn workspace(&self) -> PathBuf {
        self.scratch.path().join("work")
    }

    fn staged(&self) -> PathBuf {
        self.scratch.path().join("result")
    }

    /// Fetches the parts, in place of any from an earlier try. Those in `own` store are moved, not copied.
    pub async fn gather(
        &mut self,
        client: &mut Client,
        job: JobId,
        Manifest { parts, files, failures }: &Manifest,
        own: Option<&Store>,
    ) -> Result<()> {
        let staged = self.staged();
        if staged.exists() {
            fs::remove_dir_all(&staged)?;
        }
        fs::create_dir(&staged)?;
        (self.is_whole, self.clash) = (failures.is_empty(), None);
        for &(task, blob) in files {
            let archive = tempfile::tempfile_in(self.scratch.path())?;
            client.get(job, blob, &archive).await?;
            let clash = block_in_place(|| unpack(archive, &staged.join("files"), &format!(".{task}")))?;
            self.clash = self.clash.take().or(clash);
        }
        // Names must sort as the parts do, however many there are.
        let width = parts.len().saturating_sub(1).to_string().len().max(5);
        self.parts = (0..parts.len()).map(|index| staged.join(format!("part-{index:0width$}"))).collect();
        // Parts that are the same are one blob, which is taken once.
        let (mut seen, mut firsts, mut twins) = (HashMap::new(), Vec::new(), Vec::new());
        for (blob, path) in parts.iter().zip(&self.parts) {
            match blob.map(|blob| (blob, seen.insert(blob, path))) {
                None => drop(File::create(path).context(UNSAVED)?),
                Some((blob, None)) => firsts.push((blob, path)),
                Some((_, Some(earlier))) => twins.push((earlier, path)),
            }
        }
        match own {
            Some(store) => {
                firsts.iter().try_for_each(|&(blob, path)| fs::rename(store.path(blob), path)).context(UNSAVED)?
            }
            None => fetch_parts(client, job, firsts).await?,
        }
        twins.into_iter().try_for_each(|(earlier, path)| fs::copy(earlier, path).map(drop)).context(UNSAVED)
    }

    /// Makes the folder appear, or prints the parts.
    pub async fn publish(self) -> Result<()> {
        let clash = self.clash.as_ref().map(|name| {
            let name = name.display();
            Error::Failed(format!("two tasks wrote {name} in MR_OUT, so later ones have their task added to the name; put $MR_TASK_ID in it"))
        });
        self.hand_over().await?;
        clash.map_or(Ok(()), |clash| Err(clash.into()))
    }

    async fn hand_over(self) -> Result<()> {
        let Some(folder) = &self.folder else {
            let parts = self.parts.clone();
            let files = self.staged().join("files");
            if files.exists() {
                let kept = tempfile::Builder::new()
                    .prefix("mr-node-files-")
                    .tempdir_in(disk::parent(self.scratch.path()))?
                    .keep();
                fs::rename(files, &kept)?;
                note(format!("With no -o, the files from MR_OUT are in {}.", kept.display()));
            }
            return disk::blocking(move || {
                let mut out = io::stdout().lock();
                parts.iter().try_for_each(|part| io::copy(&mut File::open(part)?, &mut out).map(drop))?;
                Ok(out.flush()?)
            })
            .await;
        };
        if self.is_whole && self.clash.is_none() {
            File::create(self.staged().join("_SUCCESS"))?;
        }
        let moved = fs::create_dir_all(disk::parent(folder)).and_then(|()| fs::rename(self.staged(), folder));
        if let Err(error) = moved {
            let kept = self.staged();
            let _ = fs::remove_dir_all(self.workspace());
            let _ = self.scratch.keep();
            bail!("cannot make {}: {error}; the result is in {}", folder.display(), kept.display());
        }
        Ok(())
    }
}

async fn fetch_parts(client: &mut Client, job: JobId, parts: Vec<(Hash, &PathBuf)>) -> Result<()> {
    let (mut copies, mut is_near) = (JoinSet::new(), true);
    for (blob, path) in parts {
        let file = File::create(path).context(UNSAVED)?;
        let stored = if is_near { client.locate(job, blob).await? } else { None };
        is_near = stored.is_some();
        match stored {
            Some(stored) => drop(copies.spawn_blocking(move || transfer::copy(&stored, &file, blob))),
            None => client.get(job, blob, &file).await?,
        }
        if copies.len() == COPIES
            && let Some(copied) = copies.join_next().await
        {
            copied?.context(UNSAVED)?;
        }
    }
    copies.join_all().await.into_iter().collect::<Result<(), _>>().context(UNSAVED)
}

/// Unpacks plain files only, and under no name that leads out of `folder`. A name that is taken gets `suffix` on its
/// first part, and the first such is returned.
fn unpack(archive: File, folder: &Path, suffix: &str) -> Result<Option<PathBuf>> {
    let mut clash = None;
    for entry in tar::Archive::new(BufReader::new(archive)).entries()? {
        let mut entry = entry?;
        let (name, mode) = (entry.path()?.into_owned(), 0o666 | entry.header().mode()? & 0o111);
        ensure!(disk::stays_inside(&name), "a task's file is named {}, outside its folder", name.display());
        let create = |name: &Path| {
            let path = folder.join(name);
            fs::create_dir_all(disk::parent(&path))?;
            File::options().write(true).create_new(true).mode(mode).open(path)
        };
        let file = create(&name).or_else(|error| {
            if !matches!(error.kind(), ErrorKind::AlreadyExists | ErrorKind::NotADirectory) {
                return Err(error);
            }
            clash.get_or_insert(name.clone());
            let mut parts: Vec<_> = name.iter().map(ToOwned::to_owned).collect();
            parts.iter_mut().take(1).for_each(|first| first.push(suffix));
            create(&PathBuf::from_iter(parts))
        });
        io::copy(&mut entry, &mut file?)?;
    }
    Ok(clash)
}

/// A hidden folder on the file system that `output` is to be on, or else with the temporary files.
pub fn scratch(output: Option<&Path>) -> Result<TempDir> {
    let place = match output {
        Some(folder) => folder.ancestors().skip(1).find(|above| above.is_dir()).unwrap_or(Path::new("/")).to_owned(),
        // `/tmp` is often in memory, and a result may be larger than that.
        None if std::env::var_os("TMPDIR").is_none() && is_writable("/var/tmp") => PathBuf::from("/var/tmp"),
        None => std::path::absolute(std::env::temp_dir())?,
    };
    let made =
        tempfile::Builder::new().prefix(".mr-node-").permissions(Permissions::from_mode(0o700)).tempdir_in(&place);
    let advice = if output.is_some() { "choose another -o" } else { "set TMPDIR" };
    made.map_err(|error| anyhow::anyhow!("cannot write in {}: {}; {advice}", place.display(), error.kind()))
}

fn is_writable(folder: &str) -> bool {
    rustix::fs::access(folder, rustix::fs::Access::WRITE_OK).is_ok()
}

/// The full path of a folder that is missing, or empty and can be replaced.
fn vacant(folder: &Path) -> Result<PathBuf> {
    let name = folder.display();
    match fs::read_dir(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound && !folder.is_symlink() => Ok(std::path::absolute(folder)?),
        Err(error) => bail!("cannot use {name} as the output folder: {}; choose another -o", error.kind()),
        Ok(mut entries) => {
            ensure!(entries.next().is_none(), "the output folder {name} is not empty; remove it, or choose another -o");
            let full = folder.canonicalize()?;
            let is_mount = full.metadata()?.dev() != disk::parent(&full).metadata()?.dev();
            let is_fixed = is_mount || std::env::current_dir().is_ok_and(|current| current == full);
            ensure!(!is_fixed, "the output folder {name} cannot be replaced; give -o a new folder inside it");
            Ok(full)
        }
    }
}
