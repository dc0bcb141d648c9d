//! An agent that starts probes in place of ranks, and passes messages between them and the doctor.

use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use nix::poll::PollFlags;
use nix::sys::prctl;
use nix::sys::signal::Signal;

use super::probe::PROBE;
use super::tasks::{Answer, Order, SURVEY};
use crate::job::Job;
use crate::link::Link;
use crate::message::{Down, Up};
use crate::tree::TICKS_OF_PATIENCE;
use crate::{agent, library, report, signals};

/// How long a dial waits. A job waits longer, but a sound network that is idle answers well within this.
const DIAL_PATIENCE: Duration = Duration::from_secs(4);
/// How long a probe may take over one step.
const STEP_PATIENCE: Duration = Duration::from_secs(30);

struct Probe {
    task: u32,
    process: Child,
    link: Link,
    /// The end that only answers has nothing to say once it has given its addresses.
    follows: bool,
    deadline: Option<Instant>,
}

impl Probe {
    fn start(job: &Job, task: u32, order: &Order) -> io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        let patience = job.starter.patience().min(DIAL_PATIENCE).as_secs_f64().to_string();
        let mut command = Command::new(library::launcher()?.with_file_name("weft"));
        command.arg(PROBE).envs(job.programs[0].variables.iter().cloned());
        command.env(weft_settings::HOST_TIMEOUT.entry.name, patience);
        command.stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).stderr(Stdio::null());
        // SAFETY: the closure makes one system call.
        let process = unsafe { command.pre_exec(|| Ok(prctl::set_pdeathsig(Signal::SIGKILL)?)) }.spawn();
        let cannot_run = |error| io::Error::other(format!("cannot run {:?}: {error}", command.get_program()));
        let (process, mut link) = (process.map_err(cannot_run)?, Link::over(ours)?);
        link.queue(order);
        let follows = matches!(order, Order::Try { dials: false, .. });
        Ok(Self { task, process, link, follows, deadline: Some(Instant::now() + STEP_PATIENCE) })
    }

    /// Passes on what it has said. An error says why it will say no more.
    fn attend(&mut self, uplink: &mut Link) -> Result<(), String> {
        let intact = self.link.flush().and(self.link.fill()).is_ok();
        while let Ok(Some(answer)) = self.link.take() {
            let goes_on = !self.follows && matches!(answer, Answer::Cards(_) | Answer::Begins(_));
            self.deadline = goes_on.then(|| Instant::now() + STEP_PATIENCE);
            uplink.queue(&Up::Examined(self.task, answer));
        }
        if !intact {
            return Err(self.process.wait().map_or_else(|error| error.to_string(), report::ending));
        }
        match self.deadline {
            Some(deadline) if deadline <= Instant::now() => {
                Err(format!("got no further in {STEP_PATIENCE:?}"))
            }
            _ => Ok(()),
        }
    }
}

impl Drop for Probe {
    /// Waits, since the next probe may need its port.
    fn drop(&mut self) {
        _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

pub fn serve(job: &Job, host: &str, mut uplink: Link) -> io::Result<()> {
    // Its keeper passes signals on, and they should end it.
    nix::sys::signal::SigSet::empty().thread_set_mask()?;
    let directory = job.surroundings.as_ref().map(|around| around.directory.clone());
    let directory = job.programs[0].directory.clone().or(directory);
    let mut orders = vec![Down::Examine(SURVEY, Order::Survey { host: host.into(), directory })];
    let (mut probe, mut next_tick, mut silence) = (None::<Probe>, Instant::now(), 0);
    loop {
        for order in orders.drain(..) {
            match order {
                Down::Examine(_, Order::Rest) => probe = None,
                Down::Examine(_, cards @ Order::Cards(_)) => {
                    probe.iter_mut().for_each(|probe| probe.link.queue(&cards));
                }
                Down::Examine(task, order) => {
                    drop(probe.take());
                    let refuse = |error: io::Error| {
                        uplink.queue(&Up::Examined(task, Answer::Failed(error.to_string())))
                    };
                    probe = Probe::start(job, task, &order).map_err(refuse).ok();
                }
                Down::Stop => uplink.queue(&Up::Done),
                _ => {}
            }
        }
        if let Some((task, Err(how))) = probe.as_mut().map(|probe| (probe.task, probe.attend(&mut uplink))) {
            uplink.queue(&Up::Examined(task, Answer::Failed(format!("the test on {host} {how}"))));
            uplink.flush()?;
            probe = None;
        }
        if next_tick <= Instant::now() {
            (next_tick, silence) = (Instant::now() + job.starter.patience() / TICKS_OF_PATIENCE, silence + 1);
            uplink.queue(&Up::Alive);
        }
        if silence > TICKS_OF_PATIENCE {
            return Err(ErrorKind::TimedOut.into());
        }
        let deadline =
            probe.as_ref().and_then(|probe| probe.deadline).map_or(next_tick, |own| own.min(next_tick));
        if uplink.flush().is_err() {
            return Ok(());
        }
        let [ordered, ..] = agent::wait(
            [
                (Some(uplink.input()), PollFlags::POLLIN),
                (probe.as_ref().map(|probe| probe.link.input()), PollFlags::POLLIN),
                (uplink.is_stalled().then(|| uplink.output()), PollFlags::POLLOUT),
            ],
            signals::until(Some(deadline)),
        )?;
        if ordered {
            silence = 0;
            if uplink.fill().is_err() {
                return Ok(());
            }
            while let Some(order) = uplink.take()? {
                orders.push(order);
            }
        }
    }
}
