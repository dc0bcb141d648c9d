//! What is wrong, whose fault it is, and what to do about it.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use weft_fabrics::trial::{Offer, Step};

use super::plan::{Link, Usual};
use super::report::{bandwidth, latency, size};
use super::tasks::Survey;
use super::{Examination, Trouble, names};
use crate::report::count;

/// With less, the registration cache holds too few of a real program's buffers.
const ENOUGH_LOCKED_MEMORY: u64 = 1 << 30;
/// Of one kind of finding, this many variants are spelled out.
const MOST_VARIANTS: usize = 3;
const MOST_PAIRS: usize = 3;

pub struct Finding {
    pub subject: String,
    pub problem: String,
    /// An example of what was seen.
    pub evidence: String,
    /// Absent if the evidence ends with it.
    pub fix: Option<&'static str>,
}

/// What can be wrong with a link.
#[derive(Clone, Copy, PartialEq)]
enum Flaw {
    Failed(Step),
    Detour,
    Slow,
}

impl Flaw {
    const ALL: [Self; 5] = [
        Self::Failed(Step::Reaching),
        Self::Failed(Step::SendingLargePackets),
        Self::Failed(Step::Timing),
        Self::Detour,
        Self::Slow,
    ];

    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Failed(Step::Reaching) => (
                "no path",
                "Check the routes and the firewall. Where only some ports may be open, open one for each rank of a \
                 host, and name them, as in WEFT_PORTS=50000-50100",
            ),
            Self::Failed(Step::SendingLargePackets) => (
                "large packets are lost",
                "Give the hosts and every switch port between them the same MTU (`ip link` shows a host's). For \
                 verbs, WEFT_VERBS_MTU=1024 gets by until then",
            ),
            Self::Failed(Step::Timing) => (
                "the connection breaks under load",
                "Look for errors on the cable and the ports, with `ip -s link` or `perfquery`",
            ),
            Self::Detour => (
                "the best fabric does not get through",
                "Check that fabric's cables, subnet and firewall rules. If it is not meant to join these hosts, \
                 leave it out with WEFT_FABRICS",
            ),
            Self::Slow => (
                "slow",
                "Check the speed and the errors of the port (`ethtool` or `ibstat`), and that nothing else is \
                 using the host or the link",
            ),
        }
    }

    fn of(link: &Link, usual: &Usual, hosts: &[String]) -> Option<(Self, String)> {
        let [from, to] = link.ends.map(|end| &hosts[end]);
        let speed = match &link.outcome {
            Ok(speed) => speed,
            Err(failure) => {
                return Some((Self::Failed(failure.step), format!("from {from} to {to}: {}", failure.why)));
            }
        };
        let slowness = || {
            let (usual_latency, usual_bandwidth) = usual.figures(&speed.fabric);
            let own = format!("{} and {}", latency(speed.latency), bandwidth(speed.bandwidth));
            let others = format!("{} and {}", latency(usual_latency), bandwidth(usual_bandwidth));
            (
                Self::Slow,
                format!("from {from} to {to}: {own}, where other {} links have {others}", speed.fabric),
            )
        };
        speed.detour.clone().map(|why| (Self::Detour, why)).or_else(|| usual.is_slow(speed).then(slowness))
    }
}

pub fn of(examination: &Examination) -> Vec<Finding> {
    let mut findings = Findings { examination, list: Vec::new() };
    findings.check_starts();
    findings.check_installations();
    findings.check_fabrics();
    findings.check_links();
    findings.list
}

struct Findings<'a> {
    examination: &'a Examination,
    list: Vec<Finding>,
}

impl<'a> Findings<'a> {
    fn surveys(&self) -> impl Iterator<Item = (usize, &'a Survey)> + use<'a> {
        self.examination
            .surveys
            .iter()
            .enumerate()
            .filter_map(|(host, survey)| Some((host, survey.as_ref().ok()?)))
    }

    fn fold(&self, hosts: impl IntoIterator<Item = usize>) -> String {
        names::fold(hosts.into_iter().map(|host| &*self.examination.hosts[host]))
    }

    /// Adds a finding for each set of hosts whose evidence is alike but for their names and addresses.
    fn add(
        &mut self,
        problem: &str,
        fix: Option<&'static str>,
        cases: impl IntoIterator<Item = (usize, String)>,
    ) {
        let (mut variants, mut places) = (Vec::<(String, Vec<usize>)>::new(), HashMap::new());
        for (host, evidence) in cases {
            let is_particular = |word: &&str| {
                *word == self.examination.hosts[host] || word.parse::<std::net::Ipv4Addr>().is_ok()
            };
            let words = evidence.split([' ', ':', ',', '"', '`']).map(|word| word.trim_end_matches('.'));
            let gist = String::from_iter(words.filter(|word| !is_particular(word)));
            let place = *places.entry(gist).or_insert(variants.len());
            variants.extend((place == variants.len()).then_some((evidence, Vec::new())));
            variants[place].1.push(host);
        }
        variants.sort_by_key(|(_, hosts)| std::cmp::Reverse(hosts.len()));
        let rest = variants.split_off(variants.len().min(MOST_VARIANTS));
        let others =
            rest.first().map(|(evidence, _)| format!("for various reasons, such as this: {evidence}"));
        variants.extend(
            others.map(|evidence| (evidence, rest.into_iter().flat_map(|(_, hosts)| hosts).collect())),
        );
        for (evidence, hosts) in variants {
            self.list.push(Finding { subject: self.fold(hosts), problem: problem.into(), evidence, fix });
        }
    }

    /// Like [`Findings::add`], for the hosts of which `evidence` finds any.
    fn check(&mut self, problem: &str, fix: &'static str, evidence: impl Fn(&Survey) -> Option<String>) {
        self.add(
            problem,
            Some(fix),
            self.surveys().filter_map(|(host, survey)| Some((host, evidence(survey)?))),
        );
    }

    fn check_starts(&mut self) {
        let troubles = || {
            self.examination
                .surveys
                .iter()
                .enumerate()
                .filter_map(|(host, survey)| Some((host, survey.as_ref().err()?)))
        };
        let (mut lost, mut unsurveyed) = (Vec::new(), Vec::new());
        for (host, trouble) in troubles() {
            match trouble {
                Trouble::Lost(why) => lost.push((host, why.clone())),
                Trouble::Unsurveyed(why) => unsurveyed.push((host, why.clone())),
            }
        }
        self.add("a job cannot start", None, lost);
        self.add(
            "the fabrics cannot be listed",
            Some("Run `weft info` there, and mend what it stops at"),
            unsurveyed,
        );
    }

    fn check_installations(&mut self) {
        let same = "Install the same Weft at the same path on every host";
        self.check("Weft's library is missing", same, |survey| survey.library.clone().err());
        let mut builds: HashMap<&str, Vec<usize>> = HashMap::new();
        for (host, survey) in self.surveys() {
            survey.library.iter().for_each(|build| builds.entry(build).or_default().push(host));
        }
        if let Some((common, hosts)) =
            builds.iter().max_by_key(|(_, hosts)| (hosts.len(), std::cmp::Reverse(hosts[0])))
        {
            let others = self.fold(hosts.iter().copied());
            self.check("another build of Weft's library", same, |survey| {
                let build = survey.library.as_ref().ok().filter(|build| build != common)?;
                Some(format!("it is {build}, but {common} on {others}"))
            });
        }
        let fix = "Start jobs from a directory that every host has, or name one with -wdir";
        self.check("the working directory is missing", fix, |survey| survey.homeless.clone());
    }

    fn check_fabrics(&mut self) {
        let open = BTreeSet::from_iter(self.surveys().flat_map(|(_, survey)| survey.open_fabrics()));
        let known =
            BTreeSet::from_iter(self.surveys().flat_map(|(_, survey)| &survey.fabrics).map(|(name, _)| name));
        for name in known {
            let fix = "Mend the device or its driver; `weft info` there shows what Weft finds. Until then, the next \
                       fabric is used, unless WEFT_FABRICS names this one";
            let somewhere = open.contains(&**name);
            self.check(&format!("{name} cannot be used"), fix, |survey| {
                match &survey.fabrics.iter().find(|(own, _)| own == name)?.1 {
                    Offer::Unusable(why) => Some(why.clone()),
                    Offer::Absent(why) if somewhere => Some(format!("other hosts have it, but here {why}")),
                    _ => None,
                }
            });
        }
        let several = self.examination.hosts.len() > 1;
        self.check("no network fabric", "Add tcp to WEFT_FABRICS, or unset it", |survey| {
            (several && survey.fabrics.iter().all(|(_, offer)| matches!(offer, Offer::Absent(_))))
                .then(|| "WEFT_FABRICS leaves none that reaches another host".into())
        });
        let fix = "Put `* - memlock unlimited` in /etc/security/limits.conf. Under a batch system, also give its \
                   daemon LimitMEMLOCK=infinity";
        self.check("too little memory may be locked", fix, |survey| {
            let limit = survey
                .locked_memory
                .filter(|&limit| limit < ENOUGH_LOCKED_MEMORY && survey.locks_memory())?;
            Some(format!(
                "the hard limit is {}, and RDMA locks its queues and each large message",
                size(limit)
            ))
        });
    }

    fn check_links(&mut self) {
        let Examination { hosts, links, .. } = self.examination;
        let usual = Usual::of(links);
        let pair_of = |link: &Link| [link.ends[0].min(link.ends[1]), link.ends[0].max(link.ends[1])];
        let judge = |both: &[Link]| {
            let flaws = Vec::from_iter(both.iter().filter_map(|link| Flaw::of(link, &usual, hosts)));
            let works = both.len() == 2 && both.iter().all(|link| link.outcome.is_ok());
            (pair_of(&both[0]), flaws, works)
        };
        let pairs = Vec::from_iter(links.chunk_by(|one, next| pair_of(one) == pair_of(next)).map(judge));
        for flaw in Flaw::ALL {
            let (mut flawed, mut sound) = (Vec::new(), Vec::new());
            for (ends, flaws, works) in &pairs {
                match flaws.iter().find(|(own, _)| *own == flaw) {
                    Some((_, evidence)) => flawed.push((*ends, evidence.clone())),
                    None => sound.extend(works.then_some(*ends)),
                }
            }
            self.blame(flaw, flawed, &islands(hosts.len(), sound.into_iter()));
        }
    }

    /// Puts flawed links down to hosts, or else to what lies between groups of hosts, or else to themselves.
    fn blame(&mut self, flaw: Flaw, mut flawed: Vec<([usize; 2], String)>, island: &[usize]) {
        let mut members: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
        island.iter().enumerate().for_each(|(host, &first)| members.entry(first).or_default().push(host));
        let is_alone = |host: &usize| members[&island[*host]].len() == 1;
        let (problem, fix) = flaw.words();
        let add = |list: &mut Self, subject, problem: String, links: Vec<([usize; 2], String)>| {
            let evidence = links.into_iter().next().map(|(_, evidence)| evidence);
            list.list.extend(evidence.map(|evidence| Finding { subject, problem, evidence, fix: Some(fix) }));
        };

        let links = Vec::from_iter(flawed.extract_if(.., |(ends, _)| ends.iter().any(is_alone)));
        let culprits = BTreeSet::from_iter(links.iter().flat_map(|(ends, _)| *ends).filter(is_alone));
        add(self, self.fold(culprits), format!("{problem}, with every host tried"), links);

        let links = Vec::from_iter(flawed.extract_if(.., |(ends, _)| island[ends[0]] != island[ends[1]]));
        let groups = BTreeSet::from_iter(links.iter().flat_map(|(ends, _)| ends.map(|end| island[end])));
        let groups = groups.iter().map(|first| self.fold(members[first].iter().copied()));
        add(self, some_of(groups, " | "), format!("{problem} between these groups"), links);

        let name = |end: usize| &self.examination.hosts[end];
        let subject =
            some_of(flawed.iter().map(|(ends, _)| format!("{} and {}", name(ends[0]), name(ends[1]))), ", ");
        let problem = format!(
            "{problem} on {}, though these hosts have sound ones",
            count(flawed.len(), "link", "links")
        );
        add(self, subject, problem, flawed);
    }
}

fn some_of(items: impl ExactSizeIterator<Item = String>, separator: &str) -> String {
    let rest =
        items.len().checked_sub(MOST_PAIRS).filter(|&rest| rest > 0).map(|rest| format!("{rest} more"));
    Vec::from_iter(items.take(MOST_PAIRS).chain(rest)).join(separator)
}

/// For each host, the lowest one that it is joined to through these links.
fn islands(hosts: usize, links: impl Iterator<Item = [usize; 2]>) -> Vec<usize> {
    let mut neighbours = vec![Vec::new(); hosts];
    for [one, other] in links {
        neighbours[one].push(other);
        neighbours[other].push(one);
    }
    let mut island = Vec::from_iter(0..hosts);
    for first in 0..hosts {
        let mut reached = std::mem::take(&mut neighbours[first]);
        while let Some(host) = reached.pop() {
            island[host] = first;
            reached.append(&mut neighbours[host]);
        }
    }
    island
}

#[cfg(test)]
mod tests {
    use weft_fabrics::trial::Speed;

    use super::super::plan::tests::{no_path, play, speed};
    use super::super::plan::{Ends, Failure};
    use super::super::report;
    use super::*;

    fn examine(count: usize, network: impl FnMut(Ends) -> Result<Speed, Failure>) -> Examination {
        let fabrics = vec![("verbs".into(), Offer::Open("mlx5_0".into()))];
        let survey = Survey { library: Ok("build 1".into()), homeless: None, fabrics, locked_memory: None };
        let hosts = Vec::from_iter((0..count).map(|number| format!("n{number}")));
        Examination { hosts, surveys: vec![Ok(survey); count], links: play(count, false, network).0 }
    }

    fn headings(examination: &Examination) -> Vec<String> {
        of(examination).iter().map(|finding| format!("{}: {}", finding.subject, finding.problem)).collect()
    }

    #[test]
    fn any_few_bad_hosts_are_told_from_their_partners() {
        let mut random = fastrand::Rng::with_seed(7);
        for count in (3..24usize).chain([65, 128]) {
            let bad = BTreeSet::from_iter((0..count.div_ceil(20)).map(|_| random.usize(..count)));
            let names = Vec::from_iter(bad.iter().map(|number| format!("n{number}")));
            let names = names::fold(names.iter().map(String::as_str));
            for (outcome, problem) in
                [(no_path(), "no path"), (speed(1.0, 4.0), "slow"), (speed(4.0, 10.0), "slow")]
            {
                // Only what they receive suffers.
                let network =
                    |ends: Ends| if bad.contains(&ends[1]) { outcome.clone() } else { speed(1.0, 10.0) };
                let expected = format!("{names}: {problem}, with every host tried");
                assert_eq!(headings(&examine(count, network)), [expected], "{count} hosts");
            }
        }
    }

    #[test]
    fn racks_and_single_links_are_not_put_down_to_hosts() {
        let racks = examine(64, |[from, to]| if from / 32 == to / 32 { speed(1.0, 10.0) } else { no_path() });
        assert_eq!(headings(&racks), ["n[0-31] | n[32-63]: no path between these groups"]);
        let cable = examine(6, |ends| if ends == [4, 2] { speed(1.0, 1.0) } else { speed(1.0, 10.0) });
        assert_eq!(headings(&cable), ["n2 and n4: slow on 1 link, though these hosts have sound ones"]);
    }

    #[test]
    fn hosts_with_the_same_trouble_share_a_finding() {
        let mut examination = examine(12, |_| speed(1.0, 10.0));
        for (host, why) in [(1, "refused"), (2, "refused"), (3, "denied"), (11, "refused")] {
            examination.surveys[host] = Err(Trouble::Lost(format!("n{host}: 10.0.0.{host}:22 {why} n0")));
        }
        assert_eq!(headings(&examination), ["n[1-2,11]: a job cannot start", "n3: a job cannot start"]);
    }

    #[test]
    fn a_busy_host_s_latency_is_not_held_against_its_links() {
        let crowded = |microseconds| speed(microseconds, 10.0).map(|speed| Speed { crowded: true, ..speed });
        assert!(
            of(&examine(4, |[from, _]| if from == 1 { crowded(99.0) } else { speed(1.0, 10.0) })).is_empty()
        );
    }

    #[test]
    fn the_report_on_a_large_and_sick_cluster_stays_short() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut examination =
            examine(256, |_| if random.u8(..9) == 0 { no_path() } else { speed(1.0, 10.0 * random.f64()) });
        for host in (0..256).step_by(3) {
            examination.surveys[host] =
                Err(Trouble::Lost(format!("cannot start ranks on n{host}: error {}", host % 40)));
        }
        let text = report::body(&examination, &of(&examination), false);
        assert!(text.lines().count() < 60 && text.len() < 4000, "{text}");
    }
}
