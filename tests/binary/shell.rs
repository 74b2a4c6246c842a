//! Shell jobs and batch work.

use std::fs;

use crate::support::*;

fn run(input: impl AsRef<[u8]>, options: &str) -> Ran {
    let lab = Lab::new();
    lab.write("input", input);
    lab.quoted(&format!("run shell input {options}"))
}

#[test]
fn the_reducer_reads_the_mappers_lines_unchanged_and_sorted_by_key() {
    let input = b"b\t2\r\nb\nb\t1\tx\n\xFF\na b";
    assert_eq!(run(input, "--mapper cat --reducer cat --split-size 4").ok(), "a b\nb\t2\nb\nb\t1\tx\n\u{FFFD}\n");
    assert_eq!(run("", "--mapper cat --reducer 'wc -l | tr -d \\ '").ok(), "0\n");
    assert_eq!(
        run("h;\"i;j\"\n1;2\n3;4\n", "--csv --split-lines 1 --mapper cat").ok(),
        "h;\"i;j\"\n1;2\nh;\"i;j\"\n3;4\n"
    );
}

#[test]
fn a_combiner_may_print_in_any_order_but_must_keep_its_keys() {
    let lab = Lab::new();
    let expected = lab.words(300);
    let sum = r#"awk '{ n[\$1] += \$2 } END { for (w in n) print w \"\t\" n[w] }'"#;
    let job = format!(
        r#"run shell words --split-size 1K --mapper "tr ' ' '\n' | sed 's/$/ 1/' | tr ' ' '\t'" --combiner "{sum}""#
    );
    assert_eq!(sorted(&lab.quoted(&format!("{job} --reducers 3")).ok()), expected);
    run("a\n", "--mapper cat --combiner 'tr a b'").fails(1, &["must keep the keys"]);
}

#[test]
fn a_task_has_its_files_its_variables_and_its_counters() {
    let lab = Lab::new();
    lab.write("in/a", "1\n");
    lab.write("in/b", "2\n");
    lab.write("lib/deep/table", "t");
    lab.write("show", "#!/bin/sh\necho $MR_TASK_ID $MR_TASK_ATTEMPT $MR_TASK_FILE $P $(cat lib/deep/table -) $(ls)\ntouch litter\necho reporter:counter:g,n,3 >&2");
    let ran = lab.quoted("run shell in --mapper show --file show --file lib -p P=p --slots 1");
    assert!(ran.err.contains("g.n: 6") && !ran.err.contains("reporter"), "{}", ran.err);
    assert_eq!(ran.ok(), "map-0 1 in/a p t1 lib show\nmap-1 1 in/b p t2 lib show\n");
}

#[test]
fn awkward_commands_end_as_they_should() {
    let big = "line\n".repeat(200_000);
    let noisy =
        run(&big, "--whole-files --mapper 'yes noise | head -c 10000000 >&2; echo the end >&2; wc -l | tr -d \\ '");
    assert!(noisy.err.contains("noisthe end\n") && noisy.err.len() < 70_000);
    assert_eq!(noisy.ok(), "200000\n");
    assert_eq!(run(&big, "--whole-files --mapper 'head -1'").ok(), "line\n");
    assert_eq!(run(&big, "--mapper cat --reducer 'head -1'").ok(), "line\n");
    run("a\n", "--mapper 'exec >&-; sleep 0.1; echo no luck >&2; exit 3'")
        .fails(1, &["input:1", "exit status: 3", "no luck"]);
    run("a\n", "--mapper 'grep x'").fails(1, &["exit status: 1", "`|| [ $? = 1 ]`"]);
    assert_eq!(run("a\n", "--mapper 'grep x || [ $? = 1 ]'").ok(), "");

    let lab = Lab::new();
    lab.write("script", "#!/bin/sh\r\ncat\r\n");
    lab.quoted("run shell script --mapper ./script --file script").fails(1, &["script has Windows (CRLF) line ends"]);
}

#[test]
fn each_gets_its_line_as_text() {
    let lines = "; rm x\n'a' \"b\"\n$(date) `date`\n\n-n *\n";
    assert_eq!(run(lines, r#"--each 'printf "%s\n" "$1"'"#).ok(), lines);
}

#[test]
fn no_process_or_folder_outlives_a_cancel_or_its_node() {
    let mut lab = Lab::with(&["a"]);
    lab.write("input", "a\n");
    for end in ["cancel", "kill"] {
        lab.quoted(&format!(
            "submit shell input --data-dir a --mapper 'sleep 600 & echo $! >{}; wait'",
            lab.path(end).display()
        ))
        .ok();
        let sleeper = eventually("the sleep", || fs::read_to_string(lab.path(end)).ok()?.trim().parse().ok());
        if end == "cancel" {
            lab.on("a", "cancel last").ok();
            until("its folder to go", || lab.names("a/store/tmp").is_empty());
        } else {
            lab.kill("a");
        }
        until("the sleep to end", || command_line(sleeper).is_none());
    }
}

#[test]
fn a_sweep_keeps_going_past_the_line_that_fails_and_names_it() {
    let lab = Lab::with(&["a", "b", "c"]);
    lab.write("sweep", (1..=500).map(|n| format!("{n}\n")).collect::<String>());
    let expected: String = (1..=500).filter(|&n| n != 123).map(|n| format!("{}\n", n * n)).collect();
    let job = "shell sweep --data-dir a --keep-going --each '[ $1 != 123 ] || { echo unlucky >&2; exit 7; }; echo $(($1 * $1))'";
    let id = lab.quoted(&format!("submit {job}")).ok();
    for (ran, out) in
        [(lab.quoted(&format!("run {job} -o ran")), "ran"), (lab.on("b", &format!("result {id} -o kept")), "kept")]
    {
        ran.fails(1, &["1 of its 500 tasks failed"]);
        assert!(ran.err.contains("sweep:123 (123): the command ended with exit status: 7: unlucky"), "{}", ran.err);
        assert_eq!(lab.names(out).iter().map(|part| lab.read(&format!("{out}/{part}"))).collect::<String>(), expected);
        assert!(!lab.names(out).contains(&"_SUCCESS".into()));
    }
    lab.on("c", &format!("wait {id}")).fails(1, &["1 of its 500"]);
}

#[test]
fn two_thousand_binary_files_come_back_byte_for_byte() {
    let lab = Lab::with(&["a", "b", "c"]);
    let starts: [&[u8]; 4] = [b"", b"\x1F\x8B\x08", b"\xEF\xBB\xBF\r\n", b"\xFF\xFE\0"];
    let bytes = |n: usize| [starts[n % 4], &blake3::hash(&n.to_le_bytes()).as_bytes()[..n % 33]].concat();
    (0..2000).for_each(|n| lab.write(&format!("in/f {n}"), bytes(n)));
    lab.quoted(r#"run shell in --binary --data-dir a -o out --mapper 'cmp - "$MR_INPUT" && cp "$MR_INPUT" "$MR_OUT"'"#)
        .ok();
    assert_eq!(lab.names("out/files").len(), 2000);
    assert!((0..2000).all(|n| fs::read(lab.path(&format!("out/files/f {n}"))).unwrap() == bytes(n)));

    lab.write("one", b"\x1F\x8B\r\n");
    assert_eq!(lab.run(&format!("run {} one --binary", example("gate"))).ok(), "one\t193\n");
}

#[test]
fn files_come_from_the_winning_attempt_of_any_phase_and_share_no_name() {
    let lab = Lab::new();
    lab.write("input", "a\nb\n");
    let leave = "cat; mkdir $MR_OUT/d; echo $MR_TASK_ATTEMPT >$MR_OUT/d/$MR_TASK_ID; [ $MR_TASK_ATTEMPT = 2 ]";
    lab.quoted(&format!("run shell input --mapper '{leave}' --reducer '{leave}' -o out")).ok();
    assert_eq!([lab.read("out/files/d/map-0"), lab.read("out/files/d/reduce-0")], ["2\n"; 2]);
    lab.quoted("run shell input --each 'echo $1 >$MR_OUT/same' -o twice").fails(1, &["two tasks wrote same"]);
    assert_eq!([lab.read("twice/files/same"), lab.read("twice/files/same.map-1")], ["a\n", "b\n"]);
    assert_eq!(lab.names("twice"), ["files", "part-00000"]);
}

#[test]
fn switching_a_machine_off_loses_no_finished_batch_work() {
    let mut lab = Lab::with(&["a", "b", "c"]);
    lab.write("input", "1\n2\n3\n4\n5\n6\n");
    let wait = format!("until [ $1 -le 3 -o -e {} ]; do sleep 0.02; done", lab.path("open").display());
    let id = lab
        .quoted(&format!("submit shell input --data-dir a --each 'sleep 0.2; {wait}; echo $1 | tee $MR_OUT/$1'"))
        .ok();
    lab.reach(&id, 3, 3);
    until("second copies", || lab.status("a")["short"] == 0);
    lab.kill("c");
    lab.write("open", "");
    lab.on("a", "result last -o out").ok();
    assert_eq!(lab.names("out/files"), ["1", "2", "3", "4", "5", "6"]);
    assert_eq!(attempts(&lab.job(&id)).count(), 7, "only the task that it was running ran again");
}

#[test]
fn a_node_sits_out_what_fails_only_there_and_no_exec_takes_no_commands() {
    let mut lab = Lab::new();
    [("able", "--slots 4"), ("lacking", "--slots 1"), ("safe", "--no-exec")]
        .iter()
        .for_each(|(name, options)| lab.start(name, options));
    lab.settle();
    lab.write("input", "x\n".repeat(60));
    let alone = format!("mkdir {0} && sleep 0.02 && rmdir {0}", lab.path("busy").display());
    lab.quoted(&format!(
        "run shell input --data-dir able --tasks-per-node 1 --each '[ $MR_TASK_NODE = able ] && {alone}'"
    ))
    .ok();

    let job = lab.on("able", "job last --json").json();
    assert_eq!(job["sitting_out"], serde_json::json!(["lacking"]));
    assert!(lab.on("able", "job last").ok().contains("lacking, whose failures succeeded elsewhere"));
    let on = |node: &'static str| attempts(&job).filter(move |attempt| attempt["node"] == node);
    assert!(on("able").all(|attempt| attempt["state"] == "done"), "two never ran at once");
    assert!(on("safe").count() == 0 && on("lacking").count() < 60, "{job}");
}

#[test]
fn csv_reaches_a_command_as_clean_rows_however_it_was_saved() {
    let lab = Lab::new();
    let run = |text: &str| {
        lab.write("table", text);
        lab.quoted(r#"run shell table --csv --mapper 'while read -r row; do echo "<$row>"; done'"#)
    };
    for end in ["\n", "\r\n", "\r"] {
        let text = ["a,b", "1,\"x,\"\"y\"", "", ",", "3,4"].join(end);
        assert_eq!(run(&text).ok(), "<a,b>\n<1,\"x,\"\"y\">\n<3,4>\n");
    }
    run("a,b\n1,2\n3\n").fails(1, &["table:3", "has 1 field and the header 2"]);
}

#[test]
fn a_combiner_works_within_the_memory_limit() {
    let lab = Lab::new();
    let lines: String = (0..600_000).map(|n| format!("{}\n", if n % 2 == 0 { 0 } else { n })).collect();
    lab.write("input", &lines);
    let (ran, peak) = lab
        .spawn("run shell input --mapper cat --combiner cat --whole-files --slots 1 --memory 48M")
        .wait_and_measure();
    assert!(ran.ok() == sorted(&lines) && peak < 56 << 20, "{peak}");
}

#[test]
fn a_process_left_in_the_background_hides_no_failure_and_speaks_in_no_other_log() {
    let lab = Lab::new();
    lab.write("input", "1\n2\n");
    lab.quoted("run shell input --max-attempts 1 --each 'sleep 600 & exit 3'").fails(1, &["exit status: 3"]);
    let stray = format!(
        "case $1 in 1) (until [ -e {0} ]; do sleep 0.02; done; echo stray >&2; rm {0}) >/dev/null & ;; *) touch {0}; while [ -e {0} ]; do sleep 0.02; done; esac",
        lab.path("go").display()
    );
    let ran = lab.quoted(&format!("run shell input --slots 1 --each '{stray}'"));
    assert!(ran.code == Some(0) && !ran.err.contains("stray"), "{ran:?}");
}

#[test]
fn a_script_that_cannot_start_says_why() {
    let lab = Lab::new();
    lab.write("input", "1\n");
    for (script, cause) in [
        ("#!/no/python\n", "asks for /no/python"),
        ("print(1)\n", "needs a `#!` line"),
        ("\u{FEFF}#!/bin/sh\nx(\n", "byte order mark"),
    ] {
        lab.write("job.py", script);
        lab.run("run shell input --file job.py --mapper job.py --max-attempts 1").fails(1, &[cause]);
    }
}
