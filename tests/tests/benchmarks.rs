//! Every benchmark, in the mode that checks the data it moves.

use std::fs;

use weft_tests::{Job, compile, root};

fn benchmarks() -> Job {
    let files = fs::read_dir(root().join("bench/c")).unwrap().map(|file| file.unwrap().path());
    let is_part = |name: &str| {
        name.ends_with(".c") && !name.starts_with("machine") && !["empty.c", "scale.c"].contains(&name)
    };
    let sources: Vec<_> =
        files.filter(|path| is_part(&path.file_name().unwrap().to_string_lossy())).collect();
    Job::of(compile("benchmarks", &sources, &[])).args(["--validate"])
}

/// The names that the program lists when it is given none, but for those that move no data.
fn names() -> Vec<String> {
    let usage = benchmarks().ranks(1).run().stderr;
    let list = usage.lines().find_map(|line| line.strip_prefix("  NAME ")).unwrap();
    list.split_whitespace()
        .filter(|name| !["footprint", "waiting"].contains(name))
        .map(String::from)
        .collect()
}

fn validates(ranks: u32, cases: Vec<String>) {
    validates_with(benchmarks().ranks(ranks), cases);
}

fn validates_with(job: Job, cases: Vec<String>) {
    for run in job.args(&cases).succeeds_on_each_fabric() {
        let tables: Vec<_> = run.stdout.split("# Size").skip(1).collect();
        assert!(tables.len() == cases.len() && tables.iter().all(|table| table.contains("Pass")), "{run}");
    }
}

#[test]
fn messages() {
    let with_flags =
        |name| ["0,8,5000,300000", "300000:alloc", "5000:touch"].map(|rest| format!("{name}:{rest}"));
    let cases = ["latency", "bandwidth", "bidirectional"].into_iter().flat_map(with_flags);
    validates(2, cases.chain(["rate:8".into(), "matching".into()]).collect());
}

#[test]
fn datatypes() {
    let names = names().into_iter().filter(|name| name.starts_with("pack-") || name.starts_with("send-"));
    validates(2, names.flat_map(|name| [format!("{name}:3:hand"), name]).collect());
}

#[test]
fn files() {
    let size = |name: &str| if name.contains("rows") { "400000" } else { "256K" };
    let names = names().into_iter().filter(|name| name.starts_with("file-"));
    validates(3, names.map(|name| format!("{name}:{}", size(&name))).collect());
}

#[test]
fn threads() {
    let names = names().into_iter().filter(|name| name.starts_with("threads"));
    validates_with(benchmarks().args(["--threads"]), names.map(|name| format!("{name}:300000")).collect());
}

#[test]
fn collectives() {
    let names = names().into_iter().skip_while(|name| name != "barrier");
    let cases: Vec<_> = names.map(|name| format!("{name}:8,4000,1M")).collect();
    assert!(cases.len() > 20);
    for ranks in [2, 3, 8] {
        validates(ranks, cases.clone());
    }
}

#[test]
fn one_sided() {
    let names = names().into_iter().filter(|name| name.contains('.') && !name.ends_with(".shared"));
    let sizes = |name: &str| if name.contains("_and_") { "8" } else { "8,3000,100000" };
    validates(2, names.map(|name| format!("{name}:{}", sizes(&name))).collect());
}
