//! Telling the user.

use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::{HashMap, HashSet};

use super::Site;
use super::pattern::Difference;
use crate::diagnose::caller;
use crate::{Engine, Envelope, Rank};

/// The exit status of a job in which the checker has found an error.
pub const ERROR_STATUS: i32 = 122;

static HAS_ERRORS: AtomicBool = AtomicBool::new(false);

/// On this rank.
pub fn has_found_errors() -> bool {
    HAS_ERRORS.load(Relaxed)
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Severity {
    Warning,
    Error,
    /// An error after which the job could only hang or compute nonsense.
    Fatal,
}

/// One call's part in a finding.
pub(super) struct Party {
    rank: Rank,
    site: String,
    deed: String,
}

impl Party {
    pub fn new(rank: Rank, site: &str, deed: impl Display) -> Self {
        Self { rank, site: site.into(), deed: deed.to_string() }
    }
}

pub(super) struct Findings {
    engine: Arc<Engine>,
    name_of: fn(u64) -> Option<String>,
    /// The call that made the communicator or window with each context.
    pub births: HashMap<u64, Site>,
    sites: HashMap<Site, String>,
    reported: HashSet<String>,
}

impl Findings {
    pub fn new(engine: Arc<Engine>, name_of: fn(u64) -> Option<String>) -> Self {
        let (births, sites, reported) = Default::default();
        Self { engine, name_of, births, sites, reported }
    }

    pub fn rank(&self) -> Rank {
        self.engine.rank()
    }

    /// Such as "MPI_Send at ring.c:13".
    pub fn site(&mut self, site: Site) -> String {
        let Site { call, address } = site;
        let describe =
            || if address == 0 { call.into() } else { format!("{call} {}", caller::place(address)) };
        self.sites.entry(site).or_insert_with(describe).clone()
    }

    /// This rank's part.
    pub fn own(&mut self, site: Site, deed: impl Display) -> Party {
        Party::new(self.rank(), &self.site(site), deed)
    }

    pub fn communicator(&mut self, context: u64) -> String {
        let name = (self.name_of)(context);
        let by_birth =
            || Some(format!("what {} made", self.births.get(&context).copied().map(|it| self.site(it))?));
        name.or_else(by_birth).unwrap_or("a communicator with no name".into())
    }

    pub fn envelope(&mut self, envelope: Envelope) -> String {
        format!("with tag {} on {}", envelope.tag, self.communicator(envelope.context))
    }

    /// Prints a finding, unless the job has printed the same of the same sites.
    #[cold]
    pub fn report(&mut self, severity: Severity, headline: &str, parties: &[Party]) {
        self.report_with(severity, headline, parties, "");
    }

    pub fn report_types(&mut self, headline: &str, parties: &[Party], difference: &Difference) {
        let (offset, [one, other]) = (difference.offset, difference.types.map(|basic| basic.name()));
        let (severity, remark) = match difference.is_harmless {
            true => (Severity::Warning, ", which is stored alike on this machine"),
            false => (Severity::Error, ""),
        };
        self.report_with(
            severity,
            headline,
            parties,
            &format!("\n  at byte {offset}, {one} meets {other}{remark}"),
        );
    }

    fn report_with(&mut self, severity: Severity, headline: &str, parties: &[Party], ending: &str) {
        let level = if severity == Severity::Warning { "warning" } else { "error" };
        let mut sites = Vec::from_iter(parties.iter().map(|party| &*party.site));
        sites.sort_unstable();
        let topic = format!("{level}: {headline} {}", sites.join(" "));
        if !self.reported.insert(topic.clone()) {
            return;
        }
        let line = |Party { rank, site, deed }: &Party| format!("\n  rank {rank}: {site} {deed}");
        let lines = String::from_iter(parties.iter().map(line));
        let text = format!("{level}: {headline}{}{ending}", lines.replace(" \n", "\n").trim_end());
        if severity == Severity::Fatal {
            self.engine.abort(ERROR_STATUS, &text);
        }
        HAS_ERRORS.fetch_or(severity == Severity::Error, Relaxed);
        self.engine.warn(&topic, &text);
    }
}
