//! Schedules are checked on a plain model of a job, and whole calls on real engines.

mod bounds;
mod engines;
mod model;
mod results;
mod trial;

fn is_full() -> bool {
    std::env::var_os("WEFT_TEST_FULL").is_some_and(|value| value == "1")
}
