//! PMI-2, after its greeting. A message is its length in six characters, then `key=value;` pairs.

use crate::Error;
use crate::client::Protocol;
use crate::connection::Connection;
use crate::parts::Limits;

pub struct Pmi2 {
    connection: Connection,
    job: String,
    appnum: Option<u32>,
    limits: Limits,
}

struct Answer(String);

impl Answer {
    fn get(&self, key: &str) -> Option<&str> {
        self.0.split(';').find_map(|pair| pair.strip_prefix(key)?.strip_prefix('='))
    }

    fn found(&self) -> Option<&str> {
        self.get("found").filter(|found| found.eq_ignore_ascii_case("true")).and(self.get("value"))
    }
}

impl Pmi2 {
    pub fn start(connection: Connection, rank: u32) -> Result<Self, Error> {
        let limits = Limits::new(64, 1024).expect("the protocol's limits leave room");
        let mut pmi = Self { connection, job: String::new(), appnum: None, limits };
        let job = std::env::var("PMI_JOBID").map_or(String::new(), |id| format!("pmijobid={id};"));
        let pairs = format!("{job}pmirank={rank};threaded=FALSE;");
        pmi.appnum =
            pmi.ask("fullinit", &pairs, |answer| Some(answer.get("appnum").and_then(|it| it.parse().ok())))?;
        pmi.job = pmi.ask("job-getid", "", |answer| answer.get("jobid").map(str::to_owned))?;
        Ok(pmi)
    }

    fn send(&self, command: &str, pairs: &str) -> Result<(), Error> {
        let body = format!("cmd={command};{pairs}");
        Ok(self.connection.send_bytes(format!("{:<6}{body}", body.len()).as_bytes())?)
    }

    fn ask<T>(
        &mut self,
        command: &str,
        pairs: &str,
        read: impl FnOnce(&Answer) -> Option<T>,
    ) -> Result<T, Error> {
        self.send(command, pairs)?;
        let refused = |answer| Error::Refused { request: format!("cmd={command};{pairs}"), answer };
        let length = self.connection.receive_text(6)?;
        let answer =
            Answer(self.connection.receive_text(length.trim().parse().map_err(|_| refused(length))?)?);
        let expected = answer.get("cmd").and_then(|name| name.strip_suffix("-response")) == Some(command);
        let good = expected && answer.get("rc").is_none_or(|code| code == "0");
        good.then(|| read(&answer)).flatten().ok_or_else(|| refused(answer.0))
    }
}

impl Protocol for Pmi2 {
    fn name(&self) -> &'static str {
        "PMI-2"
    }

    fn appnum(&mut self) -> Result<Option<u32>, Error> {
        Ok(self.appnum)
    }

    fn universe_size(&mut self) -> Result<Option<u32>, Error> {
        self.ask("info-getjobattr", "key=universeSize;", |answer| {
            Some(answer.found().and_then(|it| it.parse().ok()))
        })
    }

    fn put(&mut self, key: &str, value: &[u8]) -> Result<(), Error> {
        self.limits.put(key, value, |key, text| {
            self.ask("kvs-put", &format!("key={key};value={text};"), |_| Some(()))
        })
    }

    fn fence(&mut self) -> Result<(), Error> {
        self.ask("kvs-fence", "", |_| Some(()))?;
        // Hydra's fence waits for nobody. But it calls a key absent only once every rank has fenced.
        match self.get("weft-absent") {
            Ok(_) | Err(Error::Refused { .. }) => Ok(()),
            Err(error) => Err(error),
        }
    }

    fn get(&mut self, key: &str) -> Result<Vec<u8>, Error> {
        self.limits.get(key, |key| {
            let pairs = format!("jobid={};srcid=-1;key={key};", self.job);
            self.ask("kvs-get", &pairs, |answer| answer.found().map(str::to_owned))
        })
    }

    fn finalize(&mut self) -> Result<(), Error> {
        self.ask("finalize", "", |_| Some(()))
    }

    fn abort(&mut self, status: i32) -> Result<(), Error> {
        self.send("abort", &format!("isworld=TRUE;msg=status {status};"))
    }
}
