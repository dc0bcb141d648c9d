//! A rank's side of PMI-1.

use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;

use crate::wire::{self, Decoder, Message};
use crate::{Error, environment};

/// A value is stored in hexadecimal parts, each led by one of these marks.
const MORE: char = 'm';
const LAST: char = 'z';

pub struct Client {
    socket: UnixStream,
    decoder: Decoder,
    rank: u32,
    size: u32,
    store: String,
    key_limit: usize,
    part_bytes: usize,
    launcher_is_weft: bool,
}

impl Client {
    /// Connects to the launcher that started this process, if there is one.
    pub fn from_env() -> Result<Option<Self>, Error> {
        environment::inherit()?.map(|found| Self::connect(found.socket, found.rank, found.size)).transpose()
    }

    fn connect(socket: UnixStream, rank: u32, size: u32) -> Result<Self, Error> {
        let mut client = Self {
            socket,
            decoder: Decoder::default(),
            rank,
            size,
            store: String::new(),
            key_limit: 0,
            part_bytes: 0,
            launcher_is_weft: false,
        };
        let init = Message::new("init").with("pmi_version", 1).with("pmi_subversion", 1);
        client.launcher_is_weft =
            client.ask(init, "response_to_init", |answer| Some(answer.get(wire::WEFT).is_some()))?;
        let maxes = Message::new("get_maxes");
        let maxes = if client.launcher_is_weft { maxes.with(wire::WEFT, 1) } else { maxes };
        (client.key_limit, client.part_bytes) = client.ask(maxes, "maxes", |answer| {
            // The limit counts a closing NUL, and the mark takes a byte.
            let digits = answer.number::<usize>("vallen_max")?.min(wire::MAX_LINE / 2).checked_sub(2)?;
            (digits >= 2).then_some((answer.number("keylen_max")?, digits / 2))
        })?;
        client.store =
            client.ask(Message::new("get_my_kvsname"), "my_kvsname", |answer| answer.number("kvsname"))?;
        Ok(client)
    }

    pub fn rank(&self) -> u32 {
        self.rank
    }

    pub fn size(&self) -> u32 {
        self.size
    }

    /// The socket hangs up when the launcher is gone.
    pub fn descriptor(&self) -> RawFd {
        self.socket.as_raw_fd()
    }

    /// Which program of the launcher's command line this rank runs, if the launcher says.
    pub fn appnum(&mut self) -> Result<Option<u32>, Error> {
        self.ask(Message::new("get_appnum"), "appnum", |answer| Some(answer.number("appnum")))
    }

    /// How many ranks there is room for, if the launcher knows.
    pub fn universe_size(&mut self) -> Result<Option<u32>, Error> {
        self.ask(Message::new("get_universe_size"), "universe_size", |answer| Some(answer.number("size")))
    }

    /// Stores a value, which the other ranks can get after the next fence. Put each key only once.
    pub fn put(&mut self, key: &str, value: &[u8]) -> Result<(), Error> {
        let mut rest = value;
        for index in 0.. {
            let part;
            (part, rest) = rest.split_at(rest.len().min(self.part_bytes));
            let mark = if rest.is_empty() { LAST } else { MORE };
            let request =
                self.about("put", key, index)?.with("value", format!("{mark}{}", hex::encode(part)));
            self.ask(request, "put_result", |_| Some(()))?;
            if mark == LAST {
                break;
            }
        }
        Ok(())
    }

    /// Waits until every rank has called it.
    pub fn fence(&mut self) -> Result<(), Error> {
        self.ask(Message::new("barrier_in"), "barrier_out", |_| Some(()))
    }

    pub fn get(&mut self, key: &str) -> Result<Vec<u8>, Error> {
        let mut value = Vec::new();
        for index in 0.. {
            let more = self.ask(self.about("get", key, index)?, "get_result", |answer| {
                let text = answer.get("value")?;
                value.extend(hex::decode(text.strip_prefix([MORE, LAST])?).ok()?);
                Some(text.starts_with(MORE))
            })?;
            if !more {
                break;
            }
        }
        Ok(value)
    }

    /// Tells the launcher that this rank's exit is no failure.
    pub fn finalize(&mut self) -> Result<(), Error> {
        self.ask(Message::new("finalize"), "finalize_ack", |_| Some(()))
    }

    /// Asks the launcher to end the job with this status, and sees that the message is printed.
    /// The launcher may kill this process at once, so flush its output first, and exit afterwards.
    pub fn abort(&mut self, status: i32, message: &str) {
        self.end_job(status, message, false);
    }

    /// As `abort`, when the cause is that another rank is gone. If that rank turns out to have failed,
    /// the launcher reports its failure and not this one.
    pub fn abort_for_lost_peer(&mut self, status: i32, message: &str) {
        self.end_job(status, message, true);
    }

    fn end_job(&mut self, status: i32, message: &str, bereaved: bool) {
        let mut request = Message::new("abort").with("exitcode", status);
        if self.launcher_is_weft {
            if bereaved {
                request = request.with(wire::BEREAVED, 1);
            }
            let report = &message.as_bytes()[..message.len().min(wire::MAX_LINE / 4)];
            if self.send(&request.clone().with_bytes(wire::REPORT, report)).is_ok() {
                return;
            }
        }
        // There is no one left to tell if these fail.
        let _ = io::stderr().write_all(format!("{}\n", message.trim_end()).as_bytes());
        let _ = self.send(&request);
    }

    /// A request about one part of a key's value.
    fn about(&self, command: &str, key: &str, part: usize) -> Result<Message, Error> {
        let full = format!("{key}+{part}");
        let plain = key.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.:/".contains(&byte));
        if !plain || full.len() >= self.key_limit {
            return Err(Error::Key(key.into()));
        }
        Ok(Message::new(command).with("kvsname", &self.store).with("key", full))
    }

    fn ask<T>(
        &mut self,
        request: Message,
        expected: &str,
        read: impl FnOnce(&Message) -> Option<T>,
    ) -> Result<T, Error> {
        self.send(&request)?;
        let answer = self.receive()?;
        (answer.command() == expected && answer.succeeded())
            .then(|| read(&answer))
            .flatten()
            .ok_or_else(|| Error::Refused { request: request.to_string(), answer: answer.to_string() })
    }

    fn send(&self, message: &Message) -> io::Result<()> {
        let line = message.encode();
        let mut rest = &line[..];
        while !rest.is_empty() {
            // SAFETY: `rest` is readable. The flag keeps SIGPIPE from a program that has not asked for it.
            let sent = unsafe {
                libc::send(self.descriptor(), rest.as_ptr().cast(), rest.len(), libc::MSG_NOSIGNAL)
            };
            match usize::try_from(sent).map_err(|_| io::Error::last_os_error()) {
                Ok(sent) => rest = &rest[sent..],
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn receive(&mut self) -> io::Result<Message> {
        let mut bytes = [0; 2048];
        loop {
            if let Some(message) = self.decoder.take().map_err(io::Error::other)? {
                return Ok(message);
            }
            match self.socket.read(&mut bytes) {
                Ok(0) => return Err(io::Error::new(ErrorKind::UnexpectedEof, "it closed the connection")),
                Ok(count) => self.decoder.feed(&bytes[..count]),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;
    use std::io::{BufRead, BufReader};

    use super::*;

    /// A launcher with the smallest limits that the protocol allows, and no extensions.
    fn client_of_a_frugal_launcher() -> Client {
        let (ours, mut theirs) = UnixStream::pair().unwrap();
        std::thread::spawn(move || {
            let mut store = HashMap::new();
            for line in BufReader::new(theirs.try_clone().unwrap()).lines().map_while(Result::ok) {
                let words: HashMap<_, _> = line.split(' ').filter_map(|word| word.split_once('=')).collect();
                let answer = match words["cmd"] {
                    "init" => "cmd=response_to_init pmi_version=1 pmi_subversion=1 rc=0".into(),
                    "get_maxes" => "cmd=maxes kvsname_max=16 keylen_max=32 vallen_max=64".into(),
                    "get_my_kvsname" => "cmd=my_kvsname kvsname=job".into(),
                    "put" if words["value"].len() < 64 => {
                        store.insert(words["key"].to_owned(), words["value"].to_owned());
                        "cmd=put_result rc=0".into()
                    }
                    "get" if store.contains_key(words["key"]) => {
                        format!("cmd=get_result rc=0 value={}", store[words["key"]])
                    }
                    "get" => "cmd=get_result rc=-1 msg=no_such_key".into(),
                    _ => return,
                };
                writeln!(theirs, "{answer}").unwrap();
            }
        });
        Client::connect(ours, 0, 1).unwrap()
    }

    #[test]
    fn values_of_any_length_come_back() {
        let mut client = client_of_a_frugal_launcher();
        let bytes: Vec<u8> = (0..=255).collect();
        for length in [0, 1, 30, 31, 32, 62, 63, 256] {
            let key = format!("key.{length}");
            client.put(&key, &bytes[..length]).unwrap();
            assert_eq!(client.get(&key).unwrap(), bytes[..length]);
        }
    }

    #[test]
    fn failures_name_their_cause() {
        let mut client = client_of_a_frugal_launcher();
        assert!(client.get("absent").unwrap_err().to_string().contains("no_such_key"));
        assert!(matches!(client.put("two words", b""), Err(Error::Key(_))));
        assert!(matches!(client.put(&"k".repeat(32), b""), Err(Error::Key(_))));
        assert!(matches!(client.fence(), Err(Error::Lost(_))));
    }
}
