//! Gathers a job's input as files: what only streams by, or lies in the cluster, is first put on disk.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use mr_job::protocol::{Extent, Lines};
use mr_job::reading::{self, Form};

use super::args::{JobRef, Target};
use super::jobs::{follow, whole};
use super::output::scratch;
use crate::disk::blocking;
use crate::input::{self, Found};

/// Files that last as long as this does. Its folder is made when it is first needed.
#[derive(Default)]
pub struct Spool {
    folder: Option<tempfile::TempDir>,
    count: usize,
}

impl Spool {
    fn create(&mut self) -> Result<(File, PathBuf)> {
        let folder = self.folder.take().map_or_else(|| scratch(None), Ok)?;
        self.count += 1;
        let path = self.folder.insert(folder).path().join(self.count.to_string());
        Ok((File::create(&path)?, path))
    }

    /// The files that the arguments stand for, in order.
    pub async fn gather(&mut self, target: &Target, arguments: &[PathBuf]) -> Result<Vec<Found>> {
        let mut found = Vec::new();
        for argument in arguments {
            // A path such as /dev/stdin would mean something else to a runner.
            let is_special = ["/dev/stdin", "/dev/fd", "/proc"].iter().any(|start| argument.starts_with(start));
            let is_stream = argument.metadata().is_ok_and(|file| !file.is_dir() && (is_special || !file.is_file()));
            match argument.to_str().and_then(|text| text.strip_prefix("job:")) {
                Some(id) if !argument.exists() => found.extend(self.fetch_result(target, id).await?),
                _ if argument == Path::new("-") || is_stream => found.push(self.drain(argument).await?),
                _ => found.extend(input::find(argument)?),
            }
        }
        Ok(found)
    }

    async fn drain(&mut self, stream: &Path) -> Result<Found> {
        let ((mut file, path), name, stream) = (self.create()?, stream.display().to_string(), stream.to_owned());
        let drained = blocking(move || {
            let mut source = match stream == Path::new("-") {
                true => File::from(io::stdin().as_fd().try_clone_to_owned()?),
                false => File::open(stream)?,
            };
            // A wider pipe takes fewer turns between the writer and this.
            #[cfg(target_os = "linux")]
            let _ = rustix::pipe::fcntl_setpipe_size(&source, 1 << 20);
            io::copy(&mut source, &mut file)
        });
        drained.await.with_context(|| format!("cannot save the input {name} in {}", path.display()))?;
        Ok(Found { path, name, is_result: false })
    }

    /// Waits for the job if need be.
    async fn fetch_result(&mut self, target: &Target, id: &str) -> Result<Vec<Found>> {
        let (mut client, id) = target.find(&JobRef { id: id.to_owned() }).await?;
        let mut found = Vec::new();
        for (index, blob) in whole(&follow(&mut client, id, false).await?)?.parts.clone().into_iter().enumerate() {
            let Some(blob) = blob else { continue };
            let (file, path) = self.create()?;
            client.get(id, blob, &file).await?;
            found.push(Found { path, name: format!("job:{id}/part-{index:05}"), is_result: true });
        }
        Ok(found)
    }

    /// The same records as plain text, which can be cut anywhere.
    pub fn expand(&mut self, lines: Lines) -> Result<Lines> {
        let (mut file, path) = self.create()?;
        let len = io::copy(&mut reading::open(&lines)?, &mut file).with_context(|| reading::unreadable(&lines))?;
        Ok(Lines {
            extent: Extent { path, offset: 0, len },
            form: Form { csv: lines.form.csv, ..Form::default() },
            ..lines
        })
    }
}
