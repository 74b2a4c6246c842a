//! The label inside a job's executable, which lets mr-node check a file without running it.
//!
//! It is [`MAGIC`], the protocol version, a byte of flags, and the platform's
//! name padded with zeros. The magic and the version keep their places in every version.

use crate::Job;
use crate::protocol::VERSION;

/// The platform that this code was built for, such as `x86_64-linux`.
pub const PLATFORM: &str = env!("MR_JOB_PLATFORM");

/// How a label begins.
pub const MAGIC: &[u8] = b"\xF5mr-job label\xF5";

const LEN: usize = 64;
const MAP_ONLY: u8 = 1;
const WHOLE_FILES: u8 = 2;

/// What an executable says about itself.
#[derive(Debug, PartialEq)]
pub struct Label {
    pub version: u8,
    pub map_only: bool,
    pub whole_files: bool,
    pub platform: String,
}

impl Label {
    /// The label in an executable's bytes, if it has one.
    pub fn find(executable: &[u8]) -> Option<Self> {
        memchr::memmem::find_iter(executable, MAGIC).find_map(|start| {
            let label = executable.get(start + MAGIC.len()..start + LEN)?;
            let [version, flags @ 0..16, platform @ .., 0] = label else { return None };
            let platform = str::from_utf8(platform).ok()?.trim_end_matches('\0');
            let named = platform.contains('-') && platform.bytes().all(|byte| byte.is_ascii_graphic());
            named.then(|| Self {
                version: *version,
                map_only: flags & MAP_ONLY != 0,
                whole_files: flags & WHOLE_FILES != 0,
                platform: platform.to_owned(),
            })
        })
    }
}

/// Keeps the label for `J` in the executable.
pub(crate) fn embed<J: Job>() {
    std::hint::black_box::<&'static [u8; LEN]>(
        &const { build(J::MAP_ONLY as u8 * MAP_ONLY + J::WHOLE_FILES as u8 * WHOLE_FILES) },
    );
}

const fn build(flags: u8) -> [u8; LEN] {
    let mut label = [0; LEN];
    let (magic, rest) = label.split_at_mut(MAGIC.len());
    magic.copy_from_slice(MAGIC);
    (rest[0], rest[1]) = (VERSION, flags);
    rest.split_at_mut(2).1.split_at_mut(PLATFORM.len()).0.copy_from_slice(PLATFORM.as_bytes());
    label
}
