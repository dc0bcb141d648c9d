//! The communicators, datatypes and windows that the program has made, and what it does with windows.

use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::findings::Severity;
use super::{Check, Site};
use crate::Class;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Communicator,
    Datatype,
    Window,
}

pub(super) struct Object {
    pub kind: Kind,
    pub site: Site,
    /// A window's latest access, unless an epoch has ended since.
    unfinished: Option<Site>,
}

/// By the program's handles.
pub(super) type Objects = HashMap<i32, Object>;

impl Check {
    /// Follows the call that makes an object, with the context of its communicator if it has one.
    pub fn made(&self, site: Site, kind: Kind, handle: i32, context: Option<u64>) {
        let mut lane = self.engine.lock();
        lane.checker().objects.insert(handle, Object { kind, site, unfinished: None });
        lane.checker().findings.births.extend(context.map(|context| (context, site)));
    }

    /// Follows the call that frees it.
    pub fn freed(&self, site: Site, handle: i32, context: Option<u64>) {
        let mut lane = self.engine.lock();
        let checker = lane.checker();
        if let Some(context) = context {
            checker.collectives.counts.remove(&context);
            checker.findings.births.remove(&context);
        }
        if let Some(access) = checker.objects.remove(&handle).and_then(|object| object.unfinished) {
            let parties = [
                checker.findings.own(access, "comes after the last fence"),
                checker.findings.own(site, "frees the window with no fence in between"),
            ];
            checker.findings.report(Severity::Error, "a one-sided call is outside an epoch", &parties);
        }
    }

    /// Follows an access to a window, or with `None` the end of an epoch.
    pub fn accessed(&self, site: Option<Site>, window: i32) {
        if let Some(object) = self.engine.lock().checker().objects.get_mut(&window) {
            object.unfinished = site;
        }
    }

    /// Precedes the error handler of a call on the object `handle`, which may ignore the error or end the job.
    pub fn failed(&self, site: Site, handle: i32, class: Class, text: &str, is_collective: bool) {
        /// How long the ranks' notes have to explain an error that a collective call has met.
        const INQUIRY: Duration = Duration::from_secs(2);
        if matches!(class, Class::Truncate | Class::Count)
            && self.engine.lock().checker().collectives.is_latest
        {
            let start = Instant::now();
            while start.elapsed() < INQUIRY {
                self.engine.test_once(|_| Some(()));
                std::thread::sleep(Duration::from_millis(1));
            }
        }
        let mut lane = self.engine.lock();
        let checker = lane.checker();
        let window = checker.objects.get(&handle).filter(|it| it.kind == Kind::Window).map(|it| it.site);
        let headline = match class {
            Class::RmaSync => "a one-sided call is outside an epoch",
            Class::RmaRange => "a one-sided call is outside its window",
            Class::Disp if window.is_some() => "a one-sided call is outside its window",
            Class::Truncate if window.is_some() => "a one-sided call is truncated",
            Class::Truncate | Class::Count if is_collective => "a collective call has a wrong count",
            _ => return,
        };
        let mut parties = vec![checker.findings.own(site, format_args!("fails: {text}"))];
        parties.extend(window.map(|site| checker.findings.own(site, "made the window")));
        checker.findings.report(Severity::Error, headline, &parties);
    }
}
