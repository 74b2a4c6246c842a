//! A task's folder: the side files, the copy of its input, `MR_OUT`, and the environment that names them.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use mr_job::protocol::{Hash, Lines, Order, Work};
use mr_job::reading;
use walkdir::WalkDir;

use super::{Feed, Shell};
use crate::disk;

/// The extensions, on an order's output, of the task's folder and of the archive of its `MR_OUT`.
pub const FOLDER: &str = "task";
pub const FILES: &str = "files";

pub(super) struct Workspace {
    root: PathBuf,
    /// Where commands run.
    pub folder: PathBuf,
    pub environment: Vec<(String, OsString)>,
    /// A shipped script whose `#!` line ends in CRLF, which no system will run.
    pub script_with_crlf: Option<String>,
}

/// Writes stored bytes as they are, under a name that must stay inside `folder`.
fn place(file: &Lines, folder: &Path, name: &Path) -> Result<PathBuf> {
    ensure!(disk::stays_inside(name), "{} is no name for a file in a task's folder", name.display());
    let path = folder.join(name);
    fs::create_dir_all(disk::parent(&path))?;
    let mut copy = File::options().write(true).create_new(true).mode(0o700).open(&path)?;
    io::copy(&mut reading::open(&Lines { form: Default::default(), ..file.clone() })?, &mut copy)?;
    Ok(path)
}

fn has_crlf_shebang(path: &Path) -> io::Result<bool> {
    let mut start = Vec::new();
    File::open(path)?.take(256).read_to_end(&mut start)?;
    Ok(start.starts_with(b"#!") && start.split(|&byte| byte == b'\n').next().is_some_and(|line| line.ends_with(b"\r")))
}

impl Workspace {
    pub fn make(order: &Order, shell: &Shell) -> Result<Self> {
        let (root, setting) = (order.output.with_extension(FOLDER), &order.setting);
        let (folder, out) = (root.join("work"), root.join("out"));
        [&root, &folder, &out].iter().try_for_each(fs::create_dir).context("cannot make the task's folder")?;
        let mut workspace = Self { root, folder, environment: Vec::new(), script_with_crlf: None };
        for file in &setting.files {
            if has_crlf_shebang(&place(file, &workspace.folder, file.file.as_ref())?)? {
                workspace.script_with_crlf = Some(file.file.clone());
            }
        }

        let mut variables: Vec<(&str, OsString)> =
            setting.params.iter().map(|(name, value)| (&**name, value.into())).collect();
        let (attempt, node) = (setting.attempt.to_string(), &setting.node);
        variables.extend([("MR_TASK_ID", (&setting.task).into()), ("MR_TASK_ATTEMPT", attempt.into())]);
        variables.extend([("MR_TASK_NODE", node.into()), ("MR_OUT", out.into())]);
        if !setting.files.is_empty() {
            let inherited = std::env::var_os("PATH").unwrap_or("/usr/local/bin:/usr/bin:/bin".into());
            variables.push(("PATH", [workspace.folder.as_os_str(), &inherited].join(":".as_ref())));
        }
        if let Work::Map { input, .. } | Work::Sample { input, .. } = &order.work
            && let Some(file) = input.first()
        {
            let hadoop = ["mapreduce_map_input_file", "map_input_file"].into_iter().filter(|_| shell.hadoop.is_some());
            variables.extend(hadoop.chain(["MR_TASK_FILE"]).map(|name| (name, (&file.file).into())));
            if shell.feed == Feed::File {
                let name = Path::new(&file.file).file_name().context("the input has no name")?;
                variables.push(("MR_INPUT", place(file, &workspace.root.join("in"), name.as_ref())?.into()));
            }
        }
        if shell.hadoop.is_some() {
            let (phase, index) = setting.task.split_once('-').unwrap_or(("map", "0"));
            variables.extend(["mapreduce_task_partition", "mapred_task_partition"].map(|name| (name, index.into())));
            variables.push(("mapreduce_task_ismap", (phase == "map").to_string().into()));
        }
        workspace.environment = variables.into_iter().map(|(name, value)| (name.to_owned(), value)).collect();
        Ok(workspace)
    }

    /// Archives the files in `MR_OUT` beside the order's output, and returns that blob's name if there are any.
    pub fn pack_output(&self, order: &Order) -> Result<Option<Hash>> {
        let (out, path, mut archive) = (self.root.join("out"), order.output.with_extension(FILES), None);
        for entry in WalkDir::new(&out).follow_links(true).sort_by_file_name() {
            let entry = entry.context("cannot read MR_OUT")?;
            if !entry.file_type().is_dir() {
                let (name, file) = (entry.path().strip_prefix(&out)?, entry.metadata()?);
                ensure!(file.is_file(), "{} in MR_OUT is not a file", name.display());
                let archive = match &mut archive {
                    Some(archive) => archive,
                    none => none.insert(tar::Builder::new(BufWriter::new(File::create(&path)?))),
                };
                let mut header = tar::Header::new_gnu();
                header.set_size(file.len());
                header.set_mode(file.permissions().mode());
                archive.append_data(&mut header, name, File::open(entry.path())?.take(file.len()))?;
            }
        }
        let Some(archive) = archive else { return Ok(None) };
        archive.into_inner()?.flush()?;
        Ok(Some(blake3::Hasher::new().update_reader(File::open(path)?)?.finalize().into()))
    }
}

impl Drop for Workspace {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.root);
    }
}
