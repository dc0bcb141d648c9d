//! PMI-1, after its greeting. Only the basic commands go to a launcher that is not Weft's.

use crate::Error;
use crate::client::Protocol;
use crate::connection::Connection;
use crate::parts::Limits;
use crate::service::{Answer, Request};
use crate::wire::{self, Message};

pub struct Pmi1 {
    connection: Connection,
    store: String,
    limits: Limits,
    launcher_is_weft: bool,
}

impl Pmi1 {
    pub(crate) fn start(mut connection: Connection, launcher_is_weft: bool) -> Result<Self, Error> {
        let maxes = Message::new("get_maxes");
        let maxes = if launcher_is_weft { maxes.with(wire::WEFT, 1) } else { maxes };
        let limits = connection.ask(&maxes, "maxes", |answer| {
            Limits::new(answer.number("keylen_max")?, answer.number("vallen_max")?)
        })?;
        let store = connection
            .ask(&Message::new("get_my_kvsname"), "my_kvsname", |answer| answer.number("kvsname"))?;
        Ok(Self { connection, store, limits, launcher_is_weft })
    }

    /// Sends a request, and reads an answer whose command must be `expected`.
    pub fn ask<T>(
        &mut self,
        request: Message,
        expected: &str,
        read: impl FnOnce(&Message) -> Option<T>,
    ) -> Result<T, Error> {
        self.connection.ask(&request, expected, read)
    }

    /// Sends a request that has no answer.
    pub fn tell(&mut self, request: Message) -> Result<(), Error> {
        Ok(self.connection.send(&request)?)
    }

    /// Makes a request of Weft's launcher, and waits for its answer.
    pub fn serve(&mut self, request: &Request) -> Result<Answer, Error> {
        let bytes = match request.encode() {
            Ok(bytes) => bytes,
            Err(why) => return Ok(Err(why)),
        };
        let mut parts =
            bytes.chunks(wire::MAX_LINE / 4).map(|part| Message::new(wire::SERVICE).with_bytes("part", part));
        let last = parts.next_back().expect("a request is never empty");
        parts.try_for_each(|part| self.tell(part.with("more", 1)))?;
        self.ask(last, wire::SERVICE, |answer| {
            let why = || Some(Err(String::from_utf8_lossy(&answer.bytes("why")?).into()));
            answer.bytes("value").map(Ok).or_else(why)
        })
    }

    pub(crate) fn abort_with_report(
        &mut self,
        status: i32,
        report: &str,
        bereaved: bool,
    ) -> Result<(), Error> {
        let request = Message::new("abort").with("exitcode", status);
        let request = if bereaved { request.with(wire::BEREAVED, 1) } else { request };
        let report = &report.as_bytes()[..report.len().min(wire::MAX_LINE / 4)];
        self.tell(request.with_bytes(wire::REPORT, report))
    }

    fn about(&self, command: &str, key: &str) -> Message {
        Message::new(command).with("kvsname", &self.store).with("key", key)
    }
}

impl Protocol for Pmi1 {
    fn name(&self) -> &'static str {
        "PMI-1"
    }

    fn appnum(&mut self) -> Result<Option<u32>, Error> {
        self.ask(Message::new("get_appnum"), "appnum", |answer| Some(answer.number("appnum")))
    }

    fn universe_size(&mut self) -> Result<Option<u32>, Error> {
        self.ask(Message::new("get_universe_size"), "universe_size", |answer| Some(answer.number("size")))
    }

    fn put(&mut self, key: &str, value: &[u8]) -> Result<(), Error> {
        self.limits.put(key, value, |key, text| {
            self.ask(self.about("put", key).with("value", text), "put_result", |_| Some(()))
        })
    }

    fn fence(&mut self) -> Result<(), Error> {
        self.ask(Message::new("barrier_in"), "barrier_out", |_| Some(()))
    }

    fn get(&mut self, key: &str) -> Result<Vec<u8>, Error> {
        self.limits
            .get(key, |key| self.ask(self.about("get", key), "get_result", |answer| answer.number("value")))
    }

    fn finalize(&mut self) -> Result<(), Error> {
        if self.launcher_is_weft {
            return self.ask(Message::new("finalize"), "finalize_ack", |_| Some(()));
        }
        self.connection.send(&Message::new("finalize"))?;
        if self.connection.has_farewell() {
            // Closing the socket is an answer too.
            let _ = self.connection.receive();
        }
        Ok(())
    }

    fn abort(&mut self, status: i32) -> Result<(), Error> {
        self.tell(Message::new("abort").with("exitcode", status))
    }

    fn weft(&mut self) -> Option<&mut Self> {
        self.launcher_is_weft.then_some(self)
    }
}
