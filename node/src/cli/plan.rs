//! Turns a job's arguments into what a node needs.
//!
//! All that can be checked is checked before a node hears of the job.

use std::collections::HashSet;

use anyhow::{Result, ensure};
use mr_job::protocol::{Lines, Params};

use super::args::{JobArgs, Target};
use super::program::{Code, side_files};
use super::sources::Spool;

use crate::disk::blocking;
use crate::input::{self, Chunk, Found, Options, SplitBy, Splitter, Witness};
use crate::limits;
use crate::task::{Program, Spec};

pub struct Plan {
    pub spec: Spec,
    /// The code and the side files.
    pub chunks: Vec<Chunk>,
    pub sample: Option<Vec<Lines>>,
    pub splitter: Splitter,
    pub originals: Originals,
}

/// The input as it was when it was listed.
pub struct Originals {
    witnesses: Vec<Witness>,
    _spool: Spool,
}

impl Originals {
    /// Fails if a file has been rewritten since, so that what was read may mix two versions.
    /// Those of `chunks` that hold some of a file that has grown are hashed again.
    pub fn confirm<'a>(&self, chunks: impl Iterator<Item = &'a Chunk>) -> Result<()> {
        let mut grown = HashSet::new();
        for witness in &self.witnesses {
            grown.extend(witness.confirm()?.then_some(&witness.path));
        }
        chunks
            .filter(|chunk| chunk.sources.iter().any(|lines| grown.contains(&lines.extent.path)))
            .try_for_each(Chunk::confirm)
    }
}

impl Plan {
    pub async fn new(target: &Target, args: JobArgs, durable: bool) -> Result<Self> {
        let params = Params::from_iter(args.params.clone());
        Spec::check_params(&params)?;
        let (code, args, params) =
            blocking(move || Code::read(&args, &params).map(|code| (code, args, params))).await?;

        let name = args.program.display();
        let asks_for_reduce = args.reducers.is_some() || args.sorted;
        ensure!(!(code.map_only && asks_for_reduce), "{name} has no reduce, so leave out --reducers and --sorted");
        let takes_rows = !matches!(code.program, Program::BuiltIn) && !code.whole_files;
        ensure!(
            takes_rows || !args.csv,
            "{name} does not read rows, so leave out --csv; --skip-lines 1 drops a header"
        );
        ensure!(
            !(code.whole_files && args.split_lines.is_some()),
            "{name} reads whole files, so leave out --split-lines"
        );

        let takes_bytes = matches!(code.program, Program::Shell(_) | Program::Executable { .. }) && !code.whole_files;
        ensure!(takes_bytes || !args.binary, "{name} reads text, so leave out --binary");
        ensure!(
            code.map_only || !args.keep_going,
            "{name} has a reduce, which needs every map, so leave out --keep-going"
        );
        let is_shell = matches!(code.program, Program::Shell(_));
        ensure!(!is_shell || args.skip_bad_records == 0, "a command's records cannot be skipped; see --keep-going");

        let is_script = matches!(code.program, Program::Script(_));
        ensure!(is_script || args.browsers.is_none(), "browsers run only JavaScript, so leave out --browsers");
        let mut spool = Spool::default();
        let found = spool.gather(target, &args.input).await?;
        blocking(move || Self::lay_out(args, params, code, found, spool, durable)).await
    }

    fn lay_out(
        args: JobArgs,
        params: Params,
        code: Code,
        found: Vec<Found>,
        mut spool: Spool,
        durable: bool,
    ) -> Result<Self> {
        let is_shell = matches!(code.program, Program::Shell(_));
        let (per_file, lines_each) =
            (args.whole_files || args.binary, args.split_lines.or(args.each.as_ref().map(|_| 1)));
        let options = Options {
            binary: args.binary,
            whole: is_shell && per_file,
            encoding: args.encoding,
            skip_lines: args.skip_lines,
            csv: args.csv,
            delimiter: args.delimiter,
        };
        let (mut files, mut witnesses) = (Vec::new(), Vec::new());
        for (file, witness) in input::examine_all(found, options)? {
            let file = if lines_each.is_some() && !input::can_be_cut(&file) { spool.expand(file)? } else { file };
            files.extend((file.extent.len > 0 || code.whole_files || args.binary || options.whole).then_some(file));
            witnesses.push(witness);
        }
        let weight = files.iter().map(input::weight).sum();
        // A command may total its whole input.
        let usual = if is_shell { 1 } else { input::default_reducers(weight) };
        let reducers = if code.map_only { 0 } else { args.reducers.unwrap_or(usual) };
        let is_sorted = (code.sorted || args.sorted) && reducers > 1;
        let sample = is_sorted.then(|| input::sample(&files, reducers, code.whole_files)).transpose()?;
        let by = match (lines_each, args.split_size.unwrap_or(input::default_split_size(weight))) {
            _ if per_file => SplitBy::File,
            (Some(lines), _) => SplitBy::Lines(lines),
            (None, size) if code.whole_files => SplitBy::Files(size),
            (None, size) if is_shell => SplitBy::SizeApart(size),
            (None, size) => SplitBy::Size(size),
        };
        let (side_chunk, side_files) = side_files(&args, is_shell)?.unzip();
        let side_size: u64 = side_chunk.iter().flat_map(|chunk| &chunk.sources).map(input::weight).sum();
        ensure!(
            args.browsers.is_none() || side_size <= limits::TAB_FILES,
            "the side files are over {} MiB, too much for browsers; leave out --browsers",
            limits::TAB_FILES >> 20
        );
        let spec = Spec {
            name: args.streaming.and_then(|streaming| streaming.name).unwrap_or(args.program.display().to_string()),
            program: code.program,
            params,
            side_files,
            reducers,
            sample: None,
            max_attempts: args.max_attempts,
            task_timeout: args.task_timeout,
            bad_records: args.skip_bad_records,
            tasks_per_node: args.tasks_per_node,
            keep_going: args.keep_going,
            backups: !args.no_backups && args.each.is_none(),
            browsers: args.browsers,
            size: input::size(&files),
            durable,
        };
        let chunks = code.chunk.into_iter().chain(side_chunk).collect();
        Ok(Self {
            spec,
            chunks,
            sample,
            splitter: Splitter::new(files, by)?,
            originals: Originals { witnesses, _spool: spool },
        })
    }
}
