//! What checkers tell each other. Notes keep their order among the messages to a peer, and need no credit.

use std::collections::VecDeque;

use borsh::{BorshDeserialize, BorshSerialize};
use foldhash::HashMap;

use super::Mark;
use super::collectives::Entry;
use super::holding::Blame;
use super::origins::Described;
use crate::Rank;
use crate::protocol::{Outgoing, Peers, Protocol};

#[derive(BorshSerialize, BorshDeserialize)]
pub(super) enum Note {
    Origin(Mark, Described),
    Entered(Entry),
    /// Sends with this mark are no longer to wait for their receives.
    LetGo(Mark, Blame),
    /// Asks for [`Note::Flushed`], which shows that all before it has arrived.
    Flush,
    Flushed,
}

#[derive(Default)]
pub(crate) struct Mail {
    /// The bytes of the notes that have yet to leave, for each peer that has ever been sent one.
    pub unsent: HashMap<Rank, VecDeque<u8>>,
    /// The start of a note that takes several packets.
    unfinished: HashMap<Rank, Vec<u8>>,
}

impl Mail {
    pub(super) fn tell(&mut self, peers: &mut Peers, peer: Rank, note: &Note) {
        let bytes = borsh::to_vec(note).expect("a vector takes any bytes");
        peers.enqueue(peer, Outgoing::Note(bytes.len()));
        self.unsent.entry(peer).or_default().extend(bytes);
    }
}

impl Protocol {
    /// Takes in one packet of a note, with `left` more bytes to come. Returns `None` if it makes no sense.
    #[cold]
    pub(crate) fn hear(&mut self, peer: Rank, piece: &[u8], left: usize) -> Option<()> {
        let checker = self.checker.as_mut()?;
        let mut bytes = checker.mail.unfinished.remove(&peer).unwrap_or_default();
        bytes.extend(piece);
        if left > 0 {
            checker.mail.unfinished.insert(peer, bytes);
            return Some(());
        }
        match borsh::from_slice(&bytes).ok()? {
            Note::Origin(mark, described) => _ = checker.origins.heard.insert((peer, mark), described),
            Note::Entered(entry) => checker.hear_of_collective(peer, entry),
            Note::LetGo(mark, blame) => self.hear_let_go(peer, mark, blame),
            Note::Flush => checker.mail.tell(&mut self.peers, peer, &Note::Flushed),
            Note::Flushed => checker.ending.unflushed -= 1,
        }
        Some(())
    }
}
