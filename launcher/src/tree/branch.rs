//! The link to one child agent, from before it exists until it has said its last.

use std::io;
use std::time::Instant;

use nix::sys::epoll::{Epoll, EpollEvent, EpollFlags};

use super::shell::Shell;
use crate::job::Share;
use crate::link::Link;
use crate::message::Down;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    Starting,
    /// The agent has been sent the job, and has said nothing since.
    Greeted,
    Running,
    Closed,
}

pub struct Branch {
    /// The child's own share, then those of the hosts below it.
    pub shares: Vec<Share>,
    pub shell: usize,
    pub link: Option<Link>,
    pub stage: Stage,
    /// The link has broken. The shell has until then to say why.
    pub broken: Option<Instant>,
    /// In ticks.
    pub silence: u32,
    /// Credit for output that has been passed on.
    pub owed: u32,
    awaits_room: bool,
}

impl Branch {
    pub fn new(shares: Vec<Share>, shell: usize) -> Self {
        Self {
            shares,
            shell,
            link: None,
            stage: Stage::Starting,
            broken: None,
            silence: 0,
            owed: 0,
            awaits_room: false,
        }
    }

    pub fn host(&self) -> &str {
        &self.shares[0].host
    }

    pub fn attach(&mut self, link: Link, ready: &Epoll, key: u64) -> io::Result<()> {
        ready.add(link.input(), EpollEvent::new(EpollFlags::EPOLLIN, key))?;
        self.link = Some(link);
        Ok(())
    }

    /// Passes over whatever login scripts print, and returns the agent's greeting once it has come.
    pub fn greeting(&mut self, shell: &mut Shell) -> Option<String> {
        let link = self.link.as_mut()?;
        while let Some(end) = link.unread().iter().position(|&byte| byte == b'\n') {
            let line = link.unread()[..=end].to_vec();
            link.skip(line.len());
            if line.starts_with(b"weft-agent ") {
                return Some(String::from_utf8_lossy(&line[..end]).into());
            }
            shell.note(&line);
        }
        link.skip(link.unread().len().saturating_sub(1024));
        None
    }

    pub fn send(&mut self, message: &Down, ready: &Epoll, key: u64) {
        if let Some(link) = self.link.as_mut().filter(|_| self.stage != Stage::Starting) {
            link.queue(message);
            self.flush(ready, key);
        }
    }

    pub fn flush(&mut self, ready: &Epoll, key: u64) {
        let Some(link) = &mut self.link else { return };
        // If the link has broken, reading it will tell, after any last messages.
        let stalled = link.flush().is_ok() && link.is_stalled();
        if std::mem::replace(&mut self.awaits_room, stalled) != stalled {
            let room = if stalled { EpollFlags::EPOLLOUT } else { EpollFlags::empty() };
            _ = ready.modify(link.input(), &mut EpollEvent::new(EpollFlags::EPOLLIN | room, key));
        }
    }

    pub fn close(&mut self) {
        (self.link, self.stage, self.broken) = (None, Stage::Closed, None);
    }
}
