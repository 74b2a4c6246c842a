//! The protocol by which nodes fetch blobs and segments from each other.

use std::fs::File;
use std::io;
use std::sync::Arc;

use mr_job::protocol::{Extent, Hash, frame};
use mr_job::segments::Segment;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncWriteExt, BufWriter};

use super::transfer::Broken;
use super::{Store, no_copy, transfer};
use crate::disk::blocking;
use crate::p2p::{Net, NodeId, Service};
use crate::wire::{self, Stream};

#[derive(Serialize, Deserialize)]
struct Request {
    blobs: Vec<Hash>,
    /// The segment that is wanted of each, or `None` for all of it.
    part: Option<u32>,
    /// An earlier answer did not match its hash, so the holder should check its copy.
    doubt: bool,
}

/// For each blob the holder sends `Some` of this and then the bytes, or `None` and no more.
#[derive(Serialize, Deserialize)]
struct Header {
    len: u64,
    hash: Hash,
}

/// Answers one request.
pub async fn serve(store: Arc<Store>, mut stream: Stream) -> anyhow::Result<()> {
    let Request { blobs, part, doubt } = wire::receive(&mut stream).await?;
    let mut stream = BufWriter::with_capacity(64 << 10, stream);
    for blob in blobs {
        let store = store.clone();
        let Some((ranges, header)) = blocking(move || find(&store, blob, part, doubt)).await? else {
            stream.write_all(&frame(&None::<Header>)).await?;
            break;
        };
        stream.write_all(&frame(&Some(&header))).await?;
        for (file, offset, len) in ranges {
            transfer::send(&mut stream, &file, offset, len).await?;
        }
    }
    Ok(stream.shutdown().await?)
}

/// Open files, each with an offset and a length.
type Ranges = Vec<(File, u64, u64)>;

fn find(store: &Store, blob: Hash, part: Option<u32>, doubt: bool) -> io::Result<Option<(Ranges, Header)>> {
    if let Some(part) = part {
        let Some(Segment { offset, len, hash }) = store.segment(blob, part, doubt)? else { return Ok(None) };
        return Ok(Some((vec![(File::open(store.path(blob))?, offset, len)], Header { len, hash })));
    }
    if let Some(extents) = store.loans.any(blob).filter(|_| !store.has(blob)) {
        let open = |Extent { path, offset, len }: &Extent| {
            let file = File::open(path).ok()?;
            (file.metadata().ok()?.len() >= offset + len && !doubt).then_some((file, *offset, *len))
        };
        if let Some(ranges) = extents.iter().map(open).collect() {
            return Ok(Some((ranges, Header { len: extents.iter().map(|extent| extent.len).sum(), hash: blob })));
        }
        store.loans.cancel(blob);
    }
    let Some(file) = store.read(blob, doubt)? else { return Ok(None) };
    let len = file.metadata()?.len();
    Ok(Some((vec![(file, 0, len)], Header { len, hash: blob })))
}

/// Fetches `blobs`, or one segment of each, into `file` end to end. Returns their lengths.
pub(super) async fn download(
    net: &Net,
    store: &Store,
    holder: NodeId,
    blobs: &[Hash],
    part: Option<u32>,
    file: &File,
) -> Result<Vec<u64>, Broken> {
    let attempt = async |doubt| {
        let mut stream = net.open(holder, Service::Blob).await?;
        wire::send(&mut stream, &Request { blobs: blobs.to_vec(), part, doubt }).await?;
        let (mut lens, mut offset) = (Vec::new(), 0);
        for &blob in blobs {
            let header = wire::receive::<Option<Header>>(&mut stream).await?;
            let header = header.ok_or_else(no_copy)?;
            store.make_room(header.len).map_err(Broken::File)?;
            // A segment's hash comes from a table that the holder checked against the blob's name.
            let expected = if part.is_some() { header.hash } else { blob };
            transfer::receive(&mut stream, file, offset, header.len, expected).await?;
            lens.push(header.len);
            offset += header.len;
        }
        file.set_len(offset).map_err(Broken::File)?;
        Ok(lens)
    };
    match attempt(false).await {
        Err(Broken::Mismatch) => attempt(true).await,
        outcome => outcome,
    }
}
