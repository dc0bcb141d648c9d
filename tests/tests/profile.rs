//! `mpiexec --profile`: its numbers for programs whose behaviour is known, and its page in a real browser.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;
use weft_tests::{Cluster, Job, Run, compile, prefix, program, root, run};

struct Profile {
    folder: TempDir,
    run: Run,
    numbers: Value,
}

fn measured(test: &str, ranks: u32) -> Job {
    Job::new("measured").ranks(ranks).args([test])
}

fn read(path: &Path) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

impl Profile {
    #[track_caller]
    fn of(job: Job) -> Self {
        let folder = TempDir::new().unwrap();
        let run = job.options([PathBuf::from("--profile"), folder.path().join("run.html")]).succeeds();
        Self { numbers: read(&folder.path().join("run.json")), folder, run }
    }

    #[track_caller]
    fn named(&self, table: &str, name: &str) -> &Value {
        let found = list(&self.numbers[table]).iter().find(|row| row["name"] == name);
        found.unwrap_or_else(|| panic!("no {name} in {}", self.numbers[table]))
    }

    /// The page's body once its script has run, less the script and its data.
    fn shown(&self, fragment: &str) -> String {
        let mut chromium = Command::new("chromium");
        chromium.args(["--headless", "--disable-gpu", "--no-first-run", "--disable-background-networking"]);
        chromium.args([
            "--disable-component-update",
            "--disable-sync",
            "--enable-logging=stderr",
            "--dump-dom",
        ]);
        chromium.args(nix::unistd::geteuid().is_root().then_some("--no-sandbox"));
        chromium.arg(format!("--user-data-dir={}", self.folder.path().join("browser").display()));
        let run = run(chromium.arg(format!("file://{}/run.html{fragment}", self.folder.path().display())))
            .succeeded();
        assert!(!run.stderr.contains(":CONSOLE"), "{}", run.stderr);
        let main =
            run.stdout.split_once("<main>").and_then(|(_, rest)| rest.split_once("</main>")).unwrap().0;
        assert!(
            main.matches("<section").count() == 8 && !main.contains("NaN") && !main.contains("undefined"),
            "{main}"
        );
        main.into()
    }
}

#[test]
fn every_kind_of_traffic_is_counted_exactly_in_both_abis() {
    let (source, standard) = (root().join("tests/programs/measured.c"), TempDir::new().unwrap());
    let mut mpicc_abi = Command::new(prefix().join("bin/mpicc_abi"));
    run(mpicc_abi.arg(source).arg("-o").arg(standard.path().join("measured"))).succeeded();
    // By the distance from the sender: messages, and their bytes.
    let by_distance =
        [(0, 0), (3 + 1 + 1 + 1, 3000 + 16 + 4 + 2), (5 + 1 + 1, 320 + 4 + 7), (1 + 1 + 1, 8 + 4 + 2)];
    let cell = |(from, to): (usize, usize)| {
        let (count, bytes) = by_distance[(to + 4 - from) % 4];
        let rooted = if to == 0 {
            30
        } else if from == 0 {
            50
        } else {
            0
        };
        json!([from, to, count + i32::from(rooted > 0), bytes + rooted])
    };
    let pairs = (0..4).flat_map(|from| (0..4).map(move |to| (from, to))).filter(|(from, to)| from != to);
    let expected = Value::from_iter(pairs.map(cell));
    for (program, fabric) in [(program("measured"), "shm"), (standard.path().join("measured"), "tcp")] {
        let profile = Profile::of(Job::of(program).ranks(4).args(["traffic"]).fabric(fabric));
        assert_eq!(profile.numbers["traffic"], expected);
        assert_eq!(
            profile.numbers["message_sizes"],
            json!([[8, 4, 32], [16, 4, 64], [64, 20, 1280], [512, 12, 12000]])
        );
        for (call, count, bytes) in [
            ("MPI_Sendrecv", 12, 12000),
            ("MPI_Send", 8, 0),
            ("MPI_Startall", 20, 1280),
            ("MPI_Allreduce", 4, 1600),
        ] {
            let row = profile.named("calls", call);
            assert_eq!((&row["count"], &row["bytes"]), (&json!(count), &json!(bytes)), "{call}");
        }
        assert_eq!(profile.named("communicators", "backwards")["count"], 4 * 5);
        assert_eq!(
            (list(&profile.numbers["fabrics"]).len(), &profile.named("fabrics", fabric)["links"]),
            (1, &json!(12))
        );
        assert!(profile.run.stderr.starts_with("weft: profile of 4 ranks"), "{}", profile.run);
    }
}

#[test]
fn each_way_of_waiting_is_put_down_to_the_late_rank() {
    let profile = Profile::of(measured("lateness", 9));
    let waits = list(&profile.numbers["ranks"][0]["waited_for"]);
    for late in 1..9 {
        assert!(
            waits.iter().any(|wait| wait[0] == late && wait[1].as_f64() > Some(0.05)),
            "rank {late}: {waits:?}"
        );
    }
}

#[test]
fn no_call_of_any_thread_is_lost() {
    let profile = Profile::of(measured("threads", 2).env("WEFT_LANES", "3"));
    assert_eq!(profile.numbers["traffic"], json!([[0, 1, 1500, 12000], [1, 0, 1500, 12000]]));
    assert_eq!(profile.named("calls", "MPI_Wait")["count"], 3000);
    assert_eq!(profile.numbers["ranks"][1]["threads"], 4);
}

#[test]
fn fortran_is_profiled_and_hosts_are_told_apart() {
    let program = compile("transpose", &[root().join("tests/programs/transpose.f90")], &[]);
    let cluster = Cluster::new(2);
    let profile = Profile::of(cluster.launch(Job::of(program).ranks(16)));
    assert_eq!(profile.named("calls", "MPI_Isend")["count"], 16 * 15);
    let [shm, tcp] = ["shm", "tcp"].map(|name| &profile.named("fabrics", name)["count"]);
    assert_eq!((shm, tcp), (&json!(16 * 7), &json!(16 * 8)));
    assert_eq!(profile.numbers["ranks"][3]["host"], "node1");
}

#[test]
fn the_page_shows_the_slow_rank_and_keeps_names_as_text() {
    let markup = "</script><img src=x><!--";
    let job = measured("stencil", 9).env("GRID_NAME", markup).ranks_under([
        "bash",
        "-c",
        "exec -a \"$GRID_NAME\" \"$@\"",
        "bash",
    ]);
    let rename = "printf %s '<b>host' >/proc/sys/kernel/hostname; exec \"$@\"";
    let profile = Profile::of(job.launcher_under(["unshare", "--uts", "sh", "-c", rename, "sh"]));
    assert!(profile.run.stderr.contains("Rank 3 on <b>host held others up"), "{}", profile.run);
    let shown = profile.shown("#rank-7");
    assert!(!shown.contains("<img") && !shown.contains("<b>"), "{shown}");
    let text = "&lt;/script&gt;&lt;img src=x&gt;&lt;!--";
    assert!(
        shown.contains(&format!("\"{text}\" stencil</h1>")) && shown.contains(&format!(">{text}</span>")),
        "{shown}"
    );
    for words in
        ["9 ranks on &lt;b&gt;host", "<strong><a href=\"#rank-3\">", "MPI_Waitall", "16 KiB to &lt; 32 KiB"]
    {
        assert!(shown.contains(words), "no {words} in {shown}");
    }
}

#[test]
fn the_page_of_a_large_job_has_blocks_and_that_of_an_idle_one_is_whole() {
    let size = 130;
    let profile = Profile::of(measured("stencil", size));
    assert_eq!(list(&profile.numbers["ranks"]).len(), size as usize);
    assert!(profile.shown("").contains(&format!("two blocks of {} ranks", size.div_ceil(128))));
    assert!(Profile::of(Job::new("hello").ranks(1)).shown("").contains("1 rank on"));
}

#[test]
fn a_path_that_cannot_be_written_is_refused_before_anything_runs() {
    let folder = TempDir::new().unwrap();
    let path = |name: &str| folder.path().join(name);
    fs::create_dir(path("folder.html")).unwrap();
    fs::write(path("input.json"), "{}").unwrap();
    for (name, why) in [
        ("missing/run.html", "No such file"),
        ("folder.html", "Is a directory"),
        ("input.html", "input.json\", which is no profile"),
        ("program", "ends in .html"),
    ] {
        let by_option = Job::of("echo".into()).options([PathBuf::from("--profile"), path(name)]);
        let by_rank =
            Job::new("hello").ranks_under(["env", &format!("WEFT_PROFILE={}", path(name).display())]);
        for run in
            [by_option.run(), Job::of("echo".into()).env("WEFT_PROFILE", path(name)).run(), by_rank.run()]
        {
            assert!(run.code != Some(0) && run.stderr.matches(why).count() == 1, "{run}");
            assert!(!run.stdout.contains("rank 0") && !run.stdout.starts_with('\n'), "{run}");
        }
    }
    assert_eq!((fs::read_dir(folder.path()).unwrap().count(), read(&path("input.json"))), (2, json!({})));
}

#[test]
fn a_job_that_fails_says_so_and_keeps_the_last_profile() {
    let profile = Profile::of(measured("wandering", 2));
    assert!(!profile.run.stderr.contains("No profile"), "{}", profile.run);
    let run = measured("aborting", 2).env("WEFT_PROFILE", profile.folder.path().join("run.html")).run();
    assert_eq!((run.code, run.stderr.matches("No profile was written").count()), (Some(7), 1), "{run}");
    assert!(run.stderr.contains("run.html is from an earlier run"), "{run}");
    assert_eq!(read(&profile.folder.path().join("run.json")), profile.numbers);
}

#[test]
fn ranks_that_disagree_about_profiling_say_so() {
    let script = "[ $PMI_RANK = 0 ] || export WEFT_PROFILE=unused.html; exec \"$@\"";
    let run = Job::new("hello").ranks_under(["sh", "-c", script, "sh"]).run();
    assert!(run.code == Some(1) && run.stderr.contains("WEFT_PROFILE"), "{run}");
}

#[test]
fn the_setting_serves_other_launchers() {
    let folder = TempDir::new().unwrap();
    let hydra = |test| {
        let mut hydra = Command::new("/usr/bin/mpiexec.hydra");
        hydra.current_dir(&folder).env("WEFT_PROFILE", "run.html").args(["-launcher", "fork", "-n", "2"]);
        run(hydra.arg(program("measured")).arg(test))
    };
    let failed = hydra("aborting");
    assert!(failed.stderr.contains("No profile was written"), "{failed}");
    let passed = hydra("wandering").succeeded();
    assert!(
        passed.stderr.contains("profile of 2 ranks") && folder.path().join("run.html").exists(),
        "{passed}"
    );
}
