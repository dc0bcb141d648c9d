//! Puts what a rank's threads wait for into words.

use std::collections::BTreeMap;

use weft_watch::{Line, Picture, Queues, Word};

use super::INTERFACE;
use super::inquiry::{Note, Notes};
use super::relay::LEAVING;
use super::sleepers::Sleeper;
use crate::request::State;
use crate::{ANY_SOURCE, ANY_TAG, Engine, Envelope, Lane, Rank, Request, comm};

const MOST_THREADS: usize = 8;
/// Of each kind of thing that is listed.
const MOST_SHOWN: usize = 3;
/// Of the ranks and requests that one call waits for, so many are looked into.
const MOST_WEIGHED: usize = 64;
/// Set in the contexts of the library's own messages.
const OWN_CONTEXTS: u64 = 3;

enum Want {
    Receive(Envelope),
    Send(Envelope, Rank),
    Other(Note),
}

pub(super) fn picture(engine: &Engine, sleepers: &[Sleeper]) -> Picture {
    let mut threads = Vec::from_iter(sleepers.iter().map(|it| (it.is_helper, describe_wait(engine, it))));
    threads.sort();
    let mut threads = Vec::from_iter(threads.into_iter().map(|(_, lines)| lines));
    let is_waiting = sleepers.iter().any(|sleeper| !sleeper.is_helper);
    if !is_waiting {
        let state =
            if is_polling(engine) { "running, and polling MPI" } else { "running, not waiting in MPI" };
        threads.insert(0, vec![vec![state.into()]]);
    }
    threads.dedup();
    threads.iter_mut().skip(1).for_each(|lines| lines[0].insert(0, "another thread: ".into()));
    let mut lines = shorten(threads, MOST_THREADS).concat();

    let (mut queues, mut unreceived, mut pending) = (Queues::default(), Vec::new(), Vec::new());
    for lane in engine.lanes() {
        let mut lane = lane.lock();
        lane.count_queues(&mut queues);
        let messages =
            lane.protocol.unreceived().filter(|(envelope, _)| envelope.context & OWN_CONTEXTS == 0);
        unreceived.extend(messages.take(MOST_SHOWN + 1));
        let indexes = Vec::from_iter(lane.protocol.requests.indexes().filter(|_| !is_waiting));
        let wants = indexes.into_iter().filter_map(|index| want_of(&mut lane, index));
        pending.extend(wants.filter(|want| meeting(want).is_none()).take(MOST_SHOWN + 1));
    }
    let mut list = |some: Vec<Line>| {
        lines.extend(shorten(some.into_iter().map(|it| vec![it]).collect(), MOST_SHOWN).concat())
    };
    list(
        pending
            .iter()
            .map(|want| [vec!["has a request open for ".into()], say(engine, want)].concat())
            .collect(),
    );
    unreceived.sort_by_key(|&(envelope, peer)| (peer, envelope.tag));
    let unreceived = unreceived.into_iter().map(|(envelope, peer)| {
        [vec!["has not received a message from ".into(), process(engine, peer)], label(envelope)].concat()
    });
    list(unreceived.collect());
    list(locks(engine));
    let process = format!("{}, pid {}", engine.host(), std::process::id());
    Picture { rank: engine.rank(), process, lines, queues: Some(queues) }
}

/// The progress thread clears the mark now and then, so one look is not enough.
fn is_polling(engine: &Engine) -> bool {
    (0..10).any(|_| {
        std::thread::sleep(std::time::Duration::from_millis(3));
        engine.lanes().any(Engine::is_polled)
    })
}

fn shorten(mut items: Vec<Vec<Line>>, most: usize) -> Vec<Vec<Line>> {
    if items.len() > most {
        items.splice(most.., [vec![vec!["and more like that".into()]]]);
    }
    items
}

fn describe_wait(engine: &Engine, sleeper: &Sleeper) -> Vec<Line> {
    let (call, place) = if sleeper.is_helper {
        ("nonblocking file access".into(), String::new())
    } else {
        sleeper.stack.resolve()
    };
    let (mut wants, mut lines) = (Vec::new(), Vec::new());
    gather(engine, &sleeper.notes, None, &mut wants);
    let mut meetings = BTreeMap::<_, Vec<_>>::new();
    for want in &wants {
        match meeting(want) {
            Some((context, rank)) => meetings.entry(context).or_default().extend(rank),
            None if lines.len() < MOST_WEIGHED => lines.push(say(engine, want)),
            None => {}
        }
    }
    lines.sort();
    for (context, mut ranks) in meetings {
        ranks.truncate(MOST_WEIGHED);
        let ranks = (context != LEAVING).then_some(ranks);
        lines.push(vec![Word::Absent { call: call.clone(), context, ranks }, on(context & !OWN_CONTEXTS)]);
    }
    let lines = lines.into_iter().map(|line| vec![[vec!["waits for ".into()], line].concat()]);
    [vec![vec![format!("{call} {place}").trim_end().into()]], shorten(lines.collect(), MOST_SHOWN).concat()]
        .concat()
}

/// Adds what the thread itself has looked at, or else one task.
fn gather(engine: &Engine, notes: &Notes, task: Option<u32>, wants: &mut Vec<Want>) {
    for &(_, note) in notes.range((task, Note::Request(0))..).take_while(|(owner, _)| *owner == task) {
        let Note::Request(bits) = note else {
            wants.push(match note {
                Note::Probe { context, source, tag } => Want::Receive(Envelope { context, source, tag }),
                other => Want::Other(other),
            });
            continue;
        };
        let (request, mut lane) = (Request::from_bits(bits), engine.owner(Request::from_bits(bits)).lock());
        match lane.protocol.requests.find(request).map(|slot| slot.state) {
            Some(State::Task) if task != Some(bits) => {
                drop(lane);
                gather(engine, notes, Some(bits), wants);
            }
            Some(_) => wants.extend(want_of(&mut lane, request.index())),
            None => {}
        }
    }
}

fn want_of(lane: &mut Lane, index: u32) -> Option<Want> {
    let requests = &mut lane.protocol.requests;
    let envelope = requests.slot(index).envelope;
    match requests.slot(index).state {
        State::Posted | State::Receiving => Some(Want::Receive(envelope)),
        State::Queued | State::Announced | State::Sending => {
            Some(Want::Send(envelope, requests.transit(index).peer))
        }
        _ => None,
    }
}

/// The context of the collective call that a want is part of, and whom it needs. Its messages bear world ranks.
fn meeting(want: &Want) -> Option<(u64, Option<Rank>)> {
    let (context, rank) = match *want {
        Want::Receive(Envelope { context, source, .. }) => (context, source.try_into().ok()),
        Want::Send(Envelope { context, .. }, peer) => (context, Some(peer)),
        Want::Other(Note::Member { context, rank }) => (context | 1, rank),
        Want::Other(_) => return None,
    };
    (context & OWN_CONTEXTS != 0).then_some((context, rank))
}

fn say(engine: &Engine, want: &Want) -> Line {
    match *want {
        Want::Receive(envelope) => {
            let peer = || comm::peers_of(envelope.context)?.get(envelope.source as usize);
            let source = match envelope.source {
                ANY_SOURCE => "any rank".into(),
                source => peer().map_or(format!("member {source}").into(), |peer| process(engine, peer)),
            };
            [vec!["a message from ".into(), source], label(envelope)].concat()
        }
        Want::Send(envelope, peer) => {
            [vec![process(engine, peer), " to receive its message".into()], label(envelope)].concat()
        }
        Want::Other(Note::Other { context, rank, words: [before, after] }) => {
            let rest = [after.into(), on(context)];
            [before.into()].into_iter().chain(rank.map(|rank| process(engine, rank))).chain(rest).collect()
        }
        Want::Other(_) => Vec::new(),
    }
}

fn process(engine: &Engine, rank: Rank) -> Word {
    if rank < engine.size() { Word::Rank(rank) } else { "a process of another job".into() }
}

fn label(Envelope { context, tag, .. }: Envelope) -> Line {
    let tag = if tag == ANY_TAG { "any tag".into() } else { Word::Tag(tag as u32) };
    let name = name(context).unwrap_or("a communicator that is freed, or not made yet".into());
    vec![" with ".into(), tag, format!(" on {name}").into()]
}

fn name(context: u64) -> Option<String> {
    INTERFACE.get().and_then(|interface| (interface.name_of)(context)).or_else(|| {
        let (peers, number) = (comm::peers_of(context)?.len(), comm::serial_number(context));
        Some(if context == 0 { "the world".into() } else { format!("communicator #{number} (size {peers})") })
    })
}

/// The end of a line about a communicator, a window or a file.
fn on(context: u64) -> Word {
    name(context).map_or(String::new(), |name| format!(" on {name}")).into()
}

fn locks(engine: &Engine) -> Vec<Line> {
    let mut held = Vec::new();
    if let Some(interface) = INTERFACE.get() {
        (interface.visit_windows)(&mut |window| {
            let ranks = window.locked_ranks().map(Some).chain(window.locks_all().then_some(None));
            held.extend(ranks.take(MOST_SHOWN + 1).map(|rank| (window.comm().context(), rank)));
        });
    }
    let line = |(context, rank): (u64, Option<Rank>)| match rank {
        Some(rank) => vec!["has called MPI_Win_lock for ".into(), process(engine, rank), on(context)],
        None => vec!["has called MPI_Win_lock_all".into(), on(context)],
    };
    held.into_iter().map(line).collect()
}
