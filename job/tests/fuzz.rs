//! Feeds each decoder of this crate bytes that are damaged or made up. It may refuse them, but not panic.

use std::fs::{self, File};

use mr_job::engine::{Blocks, Engine};
use mr_job::label::{Label, MAGIC};
use mr_job::protocol::{Extent, Lines, Order, VERSION, Work};
use mr_job::reading::{Compression, Form, Rows};
use mr_job::{Combine, Datum, Job, Result, Task, segments};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// Mostly the bytes that mean something to a decoder.
fn bytes() -> impl Strategy<Value = Vec<u8>> {
    let telling = prop::sample::select(&b"\0\0\x01\x02\x08\x0F\x10\x11\x18\x80\xFE\xFF\xFF\r\n\",a"[..]);
    prop::collection::vec(prop_oneof![3 => telling, 1 => any::<u8>()], 0..90)
}

/// What decodes must come back the same.
fn survives<T: Datum + Clone>(bytes: &[u8]) {
    let encode = |bytes: &[u8]| {
        let (value, mut out) = (T::decode(bytes).ok()?, Vec::new());
        value.print(true, &mut Vec::new());
        value.encode(&mut out);
        Some(out)
    };
    if let Some(once) = encode(bytes) {
        assert_eq!(encode(&once), Some(once));
    }
}

struct Sum;

impl Job for Sum {
    type Key = [u8];
    type Value = i64;
    const COMBINE: Combine = Combine::Sum;

    fn new(_: &Task) -> Result<Self> {
        Ok(Self)
    }
}

fn stored(bytes: &[u8]) -> (tempfile::TempDir, Extent) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("bytes");
    fs::write(&path, bytes).unwrap();
    (folder, Extent { path, offset: 0, len: bytes.len() as u64 })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn keys_and_values(bytes in bytes(), len in 0..12usize) {
        let short = &bytes[..len.min(bytes.len())];
        [survives::<u8>, survives::<u64>, survives::<i16>, survives::<f64>, survives::<bool>].iter().for_each(|check| check(short));
        survives::<Vec<Vec<String>>>(&bytes);
        survives::<(String, i64, Vec<u8>)>(&bytes);
    }

    #[test]
    fn labels(bytes in bytes()) {
        prop_assert!(Label::find(&[MAGIC, &bytes].concat()).is_none_or(|label| label.platform.contains('-')));
    }

    #[test]
    fn tables_of_segments(rows in bytes(), count in 0..4u32, index in 0..4u32) {
        let table = [&rows[..], &count.to_be_bytes(), &[VERSION]].concat();
        let name = blake3::hash(&table[table.len().saturating_sub(40 * count as usize + 5)..]).into();
        let (_folder, extent) = stored(&table);
        let found = segments::find(&File::open(extent.path).unwrap(), Some(name), index);
        prop_assert!(found.is_err() || index < count);
    }

    #[test]
    fn segments(bytes in bytes()) {
        let (folder, extent) = stored(&bytes);
        let work = Work::Reduce { segments: vec![extent; 2] };
        let order = Order { setting: Default::default(), work, memory: 1 << 20, output: folder.path().join("out") };
        let error = Engine::default().run_job::<Sum>(order).err().map(|error| format!("{error:#}"));
        prop_assert!(!error.unwrap_or_default().contains("panicked"));
    }

    #[test]
    fn quotes_around_plain_fields_change_nothing(
        table in prop::collection::vec((prop::collection::vec("[aé ;]{0,30}", 1..6), "\n|\r\n|\r|\n\n"), 0..9),
    ) {
        let read = |quote: &str| {
            let row = |(fields, end): &(Vec<String>, String)| [quote, &fields.join(&[quote, ",", quote].concat()), quote, end].concat();
            let (_folder, extent) = stored(table.iter().map(row).collect::<String>().as_bytes());
            let mut rows = Rows::open(&Lines { extent, file: "f".into(), first_line: 1, form: Form::default() }, b',').unwrap();
            let next = || Some((rows.next_row().unwrap()?, rows.fields().map(<[u8]>::to_vec).collect::<Vec<_>>()));
            Vec::from_iter(std::iter::from_fn(next))
        };
        let (plain, quoted) = (read(""), read("\""));
        // With no quotes, an empty row between a CR and an LF is one line end.
        prop_assert!(plain.iter().map(|row| &row.1).eq(quoted.iter().map(|row| &row.1)));
        prop_assert!(plain == quoted || table.iter().any(|(fields, _)| fields == &[""]));
    }

    #[test]
    fn lines_and_rows(
        start in prop::sample::select(vec![&b""[..], b"", b"", b"\x1F\x8B\x08", b"\x28\xB5\x2F\xFD", b"BZh91AY&SY", b"\xFD7zXZ\0"]),
        rest in bytes(),
        encoding in prop::option::of("UTF-16LE|GBK|Shift_JIS"),
    ) {
        let (_folder, extent) = stored(&[start, &rest].concat());
        let form = Form { compression: Compression::of(start), encoding, ..Form::default() };
        let (lines, mut buffer) = (Lines { extent, file: "f".into(), first_line: 1, form }, Vec::new());
        let mut blocks = Blocks::open(&lines, &mut buffer).unwrap();
        while let Ok(Some(block)) = blocks.next_block() {
            prop_assert!(block.bytes.ends_with(b"\n") && !block.bytes.contains(&b'\r'));
        }
        let mut rows = Rows::open(&lines, b',').unwrap();
        while let Ok(Some(line)) = rows.next_row() {
            prop_assert!(line <= rows.cursor.line && rows.fields().any(|field| !field.is_empty()));
        }
    }
}
