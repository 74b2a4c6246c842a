//! A finished job's result over HTTP: a page of its lines, or all of it.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};

use axum::Json;
use axum::body::Body;
use axum::extract::{Query, State};
use axum::http::header;
use axum::response::IntoResponse;
use futures::{StreamExt, TryStreamExt};
use mr_job::protocol::Hash;
use serde::{Deserialize, Serialize};
use tokio::task::block_in_place;
use tokio_util::io::ReaderStream;

use super::dashboard::{Dashboard, Known};
use crate::api::{Error, JobState, Manifest, Server};
use crate::task::JobId;

/// Lines in a page, and the bytes that are shown of each.
const LINES: usize = 100;
const WIDTH: u64 = 2 << 10;

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Place {
    part: usize,
    offset: u64,
}

#[derive(Serialize)]
pub(super) struct Page {
    lines: Vec<String>,
    next: Option<Place>,
}

/// The parts that are not empty.
fn parts(server: &Server, id: JobId) -> Result<Vec<Hash>, Error> {
    let manifest = server.with_job(id, |_, job| (JobState::of(job) == JobState::Done).then(|| Manifest::of(job)))?;
    let manifest = manifest.ok_or_else(|| Error::Refused(format!("job {id} is not done, so it has no result")))?;
    Ok(manifest.parts.into_iter().flatten().collect())
}

pub(super) async fn lines(
    State(web): State<Dashboard>,
    Known(id): Known,
    Query(mut at): Query<Place>,
) -> Result<Json<Page>, Error> {
    let (parts, mut lines) = (parts(&web.server, id)?, Vec::new());
    while lines.len() < LINES
        && let Some(&part) = parts.get(at.part)
    {
        let file = web.server.open_part(id, part).await?;
        let rest = block_in_place(|| read_lines(file, at.offset, &mut lines));
        let rest = rest.map_err(|error| Error::Unavailable(format!("cannot read the result: {error}")))?;
        at = rest.map_or(Place { part: at.part + 1, offset: 0 }, |offset| Place { offset, ..at });
    }
    Ok(Json(Page { lines, next: (at.part < parts.len()).then_some(at) }))
}

/// Fills the page from `offset` on, and returns where the rest starts if there is any.
fn read_lines(file: File, offset: u64, lines: &mut Vec<String>) -> io::Result<Option<u64>> {
    let mut file = BufReader::new(file);
    file.seek(SeekFrom::Start(offset))?;
    while !file.fill_buf()?.is_empty() {
        if lines.len() == LINES {
            return file.stream_position().map(Some);
        }
        let mut line = Vec::new();
        file.by_ref().take(WIDTH).read_until(b'\n', &mut line)?;
        if line.pop_if(|last| *last == b'\n').is_none() && file.skip_until(b'\n')? > 1 {
            line.extend("…".bytes());
        }
        lines.push(String::from_utf8_lossy(&line).into_owned());
    }
    Ok(None)
}

/// A part that cannot be fetched breaks the connection off, so that no browser takes the file for whole.
pub(super) async fn download(
    State(Dashboard { server, .. }): State<Dashboard>,
    Known(id): Known,
) -> Result<impl IntoResponse, Error> {
    let parts = parts(&server, id)?;
    if let Some(&first) = parts.first() {
        server.open_part(id, first).await?;
    }
    let open = move |part| {
        let server = server.clone();
        async move { server.open_part(id, part).await.map_err(io::Error::other) }
    };
    let files = futures::stream::iter(parts).then(open);
    let bytes =
        files.map_ok(|file| ReaderStream::with_capacity(tokio::fs::File::from_std(file), 256 << 10)).try_flatten();
    let name = format!("attachment; filename=\"result-{id}.txt\"");
    let headers = [(header::CONTENT_TYPE, "text/plain; charset=utf-8".to_owned()), (header::CONTENT_DISPOSITION, name)];
    Ok((headers, Body::from_stream(bytes)))
}
