//! The fixed list of what is measured, and the named targets.

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Suite {
    Shm,
    Tcp,
    Datatypes,
    Collectives,
    OneSided,
    OneSidedTcp,
    Files,
    Threads,
    Python,
    StandardAbi,
    Growth,
    Checker,
    Startup,
    Verbs,
}

impl Suite {
    pub const ALL: [Suite; 14] = [
        Suite::Shm,
        Suite::Tcp,
        Suite::Datatypes,
        Suite::Collectives,
        Suite::OneSided,
        Suite::OneSidedTcp,
        Suite::Files,
        Suite::Threads,
        Suite::Python,
        Suite::StandardAbi,
        Suite::Growth,
        Suite::Checker,
        Suite::Startup,
        Suite::Verbs,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Suite::Shm => "shm",
            Suite::Tcp => "tcp",
            Suite::Datatypes => "datatypes",
            Suite::Collectives => "collectives",
            Suite::OneSided => "one-sided",
            Suite::OneSidedTcp => "one-sided-tcp",
            Suite::Files => "files",
            Suite::Threads => "threads",
            Suite::Python => "mpi4py",
            Suite::StandardAbi => "standard-abi",
            Suite::Growth => "growth",
            Suite::Checker => "checker",
            Suite::Startup => "start-up",
            Suite::Verbs => "verbs",
        }
    }
}

/// What is fixed when a job starts. Neighbouring cases with the same launch share one job per MPI.
#[derive(Clone, Copy, PartialEq, Debug)]
pub struct Launch {
    pub ranks: u32,
    pub tcp: bool,
    /// Over soft-RoCE, in the emulated guest.
    pub verbs: bool,
    pub threads: bool,
    pub binding: Binding,
    pub python: bool,
}

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Binding {
    Usual,
    /// A core for each rank, even beside another of Weft's jobs, which by default would find them taken.
    Core,
    None,
}

impl Launch {
    pub const PAIR: Launch =
        Launch { ranks: 2, tcp: false, verbs: false, threads: false, binding: Binding::Usual, python: false };

    /// How many times longer than usual to wait for a job.
    pub fn patience(self) -> u32 {
        if self.verbs { 20 } else { 1 }
    }

    pub fn crowded(self) -> bool {
        self.ranks > 2
    }

    /// Whether each rank runs several threads that call MPI.
    pub fn has_workers(self) -> bool {
        self.threads && self.binding != Binding::Usual
    }
}

/// How a cost is shown. Costs themselves are seconds, KiB or percent, so less is always better.
#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Unit {
    Microseconds,
    Milliseconds,
    Bandwidth { bytes: u64 },
    Rate,
    Kibibytes,
    Percent,
}

/// What is measured beside the MPIs.
#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Reference {
    None,
    Machine,
    /// Weft again, with a hand-written loop in place of the datatype.
    ByHand,
    /// Weft again, through the standard ABI.
    StandardAbi,
    /// Weft again, with `-check_mpi`.
    Checked,
}

#[derive(Clone, PartialEq, Debug)]
pub enum Target {
    /// This many times as fast as the best peer, or 90% of the machine's limit.
    TimesBestPeer(f64),
    /// At most this many times the machine's limit.
    NearLimit(f64),
    Below(f64),
    NoSlowerThanByHand,
    /// The standard ABI takes at most 5% longer than the MPICH one, which is about what rounds differ by.
    AbisAlike,
    /// The checker makes it take less than three times as long.
    CheapToCheck,
    /// At most so many times Weft's own figure for the case with this label.
    Within(f64, String),
}

#[derive(Clone, Debug)]
pub struct Case {
    pub label: String,
    /// What the C programs are asked; none when the launch itself is timed.
    pub request: Option<String>,
    pub launch: Launch,
    pub unit: Unit,
    pub reference: Reference,
    pub target: Option<Target>,
}

impl Case {
    fn new(launch: Launch, name: &str, size: u64, flags: &str) -> Case {
        let size_text = match size {
            1.. if size.is_multiple_of(1 << 20) => format!("{}M", size >> 20),
            1.. if size.is_multiple_of(1 << 10) => format!("{}K", size >> 10),
            _ => size.to_string(),
        };
        let request = format!("{name}:{size_text}:{flags}").trim_end_matches(':').to_owned();
        let threads = if launch.threads && !launch.has_workers() { " threads" } else { "" };
        let ranks = if launch.ranks != 2 { format!(" x{}", launch.ranks) } else { String::new() };
        let unit = match name {
            "bandwidth" | "bidirectional" => Unit::Bandwidth { bytes: size },
            _ if name.starts_with("put_burst") => Unit::Bandwidth { bytes: size },
            "rate" => Unit::Rate,
            "footprint" => Unit::Kibibytes,
            "waiting" => Unit::Percent,
            _ => Unit::Microseconds,
        };
        let label = format!("{request}{threads}{ranks}");
        Case { label, request: Some(request), launch, unit, reference: Reference::None, target: None }
    }

    /// Only times count towards a suite's mean.
    pub fn is_timed(&self) -> bool {
        !matches!(self.unit, Unit::Kibibytes | Unit::Percent)
    }
}

const K: u64 = 1 << 10;
const M: u64 = 1 << 20;

type Row = (&'static str, &'static str, &'static [u64]);

const MESSAGES: &[Row] = &[
    ("latency", "", &[8, 100, 1000, 8 * K, 100_000, M]),
    ("latency", "touch", &[3000, 64 * K, 1_500_000]),
    ("latency", "alloc", &[256 * K]),
    ("rate", "", &[8, 100, K]),
    ("matching", "", &[10, 10_000]),
    ("bandwidth", "", &[5000, 64 * K, 300_000, M, 4 * M]),
    ("bandwidth", "touch", &[20_000, 256 * K, M, 3_000_000]),
    ("bandwidth", "alloc", &[64 * K, 3_000_000]),
    ("bandwidth", "alloc,touch", &[300_000, 4 * M]),
    ("bidirectional", "", &[8, 4 * K, 100_000, 2 * M]),
    ("bidirectional", "touch", &[64 * K, 1_500_000]),
    ("bidirectional", "alloc,touch", &[M]),
];

const MESSAGES_WITH_THREADS: &[Row] = &[
    ("latency", "", &[8]),
    ("rate", "", &[8]),
    ("matching", "", &[10, 10_000]),
    ("bandwidth", "", &[M, 4 * M]),
];

fn messages(launch: Launch, rows: &[Row]) -> Vec<Case> {
    let case = |name, flags: &str, size| {
        let target = match (name, size) {
            ("latency", 8) => Some(Target::NearLimit(if launch.tcp { 1.15 } else { 1.5 })),
            ("rate", 8) => Some(Target::TimesBestPeer(3.0)),
            ("matching", 10_000) => Some(Target::Within(1.1, Case::new(launch, name, 10, flags).label)),
            ("bandwidth", M..) if !flags.contains("alloc") => Some(Target::TimesBestPeer(2.0)),
            _ => None,
        };
        Case { target, reference: Reference::Machine, ..Case::new(launch, name, size, flags) }
    };
    rows.iter()
        .flat_map(|&(name, flags, sizes)| sizes.iter().map(move |&size| case(name, flags, size)))
        .collect()
}

const MESSAGES_OVER_VERBS: &[Row] = &[
    ("latency", "", &[8, 1000, 8 * K, 100_000]),
    ("rate", "", &[8, K]),
    ("bandwidth", "", &[5000, 20_000, 64 * K, M, 4 * M]),
    ("bidirectional", "", &[300_000]),
];

fn verbs() -> Vec<Case> {
    let retarget = |case: Case| {
        let target = match &*case.label {
            "latency:8" => Some(Target::NearLimit(1.15)),
            "rate:8" => Some(Target::TimesBestPeer(2.0)),
            "bandwidth:1M" | "bandwidth:4M" => Some(Target::NearLimit(1.11)),
            _ => None,
        };
        Case { target, ..case }
    };
    messages(Launch { verbs: true, ..Launch::PAIR }, MESSAGES_OVER_VERBS).into_iter().map(retarget).collect()
}

/// Each layout's tiny and large n.
const LAYOUTS: [(&str, [u64; 2]); 9] = [
    ("column", [16, 1000]),
    ("face-x", [6, 100]),
    ("face-y", [6, 100]),
    ("face-z", [6, 100]),
    ("particles", [4, 20_000]),
    ("records", [10, 30_000]),
    ("gather", [20, 50_000]),
    ("atoms", [10, 20_000]),
    ("transpose", [1, 40]),
];

fn datatypes() -> Vec<Case> {
    let mut cases = Vec::new();
    for action in ["pack", "send"] {
        for (layout, sizes) in LAYOUTS {
            for size in sizes {
                let target = match (action, layout) {
                    ("send", _) => Some(Target::NoSlowerThanByHand),
                    (_, "particles" | "records") => Some(Target::TimesBestPeer(5.0)),
                    _ => None,
                };
                let case = Case::new(Launch::PAIR, &format!("{action}-{layout}"), size, "");
                cases.push(Case { target, reference: Reference::ByHand, ..case });
            }
        }
    }
    cases
}

const COLLECTIVES: &str = "bcast gather scatter allgather alltoall reduce allreduce reduce_scatter_block scan exscan \
                           neighbor_allgather neighbor_alltoall";

/// These differ from the ones above only in how the blocks are described, so they get fewer sizes.
const VARIANTS: &str = "gatherv scatterv allgatherv alltoallv alltoallw reduce_scatter neighbor_allgatherv \
                        neighbor_alltoallv neighbor_alltoallw";

fn collectives(launch: Launch) -> Vec<Case> {
    let mut cases = vec![Case::new(launch, "barrier", 0, "")];
    for (size, variants) in [(8, VARIANTS), (4000, ""), (256 * K, VARIANTS), (16 * M, "")] {
        let names = COLLECTIVES.split_whitespace().chain(variants.split_whitespace());
        cases.extend(names.map(|name| Case::new(launch, name, size, "")));
    }
    cases
}

const ONE_SIDED: &[(&str, &[u64])] = &[
    ("put", &[8, 3000, 200_000]),
    ("get", &[8, 3000, 200_000]),
    ("put_burst", &[8, 1000, M]),
    ("put_strided", &[8000]),
    ("put_lock", &[8]),
    ("put_fence", &[8]),
    ("put_post", &[8]),
    ("accumulate", &[8, 4000, 400_000]),
    ("fetch_and_op", &[8]),
    ("compare_and_swap", &[8]),
];

fn one_sided(launch: Launch, windows: &[&str]) -> Vec<Case> {
    let mut cases = Vec::new();
    for window in windows {
        for (operation, sizes) in ONE_SIDED {
            cases.extend(
                sizes.iter().map(|&size| Case::new(launch, &format!("{operation}.{window}"), size, "")),
            );
        }
    }
    cases
}

/// Ranks take turns in the file: with one block each, with tiles of 64 KiB, rows of 2,000 bytes or cells of 8.
const FILE_PATTERNS: [(&str, [u64; 2]); 4] = [
    ("blocks", [K, 4 * M]),
    ("tiles", [256 * K, 4 * M]),
    ("rows", [40_000, 4_000_000]),
    ("cells", [8000, M]),
];

fn files(launch: Launch) -> Vec<Case> {
    let mut cases = Vec::new();
    for (pattern, sizes) in FILE_PATTERNS {
        for action in ["write", "read"].into_iter().chain((pattern == "rows").then_some("iwrite")) {
            cases.extend(sizes.map(|size| Case::new(launch, &format!("file-{action}-{pattern}"), size, "")));
        }
    }
    cases
}

fn rows(launch: Launch, rows: &[(&str, &[u64])]) -> Vec<Case> {
    let of_row = |&(name, sizes): &(&str, &[u64])| {
        Vec::from_iter(sizes.iter().map(|&size| Case::new(launch, name, size, "")))
    };
    rows.iter().flat_map(of_row).collect()
}

/// On one rank, two threads have a core each. On two, a rank's threads share its core.
fn threads() -> Vec<Case> {
    let launch = Launch { threads: true, binding: Binding::Core, ..Launch::PAIR };
    let of_two: &[(_, &[_])] = &[
        ("threads2-exchange", &[8, 20_000]),
        ("threads2-stream", &[8, 1000, 100_000]),
        ("threads2-stream-one-comm", &[8, 20_000]),
    ];
    let of_four: &[(_, &[_])] = &[("threads4-exchange", &[8]), ("threads4-stream", &[8, 20_000])];
    [
        rows(Launch { ranks: 1, binding: Binding::None, ..launch }, of_two),
        rows(launch, of_two),
        rows(launch, of_four),
    ]
    .concat()
}

const THROUGH_PYTHON: &[(&str, &[u64])] = &[
    ("latency", &[8, 5000, 500_000]),
    ("pickled", &[10, 100_000]),
    ("stream", &[8, 30_000]),
    ("allreduce", &[8, 8000, 2 * M]),
    ("alltoall", &[100, 200_000]),
    ("allgather_pickled", &[100]),
];

/// Calls so short that translating their arguments would show.
const THROUGH_BOTH_ABIS: &[(&str, &[u64])] = &[
    ("latency", &[8, 1000]),
    ("rate", &[8]),
    ("matching", &[10]),
    ("pack-column", &[16]),
    ("send-particles", &[4]),
    ("barrier", &[0]),
    ("allreduce", &[8]),
    ("alltoallw", &[8]),
    ("put.allocated", &[8]),
    ("fetch_and_op.allocated", &[8]),
];

fn standard_abi() -> Vec<Case> {
    let compare = |case| Case { reference: Reference::StandardAbi, target: Some(Target::AbisAlike), ..case };
    rows(Launch { binding: Binding::Core, ..Launch::PAIR }, THROUGH_BOTH_ABIS)
        .into_iter()
        .map(compare)
        .collect()
}

/// Ten times the objects may miss the caches more often, but a search through them would cost ten times as much.
fn growth() -> Vec<Case> {
    let usual = [
        ("requests", 2000),
        ("unexpected", 2000),
        ("communicators", 200),
        ("datatypes", 2000),
        ("windows", 100),
    ];
    let pair = |(objects, count)| {
        let [few, many] =
            [count, 10 * count].map(|count| Case::new(Launch::PAIR, &format!("many-{objects}"), count, ""));
        let target = Some(Target::Within(4.0, few.label.clone()));
        [few, Case { target, ..many }]
    };
    usual.into_iter().flat_map(pair).collect()
}

fn checker() -> Vec<Case> {
    let ping_pongs: &[(_, &[_])] = &[("latency", &[8, 100, 1000, 8 * K, 100_000, M])];
    let launch = Launch { binding: Binding::Core, ..Launch::PAIR };
    let compare = |case| Case { reference: Reference::Checked, target: Some(Target::CheapToCheck), ..case };
    rows(launch, ping_pongs).into_iter().map(compare).collect()
}

fn startup() -> Vec<Case> {
    let pair = |name, size, target| Case { target: Some(target), ..Case::new(Launch::PAIR, name, size, "") };
    let empty = pair("empty", 0, Target::TimesBestPeer(20.0));
    vec![
        Case { label: "empty program".into(), request: None, unit: Unit::Milliseconds, ..empty },
        pair("footprint", 0, Target::Below(2048.0)),
        pair("waiting", 500, Target::Below(1.0)),
    ]
}

pub fn of(suite: Suite) -> Vec<Case> {
    match suite {
        Suite::Shm | Suite::Tcp => {
            let launch = Launch { tcp: suite == Suite::Tcp, ..Launch::PAIR };
            [messages(launch, MESSAGES), messages(Launch { threads: true, ..launch }, MESSAGES_WITH_THREADS)]
                .concat()
        }
        Suite::Datatypes => datatypes(),
        Suite::Collectives => {
            [collectives(Launch::PAIR), collectives(Launch { ranks: 8, ..Launch::PAIR })].concat()
        }
        Suite::OneSided => one_sided(Launch::PAIR, &["created", "allocated", "shared", "dynamic"]),
        // On one machine, Open MPI puts allocated windows in shared memory whatever the transport.
        Suite::OneSidedTcp => one_sided(Launch { tcp: true, ..Launch::PAIR }, &["created", "dynamic"]),
        Suite::Files => [files(Launch::PAIR), files(Launch { ranks: 8, ..Launch::PAIR })].concat(),
        Suite::Threads => threads(),
        Suite::Python => rows(Launch { python: true, ..Launch::PAIR }, THROUGH_PYTHON),
        Suite::StandardAbi => standard_abi(),
        Suite::Growth => growth(),
        Suite::Checker => checker(),
        Suite::Startup => startup(),
        Suite::Verbs => verbs(),
    }
}
