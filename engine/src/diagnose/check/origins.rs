//! The calls that data comes from and goes to, each known by a number.

use borsh::{BorshDeserialize, BorshSerialize};
use foldhash::{HashMap, HashSet};
use weft_datatype::{Basic, Datatype};

use super::Checker;
use super::notes::Note;
use super::pattern::Pattern;
use crate::Rank;
use crate::protocol::Peers;

/// A call in the program's source.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Site {
    pub address: usize,
    pub call: &'static str,
}

/// The number of an [`Origin`] on its rank. Zero is none.
pub(crate) type Mark = u32;

/// A site, as it is used with one signature.
pub(super) struct Origin {
    pub site: Site,
    pub pattern: Pattern,
    /// Whether its standard sends wait to be matched.
    pub holds: bool,
    /// Whether, the last time that it sent, the next call was to receive the answer.
    pub expects_answer: bool,
    last_told: Option<Rank>,
}

/// What another rank has said of one of its marks.
#[derive(Clone, BorshSerialize, BorshDeserialize)]
pub(super) struct Described {
    pub call: String,
    /// The call with its source line.
    pub site: String,
    pub pattern: Pattern,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Signature {
    Uniform(Basic),
    Mixed(usize),
}

#[derive(Default)]
pub(super) struct Origins {
    all: Vec<Origin>,
    /// A function pointer can make one address serve several calls, so the key has the call's too.
    marks: HashMap<(usize, usize, Signature), Mark>,
    mixed: HashMap<Pattern, usize>,
    /// The mixed types used last, and their numbers in `mixed`.
    recent: Vec<(Datatype, usize)>,
    told: HashSet<(Rank, Mark)>,
    pub heard: HashMap<(Rank, Mark), Described>,
}

impl Origins {
    const RECENT: usize = 16;

    #[inline(always)]
    pub fn mark(&mut self, site: Site, datatype: &Datatype) -> Mark {
        let signature = datatype.uniform().map_or_else(|| self.mixed(datatype), Signature::Uniform);
        let key = (site.address, site.call.as_ptr().addr(), signature);
        self.marks.get(&key).copied().unwrap_or_else(|| self.add(key, site, datatype))
    }

    #[cold]
    fn add(&mut self, key: (usize, usize, Signature), site: Site, datatype: &Datatype) -> Mark {
        let pattern = Pattern::of(datatype);
        self.all.push(Origin { site, pattern, holds: true, expects_answer: false, last_told: None });
        *self.marks.entry(key).or_insert(self.all.len() as Mark)
    }

    #[inline(never)]
    fn mixed(&mut self, datatype: &Datatype) -> Signature {
        if let Some(&(_, number)) = self.recent.iter().find(|(known, _)| known == datatype) {
            return Signature::Mixed(number);
        }
        let next = self.mixed.len();
        let number = *self.mixed.entry(Pattern::of(datatype)).or_insert(next);
        self.recent.truncate(Self::RECENT - 1);
        self.recent.insert(0, (datatype.clone(), number));
        Signature::Mixed(number)
    }

    #[inline(always)]
    pub fn get(&mut self, mark: Mark) -> &mut Origin {
        &mut self.all[mark as usize - 1]
    }
}

impl Checker {
    /// Tells a peer what a mark means, once. What is sent afterwards arrives afterwards.
    #[inline(always)]
    pub(super) fn introduce(&mut self, peers: &mut Peers, peer: Rank, mark: Mark) {
        if self.origins.get(mark).last_told.replace(peer) != Some(peer)
            && self.origins.told.insert((peer, mark))
        {
            let described = self.describe(mark);
            self.mail.tell(peers, peer, &Note::Origin(mark, described));
        }
    }

    #[cold]
    pub(super) fn describe(&mut self, mark: Mark) -> Described {
        let Origin { site, pattern, .. } = self.origins.get(mark);
        Described { call: site.call.into(), site: self.findings.site(*site), pattern: pattern.clone() }
    }
}
