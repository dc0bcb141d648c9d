//! `weft status`: asks the user's jobs on this host what their ranks are doing.

use std::collections::BTreeMap;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use weft_watch::socket::{self, Listener};
use weft_watch::{Detail, Picture, Query, Reply, decode, encode, fold};

use crate::agent::lookout;
use crate::report;

const PATIENCE: Duration = lookout::PATIENCE.saturating_add(Duration::from_secs(2));

/// Shows the jobs with these names, or all.
pub fn describe(wanted: &[&str]) -> Result<String> {
    let is_wanted = |job: &str| wanted.is_empty() || wanted.contains(&job);
    let (mut launchers, mut strays) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
    for (listener, name) in socket::list().context("cannot read /proc/net/unix")? {
        match listener {
            Listener::Launcher(pid) if is_wanted(&pid.to_string()) => {
                launchers.extend(call(&name).map(|stream| (pid.to_string(), stream)));
            }
            Listener::Stray { job, rank } if is_wanted(&job) => {
                if let Some(stream) =
                    call(&name).filter(|it| socket::send(it, &encode(&Query::Status)).is_ok())
                {
                    strays.entry(job).or_default().push((rank, stream));
                }
            }
            _ => {}
        }
    }
    if let Some(job) =
        wanted.iter().find(|&&job| launchers.iter().all(|(name, _)| name != job) && !strays.contains_key(job))
    {
        bail!("you have no job {job:?} on this host. `weft status` alone shows those that you have");
    }

    let deadline = Instant::now() + PATIENCE;
    let hear = |stream: &UnixStream| {
        let left = deadline.saturating_duration_since(Instant::now()).max(Duration::from_millis(1));
        socket::receive(stream, left).ok().filter(|answer| !answer.is_empty())
    };
    let mut jobs = Vec::from_iter(launchers.iter().map(|(job, stream)| match hear(stream) {
        Some(answer) => format!("job {job}: {}", String::from_utf8_lossy(&answer)),
        None => format!("job {job}: mpiexec does not answer, or has just ended\n"),
    }));
    for (job, ranks) in strays {
        let picture = |(rank, stream): &(u32, UnixStream)| match hear(stream).and_then(|it| decode(&it)) {
            Some(Reply::Status(picture)) => picture,
            _ => Picture::plain(
                *rank,
                format!("pid {}", socket::peer(stream).map_or(0, |it| it.pid())),
                "does not answer",
            ),
        };
        let here = report::count(ranks.len(), "rank", "ranks");
        let text = fold(ranks.iter().map(picture).collect(), Detail::Queues);
        jobs.push(format!("job {job}: not started by Weft's mpiexec, {here} on this host\n{text}"));
    }
    if jobs.is_empty() {
        return Ok("You have no job on this host. Ask on the host where mpiexec runs.".into());
    }
    Ok(jobs.join("\n").trim_end().into())
}

/// Anyone may make a socket with any name, so only the user's own are believed.
fn call(name: &str) -> Option<UnixStream> {
    let is_own = |stream: &UnixStream| {
        socket::peer(stream).is_ok_and(|it| it.uid() == nix::unistd::geteuid().as_raw())
    };
    socket::connect(name).ok().filter(is_own)
}
