//! What is left over when a rank leaves the job.

use std::collections::BTreeMap;

use super::findings::{Party, Severity};
use super::notes::Note;
use super::objects::Kind;
use super::{Check, Checker, Site};
use crate::diagnose::hang::meet_to_leave;
use crate::protocol::Protocol;
use crate::{Comm, Result};

#[derive(Default)]
pub(super) struct Ending {
    pub has_begun: bool,
    /// How many peers have yet to confirm that all has arrived.
    pub unflushed: usize,
}

impl Check {
    /// Every rank calls it, after the program's last call.
    pub fn finish(&self, site: Site, world: &Comm) -> Result<()> {
        self.engine.lock().abandon_unsettled();
        self.together(site, world);
        let mut lane = self.engine.lock();
        let (checker, peers) = lane.protocol.checker_and_peers();
        let told = Vec::from_iter(checker.mail.unsent.keys().copied());
        checker.ending = Ending { has_begun: true, unflushed: told.len() };
        told.into_iter().for_each(|peer| checker.mail.tell(peers, peer, &Note::Flush));
        self.engine.wait_holding(lane, |lane| (lane.checker().ending.unflushed == 0).then_some(()));
        meet_to_leave(&self.engine)?;

        let mut lane = self.engine.lock();
        lane.protocol.report_unreceived(site);
        lane.checker().report_unanswered_collectives();
        lane.checker().report_leaks();
        Ok(())
    }
}

impl Protocol {
    fn report_unreceived(&mut self, end: Site) {
        let mut senders = BTreeMap::new();
        self.visit_marked(|_, it| {
            senders.entry((it.peer, it.mark)).or_insert((it.envelope, it.len, 0)).2 += 1
        });
        let Checker { findings, origins, .. } = self.checker();
        for (sender, (envelope, len, count)) in senders {
            let Some(theirs) = origins.heard.get(&sender) else { continue };
            let (data, rank) = (theirs.pattern.describe(len), findings.rank());
            let sent = format!("sends {data} to rank {rank} {}", findings.envelope(envelope));
            let left = if count == 1 { "it".into() } else { format!("{count} messages from there") };
            let parties = [
                Party::new(sender.0, &theirs.site, sent),
                findings.own(end, format_args!("leaves {left} waiting")),
            ];
            findings.report(Severity::Warning, "a message is never received", &parties);
        }
    }
}

impl Checker {
    fn report_leaks(&mut self) {
        let requests = self.requests.values().map(|tracked| match tracked.claims {
            Some(_) => ("a request is never completed", tracked.site),
            None => ("a request is never freed", tracked.site),
        });
        let objects = self.objects.values().map(|object| match object.kind {
            Kind::Communicator => ("a communicator is never freed", object.site),
            Kind::Datatype => ("a datatype is never freed", object.site),
            Kind::Window => ("a window is never freed", object.site),
        });
        let mut leaks = BTreeMap::new();
        requests.chain(objects).for_each(|leak| *leaks.entry(leak).or_insert(0) += 1);
        for ((headline, site), count) in leaks {
            let made = self
                .findings
                .own(site, if count == 1 { "made it".into() } else { format!("made {count} of them") });
            self.findings.report(Severity::Warning, headline, &[made]);
        }
    }
}
