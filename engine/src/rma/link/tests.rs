//! Damaged orders and answers, which must cause no panic and no write outside the window.

use bytemuck::Contiguous;
use weft_datatype::{Basic, Datatype};
use weft_fabrics::Sink;
use weft_fabrics::sim::garble;

use super::wire::{Record, Slice, Verb};
use crate::protocol::wire::{ANSWERS, ORDERS};
use crate::rma::Window;
use crate::rma::update::Update;
use crate::sim::{self, Weather};
use crate::{Comm, Envelope, Predefined};

const WORDS: usize = 64;
const GUARD: u64 = 0x5555_5555_5555_5555;

/// A record that an origin might send, with what follows it.
fn plausible(random: &mut fastrand::Rng) -> Vec<u8> {
    let verbs = [Verb::Put, Verb::Get, Verb::Update, Verb::Fetch, Verb::Define];
    let any = Verb::from_integer(random.u8(..=Verb::MAX_VALUE)).unwrap();
    let (verb, long) =
        (random.choice(verbs).filter(|_| random.u8(..4) > 0).unwrap_or(any), Datatype::basic(Basic::Int64));
    let mut record = Record::new(verb, 8 * random.usize(1..4));
    let update =
        if random.bool() { Update::swap(long) } else { Update::new(Predefined::Sum, long, 1) }.unwrap();
    (record.offset, record.layout, record.update) =
        (8 * random.i64(0..WORDS as i64), random.u8(..2), update.to_bytes());
    let mut rest = Vec::new();
    if verb == Verb::Define {
        let layout = long.vector(random.usize(1..9), 1, random.isize(-3..4)).unwrap().describe_layout();
        rest.extend(bytemuck::cast_slice(&layout));
        (record.offset, record.layout) = (rest.len() as i64, 1);
    } else if verb as u8 <= Verb::Fetch as u8 {
        rest.extend(bytemuck::bytes_of(&Slice { count: 3, start: 0 }).iter().filter(|_| record.layout > 0));
        let operand =
            if verb == Verb::Put { record.len as usize } else { update.operand_len(record.len as usize) };
        rest.extend(
            vec![1; operand].iter().filter(|_| matches!(verb, Verb::Put | Verb::Update | Verb::Fetch)),
        );
    }
    [bytemuck::bytes_of(&record), &rest].concat()
}

#[test]
fn damaged_records_cause_no_panic_and_no_stray_write() {
    let (mut faults, mut written) = (0, 0);
    for seed in 0..if std::env::var_os("WEFT_TEST_FULL").is_some() { 200 } else { 10 } {
        let mut ranks = sim::run(&[0, 1], seed, Weather::CALM, |engine| {
            let mut memory = vec![GUARD; 3 * WORDS];
            let middle = memory[WORDS..].as_mut_ptr().cast();
            // SAFETY: the memory lasts as long as the window.
            (unsafe { Window::create(&Comm::world(&engine).unwrap(), middle, 8 * WORDS, 1) }.unwrap(), memory)
        });
        let ((window, memory), random) = (&mut ranks[0], &mut fastrand::Rng::with_seed(seed));
        let mut lane = window.comm.engine().lock();
        for _ in 0..5000 {
            let tag = if random.u8(..20) == 0 { ANSWERS } else { ORDERS };
            let (envelope, mut record) =
                (Envelope { context: window.comm.context(), source: 1, tag }, plausible(random));
            (0..random.u8(..3)).for_each(|_| garble(random, &mut record, 64));
            lane.protocol.packet(1, &[bytemuck::bytes_of(&envelope), &record].concat());
            lane.advance_windows();
            faults += usize::from(lane.protocol.fault.take().is_some());
            let (link, _) = lane.windows().ports[window.port].link(1);
            (link.guest.orders, link.origin.answers) = Default::default();
        }
        assert!(memory[..WORDS].iter().chain(&memory[2 * WORDS..]).all(|&word| word == GUARD), "seed {seed}");
        written += memory.iter().filter(|&&word| word != GUARD).count();
    }
    assert!(faults > 1000 && written > 100, "{faults} faults, {written} words written");
}
