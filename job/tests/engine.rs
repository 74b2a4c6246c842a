//! Holds the engine to a naive MapReduce, with no spill, one spill and many.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::Path;

use mr_job::engine::Engine;
use mr_job::protocol::{Extent, Lines, Order, Product, Setting, Work};
use mr_job::{Block, Combine, Emit, Job, Line, Output, Result, Task, Values, segments};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

#[derive(Clone, Debug)]
struct Setup {
    files: Vec<String>,
    split_size: usize,
    reducers: u32,
    memory: usize,
    sorted: bool,
    /// Above 0, every emit is held until its record has succeeded.
    bad_records: u64,
}

impl Setup {
    fn of(text: &str) -> Self {
        Self {
            files: vec![text.into()],
            split_size: usize::MAX,
            reducers: 1,
            memory: 1 << 20,
            sorted: false,
            bad_records: 0,
        }
    }

    /// Every record as (file, line number, text).
    fn records(&self) -> Vec<(String, u64, String)> {
        let mut records = Vec::new();
        for (index, text) in self.files.iter().enumerate() {
            let text = text.replace("\r\n", "\n").replace('\r', "\n");
            let lines = text.split_terminator('\n').zip(1..);
            records.extend(lines.map(|(line, number)| (format!("f{index}"), number, line.to_owned())));
        }
        records
    }

    /// Each word with what `value` makes of its records, in input order.
    fn grouped<V>(&self, value: impl Fn(&str, u64) -> V) -> BTreeMap<String, Vec<V>> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for (file, number, line) in self.records() {
            line.split(' ').for_each(|word| groups.entry(word.to_owned()).or_default().push(value(&file, number)));
        }
        groups
    }

    fn splits(&self, dir: &Path) -> Vec<Vec<Lines>> {
        let (mut splits, mut size) = (vec![Vec::new()], 0);
        for (index, text) in self.files.iter().enumerate() {
            let (file, bytes) = (format!("f{index}"), text.as_bytes());
            fs::write(dir.join(&file), text).unwrap();
            let (mut start, mut first_line, mut line) = (0, 1, 1);
            for end in 1..=bytes.len() {
                let ends_line = bytes[end - 1] == b'\n' || bytes[end - 1] == b'\r' && bytes.get(end) != Some(&b'\n');
                line += u64::from(ends_line);
                size += 1;
                if end == bytes.len() || ends_line && size >= self.split_size {
                    let extent = Extent { path: dir.join(&file), offset: start as u64, len: (end - start) as u64 };
                    splits.last_mut().unwrap().push(Lines {
                        extent,
                        file: file.clone(),
                        first_line,
                        form: Default::default(),
                    });
                    (start, first_line) = (end, line);
                    if size >= self.split_size {
                        splits.push(Vec::new());
                        size = 0;
                    }
                }
            }
        }
        splits
    }

    /// Runs every task on one engine, and returns each part's lines.
    fn run<J: Job>(&self) -> Result<Vec<Vec<String>>> {
        let dir = tempfile::tempdir()?;
        let mut engine = Engine::default();
        let mut run = |name: String, work| {
            let order = Order {
                setting: Setting { bad_records: self.bad_records, ..Setting::default() },
                work,
                memory: self.memory,
                output: dir.path().join(name),
            };
            engine.run_job::<J>(order.clone()).map(|product| (order.output, product))
        };
        let (splits, reducers) = (self.splits(dir.path()), self.reducers);
        let sample = Work::Sample { input: splits[0].clone(), reducers };
        let bounds = if self.sorted { Some(run("sample".into(), sample)?.1.bounds) } else { None };
        let mut outputs = Vec::new();
        for (index, input) in splits.into_iter().enumerate() {
            outputs.push(run(format!("map-{index}"), Work::Map { input, reducers, bounds: bounds.clone() })?);
        }
        if !J::MAP_ONLY {
            let maps = std::mem::take(&mut outputs);
            for part in 0..reducers {
                let segments = maps.iter().filter_map(|(path, product)| segment(path, product, part)).collect();
                outputs.push(run(format!("reduce-{part}"), Work::Reduce { segments })?);
            }
        }
        let lines = |(path, product): (_, Product)| {
            let text = product.blob.map_or(String::new(), |_| fs::read_to_string(path).unwrap());
            assert!(product.blob.is_none_or(|hash| hash == blake3::hash(text.as_bytes()).into()));
            text.lines().map(str::to_owned).collect()
        };
        Ok(outputs.into_iter().map(lines).collect())
    }

    /// Checks that the parts hold just the `expected` lines, each part in their order.
    fn check<J: Job>(&self, expected: impl Iterator<Item = String>) {
        let expected: Vec<_> = expected.collect();
        let parts = self.run::<J>().unwrap();
        if self.sorted || J::MAP_ONLY {
            return assert_eq!(parts.concat(), expected);
        }
        let key = |line: &String| line.split('\t').next().unwrap().to_owned();
        let ranks: BTreeMap<_, _> = expected.iter().map(key).zip(0..).collect();
        let rank = |line: &String| ranks.get(&key(line));
        assert!(parts.iter().all(|part| part.is_sorted_by_key(rank)), "a part is out of order");
        let mut all = parts.concat();
        all.sort_by_key(rank);
        assert_eq!(all, expected);
    }
}

fn segment(path: &Path, product: &Product, part: u32) -> Option<Extent> {
    let name = product.blob?;
    let found = segments::find(&File::open(path).unwrap(), Some(name), part).unwrap();
    let bytes = &fs::read(path).unwrap()[found.offset as usize..][..found.len as usize];
    assert_eq!(found.hash, blake3::hash(bytes).into());
    Some(Extent { path: path.to_owned(), offset: found.offset, len: found.len })
}

/// A job whose keys are a line's words.
macro_rules! word_job {
    ($name:ident, $value:ty, |$line:ident| $emitted:expr, $($rest:tt)*) => {
        struct $name;
        impl Job for $name {
            type Key = str;
            type Value = $value;
            fn new(_: &Task) -> Result<Self> {
                Ok(Self)
            }
            fn map(&self, $line: Line, emit: &mut Emit<Self>, _: &Task) -> Result<()> {
                emit.each($line.text.split(' '), $emitted);
                Ok(())
            }
            $($rest)*
        }
    };
}

word_job! { Places, (String, u64), |line| (line.file.to_owned(), line.number), }
word_job! { Sum, i64, |line| line.number as i64 - 9, const COMBINE: Combine = Combine::Sum; }
word_job! { Min, f64, |line| 2.5 - line.number as f64, const COMBINE: Combine = Combine::Min; }
word_job! { Max, u32, |line| line.number as u32, const COMBINE: Combine = Combine::Max; }
word_job! { Dedup, u64, |line| line.number / 3 % 2, const COMBINE: Combine = Combine::Dedup; }
word_job! { Unreduced, u64, |line| line.number, const MAP_ONLY: bool = true; }
word_job! { Overflows, u64, |_line| u64::MAX, const COMBINE: Combine = Combine::Sum; }
word_job! { Narrow, u8, |_line| 200, const COMBINE: Combine = Combine::Sum; }
word_job! { Picky, u64, |line| line.text.parse::<u64>().unwrap(), }
word_job! { Concat, String, |line| format!("{},", line.number),
    const COMBINE: Combine = Combine::Custom;
    fn combine(&self, _: &str, values: Values<String>, _: &Task) -> Result<String> {
        Ok(values.collect())
    }
}
word_job! { LongestFirst, u64, |line| line.number,
    const COMPARE: Option<fn(&str, &str) -> Ordering> = Some(|a, b| b.len().cmp(&a.len()));
    fn reduce(&self, key: &str, values: Values<u64>, out: &mut Output, _: &Task) -> Result<()> {
        out.pair(key, &values.take(2).collect::<Vec<_>>());
        Ok(())
    }
}
word_job! { ByLength, (), |_line| (),
    fn partition(&self, key: &str, _: u32) -> Option<u32> {
        Some(key.len() as u32)
    }
}

/// Keys that collide, share long prefixes, and straddle each length that the engine treats apart.
fn word() -> impl Strategy<Value = String> {
    let stem = prop_oneof![8 => 0..18usize, 1 => 250..258usize, 1 => 1020..1026usize];
    prop_oneof![
        4 => "[ab\\x00é]{0,3}",
        4 => "[a-z]{1,6}",
        2 => (stem, "[k\\x00z]{0,2}").prop_map(|(len, tail)| "k".repeat(len) + &tail),
    ]
}

fn setups() -> impl Strategy<Value = Setup> {
    let end = prop::sample::select(vec!["\n", "\n", "\r\n", "\r", ""]);
    let line = (prop::collection::vec(word(), 0..12), end).prop_map(|(words, end)| words.join(" ") + end);
    let files = prop::collection::vec(prop::collection::vec(line, 0..120).prop_map(|lines| lines.concat()), 0..4);
    let split_size = prop_oneof![1..40usize, 40..4000usize, Just(usize::MAX)];
    let memory = prop_oneof![0..400usize, 400..60_000usize, Just(1 << 22)];
    (files, split_size, 1..7u32, memory, any::<bool>(), 0..2u64).prop_map(
        |(files, split_size, reducers, memory, sorted, bad_records)| Setup {
            files,
            split_size,
            reducers,
            memory,
            sorted,
            bad_records,
        },
    )
}

/// Quick and fixed for CI; `PROPTEST_RNG_SEED` and `PROPTEST_CASES` override it.
fn config() -> ProptestConfig {
    ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn values_arrive_in_input_order(setup in setups()) {
        let groups = setup.grouped(|file, number| format!("[\"{file}\",{number}]"));
        setup.check::<Places>(groups.iter().flat_map(|(key, all)| all.iter().map(move |one| format!("{key}\t{one}"))));
    }

    #[test]
    fn native_combiners_fold_every_value(setup in setups()) {
        let groups = setup.grouped(|_, number| number as i64);
        let expect = |fold: fn(&Vec<i64>) -> String| groups.iter().map(move |(key, all)| format!("{key}\t{}", fold(all)));
        setup.check::<Sum>(expect(|all| all.iter().map(|n| n - 9).sum::<i64>().to_string()));
        setup.check::<Min>(expect(|all| (2.5 - *all.iter().max().unwrap() as f64).to_string()));
        setup.check::<Max>(expect(|all| all.iter().max().unwrap().to_string()));
    }

    #[test]
    fn dedup_drops_just_the_repeats(setup in setups()) {
        let mut groups = setup.grouped(|_, number| number / 3 % 2);
        groups.values_mut().for_each(Vec::dedup);
        setup.check::<Dedup>(groups.iter().flat_map(|(key, all)| all.iter().map(move |one| format!("{key}\t{one}"))));
    }

    #[test]
    fn a_custom_combiner_keeps_the_order(setup in setups()) {
        let groups = setup.grouped(|_, number| format!("{number},"));
        setup.check::<Concat>(groups.iter().map(|(key, all)| format!("{key}\t{}", all.concat())));
    }

    #[test]
    fn compare_orders_keys_and_merges_none(setup in setups()) {
        let mut groups = Vec::from_iter(setup.grouped(|_, number| number.to_string()));
        groups.sort_by_key(|(key, _)| std::cmp::Reverse(key.len()));
        let first_two = |(key, all): &(String, Vec<String>)| format!("{key}\t[{}]", all[..all.len().min(2)].join(","));
        setup.check::<LongestFirst>(groups.iter().map(first_two));
    }

    #[test]
    fn a_job_with_no_reduce_keeps_input_order(setup in setups()) {
        let records = setup.records();
        let words = records.iter().flat_map(|(_, n, line)| line.split(' ').map(move |word| format!("{word}\t{n}")));
        Setup { sorted: false, ..setup }.check::<Unreduced>(words);
    }
}

#[test]
fn many_keys_outgrow_the_table_and_fill_any_number_of_parts() {
    let text: String = (0..30_000).map(|n| format!("{}\r\n", n % 10_000)).collect();
    for (reducers, memory) in [(127, 1 << 16), (128, 1 << 19), (256, 1 << 22), (257, 1 << 22)] {
        let setup = Setup { reducers, memory, ..Setup::of(&text) };
        let groups = setup.grouped(|_, number| number);
        setup.check::<Max>(groups.iter().map(|(key, all)| format!("{key}\t{}", all[2])));
    }
}

#[test]
fn line_ends_survive_every_place_in_a_block() {
    for padding in 0..6 {
        let text = "x".repeat((128 << 10) - padding) + "\r\n\r\r\n\nb\r" + &"y".repeat(300 << 10);
        let setup = Setup::of(&text);
        setup.check::<Unreduced>(setup.records().iter().map(|(_, number, line)| format!("{line}\t{number}")));
    }
}

#[test]
fn bounds_share_the_keys_out_evenly() {
    let text: String = (0..4000).map(|n| format!("{:04}\n", n * 7 % 4000)).collect();
    let parts = Setup { reducers: 4, sorted: true, ..Setup::of(&text) }.run::<Max>().unwrap();
    assert_eq!(parts.iter().map(Vec::len).collect::<Vec<_>>(), [1000; 4]);
}

#[test]
fn partition_chooses_the_part() {
    let parts = Setup { reducers: 3, ..Setup::of("bb a aa") }.run::<ByLength>().unwrap();
    assert_eq!(parts, [vec![], vec!["a"], vec!["aa", "bb"]]);
}

struct Silent;

impl Job for Silent {
    type Key = ();
    type Value = ();
    fn new(_: &Task) -> Result<Self> {
        Ok(Self)
    }
    fn map_block(&self, _: &Block, _: &mut Emit<Self>, _: &Task) -> Result<()> {
        Ok(())
    }
}

#[test]
fn failures_name_their_cause() {
    fn fails<J: Job>(setup: Setup, cause: &str) {
        let error = format!("{:#}", setup.run::<J>().unwrap_err());
        assert!(error.contains(cause), "{error}");
    }
    fails::<ByLength>(Setup::of("abc"), "`partition` returned 3");
    fails::<Overflows>(Setup::of("a a"), "does not fit in 64 bits");
    fails::<Overflows>(Setup { split_size: 1, ..Setup::of("a\na") }, "does not fit in 64 bits");
    fails::<Narrow>(Setup::of("a a"), "400 does not fit in u8");
    fails::<Picky>(Setup::of("1\n2\nthree\n"), "f0:3: panicked");
    let long = "a\n".to_owned() + &"x".repeat(mr_job::limits::LINE + 1);
    fails::<Silent>(Setup::of(&long), "f0:2: the line is longer");
    assert!(Setup::of(&long[..long.len() - 1]).run::<Silent>().is_ok());
}

/// Prints a file's paragraphs, numbered.
struct Paragraphs;

impl Job for Paragraphs {
    type Key = u64;
    type Value = str;
    const MAP_ONLY: bool = true;
    const WHOLE_FILES: bool = true;
    fn new(_: &Task) -> Result<Self> {
        Ok(Self)
    }
    fn read(&self, _: &str, text: &str, _: &Task) -> Result<Vec<String>> {
        Ok(text.split("\n\n").map(|paragraph| paragraph.replace('\n', " ")).collect())
    }
    fn map(&self, line: Line, emit: &mut Emit<Self>, _: &Task) -> Result<()> {
        emit.pair(line.number, line.text);
        mr_job::ensure!(line.text != "bad", "no");
        Ok(())
    }
    fn format(&self, number: &u64, text: &str) -> Option<String> {
        Some(format!("{number}. {text}"))
    }
}

#[test]
fn read_makes_the_records_format_makes_the_lines_and_a_skipped_record_leaves_none() {
    let setup = Setup::of("a\nb\n\nbad\n\nc");
    assert_eq!(format!("{:#}", setup.run::<Paragraphs>().unwrap_err()), "f0, record 2: no");
    assert_eq!(Setup { bad_records: 1, ..setup }.run::<Paragraphs>().unwrap(), [["1. a b", "3. c"]]);
}
