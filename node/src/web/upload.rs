//! Turns the new-job form into a job, by way of `mr-node submit`.
//!
//! That keeps one planner for all input, and keeps the check of a script out of the node's process. The form
//! chooses from fixed options, and names only a built-in or a script, so it can start no other kind of job.

use std::path::Path;
use std::process::Stdio;

use anyhow::{Context, Result, bail, ensure};
use axum::Json;
use axum::extract::multipart::Field;
use axum::extract::{Multipart, State};
use serde_json::{Value, json};
use tokio::fs::{self, File};
use tokio::io::AsyncWriteExt;

use super::dashboard::Dashboard;
use crate::api::Error;
use crate::task::builtin::BuiltIn;
use crate::task::own_command;
use crate::{disk, limits};

const SCRIPT: &str = "job.js";
const SWITCHES: [&str; 2] = ["csv", "sorted"];
const OPTIONS: [&str; 8] =
    ["param", "browsers", "reducers", "encoding", "delimiter", "skip-lines", "skip-bad-records", "split-lines"];

pub(super) async fn submit(State(web): State<Dashboard>, mut form: Multipart) -> Result<Json<Value>, Error> {
    let run = async {
        disk::make_folder(&web.folder.uploads())?;
        let folder = tempfile::tempdir_in(web.folder.uploads())?;
        let arguments = receive(&web, &mut form, folder.path()).await?;
        let mut command = own_command()?;
        command.arg("submit").arg("--data-dir").arg(web.folder.path()).args(arguments);
        command.current_dir(folder.path().join("input")).stdin(Stdio::null()).kill_on_drop(true);
        anyhow::Ok(command.output().await?)
    };
    let output = run.await;
    // A browser shows the answer only once it has sent everything.
    while let Ok(Some(_)) = form.next_field().await {}
    let output = output.map_err(|error| Error::Refused(format!("{error:#}")))?;
    let [printed, said] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    let cause = said.lines().find_map(|line| line.strip_prefix("mr-node: ").or(line.strip_prefix("error: ")));
    let cause = cause.unwrap_or(&said).to_owned();
    match output.status.code() {
        Some(0) => Ok(Json(json!({"id": printed.trim()}))),
        Some(3) => Err(Error::Unavailable(cause)),
        _ => Err(Error::Refused(cause)),
    }
}

/// Saves the form's files under `folder`, and returns the arguments that submit them from `folder/input`.
async fn receive(web: &Dashboard, form: &mut Multipart, folder: &Path) -> Result<Vec<String>> {
    let (mut options, mut inputs, mut job) = (Vec::new(), Vec::new(), None);
    while let Some(field) = form.next_field().await? {
        ensure!(
            options.len() + inputs.len() < limits::UPLOADS,
            "that is over {} files; use `mr-node submit`",
            limits::UPLOADS
        );
        match field.name().unwrap_or_default().to_owned().as_str() {
            "job" => job = Some(BuiltIn::named(&text(field).await?).context("there is no such built-in job")?.name),
            "script" => job = Some(save(web, field, &folder.join("input"), SCRIPT).await.map(|()| SCRIPT)?),
            kind @ ("input" | "file") => {
                let name = field.file_name().unwrap_or_default().to_owned();
                let is_plain = !["", "-"].contains(&name.as_str()) && disk::stays_inside(name.as_ref());
                ensure!(is_plain, "a file cannot be named {name:?}; rename it");
                save(web, field, &folder.join(kind), &name).await?;
                // A side file in a folder is read as `FOLDER/NAME`, as if the folder had been given.
                let top = format!("--file=../file/{}", name.split('/').next().unwrap_or_default());
                if kind == "input" {
                    inputs.push(name)
                } else {
                    options.extend((!options.contains(&top)).then_some(top))
                }
            }
            name if SWITCHES.contains(&name) => options.push(format!("--{name}")),
            name if OPTIONS.contains(&name) => options.push(format!("--{name}={}", text(field).await?)),
            name => bail!("the form has no field {name:?}"),
        }
    }
    ensure!(!inputs.is_empty(), "the job has no input; add a file");
    let job = job.context("choose a built-in job, or write a script")?;
    Ok([options, vec!["--".to_owned(), job.to_owned()], inputs].concat())
}

async fn text(mut field: Field<'_>) -> Result<String> {
    let mut bytes = Vec::new();
    while let Some(chunk) = field.chunk().await? {
        bytes.extend(chunk);
        ensure!(
            bytes.len() <= limits::FORM_FIELD,
            "a field is over {} KiB; ship it as a side file",
            limits::FORM_FIELD >> 10
        );
    }
    Ok(String::from_utf8(bytes)?)
}

async fn save(web: &Dashboard, mut field: Field<'_>, folder: &Path, name: &str) -> Result<()> {
    let path = folder.join(name);
    ensure!(!path.exists(), "two files are named {name}; rename one");
    fs::create_dir_all(disk::parent(&path)).await?;
    let mut file = File::create_new(path).await.with_context(|| format!("cannot save {name}"))?;
    while let Some(chunk) = field.chunk().await? {
        web.server.site.blobs.store.make_room(chunk.len() as u64).context("the node cannot take the files")?;
        file.write_all(&chunk).await?;
    }
    Ok(file.flush().await?)
}
