//! PMI-1's messages: one line each, of `key=value` words, one of which is `cmd`.

use std::fmt::{self, Display, Write};

/// Neither side accepts a longer line.
pub const MAX_LINE: usize = 64 << 10;

/// A word by which Weft's launcher (in `response_to_init`) and its library (in `get_maxes`) know each other.
pub const WEFT: &str = "weft";

/// A word in `abort`: the rank failed because it lost another.
pub const BEREAVED: &str = "weft_bereaved";

/// A command with no answer: print `text`, unless some rank has warned of the same `topic`.
pub const WARN: &str = "weft_warn";

/// A command that carries a `part` of a [`crate::service::Request`], with `more` on all but the last; and its
/// answer, which has a `value` or says `why` not.
pub const SERVICE: &str = "weft_service";

/// A word in `response_to_init`: the port at which a spawned job's parents wait.
pub const PARENT: &str = "weft_parent";

/// A command with no answer: `reply` says what the rank waits for.
pub const WATCH: &str = "weft_watch";

/// The word in `abort` that carries the report.
pub const REPORT: &str = "weft_report";

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Message(String);

impl Message {
    pub fn new(command: &str) -> Self {
        Self(format!("cmd={command}"))
    }

    pub(crate) fn decode(line: &[u8]) -> Self {
        Self(String::from_utf8_lossy(line).into_owned())
    }

    /// Adds a word. The value must hold no white space.
    pub fn with(mut self, key: &str, value: impl Display) -> Self {
        write!(self.0, " {key}={value}").expect("a String takes any text");
        self
    }

    /// Adds a word that may hold any bytes.
    pub fn with_bytes(self, key: &str, value: &[u8]) -> Self {
        self.with(key, hex::encode(value))
    }

    pub fn command(&self) -> &str {
        self.get("cmd").unwrap_or_default()
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.split_ascii_whitespace().find_map(|word| word.strip_prefix(key)?.strip_prefix('='))
    }

    pub fn number<T: std::str::FromStr>(&self, key: &str) -> Option<T> {
        self.get(key)?.parse().ok()
    }

    pub fn bytes(&self, key: &str) -> Option<Vec<u8>> {
        hex::decode(self.get(key)?).ok()
    }

    /// An answer without `rc` is a success.
    pub fn succeeded(&self) -> bool {
        self.get("rc").is_none_or(|code| code == "0")
    }

    pub fn encode(&self) -> Vec<u8> {
        [self.0.as_bytes(), b"\n"].concat()
    }
}

impl Display for Message {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("a PMI message is longer than {MAX_LINE} bytes")]
pub struct TooLong;

/// Cuts a stream of bytes into messages.
#[derive(Default)]
pub struct Decoder {
    pending: Vec<u8>,
}

impl Decoder {
    pub fn feed(&mut self, bytes: &[u8]) {
        self.pending.extend_from_slice(bytes);
    }

    /// Takes the next message, if all of it has arrived.
    pub fn take(&mut self) -> Result<Option<Message>, TooLong> {
        match self.pending.iter().take(MAX_LINE).position(|&byte| byte == b'\n') {
            Some(end) => {
                let message = Message::decode(&self.pending[..end]);
                self.pending.drain(..=end);
                Ok(Some(message))
            }
            None if self.pending.len() >= MAX_LINE => Err(TooLong),
            None => Ok(None),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_survive_any_cut() {
        let sent = [Message::new("put").with("key", "a").with_bytes("value", b" =\n\0"), Message::new("x")];
        let stream = sent.iter().flat_map(Message::encode).collect::<Vec<_>>();
        for piece in 1..=stream.len() {
            let (mut decoder, mut received) = (Decoder::default(), Vec::new());
            for bytes in stream.chunks(piece) {
                decoder.feed(bytes);
                received.extend(std::iter::from_fn(|| decoder.take().unwrap()));
            }
            assert_eq!(received, sent);
        }
        assert_eq!(sent[0].bytes("value").unwrap(), b" =\n\0");
    }

    #[test]
    fn words_come_in_any_order_among_unknown_ones() {
        let message = Message("keylen_max=64  new cmd=maxes key=k\r".into());
        assert_eq!((message.command(), message.get("key")), ("maxes", Some("k")));
        assert!(message.succeeded());
        assert!(!message.with("rc", -1).succeeded());
    }

    #[test]
    fn an_endless_line_is_refused() {
        let mut decoder = Decoder::default();
        decoder.feed(&vec![b'x'; MAX_LINE]);
        assert_eq!(decoder.take(), Err(TooLong));
    }
}
