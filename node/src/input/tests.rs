use std::fs;
use std::path::Path;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

type Record = (String, u64, String);

fn records(file: &str, first_line: u64, text: &str) -> Vec<Record> {
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    text.split_terminator('\n').zip(first_line..).map(|(line, number)| (file.into(), number, line.into())).collect()
}

fn read(lines: &Lines) -> Vec<Record> {
    let bytes = &fs::read(&lines.extent.path).unwrap()[lines.extent.offset as usize..][..lines.extent.len as usize];
    records(&lines.file, lines.first_line, str::from_utf8(bytes).unwrap())
}

fn write(folder: &Path, texts: &[String]) -> (Vec<Lines>, Vec<Record>) {
    let mut expected = Vec::new();
    for (index, text) in texts.iter().enumerate() {
        let path = folder.join(format!("{index:05}"));
        fs::write(&path, text).unwrap();
        expected.extend(records(path.to_str().unwrap(), 1, text.strip_prefix('\u{FEFF}').unwrap_or(text)));
    }
    let files = find(folder).unwrap().into_iter().map(|found| examine(found, Options::default()).unwrap().0);
    (files.filter(|file| file.extent.len > 0).collect(), expected)
}

fn splits(files: &[Lines], by: SplitBy) -> Vec<Vec<Lines>> {
    let mut splitter = Splitter::new(files.to_vec(), by).unwrap();
    std::iter::from_fn(|| splitter.next_split().unwrap()).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn every_line_is_in_one_split_at_every_size(texts in prop::collection::vec("\u{FEFF}?(é|ab|数|\r|\n|\r\n){0,24}", 0..4)) {
        let folder = tempfile::tempdir().unwrap();
        let (files, expected) = write(folder.path(), &texts);
        for by in (1..=size(&files) + 1).map(SplitBy::Size).chain((1..5).map(SplitBy::Lines)).chain([SplitBy::File]) {
            let splits: Vec<Vec<_>> = splits(&files, by).iter().map(|split| split.iter().flat_map(read).collect()).collect();
            prop_assert_eq!(&splits.concat(), &expected, "{:?}", by);
            if let SplitBy::Lines(most) = by {
                let ends_file = |last: &Record| !expected.iter().any(|next| next.0 == last.0 && next.1 > last.1);
                prop_assert!(splits.iter().all(|split| split.len() as u64 == most || ends_file(split.last().unwrap())));
            }
        }
        let is_a_line = |(file, _, text): Record| expected.iter().any(|line| line.0 == file && line.2 == text);
        prop_assert!(sample(&files, 2, false).unwrap().iter().flat_map(read).all(is_a_line));
    }
}

#[test]
fn a_crlf_across_two_reads_counts_once() {
    let folder = tempfile::tempdir().unwrap();
    let (files, expected) = write(folder.path(), &["x".repeat((128 << 10) - 1) + &"\r\nabc".repeat(60_000)]);
    for size in [128 << 10, 150_000, 250_000] {
        assert!(splits(&files, SplitBy::Size(size)).concat().iter().flat_map(read).eq(expected.iter().cloned()));
    }
}

#[test]
fn small_files_share_a_split() {
    let folder = tempfile::tempdir().unwrap();
    let (files, _) = write(folder.path(), &vec!["a\n".to_owned(); 2500]);
    let lens: Vec<_> = splits(&files, SplitBy::Size(default_split_size(size(&files)))).iter().map(Vec::len).collect();
    assert_eq!(lens, [2000, 500]);
}
