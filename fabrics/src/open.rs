//! Opens a rank's fabrics, together with the job's other ranks.

use std::io::Write;
use std::sync::Arc;

use crate::bridge::Bridges;
use crate::cards::{Cards, damaged};
use crate::lanes::{self, Lanes};
use crate::paths::Paths;
use crate::shm::{Gathering, Node, Shm};
use crate::{Alarm, Fabric, Fault, Footprint, Job, Network, Rank, Secret};

/// The launcher's key-value store. A value can be read after the next fence.
pub trait Directory: Send + Sync {
    fn put(&self, key: &str, value: &[u8]) -> Result<(), Fault>;
    fn fence(&self) -> Result<(), Fault>;
    fn get(&self, key: &str) -> Result<Vec<u8>, Fault>;

    /// Tells the user of something that the job survives. One text on each `topic` is enough for the job.
    fn warn(&self, _topic: &str, text: &str) {
        // A closed standard error is no reason to fail.
        _ = std::io::stderr().write_all(format!("weft: {text}\n").as_bytes());
    }
}

pub struct Opened {
    pub network: Network,
    pub alarm: Arc<Alarm>,
    /// The same for each lane after the first. Every rank has as many.
    pub further: Vec<(Network, Arc<Alarm>)>,
    /// For each rank, the lowest rank that it talks to through shared memory.
    pub nodes: Vec<Rank>,
    /// Whether this machine's ranks outnumber their CPUs.
    pub crowded: bool,
    /// The CPU to prefer if so.
    pub home: Option<usize>,
    /// On rank 0, a line for each fabric that any rank has passed over.
    pub unused: Vec<Fault>,
}

pub(crate) type Opener = fn(&Job) -> Result<Box<dyn Fabric>, Fault>;

/// In the default order. Shared memory has no opener, since the node is found first.
const FABRICS: [(&str, Option<Opener>); 5] = [
    ("shm", None),
    ("ofi", Some(crate::ofi::open)),
    ("verbs", Some(crate::verbs::open)),
    ("dapl", Some(crate::dapl::open)),
    ("tcp", Some(crate::tcp::open)),
];

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Opens the fabrics that `choice`, a list in the form of `WEFT_FABRICS`, allows. Every rank calls it.
/// Only rank 0's `lanes` count.
pub fn open(
    rank: Rank,
    size: u32,
    host: &str,
    choice: Option<&str>,
    lanes: Lanes,
    directory: Arc<dyn Directory>,
) -> Result<Opened, Fault> {
    let chosen = parse_choice(choice)?;
    let mut opened = Opened {
        network: Network::new(rank, size),
        alarm: new_alarm()?,
        further: Vec::new(),
        nodes: Vec::from_iter(0..size),
        crowded: false,
        home: None,
        unused: Vec::new(),
    };
    let names = Vec::from_iter(chosen.iter().map(|(name, _)| *name)).join(",");
    // Ranks that profile or check talk among themselves, and would wait for one that does not.
    let profiling = if weft_settings::PROFILE.get().is_some() { " and WEFT_PROFILE" } else { "" };
    let checking = if weft_settings::CHECK.get() { " and WEFT_CHECK" } else { "" };
    let terms = format!("Weft {VERSION} with fabrics {names}{profiling}{checking}");
    let (secret, lanes) =
        if size == 1 { (new_secret()?, lanes) } else { agree(rank, &terms, lanes, &*directory)? };
    let bridges = Bridges::new(&secret).map_err(broken("cannot make an epoll set"))?;
    if size == 1 {
        opened.network.bridges = bridges;
        opened.further = lanes::alone(lanes)?;
        return Ok(opened);
    }

    let job = Job {
        rank,
        size,
        secret,
        host: host.to_owned(),
        alarm: opened.alarm.clone(),
        named: choice.is_some_and(|list| !list.starts_with('^')),
    };
    let gathering = Gathering::join(&job).map_err(broken("cannot join this node's shared memory"))?;
    directory.fence()?;
    let node = gathering.finish();
    (opened.crowded, opened.home) = (node.crowded, node.home(rank));

    let shm_first = chosen[0].0 == "shm";
    if shm_first && node.members.len() == size as usize {
        opened.network = within_node(&job, &node)?;
        opened.network.bridges = bridges;
        opened.further = lanes::within_node(&job, &node, lanes)?;
        opened.nodes.fill(0);
        return Ok(opened);
    }

    let first = Opening::begin(&job, &node, &chosen, directory.clone())?;
    if node.members[0] == rank && shm_first {
        crate::layout::publish(&node.members, &*directory)?;
    }
    directory.fence()?;
    if shm_first {
        opened.nodes = crate::layout::learn(rank, size, &*directory)?;
    }
    if rank == 0 {
        let names = chosen.iter().filter_map(|&(name, opener)| opener.and(Some(name)));
        opened.unused = first.cards.survey(&Vec::from_iter(names))?;
    }
    opened.further = lanes::across_nodes(&job, &node, &chosen, &first, lanes, &directory)?;
    opened.network = first.finish();
    opened.network.bridges = bridges;
    Ok(opened)
}

/// The network of a job that is all on one node.
pub(crate) fn within_node(job: &Job, node: &Node) -> Result<Network, Fault> {
    let mut network = Network::new(job.rank, job.size);
    network.shm = Some(Shm::open(job, node).map_err(broken("cannot open shared memory"))?);
    Ok(network)
}

/// One lane's fabrics, whose cards the other ranks can read after a fence.
pub(crate) struct Opening {
    network: Network,
    pub fabrics: Vec<(&'static str, Box<dyn Fabric>)>,
    cards: Cards,
}

impl Opening {
    pub fn begin(
        job: &Job,
        node: &Node,
        chosen: &[(&'static str, Option<Opener>)],
        directory: Arc<dyn Directory>,
    ) -> Result<Self, Fault> {
        let (mut network, mut fabrics, mut cards) =
            (Network::new(job.rank, job.size), Vec::new(), Vec::new());
        for &(name, opener) in chosen {
            match opener.map(|open| open(job)) {
                None if node.members.len() == 1 => {}
                None => {
                    network = within_node(job, node)?;
                    network.before_shm = fabrics.len();
                }
                Some(Ok(fabric)) => {
                    cards.push(Ok(fabric.card()));
                    fabrics.push((name, fabric));
                }
                Some(Err(fault)) if job.named => {
                    return Err(Fault::Broken(format!(
                        "WEFT_FABRICS names {name}, which cannot work here: {fault}"
                    )));
                }
                Some(Err(fault)) => cards.push(Err(fault)),
            }
        }
        Ok(Self { network, fabrics, cards: Cards::publish(job, directory, cards)? })
    }

    pub fn finish(self) -> Network {
        let Self { mut network, fabrics, cards } = self;
        if !fabrics.is_empty() {
            network.paths =
                Some(Box::new(Paths::new(network.rank(), network.size(), fabrics, Box::new(cards))));
        }
        network
    }
}

pub(crate) fn new_alarm() -> Result<Arc<Alarm>, Fault> {
    Alarm::new().map(Arc::new).map_err(broken("cannot make a timer"))
}

/// Opens each fabric as a rank of a job would, and says what it would use, or why it cannot.
pub fn survey(host: &str) -> Result<Vec<(&'static str, Vec<String>)>, Fault> {
    let alarm = new_alarm()?;
    let job = Job { rank: 0, size: 2, secret: new_secret()?, host: host.to_owned(), alarm, named: false };
    let describe = |open: Opener| match open(&job) {
        Ok(fabric) => {
            let Footprint { shared, per_connection, connections } = fabric.footprint();
            let mut memory = format!(
                "{} KiB a rank, and {} KiB a connection",
                shared >> 10,
                per_connection.div_ceil(1024)
            );
            if connections < usize::MAX {
                memory += &format!("; idle ones close past {connections}");
            }
            [fabric.describe(), vec![memory]].concat()
        }
        Err(Fault::Absent(why)) => vec![format!("absent: {why}")],
        Err(Fault::Broken(why)) => vec![format!("unusable: {why}")],
    };
    let within_a_node = || vec!["between ranks that can share memory".into()];
    Ok(FABRICS.map(|(name, opener)| (name, opener.map_or_else(within_a_node, describe))).into())
}

pub fn new_secret() -> Result<Secret, Fault> {
    let mut secret = Secret::default();
    getrandom::fill(&mut secret)
        .map_err(|error| Fault::Broken(format!("cannot get random bytes: {error}")))?;
    Ok(secret)
}

pub(crate) fn broken(what: &str) -> impl Fn(std::io::Error) -> Fault {
    move |error| Fault::Broken(format!("{what}: {error}"))
}

pub(crate) fn parse_choice(choice: Option<&str>) -> Result<Vec<(&'static str, Option<Opener>)>, Fault> {
    let Some(list) = choice else { return Ok(FABRICS.to_vec()) };
    let refuse = |problem: &str| {
        let known = FABRICS.map(|(name, _)| name).join(", ");
        Fault::Broken(format!("WEFT_FABRICS={list:?} {problem}; list some of {known}, with commas between"))
    };
    let mut chosen: Vec<(&str, _)> = Vec::new();
    for word in list.trim_start_matches('^').split([',', ' ']).map(str::trim).filter(|word| !word.is_empty())
    {
        let known = FABRICS.iter().find(|(name, _)| name.eq_ignore_ascii_case(word));
        let fabric = known.ok_or_else(|| refuse(&format!("names {word:?}, which is no fabric")))?;
        if chosen.iter().all(|(name, _)| *name != fabric.0) {
            chosen.push(*fabric);
        }
    }
    if list.starts_with('^') {
        chosen =
            Vec::from_iter(FABRICS.into_iter().filter(|fabric| chosen.iter().all(|out| out.0 != fabric.0)));
    }
    if chosen.is_empty() { Err(refuse("names no fabric")) } else { Ok(chosen) }
}

/// Shares rank 0's secret and lanes, and checks that this rank's `terms` are the same as rank 0's.
fn agree(rank: Rank, terms: &str, lanes: Lanes, directory: &dyn Directory) -> Result<(Secret, Lanes), Fault> {
    const KEY: &str = "weft-job";
    if rank == 0 {
        directory.put(KEY, &[&new_secret()?, terms.as_bytes(), &[lanes.to_byte()]].concat())?;
    }
    directory.fence()?;
    let value = directory.get(KEY)?;
    let (secret, theirs) = value.split_first_chunk().ok_or_else(|| damaged(KEY))?;
    let (&lanes, theirs) = theirs.split_last().ok_or_else(|| damaged(KEY))?;
    if theirs != terms.as_bytes() {
        let theirs = String::from_utf8_lossy(theirs);
        let advice = "give every rank the same library and the same WEFT_ settings";
        return Err(Fault::Broken(format!("this rank runs {terms}, but rank 0 runs {theirs}; {advice}")));
    }
    Ok((*secret, Lanes::from_byte(lanes)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(list: &str) -> Result<Vec<&'static str>, String> {
        let chosen = parse_choice(Some(list)).map_err(|fault| fault.to_string())?;
        Ok(chosen.into_iter().map(|(name, _)| name).collect())
    }

    #[test]
    fn a_choice_keeps_its_order_however_it_is_typed() {
        for list in ["tcp,shm", " TCP, shm ", "tcp shm\r", "tcp,shm,tcp,"] {
            assert_eq!(names(list), Ok(vec!["tcp", "shm"]));
        }
    }

    #[test]
    fn a_caret_leaves_fabrics_out() {
        assert_eq!(names("^shm").unwrap(), Vec::from_iter(FABRICS[1..].iter().map(|(name, _)| *name)));
    }

    #[test]
    fn a_bad_choice_is_named() {
        assert!(names("shm,tpc").unwrap_err().contains("\"tpc\", which is no fabric"));
        assert!(names(",").unwrap_err().contains("names no fabric"));
    }
}
