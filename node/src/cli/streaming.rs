//! `streaming`: Hadoop Streaming's flags and settings, as a `run` of a shell job.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};
use clap::Parser;
use mr_job::limits::REDUCERS;

use super::args::{Cli, Command, Target};
use super::run;
use super::text::note;
use crate::disk;
use crate::task::shell::Shell;
use crate::task::shell::hadoop::{Hadoop, KeyFields, KeySpec};

/// Each setting's name, and the older names that it goes by.
const NAMES: [(&str, &[&str]); 8] = [
    ("mapreduce.job.reduces", &["mapred.reduce.tasks"]),
    ("mapreduce.job.name", &["mapred.job.name"]),
    ("mapreduce.job.partitioner.class", &["mapred.partitioner.class"]),
    ("mapreduce.job.output.key.comparator.class", &["mapred.output.key.comparator.class"]),
    ("mapreduce.partition.keypartitioner.options", &["mapred.text.key.partitioner.options"]),
    ("mapreduce.partition.keycomparator.options", &["mapred.text.key.comparator.options"]),
    ("mapreduce.map.output.key.field.separator", &["map.output.key.field.separator"]),
    ("mapreduce.output.textoutputformat.separator", &["mapred.textoutputformat.separator"]),
];

/// Parts of the names of settings that would change the result.
const SIGNIFICANT: [&str; 8] = [
    "basename",
    ".class",
    "fieldsel",
    "linespermap",
    "record.delimiter",
    "stream.",
    "outputformat.compress",
    "mapred.output.compress",
];

/// The extensions of scripts that an interpreter is given.
const SCRIPTS: [&str; 9] = ["py", "sh", "pl", "rb", "R", "js", "awk", "php", "lua"];

/// Settings, from which those that are understood are taken.
#[derive(Default)]
struct Settings(BTreeMap<String, String>);

impl Settings {
    fn set(&mut self, name: &str, value: &str) {
        let current = NAMES.iter().find(|(_, older)| older.contains(&name)).map_or(name, |(current, _)| current);
        self.0.insert(current.to_owned(), value.to_owned());
    }

    fn take<T: FromStr>(&mut self, name: &str) -> Result<Option<T>> {
        let parse = |value: String| value.parse().ok().with_context(|| format!("{name} cannot be {value:?}"));
        self.0.remove(name).map(parse).transpose()
    }

    fn separator(&mut self, name: &str) -> String {
        self.0.remove(name).filter(|text| !text.is_empty()).map_or("\t".to_owned(), |text| text.replace("\\t", "\t"))
    }

    fn key_fields(&mut self, phase: &str) -> Result<KeyFields> {
        let count = self.take(&format!("stream.num.{phase}.output.key.fields"))?.unwrap_or(1);
        Ok(KeyFields { separator: self.separator(&format!("stream.{phase}.output.field.separator")), count })
    }

    /// Whether the class that is set is `wanted`. One that is neither that nor `usual` is refused.
    fn is_class(&mut self, name: &str, wanted: &str, usual: &str) -> Result<bool> {
        let Some(class) = self.0.remove(name) else { return Ok(false) };
        ensure!(
            names_class(&class, wanted) || names_class(&class, usual),
            "{class} is not supported; only {wanted} is"
        );
        Ok(names_class(&class, wanted))
    }

    fn hadoop(&mut self) -> Result<Hadoop> {
        let first_fields = self.take::<usize>("num.key.fields.for.partition")?.filter(|&count| count > 0);
        let options = self.0.remove("mapreduce.partition.keypartitioner.options");
        let parts = KeySpec::parse(&first_fields.map(|count| format!("-k1,{count}")).or(options).unwrap_or_default())?;
        let order = KeySpec::parse(&self.0.remove("mapreduce.partition.keycomparator.options").unwrap_or_default())?;
        let by_fields =
            self.is_class("mapreduce.job.partitioner.class", "KeyFieldBasedPartitioner", "HashPartitioner")?;
        let in_order =
            self.is_class("mapreduce.job.output.key.comparator.class", "KeyFieldBasedComparator", "Text$Comparator")?;
        for (class, _) in
            [("Partitioner", !parts.is_empty() && !by_fields), ("Comparator", !order.is_empty() && !in_order)]
                .iter()
                .filter(|(_, unused)| *unused)
        {
            note(format!("As in Hadoop, the options for KeyFieldBased{class} have no effect unless it is chosen."));
        }
        Ok(Hadoop {
            map_output: self.key_fields("map")?,
            reduce_output: self.key_fields("reduce")?,
            reduce_input_separator: self.separator("stream.reduce.input.field.separator"),
            output_separator: self
                .0
                .remove("mapreduce.output.textoutputformat.separator")
                .unwrap_or("\t".into())
                .replace("\\t", "\t"),
            key_separator: self.separator("mapreduce.map.output.key.field.separator"),
            parts: by_fields.then_some(parts),
            order: if in_order { order } else { Vec::new() },
            any_exit_will_do: self.take("stream.non.zero.exit.is.failure")? == Some(false),
        })
    }
}

fn names_class(text: &str, class: &str) -> bool {
    text.rsplit('.').next() == Some(class)
}

/// The flags, each with the values up to the next.
fn flags(arguments: Vec<String>) -> Result<Vec<(String, String)>> {
    let (mut flags, mut arguments) = (Vec::<(String, String)>::new(), arguments.into_iter());
    while let Some(word) = arguments.next() {
        let joined = word.strip_prefix("-D").filter(|setting| !setting.is_empty()).map(|setting| ("-D", setting));
        flags.push(match joined.or(word.split_once('=').filter(|(flag, _)| flag.starts_with("--"))) {
            Some((flag, value)) => (flag.to_owned(), value.to_owned()),
            None if ["--local", "--json", "-verbose", "-help", "--help", "-h"].contains(&word.as_str()) => {
                (word, String::new())
            }
            None if word.starts_with('-') => {
                (word.clone(), arguments.next().with_context(|| format!("{word} needs a value"))?)
            }
            // A shell expands `-input logs/*` into several words.
            None => (
                flags
                    .last()
                    .map(|(flag, _)| flag.clone())
                    .filter(|flag| flag == "-input" || flag == "-file")
                    .with_context(|| format!("{word} follows no flag; quote a command that has spaces"))?,
                word,
            ),
        });
    }
    Ok(flags)
}

/// Ships the local scripts that a command names, each under the path that the command has for it where that can be.
fn shipped(mut command: String, files: &mut Vec<(PathBuf, Option<String>)>) -> String {
    let words: Vec<_> =
        command.split([' ', '|', ';', '&', '"', '\'']).filter(|word| !word.is_empty()).map(String::from).collect();
    for (index, word) in words.iter().enumerate() {
        let path = Path::new(word.strip_prefix("./").unwrap_or(word));
        let is_script = index == 0 || path.extension().is_some_and(|end| SCRIPTS.iter().any(|known| end == *known));
        let is_listed = files.iter().any(|(listed, alias)| alias.is_none() && listed.file_name() == path.file_name());
        let is_named =
            is_listed && path.iter().count() == 1 || files.iter().any(|(_, alias)| alias.as_deref() == path.to_str());
        if !is_script || is_named || !path.is_file() || path.is_absolute() && !is_listed {
            continue;
        }
        if disk::stays_inside(path) {
            files.push((path.to_owned(), Some(path.display().to_string())));
        } else {
            files.extend((!is_listed).then(|| (path.to_owned(), None)));
            command = command.replace(word, &path.file_name().unwrap_or_default().to_string_lossy());
        }
    }
    command
}

/// A path on this machine.
fn local(path: &str) -> Result<String> {
    ensure!(!path.starts_with("hdfs:"), "{path} is in HDFS, which mr-node does not use; give a path on this machine");
    Ok(path.strip_prefix("file://").unwrap_or(path).to_owned())
}

pub async fn run(mut target: Target, arguments: Vec<String>) -> Result<()> {
    let (mut settings, mut commands, mut files) = (Settings::default(), BTreeMap::new(), Vec::new());
    let (mut line, mut inputs) = (Vec::from(["mr-node", "run", "shell"].map(String::from)), Vec::new());
    for (flag, value) in flags(arguments)? {
        match flag.as_str() {
            "-input" if Path::new(&value).exists() => inputs.push(value),
            "-input" => inputs.extend(value.split(',').map(local).collect::<Result<Vec<_>>>()?),
            "-output" => line.push(format!("--output={}", local(&value)?)),
            "-inputformat" if names_class(&value, "TextInputFormat") => {}
            "-outputformat" if names_class(&value, "TextOutputFormat") => {}
            "-help" | "--help" | "-h" => drop(Cli::parse_from(["mr-node", "help", "streaming"])),
            "--json" => target.json = true,
            "-cmdenv" if value.find('=').is_none_or(|at| at == 0) => bail!("-cmdenv takes NAME=VALUE, not {value}"),
            "-mapper" | "-combiner" | "-reducer" => drop(commands.insert(flag, value)),
            "-file" => files.push((value.into(), None)),
            "-files" => files.extend(value.split(',').map(|file| {
                file.split_once('#').map_or((file.into(), None), |(path, alias)| (path.into(), Some(alias.into())))
            })),
            "-cmdenv" => line.push(format!("--param={value}")),
            "-numReduceTasks" => settings.set("mapreduce.job.reduces", &value),
            "-partitioner" => settings.set("mapreduce.job.partitioner.class", &value),
            "-D" | "-jobconf" => {
                let (name, value) =
                    value.split_once('=').with_context(|| format!("{flag} takes NAME=VALUE, not {value}"))?;
                line.push(format!("--param={}={value}", name.replace(|c: char| !c.is_ascii_alphanumeric(), "_")));
                settings.set(name, value);
            }
            "-verbose" => {}
            "--local" => line.push(flag),
            "--data-dir" => target.data_dir = Some(value.into()),
            "--key-file" => target.key_file = Some(value.into()),
            "--node" => target.host = Some(value),
            _ => bail!("{flag} is not supported; `mr-node streaming --help` lists what is"),
        }
    }
    ensure!(
        !inputs.is_empty() && line.iter().any(|word| word.starts_with("--output=")),
        "give both -input and -output"
    );

    let mut command = |flag: &str, identity: &str| {
        let command = commands.remove(flag).filter(|command| !names_class(command, identity));
        ensure!(
            !command.iter().any(|command| command.starts_with("org.apache.") || command == "aggregate"),
            "{flag} takes a command, not a Java class"
        );
        Ok(command.map(|command| shipped(command, &mut files)))
    };
    let (mapper, combiner, reducer) = (
        command("-mapper", "IdentityMapper")?,
        command("-combiner", "IdentityReducer")?,
        command("-reducer", "IdentityReducer")?,
    );
    let reducers = settings.take::<u32>("mapreduce.job.reduces")?.unwrap_or(1);
    ensure!(reducers <= REDUCERS, "a job can have at most {REDUCERS} reduce tasks");
    let (map_only, name) =
        (reducers == 0 || reducer.as_deref() == Some("NONE"), settings.0.remove("mapreduce.job.name"));
    let shell = Shell {
        mapper: mapper.unwrap_or("cat".into()),
        combiner,
        reducer,
        map_only,
        hadoop: Some(settings.hadoop()?),
        ..Shell::default()
    };
    for (name, value) in &settings.0 {
        ensure!(
            name.contains("compress") && value.eq_ignore_ascii_case("false")
                || !SIGNIFICANT.iter().any(|part| name.contains(part)),
            "{name} would change the result, and is not supported; leave it out"
        );
        note(format!("The setting {name} is ignored, apart from being in the commands' environment."));
    }

    line.extend((!map_only).then(|| format!("--reducers={reducers}")).into_iter().chain(["--".into()]).chain(inputs));
    let Some(Command::Run { mut job, output, local, share }) = Cli::try_parse_from(line)?.command else {
        unreachable!("it is a run")
    };
    job.streaming = Some(super::args::Streaming { shell, name, files });
    run::run(&target, job, output, local, share).await
}
