//! Hadoop Streaming's flags and habits.

use crate::support::*;

/// Each part's text.
fn parts(input: &str, flags: &str) -> Vec<String> {
    let lab = Lab::new();
    lab.write("input", input);
    lab.quoted(&format!("streaming {flags} -input input -output out")).ok();
    lab.names("out").iter().filter(|name| *name != "_SUCCESS").map(|name| lab.read(&format!("out/{name}"))).collect()
}

const BY_FIELDS: &str = "-partitioner org.apache.hadoop.mapred.lib.KeyFieldBasedPartitioner";
const IN_ORDER: &str = "-D mapred.output.key.comparator.class=org.apache.hadoop.mapred.lib.KeyFieldBasedComparator";

#[test]
fn a_keys_part_is_hadoops() {
    let part = |input, flags: &str| {
        parts(input, &format!("-numReduceTasks 97 {flags}")).iter().position(|part| !part.is_empty())
    };
    assert_eq!(part("the\n", ""), Some(144_592 % 97));
    assert_eq!(part("é\n", ""), Some((31 * (31 - 61) - 87 + (1usize << 31) as i64) as usize % 97));
    let fields = format!("{BY_FIELDS} -D stream.num.map.output.key.fields=3");
    assert_eq!(part("the\tx\ty\n", &format!("{fields} -jobconf num.key.fields.for.partition=1")), Some(114_801 % 97));
    let middle =
        format!("{BY_FIELDS} -D map.output.key.field.separator=. -D mapred.text.key.partitioner.options=-k2.2,2.4");
    assert_eq!(part("a.other.b\n", &middle), Some(114_801 % 97));
}

#[test]
fn lines_become_keys_and_values_as_in_hadoop() {
    let identity =
        "-mapper org.apache.hadoop.mapred.lib.IdentityMapper -reducer org.apache.hadoop.mapred.lib.IdentityReducer";
    assert_eq!(parts("b\na\t1\t2\n", identity), ["a\t1\t2\nb\t\n"]);
    assert_eq!(parts("b\na\t1\n", "-mapper cat -reducer NONE"), ["b\t\na\t1\n"]);
    assert_eq!(parts("b\na\n", "-Dmapred.reduce.tasks=0 -reducer false"), ["b\t\na\t\n"]);
    assert_eq!(
        parts(
            "1.2.3\n1.1\n",
            "-D stream.map.output.field.separator=. -D stream.num.map.output.key.fields=2 -reducer cat"
        ),
        ["1.1\t\n1.2\t3\n"]
    );
    assert_eq!(parts("a\n", "-D stream.non.zero.exit.is.failure=false -mapper 'grep x'"), [""]);
    let numbers = format!("{IN_ORDER} -D mapreduce.partition.keycomparator.options=-nr");
    assert_eq!(
        parts("9\n-10\n10\n9007199254740993\n09007199254740992\n-9.5\n", &numbers),
        ["9007199254740993\t\n09007199254740992\t\n10\t\n9\t\n-9.5\t\n-10\t\n"]
    );
}

#[test]
fn scripts_files_and_settings_reach_the_commands_on_a_cluster() {
    let lab = Lab::with(&["a"]);
    lab.write("one", "1\n");
    lab.write("two", "2\n");
    lab.write("data/table", "t");
    lab.write("bin/map", "#!/bin/sh\necho $(cat alias -) $V $my_setting $map_input_file $mapreduce_task_partition");
    let flags =
        "-D my.setting=s -D mapred.job.name=named -files data/table#alias -cmdenv V=v -mapper bin/map -input one,two";
    let ran = lab.quoted(&format!("streaming {flags} -output out --data-dir a"));
    assert!(ran.err.contains("my.setting is ignored"), "{}", ran.err);
    assert_eq!(lab.read("out/part-00000"), "t1 v s one 0\t\nt2 v s two 1\t\n");
    assert_eq!(lab.on("a", "job last --json").json()["name"], "named");

    for (flags, cause) in [
        ("-D stream.map.input=typedbytes", "would change the result"),
        ("-D mapred.output.compress=true", "would change the result"),
        ("-partitioner my.Own", "not supported"),
        ("-inputformat Other", "not supported"),
        ("-reducer aggregate", "not a Java class"),
        ("-D mapred.text.key.comparator.options=-k1f", "is not of the form"),
    ] {
        lab.quoted(&format!("streaming {flags} -input one -output other")).is_refused(2, &[cause]);
    }
}

#[test]
fn a_tutorials_local_scripts_are_shipped_wherever_the_command_names_them() {
    let lab = Lab::new();
    lab.write("input", "b\na\n");
    ["up.sh", "src/up.sh"].iter().for_each(|name| lab.write(name, "#!/bin/sh\ntr a-z A-Z"));
    let here = lab.path("");
    for (flags, out) in [
        "-mapper 'sh up.sh'",
        "-mapper 'up.sh|sort' -reducer ./up.sh",
        "-file src/up.sh -mapper 'sh src/up.sh' -file src/up.sh",
        &format!(
            "-file {0}up.sh -mapper {0}up.sh -inputformat org.apache.hadoop.mapred.TextInputFormat",
            here.display()
        ),
    ]
    .into_iter()
    .zip(0..)
    {
        lab.quoted(&format!("streaming {flags} -input file://{}input -output {out}", here.display())).ok();
        assert_eq!(lab.read(&format!("{out}/part-00000")), "A\t\nB\t\n");
    }
    lab.run("streaming -input hdfs:///in -output out").is_refused(2, &["HDFS"]);
    lab.run("streaming -input input -output out -cmdenv V").is_refused(2, &["-cmdenv takes"]);
    assert!(lab.run("streaming -help").ok().contains("-numReduceTasks"));
}
