//! What the front and the agents say to each other.

use borsh::{BorshDeserialize, BorshSerialize};
use weft_pmi::service::{Answer, Request};
use weft_watch::{Picture, Query, Sum};

use crate::job::{Job, Share, Word};
use crate::machine::Cpus;
use crate::report::Cause;

/// An agent's first line. The number changes whenever a message does.
pub const GREETING: &str = concat!("weft-agent ", env!("CARGO_PKG_VERSION"), " protocol 2");

#[derive(Debug, Clone, Copy, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub enum Stream {
    Out,
    Error,
}

/// PMI keys and their values.
pub type Entries = Vec<(String, String)>;

/// Towards the front. An agent passes on what it does not deal with itself.
#[derive(Debug, BorshSerialize, BorshDeserialize)]
pub enum Up {
    /// The first message of an agent that has dialled in. No version may change it.
    Hello {
        greeting: String,
        host: String,
    },
    Alive,
    /// No bytes means that the rank closed the stream.
    Output {
        rank: u32,
        stream: Stream,
        bytes: Vec<u8>,
    },
    /// Lines for standard error.
    Notice(String),
    /// Lines that other ranks may send too. Only the first on each topic are shown.
    Warning {
        topic: String,
        text: String,
    },
    /// All of a host's ranks have started, or would have in a dry run.
    Started(Vec<Process>),
    /// All of a host's ranks are in a fence. What its first rank put goes to every host unasked.
    Fence {
        ranks: u32,
        announced: Entries,
        others: Entries,
    },
    Get(String),
    /// A rank's request to the front.
    Service {
        rank: u32,
        request: Request,
    },
    /// All of a host's ranks have answered the current wave.
    Still(Sum),
    /// These ranks have ended, and their agent will answer no more questions.
    Gone(Vec<u32>),
    /// What all of a host's ranks are doing.
    Pictures(Vec<Picture>),
    /// The rank that reads standard input has taken all that was sent.
    WantInput,
    Failed(Cause, Weight),
    /// The first rank on a host to exit without ending the job.
    Departed {
        rank: u32,
        host: String,
    },
    /// An agent could not start the first of these hosts. The root may have better luck.
    Unreached(Vec<Share>),
    /// A host's processes are gone.
    Ended {
        casualties: Vec<u32>,
        leftovers: u32,
    },
    /// The last message on a link between agents.
    Done,
    /// The root's last message.
    Finished {
        status: u8,
        report: String,
        /// Whether ranks were ended for a failure.
        stopped: bool,
    },
    /// For `weft doctor`, about the task of this number.
    Examined(u32, crate::doctor::Answer),
}

#[derive(Debug, BorshSerialize, BorshDeserialize)]
pub struct Process {
    pub rank: u32,
    pub pid: i32,
    pub path: Word,
    /// Empty if it is not bound.
    pub cpus: Cpus,
}

/// What a failure means for the job.
#[derive(Debug, Clone, Copy, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub enum Weight {
    Fatal,
    /// It may only be the result of one that is yet to be heard of.
    Suspect,
    /// No rank can be waiting for this one, and they may have results to write.
    AfterFinalize,
}

/// Away from the front.
#[derive(Debug, Clone, BorshSerialize, BorshDeserialize)]
pub enum Down {
    /// The agent's own share, then those of the hosts that it must start.
    Start(Box<Job>, Vec<Share>),
    Alive,
    /// This much more output may be sent.
    Credit(u32),
    /// No bytes means that the input has ended.
    Input(Vec<u8>),
    Value(String, Option<String>),
    /// The front's answer to a rank.
    Served {
        rank: u32,
        answer: Answer,
    },
    /// Every rank is in the fence.
    Release(Entries),
    Departed {
        rank: u32,
        host: String,
    },
    Watch(Query),
    /// The debugger lets the ranks go on.
    Resume,
    /// Pass this signal to the ranks.
    Forward(i32),
    /// The job has failed: end the ranks, after a moment's grace.
    Stop,
    /// End the ranks now, with this signal.
    Dismiss(i32),
    /// From the front: end the job for this cause, with this signal.
    Interrupt(Cause, i32),
    /// From `weft doctor`, about the task of this number.
    Examine(u32, crate::doctor::Order),
}
