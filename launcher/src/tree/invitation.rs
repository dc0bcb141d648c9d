//! An agent's command line, which tells it how to find its parent. Nothing in it is secret.

use std::ffi::OsString;
use std::io;
use std::net::IpAddr;
use std::os::fd::AsFd;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::poll::PollTimeout;

use super::{door, seal};
use crate::link::Link;
use crate::message::{Down, GREETING};

/// The argument that makes `mpiexec` an agent.
pub const AGENT: &str = "--agent";

/// In place of a host's name: whatever Slurm calls it.
pub const SLURM_NAME: &str = "+";

pub struct Invitation {
    pub patience: Duration,
    /// Absent if the link is the agent's standard input and output.
    pub dial: Option<Dial>,
}

#[derive(Clone)]
pub struct Dial {
    pub host: String,
    pub addresses: Vec<IpAddr>,
    pub port: u16,
    pub password_variable: String,
    pub salt: String,
}

impl Invitation {
    pub fn command(&self) -> io::Result<Vec<OsString>> {
        let mut words = vec![AGENT.to_owned(), self.patience.as_millis().to_string()];
        if let Some(Dial { host, addresses, port, password_variable, salt }) = self.dial.clone() {
            words.extend([host, port.to_string(), password_variable, salt]);
            words.extend(addresses.iter().map(IpAddr::to_string));
        }
        Ok([crate::library::launcher()?.into()]
            .into_iter()
            .chain(words.into_iter().map(OsString::from))
            .collect())
    }

    /// Reads the words that follow `AGENT`.
    pub fn parse(words: &[String]) -> Option<Self> {
        let dial = match words {
            [_] => None,
            [_, host, port, variable, salt, addresses @ ..] => Some(Dial {
                host: if host == SLURM_NAME { std::env::var("SLURMD_NODENAME").ok()? } else { host.clone() },
                addresses: addresses.iter().map(|address| address.parse().ok()).collect::<Option<_>>()?,
                port: port.parse().ok()?,
                password_variable: variable.clone(),
                salt: salt.clone(),
            }),
            _ => return None,
        };
        Some(Self { patience: Duration::from_millis(words[0].parse().ok()?), dial })
    }

    /// Returns the link to the parent, and the first message on it.
    pub fn accept(&self) -> Result<(Link, Down)> {
        if let Some(dial) = &self.dial {
            let name = &dial.password_variable;
            let password =
                std::env::var_os(name).with_context(|| format!("{name} did not reach this host"))?;
            // SAFETY: there is one thread so far.
            unsafe { std::env::remove_var(super::PASSWORD) };
            let secret = seal::secret(password.as_encoded_bytes(), &dial.salt);
            // The parent must hear why before it gives up.
            return door::dial(&dial.addresses, dial.port, secret, &dial.host, self.patience / 2);
        }
        let (from, to) =
            (io::stdin().as_fd().try_clone_to_owned()?, io::stdout().as_fd().try_clone_to_owned()?);
        let mut link = Link::over_pipes(from, to)?;
        // A login script may have left a line unfinished.
        link.queue_bytes(format!("\n{GREETING}\n").as_bytes());
        link.wait_until_flushed()?;
        let first = link.wait_for(self.patience.try_into().unwrap_or(PollTimeout::MAX))?;
        Ok((link, first.context("mpiexec sent no job")?))
    }
}
