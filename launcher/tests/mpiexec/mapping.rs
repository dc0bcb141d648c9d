//! Which host each rank is given. The `fork` launcher lets this machine play them all.

use std::fs;
use std::path::Path;

use crate::harness::*;

fn dry_run(folder: &Path, variables: &[(&str, &str)], line: &str) -> Outcome {
    let mut job = command(MPIEXEC);
    job.args(["-launcher", "fork", "-bind-to", "none", "-dry-run"]).args(line.split_whitespace());
    Outcome::of(job.envs(variables.iter().copied()).current_dir(folder))
}

#[track_caller]
fn hosts(outcome: Outcome) -> String {
    outcome.sorted_lines();
    outcome.out.lines().skip(1).map(|row| row.split_whitespace().nth(1).unwrap()).collect()
}

#[test]
fn ranks_go_where_the_options_say() {
    for (line, expected) in [
        ("-hosts a,b true", "ab"),
        ("-hosts a,b -n 5 true", "aaabb"),
        ("-hosts a,b -n 5 -map-by node true", "ababa"),
        ("-hosts a:2,b:1 true", "aab"),
        ("-hosts a:2,b:1 -n 7 true", "aabaaba"),
        ("-hosts a:3,b:1 -rr true", "abaa"),
        ("-hosts a:9,b:9 -ppn 2 true", "aabb"),
        ("-hosts a,b -ppn 2 -n 5 true", "aabba"),
        ("-hosts a,b,A true", "aba"),
        ("-hosts localhost,b -nolocal -n 2 true", "bb"),
        ("-hosts a:2,b:2 -n 1 true : -n 2 true", "aab"),
        ("-hosts a:3,b:2 -host b true", "bb"),
        ("-host a -n 2 true : -host b,c true", "aabc"),
        ("-host a:2,b:2 -n 1 true : -n 2 true", "aab"),
    ] {
        assert_eq!(hosts(dry_run(Path::new("/"), &[], line)), expected, "{line}");
    }
}

#[test]
fn a_host_file_means_the_same_however_it_is_written() {
    let folder = tempfile::tempdir().unwrap();
    let with_file = |bytes: &[u8]| {
        fs::write(folder.path().join("hosts"), bytes).unwrap();
        dry_run(folder.path(), &[], "-machinefile hosts true")
    };
    for text in [
        "a:3\nb:2\n",
        "a slots=3\nb slots=2 max_slots=4\nc slots=0",
        "a 3\nb\t2\n",
        "a\na\na\nb\nb\n",
        "# the nodes\r\n\r\n  a:3  # large\r\n\tb slots = 2\t\r\n\r\n",
        "\u{feff}a:3\rb\u{a0}2\r",
        "a,3\nb;2\n",
        "a 3 all.q@a UNDEFINED\nb 2 all.q@b 0,1:0,2\n",
    ] {
        assert_eq!(hosts(with_file(text.as_bytes())), "aaabb", "{text:?}");
    }
    let from_powershell: Vec<_> =
        "\u{feff}a:3\r\nb:2\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(hosts(with_file(&from_powershell)), "aaabb");
    for bad in ["b:two", "b four", "b slots=", "b slots=-1", "-b", "b:2.5", "b/c", "4"] {
        with_file(format!("a\r\n\r\n# b\r\n{bad}\r\n").as_bytes()).reports(2, &["hosts, line 4: "]);
    }
    with_file(b"# none\n").reports(2, &["hosts names no host"]);
}

#[test]
fn a_configuration_file_is_a_command_line() {
    let folder = tempfile::tempdir().unwrap();
    let with_file = |text: &str| {
        fs::write(folder.path().join("job"), text).unwrap();
        let mut job = command(MPIEXEC);
        Outcome::of(
            job.args(["-launcher", "fork", "-bind-to", "none", "-l", "-configfile", "job"])
                .current_dir(&folder),
        )
    };
    let text = "# two programs\n-genv A 'x  y'\n\n-host a -n 2 \\\n  printenv A # the first\n-host b echo \"#1\" 'z'\n";
    for text in [text, &text.replace('\n', " \r\n"), &format!("\u{feff}{}", text.trim_end())] {
        assert_eq!(with_file(text).sorted_lines(), ["[0] x  y", "[1] x  y", "[2] #1 z"]);
    }
    with_file("true\n\n-np two true\n").reports(2, &["job, line 3: ", "\"two\""]);
    with_file("echo 'open\n").reports(2, &["job, line 1: ", "quote"]);
    with_file("true\n-n 2\n").reports(2, &["job, line 2: ", "no program"]);
    with_file("# none\n").reports(2, &["job holds neither"]);
    with_file("-configfile job\n").reports(2, &["job, line 1: ", "another"]);
}

#[test]
fn each_batch_system_s_allocation_is_read() {
    let folder = tempfile::tempdir().unwrap();
    prepare(
        folder.path(),
        r"printf 'n1\nn1\nn2\nn2\nn4\n' >pbs; printf '%s all.q@x UNDEFINED\n' 'n1 2' 'n2 2' 'n4 1' | sed 's/\(n.\)\(.*\)@x/\1\2@\1/' >sge",
    );
    for variables in [
        &[("SLURM_JOB_ID", "1"), ("SLURM_JOB_NODELIST", "n[1-2,4]"), ("SLURM_TASKS_PER_NODE", "2(x2),1")][..],
        &[("PBS_JOBID", "1.server"), ("PBS_NODEFILE", "pbs")],
        &[("LSB_JOBID", "1"), ("LSB_MCPU_HOSTS", "n1 2 n2 2 n4 1 ")],
        &[("LSB_JOBID", "1"), ("LSB_HOSTS", "n1 n1 n2 n2 n4")],
        &[("JOB_ID", "1"), ("PE_HOSTFILE", "sge")],
    ] {
        assert_eq!(hosts(dry_run(folder.path(), variables, "true")), "n1n1n2n2n4", "{variables:?}");
        assert_eq!(hosts(dry_run(folder.path(), variables, "-n 3 -ppn 1 true")), "n1n2n4");
        assert_eq!(hosts(dry_run(folder.path(), variables, "-host n2 true")), "n2n2");
    }
    dry_run(folder.path(), &[("PBS_JOBID", "1"), ("PBS_NODEFILE", "absent")], "true")
        .reports(2, &["PBS_NODEFILE", "absent"]);
}
