//! JavaScript jobs: their keys and values, their hooks, and how they fail.

use crate::support::*;

/// Runs a job on the lines `a`, `b` and `c`.
fn run(source: &str, options: &str) -> Ran {
    let lab = Lab::new();
    lab.write("job.js", source);
    lab.write("input", "a\nb\nc\n");
    lab.run(&format!("run job.js input {options}"))
}

/// A job whose `map` runs `body` once.
fn once(body: &str, rest: &str) -> String {
    format!("export function map(n, line, emit, task) {{ if (n === 1) {{ {body} }} }}\n{rest}")
}

const COUNT: &str = "export const reduce = (key, values, emit) => emit([key], values.length);";
const EACH: &str = "export const reduce = (key, values, emit) => values.forEach((value) => emit(key, value));";

#[test]
fn keys_are_equal_only_if_they_are_the_same_value() {
    let names = once(
        "for (const key of ['constructor', '__proto__', 'toString', '__proto__']) emit(key, 1)",
        "export const combine = 'sum';",
    );
    assert_eq!(run(&names, "").ok(), "__proto__\t2\nconstructor\t1\ntoString\t1\n");
    for reducers in [1, 2, 7] {
        let numbers =
            run(&once("for (const key of [1, 1.0, '1', 0, -0]) emit(key)", COUNT), &format!("--reducers {reducers}"));
        assert_eq!(sorted(&numbers.ok()), "[\"1\"]\t1\n[0]\t2\n[1]\t2\n");
    }
    assert_eq!(
        run(&once("emit(2n ** 53n + 1n); emit(2n ** 53n)", COUNT), "").ok(),
        "[9007199254740992]\t1\n[9007199254740993]\t1\n"
    );
}

#[test]
fn keys_sort_by_value_and_come_back_as_they_went() {
    let ascending = [
        r#""""#,
        r#""a""#,
        r#""a\u0000""#,
        r#""～""#,
        r#""😀""#,
        "false",
        "true",
        "-Infinity",
        "-100000000000000000001n",
        "-100000000000000000000n",
        "-2",
        "0.5",
        "2",
        "3n",
        "10",
        "1e+21",
        "[]",
        r#"["a"]"#,
        r#"["a",1]"#,
        r#"["ab"]"#,
        "[2]",
        "[10]",
        "[[]]",
    ];
    let source = once(&format!("[{}].reverse().forEach((key) => emit(key))", ascending.join(",")), COUNT);
    let expected: String = ascending.iter().map(|key| format!("[{}]\t1\n", key.trim_end_matches('n'))).collect();
    assert_eq!(run(&source, "--sorted --reducers 3").ok(), expected);
}

#[test]
fn values_are_copied_when_emitted_and_print_as_text_or_json() {
    let body = r#"const o = {n: 1, z: [null, 2n], ['__proto__']: true}; emit('k', o); o.n = 2; emit('k', o);
        emit('l', 'a\tb'); emit('m\t', 'a\nb'); emit('n'); emit('o', null)"#;
    let expected = "k\t{\"n\":1,\"z\":[null,2],\"__proto__\":true}\nk\t{\"n\":2,\"z\":[null,2],\"__proto__\":true}\n\
        l\ta\tb\n\"m\\t\"\t\"a\\nb\"\nn\no\tnull\n";
    assert_eq!(run(&once(body, EACH), "").ok(), expected);
    assert_eq!(run(&once(body, ""), "").ok(), expected);
}

#[test]
fn what_would_change_on_the_way_is_an_error() {
    let cases = [
        ("emit({}, 1)", "an object (Object) in a key"),
        ("emit(null, 1)", "null in a key"),
        ("emit('k', new Map())", "(Map) in a value"),
        ("emit('k', [new Date()])", "(Date) in a value"),
        ("emit('k', { f() {} })", "(Function) in a value"),
        ("emit('k', { a: undefined })", "undefined in a value"),
        ("emit('k', line.typo)", "undefined as a value"),
        ("emit('k', Number(line))", "NaN"),
        ("emit('😀'.slice(1), 1)", "half of a character"),
        ("const o = []; o.push(o); emit('k', o)", "holds itself"),
        ("emit('k', 1, 2)", "one value"),
        ("emit('k', new Array(1e5).fill('x'.repeat(1e6)))", "over 128 MiB"),
        ("throw new Error('kernel: out of memory')", "Error: kernel"),
        ("task.count('c', 0.5)", "whole numbers"),
        ("task.sideFile('absent')", "add --file"),
    ];
    for (body, cause) in cases {
        run(&once(body, EACH), "--max-attempts 1").fails(1, &["input:1", cause, "job.js:1"]);
    }
    run(&once("emit('k', '1')", "export const reduce = 'sum';"), "").fails(1, &["take numbers", "a string"]);
}

#[test]
fn split_at_a_character_gives_what_a_regular_expression_does() {
    let body = r#"
        const texts = ["", ",", "a", ",a,,b,", "é,字,😀", "\ud800,\udc00", "a\0,b", "ab,".repeat(70), "ab,".repeat(9000)];
        for (const text of [...texts, texts[7] + texts[8], new String("a,b")])
            for (const separator of [",", "a", "\0", "é", "ab", ""])
                for (const limit of [[], [2], [undefined]]) {
                    const [got, expected] = [separator, new RegExp(separator)].map((by) => text.split(by, ...limit));
                    emit(String(got.length === expected.length && got.every((piece, at) => piece === expected[at])), 1);
                }
        emit(JSON.stringify(["a,b".split(), "a1b".split(1), String.prototype.split.call(102, "0")]), 1);"#;
    let ran = run(&once(body, "export const combine = 'sum';"), "");
    assert_eq!(ran.ok(), "[[\"a,b\"],[\"a\",\"b\"],[\"1\",\"2\"]]\t1\ntrue\t198\n");
}

#[test]
fn ten_thousand_keys_fill_any_number_of_parts() {
    let source = once("for (let key = 0; key < 10000; key++) emit(key, 1)", "export const reduce = 'max';");
    let expected = sorted(&(0..10_000).map(|key| format!("{key}\t1\n")).collect::<String>());
    for reducers in [127, 128, 256, 257] {
        assert!(sorted(&run(&source, &format!("--reducers {reducers}")).ok()) == expected);
    }
}

#[test]
fn a_key_with_ten_times_the_memory_in_values_streams_within_the_limit() {
    let map = "const value = 'x'.repeat(10000); for (let i = 0; i < 40000; i++) emit('hot', value)";
    let count = "export function reduce(key, values, emit) { let n = 0; for (const _ of values) n++; emit(key, n); }";
    run(&once(map, count), "--memory 40M --slots 1 --max-attempts 1")
        .fails(1, &["the key hot", "out of memory", "streamValues"]);

    let lab = Lab::new();
    lab.write("job.js", once(map, &format!("{count} export const streamValues = true;")));
    lab.write("input", "a\n");
    let (ran, peak) = lab.spawn("run job.js input --memory 40M --slots 1").wait_and_measure();
    assert_eq!(ran.ok(), "hot\t40000\n");
    assert!((1 << 20..40 << 20).contains(&peak), "{peak}");
}

#[test]
fn combiners_and_reducers_take_words_or_functions() {
    let job = |hooks: &str| {
        run(&format!("export const map = (n, line, emit) => emit('k', n * 2 - 3); {hooks}"), "--split-lines 1").ok()
    };
    assert_eq!(job("export const combine = 'min';"), "k\t-1\n");
    assert_eq!(job("export const reduce = 'max';"), "k\t3\n");
    assert_eq!(
        job("export const combine = 'sum', reduce = (key, [total], emit) => emit(key, `${total}!`);"),
        "k\t3!\n"
    );
    assert_eq!(job("export const combine = (key, values, emit) => emit(key, values.join(''));"), "k\t-113\n");
    assert_eq!(
        job("export const combine = (key, values, emit) => emit(key, Math.max(...values)), reduce = 'max';"),
        "k\t3\n"
    );
    for order in [-1, 0, 1] {
        assert_eq!(job(&format!("export const compare = () => {order};")), "k\t-1\nk\t1\nk\t3\n");
    }
}

#[test]
fn read_gets_whole_files_and_tasks_share_nothing() {
    let lab = Lab::new();
    let source = "let calls = 0;
        export const read = (path, text, emit) => JSON.parse(text).forEach((item, i) => emit(`${path}#${i}`, item));
        export const map = (at, item, emit, task) => emit(at, [item.n, ++calls, task.file, task.params.p, task.sideFile('d/s')]);";
    lab.write("job.js", format!("\u{FEFF}{source}"));
    lab.write("in/a", "[\r\n{\"n\": 1},\r\n{\"n\": 2}\r\n]");
    lab.write("in/b", gzip("[{\"n\": 3}]"));
    lab.write("deep/d/s", "\u{FEFF}side");
    let expected = "in/a#0\t[1,1,\"in/a\",\"x\",\"side\"]\nin/a#1\t[2,2,\"in/a\",\"x\",\"side\"]\nin/b#0\t[3,1,\"in/b\",\"x\",\"side\"]\n";
    assert_eq!(lab.run("run job.js in --split-size 1 --slots 1 -p p=x --file deep/d").ok(), expected);
}

#[test]
fn a_broken_job_is_refused_at_submit_and_a_broken_hook_is_named() {
    for (source, cause) in [
        ("export function map() {\n  let = ;\n}", "job.js:2"),
        ("export function mapp() {}", "no `map`"),
        ("export async function map() {}", "`map` must be a plain function"),
        ("export function map() {} export function* reduce() {}", "`reduce` must be a plain function"),
        ("export function map() {} export const combine = 'add';", "`combine` must be a function"),
        ("import fs from 'fs'; export function map() {}", "'fs'"),
    ] {
        run(source, "").is_refused(2, &["job.js", cause]);
    }
    for (hook, cause) in [
        ("partition = () => -1", "`partition` returned -1"),
        ("compare = (a, b) => a < b", "`compare` returned"),
        ("compare = (a, b) => (a < b ? 1 : 0)", "`compare` contradicts itself"),
        ("reduce = () => void (async () => missing())()", "in an async function"),
        ("reduce = () => { throw { code: 3 }; }", r#"{"code":3}"#),
        ("format = () => 1", "`format` returned 1"),
        ("format = () => 'a\\nb'", "`format` returned a line break"),
        ("combine = (key, values, emit) => emit('other', 1)", "`combine` must emit the key"),
        ("reduce = (key) => Promise.resolve(key)", "`reduce` returned a promise"),
        ("reduce = (key, values, emit) => void Promise.resolve().then(() => emit(key))", "must not be async"),
        ("reduce = () => missing()", "reduce of the key a: ReferenceError"),
    ] {
        run(&format!("export const map = (n, line, emit) => emit(line, 1), {hook};"), "--max-attempts 1")
            .fails(1, &[cause]);
    }
}

#[test]
fn a_bad_record_is_named_first_or_else_skipped_counted_and_logged() {
    let lab = Lab::with(&["a", "b"]);
    let source = "export function map(n, line, emit, task) {
          emit('lines', 1); task.count('seen');
          if (line === 'talk') console.log('hello', { n }, '\\x1B[2J');
          if (line === 'bad') throw new RangeError('not good');
        }
        export const combine = 'sum';";
    lab.write("job.js", source);
    lab.write("input", "talk\nbad\nfine\nbad\n");
    lab.on("a", "run job.js input")
        .fails(1, &["input:2: RangeError: not good, at map (job.js:4:", "(map-0 on ", "attempt 4"]);
    lab.on("a", "run job.js input --skip-bad-records 1").fails(1, &["input:4", "--skip-bad-records"]);
    lab.on("a", "run job.js input --skip-bad-records 1 --split-lines 2").fails(1, &["more than 1 records are bad"]);

    let id = lab.submit("a", "job.js input --skip-bad-records 2 --split-lines 2");
    assert_eq!(lab.on("b", &format!("result {id}")).ok(), "lines\t2\n");
    assert_eq!(lab.job(&id)["counters"], serde_json::json!({"seen": 2, "skipped records": 2}));
    let logs = lab.on("b", &format!("logs {id}")).ok();
    let expected = [
        "== map-0, attempt 1, on ",
        r#"hello {"n":1} \u{1b}[2J"#,
        "skipped input:2: RangeError",
        "== map-1",
        "skipped input:4",
    ];
    assert!(
        logs.lines().count() == 5 && logs.lines().zip(expected).all(|(line, start)| line.starts_with(start)),
        "{logs}"
    );

    let alone = lab.run("run --local job.js input").err;
    assert!(alone.find("RangeError") < alone.find("hello") && alone.matches("hello").count() == 1, "{alone}");
}

#[test]
fn running_out_of_room_is_not_a_bad_record() {
    let options = "--skip-bad-records 9 --memory 40M --slots 1 --max-attempts 1";
    run(&once("new Uint8Array(1e8)", ""), options).fails(1, &["out of memory"]);
    for rest in ["", EACH] {
        let flood = once("const key = 'x'.repeat(1e6); for (let i = 0; i < 80; i++) emit(key)", rest);
        run(&flood, options).fails(1, &["leave out --skip-bad-records"]);
    }
}

#[test]
fn read_copies_what_it_emits() {
    let source = "export const map = (key, value, emit) => emit(key, value);
        export function read(path, text, emit) { for (const o of [{}, Object.create(null)]) { o.n = 1; emit('k', o); o.n = 2; } }";
    assert_eq!(run(source, "").ok(), "k\t{\"n\":1}\n".repeat(2));
}

#[test]
fn a_log_keeps_its_end() {
    let printed = run(&once("for (let i = 0; i < 100000; i++) console.error('line', i)", ""), "").err;
    assert!(
        printed.contains("earlier bytes are not kept") && printed.contains("line 99999\n") && printed.len() < 70_000
    );
}

#[test]
fn runaway_code_fails_its_own_job_and_no_other() {
    let mut lab = Lab::new();
    lab.start("a", "--slots 3 --memory 200M");
    let expected = lab.words(20);
    let bystander = lab.submit("a", &lab.gated("words"));
    lab.runner_of("map-0.1");
    for (body, cause) in [
        ("for (;;);", "longer than --task-timeout 1s"),
        ("/(a*)*b/.test('a'.repeat(99))", "longer than --task-timeout 1s"),
        ("for (const hoard = []; ; ) hoard.push(new Array(99999).fill(1))", "out of memory"),
        ("(function down() { down(); })()", "call stack"),
    ] {
        lab.write("job.js", once(body, ""));
        let limit = if cause.contains("timeout") { "--task-timeout 1s" } else { "" };
        lab.on("a", &format!("run job.js words --max-attempts 2 {limit}")).fails(1, &["words:1", cause, "attempt 2"]);
    }
    for (line, cause) in [("!panic", "panicked"), ("!segfault", "SIGSEGV")] {
        lab.write("input", line);
        lab.on("a", &format!("run {} input", example("gate"))).fails(1, &["input:1", cause]);
    }
    lab.open("all");
    assert_eq!(lab.on("a", &format!("result {bystander}")).ok(), expected);
    assert_eq!(attempts(&lab.job(&bystander)).count(), 2);
}
