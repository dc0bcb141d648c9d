//! A running benchmark program. Its processes sleep until asked for a case, so all the MPIs can be
//! started at once and take turns within moments of each other.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::TempDir;

use crate::cases::Launch;

const START_LIMIT: Duration = Duration::from_secs(30);
const EXIT_LIMIT: Duration = Duration::from_secs(3);
const POLL: Duration = Duration::from_micros(100);

/// A launcher, which is ended when this is dropped.
struct Process {
    child: Child,
    folder: TempDir,
}

impl Process {
    fn spawn(mut command: Command, folder: TempDir) -> Result<Process> {
        let log = File::create(folder.path().join("log"))?;
        let child = command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log).spawn()?;
        Ok(Process { child, folder })
    }

    fn ends_within(&mut self, limit: Duration) -> bool {
        let start = Instant::now();
        while matches!(self.child.try_wait(), Ok(None)) {
            if start.elapsed() >= limit {
                return false;
            }
            sleep(POLL.max(start.elapsed() / 100));
        }
        true
    }

    fn first_words(&self) -> String {
        let log = fs::read_to_string(self.folder.path().join("log")).unwrap_or_default();
        log.lines().find(|line| line.contains(char::is_alphabetic)).unwrap_or("it printed nothing").to_owned()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        for (patience, signal) in [(EXIT_LIMIT, Signal::SIGTERM), (EXIT_LIMIT, Signal::SIGKILL)] {
            if !self.ends_within(patience) {
                let _ = kill(Pid::from_raw(self.child.id() as i32), signal);
            }
        }
        let _ = self.child.wait();
    }
}

/// Seconds from the start of a command to its exit.
pub fn time_whole_run(command: Command) -> Result<f64> {
    let folder = TempDir::new()?;
    let start = Instant::now();
    let mut process = Process::spawn(command, folder)?;
    ensure!(process.ends_within(START_LIMIT), "still running after {START_LIMIT:?}");
    let seconds = start.elapsed().as_secs_f64();
    ensure!(process.child.wait()?.success(), "failed: {}", process.first_words());
    Ok(seconds)
}

struct Rank {
    pid: Pid,
    link: BufReader<UnixStream>,
}

pub struct Job {
    // Dropped first: closing the links tells the ranks to finish.
    ranks: Vec<Rank>,
    process: Process,
}

impl Job {
    pub fn start(mut command: Command, launch: Launch, millis: u32) -> Result<Job> {
        let limit = START_LIMIT * launch.patience();
        let folder = TempDir::new()?;
        let socket = folder.path().join("socket");
        let listener = UnixListener::bind(&socket)?;
        listener.set_nonblocking(true)?;
        command.args(["--millis", &millis.to_string(), "--serve"]).arg(socket);
        let mut job = Job { ranks: Vec::new(), process: Process::spawn(command, folder)? };

        let start = Instant::now();
        while job.ranks.len() < launch.ranks as usize {
            if let Ok((stream, _)) = listener.accept() {
                let mut link = BufReader::new(stream);
                let pid = read_line(&mut link, limit)?.parse().context("a rank did not give its pid")?;
                job.ranks.push(Rank { pid: Pid::from_raw(pid), link });
                continue;
            }
            ensure!(!job.process.ends_within(20 * POLL), "failed to start: {}", job.process.first_words());
            ensure!(start.elapsed() < limit, "not started after {limit:?}");
        }
        Ok(job)
    }

    /// The cost of one case, or none if the program does not measure it. An error ends the job.
    pub fn ask(&mut self, request: &str, limit: Duration) -> Result<Option<f64>> {
        match self.exchange(request, limit) {
            Ok(cost) => Ok(cost.is_finite().then_some(cost)),
            Err(error) if error.is::<TimedOut>() => {
                // A stuck rank would go on spinning while the others are timed.
                for rank in self.ranks.drain(..) {
                    let _ = kill(rank.pid, Signal::SIGKILL);
                }
                bail!("no answer in {limit:?}")
            }
            Err(_) => {
                self.process.ends_within(EXIT_LIMIT);
                bail!("failed: {}", self.process.first_words())
            }
        }
    }

    fn exchange(&mut self, request: &str, limit: Duration) -> Result<f64> {
        for rank in &mut self.ranks {
            rank.link.get_mut().write_all(format!("{request}\n").as_bytes())?;
        }
        let mut cost = f64::NAN;
        for rank in &mut self.ranks {
            cost = read_line(&mut rank.link, limit)?.parse()?;
        }
        Ok(cost)
    }
}

#[derive(Debug)]
struct TimedOut;

impl std::fmt::Display for TimedOut {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str("timed out")
    }
}

fn read_line(link: &mut BufReader<UnixStream>, limit: Duration) -> Result<String> {
    link.get_ref().set_read_timeout(Some(limit))?;
    let mut line = String::new();
    match link.read_line(&mut line) {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Err(anyhow!(TimedOut)),
        result => Ok(result.map(|_| line.trim().to_owned())?),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_launcher_that_fails_is_reported_in_its_own_words() {
        let failing = || {
            let mut command = Command::new("sh");
            command.args(["-c", "echo no such fabric >&2; exit 3"]);
            command
        };
        assert_eq!(
            Job::start(failing(), Launch::PAIR, 1).err().unwrap().to_string(),
            "failed to start: no such fabric"
        );
        assert_eq!(time_whole_run(failing()).unwrap_err().to_string(), "failed: no such fabric");
    }
}
