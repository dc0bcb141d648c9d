//! A rank's side of the process manager interface, whichever version the launcher speaks.

use std::io::{self, Write};
use std::os::fd::RawFd;
use std::time::Duration;

use weft_settings::Pmi;

use crate::connection::Connection;
use crate::pmi1::Pmi1;
use crate::pmi2::Pmi2;
use crate::pmix::Pmix;
use crate::wire::{self, Message};
use crate::{Error, environment};

/// What the three versions have in common.
pub(crate) trait Protocol: Send {
    fn name(&self) -> &'static str;
    fn appnum(&mut self) -> Result<Option<u32>, Error>;
    fn universe_size(&mut self) -> Result<Option<u32>, Error>;
    fn put(&mut self, key: &str, value: &[u8]) -> Result<(), Error>;
    fn fence(&mut self) -> Result<(), Error>;
    fn get(&mut self, key: &str) -> Result<Vec<u8>, Error>;
    fn finalize(&mut self) -> Result<(), Error>;
    fn abort(&mut self, status: i32) -> Result<(), Error>;

    /// The connection, if Weft's own launcher is at its other end.
    fn weft(&mut self) -> Option<&mut Pmi1> {
        None
    }
}

pub struct Client {
    protocol: Box<dyn Protocol>,
    rank: u32,
    size: u32,
    descriptor: Option<RawFd>,
    finalized: bool,
    parent_port: Option<String>,
}

impl Client {
    /// Connects to the launcher that started this process, if there is one.
    pub fn from_env() -> Result<Option<Self>, Error> {
        let wanted = weft_settings::PMI.get();
        // Slurm sets this variable for the PMI-2 that its plug-in is named for.
        let second = wanted.map_or(environment::has("PMI_JOBID"), |wanted| wanted == Pmi::Two);
        let inherited = || {
            let found = environment::inherit()?;
            Self::over(Connection::new(found.socket), found.rank, found.size, second)
        };
        let dialled = || {
            let (connection, rank, size) = Connection::dial()?;
            Self::over(connection, rank, size, wanted == Some(Pmi::Two))
        };
        let wire = matches!(wanted, None | Some(Pmi::One | Pmi::Two));
        let ways: [(bool, &dyn Fn() -> _); 3] = [
            (wire && environment::has("PMI_FD"), &inherited),
            (wire && environment::has("PMI_PORT"), &dialled),
            (matches!(wanted, None | Some(Pmi::X)) && environment::has("PMIX_RANK"), &Self::through_pmix),
        ];
        // One launcher may have started another, and left variables that lead nowhere.
        let mut stale = None;
        for (_, connect) in ways.iter().filter(|(offered, _)| *offered) {
            match connect() {
                Err(error @ Error::Descriptor(_)) => stale = Some(error),
                result => return result.map(Some),
            }
        }
        match stale {
            Some(error) => Err(error),
            None if wanted == Some(Pmi::None) => Ok(None),
            None => environment::check_alone().map(|()| None),
        }
    }

    fn over(mut connection: Connection, rank: u32, size: u32, second: bool) -> Result<Self, Error> {
        let descriptor = Some(connection.descriptor());
        let mut greet = |second| {
            let (version, subversion) = if second { (2, 0) } else { (1, 1) };
            // Slurm takes these words in this order only.
            connection.send(
                &Message::new("init").with("pmi_version", version).with("pmi_subversion", subversion),
            )?;
            connection.receive()
        };
        let mut answer = greet(second)?;
        // Weft's launcher goes on in PMI-1, whatever it was asked for.
        let weft = answer.get(wire::WEFT).is_some();
        if !weft && !answer.succeeded() {
            answer = greet(!second)?;
        }
        if answer.command() != "response_to_init" || !(weft || answer.succeeded()) {
            return Err(Error::Refused { request: "cmd=init".into(), answer: answer.to_string() });
        }
        let protocol: Box<dyn Protocol> = match answer.get("pmi_version") {
            Some("2") => Box::new(Pmi2::start(connection, rank)?),
            _ => Box::new(Pmi1::start(connection, weft)?),
        };
        let parent_port = answer.get(wire::PARENT).map(String::from);
        Ok(Self { protocol, rank, size, descriptor, finalized: false, parent_port })
    }

    fn through_pmix() -> Result<Self, Error> {
        let (pmix, rank, size) = Pmix::start()?;
        Ok(Self {
            protocol: Box::new(pmix),
            rank,
            size,
            descriptor: None,
            finalized: false,
            parent_port: None,
        })
    }

    pub fn rank(&self) -> u32 {
        self.rank
    }

    pub fn size(&self) -> u32 {
        self.size
    }

    /// `PMI-1`, `PMI-2` or `PMIx`.
    pub fn protocol(&self) -> &'static str {
        self.protocol.name()
    }

    /// A socket that hangs up when the launcher is gone. PMIx keeps its own to itself.
    pub fn descriptor(&self) -> Option<RawFd> {
        self.descriptor
    }

    /// The port at which this job's parents wait, if Weft's launcher has spawned it.
    pub fn parent_port(&self) -> Option<String> {
        self.parent_port.clone()
    }

    /// For requests that only Weft's own launcher serves.
    pub fn weft(&mut self) -> Option<&mut Pmi1> {
        self.protocol.weft()
    }

    /// Prints a line on standard error. Weft's launcher prints only the job's first on each topic.
    pub fn warn(&mut self, topic: &str, text: &str) {
        let mut request = crate::wire::Message::new(crate::wire::WARN);
        for (key, words) in [("topic", topic.as_bytes()), ("text", text.as_bytes())] {
            request = request.with_bytes(key, &words[..words.len().min(crate::wire::MAX_LINE / 8)]);
        }
        if self.weft().is_none_or(|launcher| launcher.tell(request).is_err()) {
            // There is no one left to tell if this fails.
            _ = io::stderr().write_all(format!("{text}\n").as_bytes());
        }
    }

    /// Which program of the launcher's command line this rank runs, if the launcher says.
    pub fn appnum(&mut self) -> Result<Option<u32>, Error> {
        self.protocol.appnum()
    }

    /// How many ranks there is room for, if the launcher knows.
    pub fn universe_size(&mut self) -> Result<Option<u32>, Error> {
        // A launcher may count its slots, and have started more ranks than that.
        Ok(self.protocol.universe_size()?.map(|room| room.max(self.size)))
    }

    /// Stores a value, which the other ranks can get after the next fence. Put each key only once.
    /// PMIx must be told whose a key is: one that ends in `-N` is rank N's, and any other is rank 0's.
    pub fn put(&mut self, key: &str, value: &[u8]) -> Result<(), Error> {
        self.protocol.put(key, value)
    }

    /// Waits until every rank has called it.
    pub fn fence(&mut self) -> Result<(), Error> {
        self.protocol.fence()
    }

    pub fn get(&mut self, key: &str) -> Result<Vec<u8>, Error> {
        self.protocol.get(key)
    }

    /// Tells the launcher that this rank's exit is no failure.
    pub fn finalize(&mut self) -> Result<(), Error> {
        self.finalized = true;
        self.protocol.finalize()
    }

    pub fn is_finalized(&self) -> bool {
        self.finalized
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
        match self.weft().map(|launcher| launcher.abort_with_report(status, message, bereaved)) {
            Some(Ok(())) => return,
            Some(Err(_)) => {}
            None => std::thread::sleep(turn_to_speak(self.rank, bereaved)),
        }
        // There is no one left to tell if these fail.
        if !message.is_empty() {
            let _ = io::stderr().write_all(format!("weft: {}\n", message.trim_end()).as_bytes());
        }
        let_output_drain();
        let _ = self.protocol.abort(status);
    }
}

/// Other launchers print whatever every rank says. So ranks take turns, in groups that double, and the first
/// to speak has the others killed. A rank that has lost a peer lets the launcher report that peer first.
fn turn_to_speak(rank: u32, bereaved: bool) -> Duration {
    let quarters = rank.checked_ilog2().map_or(0, |group| 4 + group) + 4 * u32::from(bereaved);
    Duration::from_millis(250) * quarters
}

/// A launcher that is told to abort drops what is still in its pipes, or on its way between its hosts.
fn let_output_drain() {
    let unread = |pipe| {
        let mut bytes: libc::c_int = 0;
        // SAFETY: the request writes one integer.
        unsafe { libc::ioctl(pipe, libc::FIONREAD, &mut bytes) == 0 && bytes > 0 }
    };
    for _ in 0..10 {
        std::thread::sleep(Duration::from_millis(50));
        if !unread(libc::STDOUT_FILENO) && !unread(libc::STDERR_FILENO) {
            break;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;
    use std::io::{BufRead, BufReader};
    use std::os::unix::net::UnixStream;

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
        Client::over(Connection::new(ours.into()), 0, 1, false).unwrap()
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

    fn second(body: &str) -> String {
        format!("{:<6}{body}", body.len())
    }

    /// Starts, stores a value and reads it back, from a launcher that has said all of `answers` already.
    fn converse(answers: &[u8]) -> Result<Vec<u8>, Error> {
        let (ours, mut theirs) = UnixStream::pair()?;
        theirs.write_all(answers)?;
        theirs.shutdown(std::net::Shutdown::Write)?;
        let mut client = Client::over(Connection::new(ours.into()), 0, 1, false)?;
        client.put("key", b"!")?;
        client.fence()?;
        client.get("key")
    }

    #[test]
    fn damaged_answers_are_errors_or_are_understood() {
        let first = "cmd=response_to_init pmi_version=1 rc=0\ncmd=maxes kvsname_max=256 keylen_max=64 vallen_max=1024\n\
                     cmd=my_kvsname kvsname=job\ncmd=put_result rc=0\ncmd=barrier_out\ncmd=get_result rc=0 value=z21\n";
        let bodies = [
            "cmd=fullinit-response;appnum=0;rc=0;",
            "cmd=job-getid-response;jobid=job;",
            "cmd=kvs-put-response;rc=0;",
            "cmd=kvs-fence-response;",
            "cmd=kvs-get-response;found=FALSE;",
            "cmd=kvs-get-response;found=TRUE;value=z21;",
        ];
        let second = format!("cmd=response_to_init pmi_version=2 rc=0\n{}", bodies.map(second).concat());
        let mut random = fastrand::Rng::with_seed(1);
        for whole in [first, &second] {
            assert_eq!(converse(whole.as_bytes()).unwrap(), b"!");
            let damaged = |_| {
                let (mut answers, at) = (whole.as_bytes().to_vec(), random.usize(..whole.len()));
                let pieces: [&[u8]; 9] = [b"", b"0", b"-1", b"999999", b"=", b";", b" ", b"\n", b"\xff"];
                answers.splice(
                    at..whole.len().min(at + random.usize(..4)),
                    random.choice(pieces).unwrap().to_vec(),
                );
                converse(&answers)
            };
            assert!((0..3000).map(damaged).filter(Result::is_err).count() > 1000);
        }
    }
}
