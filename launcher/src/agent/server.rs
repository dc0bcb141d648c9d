//! The launcher's side of PMI-1.

use std::collections::HashMap;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;

use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use weft_pmi::service::{Answer, LONGEST_REQUEST, Request};
use weft_pmi::wire::{self, Decoder, Message};

use super::store::{Asker, Store};
use crate::job::{Job, Share};
use crate::report::{self, Fault};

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
    Service(Request),
    Watch(weft_watch::Reply),
    Warning {
        topic: String,
        text: String,
    },
}

struct Connection {
    socket: Option<UnixStream>,
    decoder: Decoder,
    stage: Stage,
    in_fence: bool,
    /// What has come of a request to the front.
    parts: Vec<u8>,
}

pub struct Server<'a> {
    job: &'a Job,
    own: &'a Share,
    readable: Epoll,
    ranks: HashMap<u32, Connection>,
    in_fence: u32,
    news: Vec<(u32, News)>,
}

impl<'a> Server<'a> {
    pub fn new(job: &'a Job, own: &'a Share) -> io::Result<Self> {
        Ok(Self {
            job,
            own,
            readable: Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?,
            ranks: HashMap::new(),
            in_fence: 0,
            news: Vec::new(),
        })
    }

    pub fn add(&mut self, rank: u32, socket: UnixStream) -> io::Result<()> {
        socket.set_nonblocking(true)?;
        self.readable.add(&socket, EpollEvent::new(EpollFlags::EPOLLIN, rank.into()))?;
        let decoder = Decoder::default();
        self.ranks.insert(
            rank,
            Connection {
                socket: Some(socket),
                decoder,
                stage: Stage::Started,
                in_fence: false,
                parts: Vec::new(),
            },
        );
        Ok(())
    }

    /// Readable when some rank has a request.
    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.readable.0.as_fd()
    }

    pub fn stage(&self, rank: u32) -> Stage {
        self.ranks[&rank].stage
    }

    pub fn has_waiters(&self) -> bool {
        self.in_fence > 0
    }

    /// Answers the requests that have arrived, and returns the news in the order in which it happened.
    /// `thorough` hears every rank; otherwise a call's work is bounded.
    pub fn serve(&mut self, thorough: bool, store: &mut Store) -> io::Result<Vec<(u32, News)>> {
        let mut events = vec![EpollEvent::empty(); if thorough { self.ranks.len() + 1 } else { 64 }];
        let count = self.readable.wait(&mut events, EpollTimeout::ZERO)?;
        for event in &events[..count] {
            self.hear(event.data() as u32, store)?;
        }
        Ok(std::mem::take(&mut self.news))
    }

    fn connection(&mut self, rank: u32) -> &mut Connection {
        self.ranks.get_mut(&rank).expect("only a rank that has started can speak")
    }

    fn hear(&mut self, rank: u32, store: &mut Store) -> io::Result<()> {
        let mut bytes = [0; 4096];
        // Enough for the longest message, yet a rank that never stops cannot hold the agent.
        for _ in 0..=wire::MAX_LINE / bytes.len() {
            let connection = self.connection(rank);
            let Some(socket) = &mut connection.socket else { break };
            match socket.read(&mut bytes) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Ok(0) | Err(_) => return self.hang_up(rank, News::HungUp),
                Ok(count) => connection.decoder.feed(&bytes[..count]),
            }
            while let Some(request) = self.connection(rank).decoder.take().transpose() {
                let served = request
                    .map_err(|error| error.to_string())
                    .and_then(|request| self.answer(rank, &request, store));
                if let Err(problem) = served {
                    return self.hang_up(rank, News::Failed(Fault::Protocol(problem)));
                }
            }
        }
        Ok(())
    }

    fn hang_up(&mut self, rank: u32, news: News) -> io::Result<()> {
        self.news.push((rank, news));
        Ok(self.connection(rank).socket.take().map_or(Ok(()), |socket| self.readable.delete(socket))?)
    }

    fn answer(&mut self, rank: u32, request: &Message, store: &mut Store) -> Result<(), String> {
        let unknown = || format!("\"{:.80}\"", request.to_string().escape_debug().to_string());
        let word = |key| request.get(key).ok_or_else(unknown);
        let connection = self.ranks.get_mut(&rank).expect("it has just spoken");
        let answer = match request.command() {
            "init" => {
                // A script may run one MPI program after another.
                if std::mem::replace(&mut connection.stage, Stage::Initialized) == Stage::Initialized {
                    self.news.push((rank, News::Failed(Fault::NotFinalized)));
                }
                let answer =
                    Message::new("response_to_init").with("pmi_version", 1).with("pmi_subversion", 1);
                let answer = match &self.job.lineage {
                    Some(lineage) => answer.with(wire::PARENT, &lineage.parent_port),
                    None => answer,
                };
                answer.with("rc", if word("pmi_version")? == "1" { 0 } else { -1 }).with(wire::WEFT, 1)
            }
            "get_maxes" => {
                if request.get(wire::WEFT).is_none() {
                    let text = report::foreign_library(rank);
                    self.news.push((rank, News::Warning { topic: "another library".into(), text }));
                }
                Message::new("maxes").with("kvsname_max", 256).with("keylen_max", 64).with("vallen_max", 1024)
            }
            "get_my_kvsname" => Message::new("my_kvsname").with("kvsname", &self.job.name),
            "get_appnum" => Message::new("appnum").with("appnum", self.job.appnum(rank)),
            "get_universe_size" => Message::new("universe_size").with("size", self.job.universe_size),
            "put" => {
                store.put(word("key")?, word("value")?, rank == self.own.ranks[0]);
                Message::new("put_result").with("rc", 0)
            }
            "get" if word("key")? == "PMI_process_mapping" => found(self.job.process_mapping.as_deref()),
            "get" => match store.get(word("key")?, Asker::Rank(rank)) {
                Some(value) => found(value.as_deref()),
                None => return Ok(()),
            },
            "barrier_in" if !connection.in_fence => {
                connection.in_fence = true;
                self.in_fence += 1;
                if self.in_fence as usize == self.own.ranks.len() {
                    store.enter_fence(self.in_fence);
                }
                return Ok(());
            }
            "finalize" => {
                connection.stage = Stage::Finalized;
                Message::new("finalize_ack")
            }
            wire::WARN => {
                let text = |key| request.bytes(key).map(|text| String::from_utf8_lossy(&text).into_owned());
                let (topic, text) = text("topic").zip(text("text")).ok_or_else(unknown)?;
                self.news.push((rank, News::Warning { topic, text: format!("{}\n", text.trim_end()) }));
                return Ok(());
            }
            wire::SERVICE => {
                let part = request.bytes("part").filter(|_| connection.parts.len() <= LONGEST_REQUEST);
                connection.parts.extend(part.ok_or_else(unknown)?);
                if request.get("more").is_none() {
                    let whole = borsh::from_slice(&std::mem::take(&mut connection.parts));
                    self.news.push((rank, News::Service(whole.map_err(|_| unknown())?)));
                }
                return Ok(());
            }
            wire::WATCH => {
                let reply = request.bytes("reply").and_then(|bytes| weft_watch::decode(&bytes));
                self.news.push((rank, News::Watch(reply.ok_or_else(unknown)?)));
                return Ok(());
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

    /// A rank that does not read its answers is found out at its next request.
    pub fn send_value(&mut self, rank: u32, value: Option<&str>) {
        _ = self.connection(rank).send(&found(value));
    }

    /// Does nothing if the rank is on another host.
    pub fn send_answer(&mut self, rank: u32, answer: &Answer) {
        if let Some(connection) = self.ranks.get_mut(&rank) {
            let (key, bytes) =
                answer.as_ref().map_or_else(|why| ("why", why.as_bytes()), |value| ("value", value));
            let bytes = &bytes[..bytes.len().min(wire::MAX_LINE / 4)];
            _ = connection.send(&Message::new(wire::SERVICE).with_bytes(key, bytes));
        }
    }

    pub fn leave_fence(&mut self) {
        self.in_fence = 0;
        for connection in self.ranks.values_mut() {
            connection.in_fence = false;
            _ = connection.send(&Message::new("barrier_out"));
        }
    }
}

fn found(value: Option<&str>) -> Message {
    match value {
        Some(value) => Message::new("get_result").with("rc", 0).with("value", value),
        None => Message::new("get_result").with("rc", -1).with("msg", "no_such_key"),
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
