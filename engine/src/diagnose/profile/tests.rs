use std::time::SystemTime;

use super::digest::Digest;
use super::numbers::Numbers;
use super::report;
use super::tally::{Amount, Tally, Totals};

/// Every rank has called many functions, and has sent to and waited for some in every block.
fn busy_job(size: u32) -> Digest {
    let names = Vec::from_iter((0..30).map(|number| format!("MPI_Function_{number}")));
    let names = Vec::from_iter(names.iter().map(String::as_str));
    let (mut whole, mut random) = (Digest::default(), fastrand::Rng::with_seed(5));
    for rank in 0..size {
        let mut tally = Tally::default();
        (0..names.len())
            .for_each(|function| tally.call(function, random.u64(..1 << 36) >> function, 1 << 30));
        for peer in (rank % 31..size).step_by(31) {
            tally.sent(peer, 1 << 20);
            tally.waited(peer, random.u64(10_000..1 << 30));
        }
        whole.append(Digest::new(rank, size, tally, &names, |_| "verbs"));
    }
    whole
}

#[test]
fn the_page_of_a_large_job_is_small_and_loses_no_traffic() {
    let digest = busy_job(4096);
    let sent: u64 = (0..4096u32).map(|rank| (rank % 31..4096).step_by(31).count() as u64).sum();
    assert_eq!(digest.traffic.0.values().map(|amount| amount.count).sum::<u64>(), sent);
    assert_eq!(digest.traffic.0.len(), 128 * 128);
    let page = report::page(Numbers::new(digest, Vec::new(), SystemTime::now()));
    assert!(page.len() < 5 << 20, "the page has {} bytes", page.len());
}

#[test]
fn names_without_end_take_no_more_room_and_keep_their_time() {
    let mut kinds = Totals::default();
    (0..1000).for_each(|step| kinds.add_kind((format!("step {step}"), 4), Amount::of_time(3)));
    assert!(kinds.0.len() < 100);
    assert_eq!(kinds.0.values().map(|amount| amount.nanoseconds).sum::<u64>(), 3000);
}
