//! Reads and checks what a job runs, and the side files that go with it.

use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use mr_job::label::Label;
use mr_job::protocol::{Extent, Lines, Params, VERSION};

use super::args::JobArgs;
use crate::input::{self, Chunk, Found, Options, Split};
use crate::limits;
use crate::task::builtin::{self, BuiltIn};
use crate::task::shell::{Feed, Shell};
use crate::task::{Program, script};

/// A job's code, and what the planner must know about it.
pub struct Code {
    pub program: Program,
    /// What must be sent for it.
    pub chunk: Option<Chunk>,
    pub map_only: bool,
    pub whole_files: bool,
    pub sorted: bool,
}

impl Code {
    pub fn read(args: &JobArgs, params: &Params) -> Result<Self> {
        let (path, name) = (args.program.as_path(), args.program.to_string_lossy().into_owned());
        if name == "shell" {
            let shell = args.streaming.as_ref().map_or_else(|| shell(args), |streaming| Ok(streaming.shell.clone()))?;
            return Ok(Self {
                map_only: shell.map_only,
                program: Program::Shell(shell.into()),
                chunk: None,
                whole_files: false,
                sorted: false,
            });
        }
        ensure!(args.mapper.is_none() && args.each.is_none(), "commands are for the job `shell`, not {name}");
        if let Some(job) = BuiltIn::named(&name) {
            job.check(params)?;
            return Ok(Self {
                program: Program::BuiltIn,
                chunk: None,
                map_only: job.map_only,
                whole_files: false,
                sorted: job.sorted,
            });
        }
        if !path.is_file() {
            let built_ins = builtin::ALL.map(|job| job.name).join(", ");
            bail!(
                "there is no job {name}; give one of {built_ins}, shell, a .js file, or an executable built on mr-job"
            );
        }
        if path.extension().is_some_and(|end| end == "js" || end == "mjs") {
            let (source, _) =
                input::examine(Found { path: path.to_owned(), name, is_result: false }, Options::default())?;
            let shape = script::check(&source)?;
            let (chunk, source) = Chunk::of_one(vec![source])?;
            let (map_only, whole_files) = (shape.map_only, shape.whole_files);
            return Ok(Self {
                program: Program::Script(source),
                chunk: Some(chunk),
                map_only,
                whole_files,
                sorted: false,
            });
        }
        let (chunk, Label { platform, map_only, whole_files, .. }) = read_executable(path, name)?;
        let program = Program::Executable { blob: chunk.hash, platform };
        Ok(Self { program, chunk: Some(chunk), map_only, whole_files, sorted: false })
    }
}

fn shell(args: &JobArgs) -> Result<Shell> {
    let mapper = args.mapper.clone().or(args.each.clone()).context("`shell` needs --mapper or --each")?;
    let (combiner, reducer) = (args.combiner.clone(), args.reducer.clone().or(args.combiner.clone()));
    let feed = match () {
        () if args.each.is_some() => Feed::Argument,
        () if args.whole_files || args.binary => Feed::File,
        () => Feed::Lines,
    };
    Ok(Shell { mapper, combiner, map_only: reducer.is_none(), reducer, feed, hadoop: None })
}

/// Reads a job's label, so that a file that is no job is never run.
fn read_executable(path: &Path, name: String) -> Result<(Chunk, Label)> {
    let size = path.metadata()?.len();
    ensure!(size <= limits::EXECUTABLE, "{name} is over {} MiB, too large for a job", limits::EXECUTABLE >> 20);
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {name}"))?;
    let label = Label::find(&bytes).with_context(|| {
        format!("{name} is not built on mr-job; a Rust job's `main` calls `mr_job::run`, JavaScript ends in .js, and any other program runs as `shell --mapper CMD --file PATH`")
    })?;
    ensure!(
        label.version == VERSION,
        "{name} speaks protocol {} and mr-node speaks {VERSION}; build it again on mr-job {}",
        label.version,
        env!("CARGO_PKG_VERSION"),
    );
    let extent = Extent { path: path.to_owned(), offset: 0, len: bytes.len() as u64 };
    let sources = vec![Lines { extent, file: name, first_line: 1, form: Default::default() }];
    Ok((Chunk { hash: blake3::hash(&bytes).into(), sources }, label))
}

/// Side files in one chunk, each under its own name, or `FOLDER/NAME` within a folder.
pub fn side_files(args: &JobArgs, binary: bool) -> Result<Option<(Chunk, Split)>> {
    let mut files = Vec::<Lines>::new();
    let aliased =
        args.streaming.iter().flat_map(|streaming| &streaming.files).map(|(path, alias)| (path, alias.as_deref()));
    for (path, alias) in args.files.iter().map(|path| (path, None)).chain(aliased) {
        for found in input::find(path)? {
            let above = if alias.is_some() {
                Some(path.as_path())
            } else if path.is_dir() {
                path.parent()
            } else {
                found.path.parent()
            };
            let within = found.path.strip_prefix(above.unwrap_or(Path::new(""))).unwrap_or(&found.path);
            let parts = Path::new(alias.unwrap_or_default()).components().chain(within.components());
            let name =
                parts.filter(|part| matches!(part, Component::Normal(_))).collect::<PathBuf>().display().to_string();
            if let Some(namesake) = files.iter().find(|file| file.file == name) {
                ensure!(
                    namesake.extent.path == std::path::absolute(&found.path)?,
                    "two side files are named {name}; rename one"
                );
                continue;
            }
            ensure!(
                files.len() < limits::FILES_PER_SPLIT,
                "there are more than {} side files",
                limits::FILES_PER_SPLIT
            );
            files.push(input::examine(Found { name, ..found }, Options { binary, ..Options::default() })?.0);
        }
    }
    (!files.is_empty()).then(|| Chunk::of_one(files)).transpose()
}
