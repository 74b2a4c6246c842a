//! A task's folder: the side files, the copy of its input, `MR_OUT`, and the environment that names them.

use std::ffi::{OsStr, OsString};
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

/// Why a script cannot be run as it is.
fn flaw(path: &Path) -> Option<String> {
    let mut start = Vec::new();
    File::open(path).ok()?.take(256).read_to_end(&mut start).ok()?;
    let first = String::from_utf8_lossy(start.split(|&byte| byte == b'\n').next()?);
    let interpreter = first.strip_prefix("#!").and_then(|rest| rest.split_whitespace().next());
    Some(match interpreter {
        _ if first.starts_with("\u{FEFF}#!") => "starts with a byte order mark, so save it without".into(),
        _ if first.ends_with('\r') && first.starts_with("#!") => {
            "has Windows (CRLF) line ends, so save it with LF".into()
        }
        Some(missing) if !Path::new(missing).exists() => format!("asks for {missing}, which this node lacks"),
        None if ["py", "pl", "rb", "R", "js"].map(OsStr::new).contains(&path.extension()?) => {
            "needs a `#!` line, or its interpreter before it".into()
        }
        _ => return None,
    })
}

impl Workspace {
    pub fn make(order: &Order, shell: &Shell) -> Result<Self> {
        let (root, setting) = (order.output.with_extension(FOLDER), &order.setting);
        let (folder, out) = (root.join("work"), root.join("out"));
        [&root, &folder, &out].iter().try_for_each(fs::create_dir).context("cannot make the task's folder")?;
        let mut workspace = Self { root, folder, environment: Vec::new() };
        for file in &setting.files {
            place(file, &workspace.folder, file.file.as_ref())?;
        }

        let mut variables: Vec<(&str, OsString)> =
            setting.params.iter().map(|(name, value)| (&**name, value.into())).collect();
        let (attempt, node) = (setting.attempt.to_string(), &setting.node);
        variables.extend([("MR_TASK_ID", (&setting.task).into()), ("MR_TASK_ATTEMPT", attempt.into())]);
        variables.extend([("MR_TASK_NODE", node.into()), ("MR_OUT", out.into())]);
        if !setting.files.is_empty() {
            let inherited = setting.params.get("PATH").map(OsString::from).or(std::env::var_os("PATH"));
            let inherited = inherited.unwrap_or("/usr/local/bin:/usr/bin:/bin".into());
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

    /// What is wrong with a shipped script that `command` starts, if anything.
    pub fn flaw(&self, command: &str) -> Option<String> {
        let mut programs = command.split(['|', ';', '&']).filter_map(|step| step.split_whitespace().next());
        programs.find_map(|name| Some(format!("{name} {}", flaw(&self.folder.join(name))?)))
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
        // Most tasks leave them empty, and then this takes a fraction of the calls.
        if [&self.folder, &self.root.join("out"), &self.root].into_iter().try_for_each(fs::remove_dir).is_err() {
            let _ = fs::remove_dir_all(&self.root);
        }
    }
}
