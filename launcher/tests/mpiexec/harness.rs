use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

pub const MPIEXEC: &str = env!("CARGO_BIN_EXE_mpiexec");

/// Lets a script speak PMI.
const PRELUDE: &str = r#"
tell() { echo "cmd=$*" >&"$PMI_FD"; }
ask() { tell "$@"; read -r -u "$PMI_FD" answer; }
init() { ask init pmi_version=1 pmi_subversion=1; }
fence() { ask barrier_in; }
finalize() { ask finalize; }
abort() { tell abort "exitcode=$1" "weft_report=$(printf %s "$2" | od -An -v -tx1 | tr -d ' \n')" $3; }
"#;

/// A command that will run mpiexec, whose time limit turns a hang into a failure.
pub fn command(program: impl AsRef<Path>) -> Command {
    let mut command = Command::new(program.as_ref());
    command.env("MPIEXEC_TIMEOUT", "100").env_remove("OMP_NUM_THREADS").stdin(Stdio::null());
    command
}

/// A job of bash scripts. It is unbound, to leave the cores to the tests of binding.
pub fn job(options: &str, script: &str) -> Command {
    let mut job = command(MPIEXEC);
    job.args(["-bind-to", "none"]).args(options.split_whitespace());
    job.args(["bash", "-c", &format!("{PRELUDE}{script}")]);
    job
}

#[derive(Debug)]
pub struct Outcome {
    pub status: Option<i32>,
    pub out: String,
    pub errors: String,
}

impl Outcome {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self { status: output.status.code(), out: text(&output.stdout), errors: text(&output.stderr) }
    }

    #[track_caller]
    pub fn sorted_lines(&self) -> Vec<&str> {
        assert_eq!((self.status, &*self.errors), (Some(0), ""), "{self:?}");
        let mut lines: Vec<_> = self.out.lines().collect();
        lines.sort();
        lines
    }

    /// Checks the status, and that mpiexec said one line, with these words in it.
    #[track_caller]
    pub fn reports(&self, status: i32, words: &[&str]) {
        let own: Vec<_> = self.errors.lines().filter(|line| line.starts_with("mpiexec: ")).collect();
        assert_eq!((self.status, own.len()), (Some(status), 1), "{self:?}");
        assert!(words.iter().all(|word| own[0].contains(word)), "{self:?}");
    }
}

pub fn run(options: &str, script: &str) -> Outcome {
    Outcome::of(&mut job(options, script))
}

/// A job that a test talks to while it runs.
pub struct Running {
    pub child: Child,
    pub out: BufReader<ChildStdout>,
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        Self { out: BufReader::new(child.stdout.take().unwrap()), child }
    }

    pub fn line(&mut self) -> String {
        (&mut self.out).lines().next().expect("the output ended").unwrap()
    }

    /// Reads lines of process ids.
    pub fn pids(&mut self, lines: usize) -> Vec<Pid> {
        let text = (0..lines).map(|_| self.line()).collect::<Vec<_>>().join(" ");
        text.split_whitespace().map(|pid| Pid::from_raw(pid.parse().unwrap())).collect()
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id() as i32)
    }

    pub fn signal(&self, signal: Signal) {
        kill(self.pid(), signal).unwrap();
    }

    pub fn finish(mut self) -> Outcome {
        drop(self.child.stdin.take());
        let out = std::io::read_to_string(self.out).unwrap();
        let errors = std::io::read_to_string(self.child.stderr.take().unwrap()).unwrap();
        Outcome { status: self.child.wait().unwrap().code(), out, errors }
    }
}

/// The letter that `ps` shows for a process, if it exists.
pub fn state(pid: Pid) -> Option<char> {
    std::fs::read_to_string(format!("/proc/{pid}/stat")).ok()?.rsplit(") ").next()?.chars().next()
}

pub fn is_gone(pid: Pid) -> bool {
    matches!(state(pid), None | Some('Z'))
}

#[track_caller]
pub fn eventually(mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !condition() {
        assert!(Instant::now() < deadline, "it never happened");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Runs a script in a folder, and insists that it succeeds.
#[track_caller]
pub fn prepare(folder: &Path, script: &str) {
    let outcome =
        Outcome::of(command("bash").args(["-ec", script]).env("MPIEXEC", MPIEXEC).current_dir(folder));
    assert_eq!(outcome.status, Some(0), "{outcome:?}");
}
