//! What a node and a runner say to each other: an [`Order`] in, a [`Report`] out.
//!
//! A message is its length in four big-endian bytes, then CBOR. Any change here, or to what a runner
//! writes, needs a new [`VERSION`].

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::reading::Form;

/// The version of these messages, and of the records and segments that runners write.
pub const VERSION: u8 = 1;

/// The argument that tells a job's executable that a node started it.
pub const RUNNER_FLAG: &str = "--mr-runner";

/// A job's `-p` parameters.
pub type Params = BTreeMap<String, String>;

/// Counts by name.
pub type Counters = BTreeMap<String, i64>;

/// The first key of every part but the first, for a job whose keys are in order across parts.
pub type Bounds = Vec<ByteBuf>;

/// A BLAKE3 hash.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Hash(#[serde(with = "serde_bytes")] pub [u8; 32]);

impl From<blake3::Hash> for Hash {
    fn from(hash: blake3::Hash) -> Self {
        Self(hash.into())
    }
}

impl fmt::Display for Hash {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        blake3::Hash::from(self.0).fmt(f)
    }
}

impl fmt::Debug for Hash {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{self:.12}")
    }
}

/// The counter of the records that were skipped.
pub const BAD_RECORDS: &str = "skipped records";

/// Which attempt is running, and what its job was given.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Setting {
    /// The job's name, which chooses among the built-in ones.
    pub job: String,
    /// The JavaScript to run, if it is that kind of job.
    pub script: Option<Lines>,
    /// The commands to run, if it is a shell job, as mr-node encodes them.
    pub commands: Option<ByteBuf>,
    pub task: String,
    pub attempt: u32,
    pub node: String,
    pub params: Params,
    /// The side files.
    pub files: Vec<Lines>,
    /// How many bad records may be skipped.
    pub bad_records: u64,
    /// Whether standard output is a socket that leads to a volunteer's tab.
    pub in_tab: bool,
}

/// One attempt to run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Order {
    pub setting: Setting,
    pub work: Work,
    /// Bytes that the engine may hold.
    pub memory: usize,
    /// The file to write, which an empty output never creates. Spills go in the same folder.
    #[serde(with = "path_bytes")]
    pub output: PathBuf,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Work {
    /// Map a sample of the input, and choose bounds that share its keys out evenly.
    Sample {
        input: Vec<Lines>,
        reducers: u32,
    },
    Map {
        input: Vec<Lines>,
        reducers: u32,
        bounds: Option<Bounds>,
    },
    /// Merge and reduce one segment from each map, given in input order.
    Reduce {
        segments: Vec<Extent>,
    },
}

/// A range of bytes in a file on this machine.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Extent {
    #[serde(with = "path_bytes")]
    pub path: PathBuf,
    pub offset: u64,
    pub len: u64,
}

/// Whole lines of one of the user's files.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Lines {
    pub extent: Extent,
    pub file: String,
    pub first_line: u64,
    #[serde(default, skip_serializing_if = "Form::is_plain")]
    pub form: Form,
}

/// What an attempt made, or why it failed.
pub type Report = Result<Product, String>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Product {
    /// The name of the blob at the order's `output`, unless it is empty.
    pub blob: Option<Hash>,
    /// Bytes in that blob.
    pub size: u64,
    /// The name of the archive of what a shell task left in `MR_OUT`, if anything.
    pub files: Option<Hash>,
    /// What a sample task chose.
    pub bounds: Bounds,
    pub counters: Counters,
}

/// A message as it goes on the wire, length first.
pub fn frame(message: &impl Serialize) -> Vec<u8> {
    let mut frame = cbor4ii::serde::to_vec(vec![0; 4], message).expect("messages always serialize");
    let len = u32::try_from(frame.len() - 4).unwrap_or(u32::MAX);
    frame[..4].copy_from_slice(&len.to_be_bytes());
    frame
}

/// Serializes a path as its bytes, which need not be UTF-8.
mod path_bytes {
    use std::ffi::OsString;
    use std::os::unix::ffi::{OsStrExt, OsStringExt};
    use std::path::{Path, PathBuf};

    use serde::{Deserializer, Serializer};

    pub fn serialize<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(path.as_os_str().as_bytes())
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<PathBuf, D::Error> {
        serde_bytes::deserialize(deserializer).map(|bytes| OsString::from_vec(bytes).into())
    }
}
