//! The launcher's side of PMI-1.

use std::collections::HashMap;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;

use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use weft_pmi::wire::{self, Decoder, Message};

use crate::plan::Plan;
use crate::report::Fault;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    Started,
    Initialized,
    Finalized,
}

/// What the agent has to know of a rank.
pub enum News {
    Failed(Fault),
    /// It failed because it lost another rank.
    Bereaved(Fault),
    HungUp,
    UsesAnotherLibrary,
}

struct Connection {
    socket: Option<UnixStream>,
    decoder: Decoder,
    stage: Stage,
    in_fence: bool,
}

pub struct Server<'a> {
    plan: &'a Plan,
    readable: Epoll,
    ranks: Vec<Connection>,
    store: HashMap<String, String>,
    in_fence: u32,
    news: Vec<(u32, News)>,
}

impl<'a> Server<'a> {
    pub fn new(plan: &'a Plan) -> io::Result<Self> {
        Ok(Self {
            plan,
            readable: Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?,
            ranks: Vec::new(),
            store: [("PMI_process_mapping".into(), format!("(vector,(0,1,{}))", plan.size))].into(),
            in_fence: 0,
            news: Vec::new(),
        })
    }

    /// Serves the next rank.
    pub fn add(&mut self, socket: UnixStream) -> io::Result<()> {
        socket.set_nonblocking(true)?;
        self.readable.add(&socket, EpollEvent::new(EpollFlags::EPOLLIN, self.ranks.len() as u64))?;
        let decoder = Decoder::default();
        self.ranks.push(Connection { socket: Some(socket), decoder, stage: Stage::Started, in_fence: false });
        Ok(())
    }

    /// Readable when some rank has a request.
    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.readable.0.as_fd()
    }

    pub fn stage(&self, rank: u32) -> Stage {
        self.ranks[rank as usize].stage
    }

    pub fn has_waiters(&self) -> bool {
        self.in_fence > 0
    }

    /// Answers the requests that have arrived, and returns the news in the order in which it happened.
    /// `thorough` hears every rank; otherwise a call's work is bounded.
    pub fn serve(&mut self, thorough: bool) -> io::Result<Vec<(u32, News)>> {
        let mut events = vec![EpollEvent::empty(); if thorough { self.ranks.len() + 1 } else { 64 }];
        let count = self.readable.wait(&mut events, EpollTimeout::ZERO)?;
        for event in &events[..count] {
            self.hear(event.data() as u32)?;
        }
        Ok(std::mem::take(&mut self.news))
    }

    fn hear(&mut self, rank: u32) -> io::Result<()> {
        let mut bytes = [0; 4096];
        // Enough for the longest message, yet a rank that never stops cannot hold the agent.
        for _ in 0..=wire::MAX_LINE / bytes.len() {
            let connection = &mut self.ranks[rank as usize];
            let Some(socket) = &mut connection.socket else { break };
            match socket.read(&mut bytes) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Ok(0) | Err(_) => return self.hang_up(rank, News::HungUp),
                Ok(count) => connection.decoder.feed(&bytes[..count]),
            }
            while let Some(request) = self.ranks[rank as usize].decoder.take().transpose() {
                let served = request
                    .map_err(|error| error.to_string())
                    .and_then(|request| self.answer(rank, &request));
                if let Err(problem) = served {
                    return self.hang_up(rank, News::Failed(Fault::Protocol(problem)));
                }
            }
        }
        Ok(())
    }

    fn hang_up(&mut self, rank: u32, news: News) -> io::Result<()> {
        self.news.push((rank, news));
        Ok(self.ranks[rank as usize].socket.take().map_or(Ok(()), |socket| self.readable.delete(socket))?)
    }

    fn answer(&mut self, rank: u32, request: &Message) -> Result<(), String> {
        let unknown = || format!("\"{:.80}\"", request.to_string().escape_debug().to_string());
        let word = |key| request.get(key).ok_or_else(unknown);
        let connection = &mut self.ranks[rank as usize];
        let answer = match request.command() {
            "init" => {
                // A script may run one MPI program after another.
                if std::mem::replace(&mut connection.stage, Stage::Initialized) == Stage::Initialized {
                    self.news.push((rank, News::Failed(Fault::NotFinalized)));
                }
                let answer =
                    Message::new("response_to_init").with("pmi_version", 1).with("pmi_subversion", 1);
                answer.with("rc", if word("pmi_version")? == "1" { 0 } else { -1 }).with(wire::WEFT, 1)
            }
            "get_maxes" => {
                if request.get(wire::WEFT).is_none() {
                    self.news.push((rank, News::UsesAnotherLibrary));
                }
                Message::new("maxes").with("kvsname_max", 256).with("keylen_max", 64).with("vallen_max", 1024)
            }
            "get_my_kvsname" => {
                Message::new("my_kvsname").with("kvsname", format!("weft_{}", std::process::id()))
            }
            "get_appnum" => Message::new("appnum").with("appnum", self.plan.program_of(rank).0),
            "get_universe_size" => Message::new("universe_size").with("size", self.plan.universe_size),
            "put" => {
                self.store.insert(word("key")?.into(), word("value")?.into());
                Message::new("put_result").with("rc", 0)
            }
            "get" => match self.store.get(word("key")?) {
                Some(value) => Message::new("get_result").with("rc", 0).with("value", value),
                None => Message::new("get_result").with("rc", -1).with("msg", "no_such_key"),
            },
            "barrier_in" if !connection.in_fence => {
                connection.in_fence = true;
                return self.enter_fence();
            }
            "finalize" => {
                connection.stage = Stage::Finalized;
                Message::new("finalize_ack")
            }
            "abort" => {
                let report = request.bytes(wire::REPORT).map(|text| String::from_utf8_lossy(&text).into());
                let fault = Fault::Aborted { code: request.number("exitcode").unwrap_or(1), report };
                let news = if request.get(wire::BEREAVED).is_some() { News::Bereaved } else { News::Failed };
                self.news.push((rank, news(fault)));
                return Ok(());
            }
            _ => return Err(unknown()),
        };
        connection.send(&answer)
    }

    fn enter_fence(&mut self) -> Result<(), String> {
        self.in_fence += 1;
        if self.in_fence < self.plan.size {
            return Ok(());
        }
        self.in_fence = 0;
        self.ranks.iter_mut().try_for_each(|connection| {
            connection.in_fence = false;
            connection.send(&Message::new("barrier_out"))
        })
    }
}

impl Connection {
    fn send(&mut self, answer: &Message) -> Result<(), String> {
        match self.socket.as_mut().map(|socket| socket.write_all(&answer.encode())) {
            // With one request at a time there is always room.
            Some(Err(error)) if error.kind() == ErrorKind::WouldBlock => Err("its answers go unread".into()),
            // A rank that has gone is judged by its exit.
            _ => Ok(()),
        }
    }
}
